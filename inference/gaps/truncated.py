"""A standard Gaussian that is known to exceed `cut`."""

import math

import torch
from torch import Tensor

from biols.inference.algebra import totals
from biols.inference.randomness import Randomness

MOST_SHRINKS = 8
FAR_TAIL = 30.0
"""Beyond this the tail's mass underflows, and the excess is exponential to within a thousandth."""


def draw_excess(cut: Tensor, random: Randomness) -> Tensor:
    """By how much it exceeds `cut`."""
    uniform = random.uniform(*cut.shape).clamp_(min=1e-16)
    tail = torch.special.erfc(cut / math.sqrt(2)) / 2
    excess = -torch.special.ndtri(tail * uniform) - cut
    return excess.where(cut < FAR_TAIL, -uniform.log() / cut).clamp_(min=0)


def excess_moments(cut: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of the excess."""
    hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(cut / math.sqrt(2))
    mean = (hazard - cut).where(cut < FAR_TAIL, 1 / cut)
    return mean, (1 - hazard * mean).where(cut < FAR_TAIL, mean.square())


def slice_angles(centre: Tensor, current: Tensor, other: Tensor, rows: Tensor, n: int, random: Randomness) -> Tensor:
    """`(n,)` steps of elliptical slice sampling (Murray, Adams and MacKay 2010), for rows that must exceed some cuts.

    Along the ellipse they are `centre + (current - centre) cos + (other - centre) sin`, and `rows` says whose each is.
    A row that finds no place stays, at the angle 0.
    """
    level = totals(torch.special.log_ndtr(-current), rows, n) + random.uniform(n).log()
    angle, is_open = 2 * math.pi * random.uniform(n), torch.ones_like(level, dtype=torch.bool)
    low, high, cuts = angle - 2 * math.pi, angle, torch.stack([centre, current - centre, other - centre], dim=1)
    for _ in range(MOST_SHRINKS):
        tried = cuts[:, 0] + cuts[:, 1] * angle.cos()[rows] + cuts[:, 2] * angle.sin()[rows]
        is_open &= totals(torch.special.log_ndtr(-tried), rows, n) < level
        still = is_open[rows].nonzero()[:, 0]
        if not len(still):
            break
        cuts, rows = cuts[still], rows[still]
        low, high = angle.where(angle < 0, low), angle.where(angle >= 0, high)
        angle = low.lerp(high, random.uniform(n)).where(is_open, angle)
    return angle.masked_fill(is_open, 0.0)
