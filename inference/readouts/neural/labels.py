"""What the set values say of the latents."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import Dataset
from biols.inference.data.identification import SPARE_ROWS, rows_to_still
from biols.inference.data.rows import as_tensor
from biols.inference.readouts.neural.readouts import MlpReadout


class Labels(NamedTuple):
    values: Tensor
    """`(n, d)` set values; NaN elsewhere, and for a variable that was set in too few rows to name a latent."""
    ranged: Tensor
    """`(d,)` whether the values differ. A single value says where a latent stands still, but not its sign or scale."""

    @classmethod
    def of(cls, data: Dataset, device: torch.device) -> "Labels":
        values, d = as_tensor(data.values, device), len(data.names)
        is_set = ~values.isnan()
        has_spread = values.where(is_set, -torch.inf).amax(0) > values.where(is_set, torch.inf).amin(0)
        # Standing still marks a latent only in rows where no rival for it does so too.
        is_still = (is_set & ~has_spread).double()
        apart = (is_still.T @ (1 - is_still)).diagonal_scatter(is_still.sum(0)).amin(1)
        enough = torch.where(has_spread, is_set.sum(0) >= d + SPARE_ROWS, apart >= rows_to_still(d))
        return cls(values.where(enough, torch.nan), has_spread & enough)

    @property
    def usable(self) -> Tensor:
        return ~self.values.isnan().all(0)

    def name_the_same(self, readout: MlpReadout) -> bool:
        return readout.labelled.tolist() == self.usable.tolist() and readout.ranged.tolist() == self.ranged.tolist()

    def standard(self, readout: MlpReadout) -> Tensor:
        """In the readout's own units, where a variable's only value is exactly zero."""
        return ((self.values - readout.centre) / readout.unit * self.ranged).float()
