"""Which rows the fitted causal model cannot have made."""

import torch
from torch import Tensor

from biols.inference.algebra import totals
from biols.inference.outliers.groups import group_medians
from biols.inference.outliers.mixture import outlier_probabilities

CLEAR = 5.0
"""In deviations: no smaller residual can be an outlier, so data without a larger one needs no mixture."""


def stray_cells(residuals: Tensor, experiment: Tensor, spread: Tensor, fitted: Tensor) -> Tensor:
    """The probability that each of the `(n, d)` residuals, NaN where there is none, is an outlier.

    An experiment may shift and widen its residuals, by up to the variable's whole `spread`.
    """
    is_there, groups = ~residuals.isnan(), int(experiment.max()) + 1
    known = residuals.nan_to_num()
    counts = totals(is_there.to(known), experiment, groups)
    means = (totals(known, experiment, groups) / (counts + 1)).clamp(-spread, spread)
    sizes = (known - means[experiment]).abs_().mul_(is_there)
    doubted = sizes.amax(0) > CLEAR * 1.25 * sizes.sum(0) / counts.sum(0).clamp(min=1)
    probability = torch.zeros_like(residuals)
    if doubted.any():
        residuals, spread = residuals[:, doubted], spread[doubted]
        residuals = residuals - residuals.nanmedian(0).values
        residuals = residuals - group_medians(residuals, experiment).nan_to_num().clamp(-2 * spread, 2 * spread)
        own_size = group_medians(residuals.abs(), experiment).nan_to_num().minimum(spread / 2)
        widening = (own_size / residuals.abs().nanmedian(0).values).nan_to_num(1.0, posinf=1.0).clamp(min=1)
        probability[:, doubted] = outlier_probabilities(residuals / widening, spread, fitted[doubted])
    return probability
