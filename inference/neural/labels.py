"""What the set values say of the latents."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import Dataset
from biols.inference.identification import SPARE_ROWS
from biols.inference.neural.readouts import MlpReadout


class Labels(NamedTuple):
    values: Tensor
    """`(n, d)` set values, NaN elsewhere."""
    usable: Tensor
    """`(d,)` whether a variable was set in enough rows to name a latent."""

    @classmethod
    def of(cls, data: Dataset, device: torch.device) -> "Labels":
        values = torch.tensor(data.values, device=device)
        is_set = ~values.isnan()
        has_spread = values.where(is_set, -torch.inf).amax(0) > values.where(is_set, torch.inf).amin(0)
        return cls(values, has_spread & (is_set.sum(0) >= values.shape[1] + SPARE_ROWS))

    def name_the_same(self, readout: MlpReadout) -> bool:
        return readout.labelled.tolist() == self.usable.tolist()

    def standard(self, readout: MlpReadout) -> Tensor:
        """The values in the readout's own units; NaN also where they name nothing."""
        return ((self.values - readout.centre) / readout.unit).where(self.usable, torch.nan).float()
