"""What the set values say of the latents."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.data.identification import SPARE_ROWS, rows_to_still
from biols.interventions import Interventions


class Supervision(NamedTuple):
    done: Interventions[Tensor]
    """Only the known values of the variables that were set in enough rows to name a latent."""
    ranged: Tensor
    """`(d,)` whether the values differ. A single value says where a latent stands still, but not its sign or scale."""

    @classmethod
    def of(cls, done: Interventions[Tensor]) -> "Supervision":
        is_set, d = done.known, done.value.shape[1]
        has_spread = done.value.where(is_set, -torch.inf).amax(0) > done.value.where(is_set, torch.inf).amin(0)
        # Standing still marks a latent only in rows where no rival for it does so too.
        is_still = (is_set & ~has_spread).double()
        apart = (is_still.T @ (1 - is_still)).diagonal_scatter(is_still.sum(0)).amin(1)
        enough = torch.where(has_spread, is_set.sum(0) >= d + SPARE_ROWS, apart >= rows_to_still(d))
        return cls(done.only(is_set & enough), has_spread & enough)

    @property
    def usable(self) -> Tensor:
        return self.done.known.any(0)

    def standard(self, centre: Tensor, unit: Tensor) -> Interventions[Tensor]:
        """In float32 and a readout's own units, where a variable's only value is exactly zero."""
        action, known = self.done.action, self.done.known
        return Interventions(action, (self.done.in_units(centre, unit).value * self.ranged).float(), known)


def nothing_done(z: Tensor) -> Interventions[Tensor]:
    return Interventions(
        torch.zeros_like(z, dtype=torch.int8), torch.zeros_like(z), torch.zeros_like(z, dtype=torch.bool)
    )
