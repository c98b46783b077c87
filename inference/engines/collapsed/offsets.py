"""How large the per-experiment offsets are, learned from the experiments' mean residuals."""

import math

import torch
from torch import Tensor

from biols.inference.data.statistics import Moments

SPREAD_BETWEEN_VARIABLES = 1.5
"""The deviation of a variable's log offset variance around the level that all share."""


def offset_sizes(moments: Moments, residuals: Tensor) -> Tensor:
    """`(d,)` posterior medians of `offset variance / noise variance`.

    `residuals`, `(C, d, m)`, maps a row's columns to each variable's residual in each chain. The prior gives even odds
    to there being no offsets at all, so that clean data keeps the information in its means.
    """
    grid = torch.logspace(-3.5, 3, 14, dtype=torch.float64, device=residuals.device)
    grid[0] = 0.0
    by_variable = residuals.transpose(0, 1)
    within = ((by_variable @ moments.within) * by_variable).sum(-1).clamp(min=0)
    means = by_variable @ moments.means.mT
    worth = moments.worth(grid[:, None]).permute(1, 2, 0)
    total = worth.sum(1).clamp(min=1e-12)
    between = (means.square() @ worth - (means @ worth).square() / total[:, None]).clamp(min=0)
    misfit = moments.freedom[:, None] * (within[..., None] + between).clamp(min=1e-300).log().mean(1)
    likelihood = -(misfit + (moments.counts[..., None] * grid).log1p().sum(1) + total.log()) / 2

    log_grid = grid[1:].log()
    given_level = torch.full((len(grid), len(grid)), -torch.inf, dtype=grid.dtype, device=grid.device)
    given_level[0, 0] = 0.0
    distance = (log_grid[:, None] - log_grid) / SPREAD_BETWEEN_VARIABLES
    student = -2 * distance.square().div(3).log1p()  # heavy tails: one variable may stand out
    given_level[1:, 1:] = student.log_softmax(1)
    joint = given_level[:, None, :] + likelihood
    level = joint.logsumexp(-1).sum(1)
    level[0] += math.log(len(grid) - 1)
    posterior = (level.softmax(0)[:, None, None] * joint.softmax(-1)).sum(0)
    return grid[(posterior.cumsum(1) < 0.5).sum(1)]
