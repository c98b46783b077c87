"""A table with gaps in standard units, and its detection limits."""

from dataclasses import dataclass

import torch
from torch import Tensor

LEAST_VARIANCE = 1e-8
"""Of any noise, in standard units, so that columns which are exactly related stay defined."""
FARTHEST = 1e6
"""A stray number is taken to be no farther out, so that its square leaves the others some digits."""
OUTER_SHARE = 0.05
"""Of a column's values, how many at either end may be strays."""


@dataclass
class Cells:
    table: Tensor
    """`(n, D)` float64, with the latest draw in each gap."""
    is_gap: Tensor
    side: Tensor
    """`(n, D)` int8: -1 below the limit, 1 above, and 0 for a cell that is measured or missing."""
    limits: Tensor
    """`(2, D)`: the lower and the upper."""

    @classmethod
    def of(cls, x: Tensor, centre: Tensor, spread: Tensor, limits: Tensor | None = None) -> "Cells":
        """The gaps start at the centre."""
        is_gap, side = ~x.isfinite(), x.isposinf().to(torch.int8) - x.isneginf().to(torch.int8)
        table = (x - centre).div_(spread).clamp_(-FARTHEST, FARTHEST).masked_fill_(is_gap, 0.0)
        return cls(table, is_gap, side, table.new_zeros(2, x.shape[1]) if limits is None else limits)

    def part(self, rows: slice) -> "Cells":
        """A view, whose draws are this table's."""
        return Cells(self.table[rows], self.is_gap[rows], self.side[rows], self.limits)

    def limit(self, side: Tensor, columns: Tensor) -> Tensor:
        return self.limits[(side > 0).long(), columns]

    def find_limits(self, is_sound: Tensor) -> None:
        """Take each limit from the sound rows, and move the censored cells out to it where they fall short."""
        for index, sign in enumerate((-1, 1)):
            is_censored = self.side == sign
            columns = is_censored.any(0).nonzero()[:, 0]
            outward = sign * self.table[:, columns]
            limit = _outermost(outward.masked_fill(self.is_gap[:, columns] | ~is_sound[:, None], -torch.inf))
            self.limits[index, columns] = sign * limit
            self.table[:, columns] = sign * outward.maximum(limit).where(is_censored[:, columns], outward)


def standard_units(x: Tensor) -> tuple[Tensor, Tensor]:
    """The measured cells' median, and a deviation that a few strays do not move; 0 for a column that does not vary."""
    measured = x.double().nan_to_num(torch.nan, torch.nan, torch.nan)
    centre = measured.nanmedian(0).values.nan_to_num()
    distance = (measured - centre).abs_()
    typical = distance.where(distance > 1e-14 * centre.abs(), torch.nan).nanmedian(0).values
    return centre, 1.4826 * typical.nan_to_num()


def _outermost(outward: Tensor) -> Tensor:
    """Each column's largest value, but for those that a gap of a whole deviation parts from the rest.

    Measured values crowd against a real limit, and -999 would otherwise be taken for it.
    """
    top = outward.topk(min(2 + int(OUTER_SHARE * len(outward)), len(outward)), dim=0).values
    is_parted = (top[:-1] - top[1:] > 1) & top[1:].isfinite()
    strays = (is_parted.flip(0).cumsum(0) > 0).sum(0, True)
    return top.gather(0, strays)[0].nan_to_num(neginf=0.0)
