"""How far a design goes towards pinning down the variables that the readout does not show yet."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from biols.acquisition.search.snapping import Snapping
from biols.inference.forecasts.designs import Designs

if TYPE_CHECKING:
    from biols.inference import Posterior

ATTEMPTS = 3
"""A variable that stays hidden through this many times the rows it needs is taken not to show in the readout."""
SPARE = 0.02
"""The worth of set rows beyond those needed. It makes a long first batch go round the variables again."""


class Unidentified:
    """Rows that set a variable to a range of values are labelled examples of it; it needs a certain number of them."""

    def __init__(self, posterior: "Posterior", snapping: Snapping, pending: Designs) -> None:
        self.half_width = snapping.half_width
        self.fixed = snapping.half_width == 0
        needed = posterior.evidence.rows_to_identify * (1 + self.fixed.double())  # one value says less than a range
        attempt = needed.clamp(min=snapping.space.samples)
        waiting = pending.rows @ pending.targets.double()
        told = posterior.clamped_rows - waiting

        known = posterior.identified
        scaled = torch.tensor([verdict.scale_known for verdict in posterior.verdicts], device=known.device)
        # Past the rows that should have been enough, each further experiment is one more try.
        missing = torch.where(told < needed, needed - told, snapping.space.samples)
        self.missing = (missing - waiting).clamp(min=0)
        self.clamped_rows = posterior.clamped_rows
        hope = (1 - (told / attempt).floor() / ATTEMPTS).clamp(min=0) ** 2
        touchable = hope.new_tensor([each.action != "none" for each in snapping.space.limits])
        self.hope = torch.where(known, (~scaled & ~self.fixed) / 4, hope) * touchable
        """`(d,)`: the chance that more rows will identify the variable; a quarter where only its scale is missing."""
        self.is_open = bool(self.hope.any())

    def progress(self, designs: Designs) -> Tensor:
        """`(c, d)`: the share of what is missing that each design supplies, times `hope`."""
        rows = designs.rows[:, None]
        needed = (rows / self.missing.clamp(min=1)).clamp(max=1) * (self.missing > 0)
        share = (needed + SPARE * rows / (rows + self.clamped_rows)) * designs.targets
        strength = designs.deviation / self.half_width.where(~self.fixed, 1.0)
        # Knock-outs that are made together cannot be told apart.
        alone = (designs.targets & self.fixed & (self.hope > 0)).sum(1, keepdim=True) == 1
        return self.hope * share * torch.where(self.fixed, alone, strength)
