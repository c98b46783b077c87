"""How large the per-experiment offsets are, learned from the experiments' mean residuals."""

from torch import Tensor

from biols.inference.data.statistics import Moments
from biols.inference.model.priors import offset_prior


def offset_sizes(moments: Moments, residuals: Tensor) -> Tensor:
    """`(d,)` posterior medians of `offset variance / noise variance`.

    `residuals`, `(C, d, m)`, maps a row's columns to each variable's residual in each chain.
    """
    grid, level_prior, given_level = offset_prior(residuals.device)
    by_variable = residuals.transpose(0, 1)
    within = ((by_variable @ moments.within) * by_variable).sum(-1).clamp(min=0)
    means = by_variable @ moments.means.mT
    worth = moments.worth(grid[:, None]).permute(1, 2, 0)
    total = worth.sum(1).clamp(min=1e-12)
    between = (means.square() @ worth - (means @ worth).square() / total[:, None]).clamp(min=0)
    misfit = moments.freedom[:, None] * (within[..., None] + between).clamp(min=1e-300).log().mean(1)
    likelihood = -(misfit + (moments.counts[..., None] * grid).log1p().sum(1) + total.log()) / 2

    joint = given_level[:, None, :] + likelihood
    level = joint.logsumexp(-1).sum(1) + level_prior
    posterior = (level.softmax(0)[:, None, None] * joint.softmax(-1)).sum(0)
    return grid[(posterior.cumsum(1) < 0.5).sum(1)]
