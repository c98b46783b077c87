"""Each residual is Student-t, or else an outlier from a broad Cauchy (after Box and Tiao 1968).

The t's scale and tails and the outliers' rate are fitted by EM, so heavy-tailed noise is not taken for outliers.
"""

import math

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.model.priors import OUTLIER_BREADTH, OUTLIER_RATE, OUTLIER_RATE_ROWS

MOST_OUTLIERS = 0.1
TAILS = (3.0, 5.0, 10.0, 30.0)
"""The degrees of freedom that the inliers may have."""
SAMPLE_ROWS, EM_STEPS = 512, 4


def outlier_probabilities(residuals: Tensor, spread: Tensor, fitted: Tensor) -> Tensor:
    """For `(n, m)` residuals, NaN where there is none, in whose columns `fitted`, `(m,)`, parameters were fitted."""
    count = (~residuals.isnan()).sum(0)
    freedom = count - fitted
    squares = residuals.square().where(freedom >= 3, torch.nan)
    sample = _sample(squares)
    is_there = ~sample.isnan()
    spread = spread.clamp(min=1e-100)
    least = (1e-6 * spread).square()
    # The fit shrinks its own rows' residuals, and a row outside it also carries the fit's error.
    inflation = (count / freedom.clamp(min=1)).square()
    variance = (sample.nanmedian(0).values * 2.2).nan_to_num().maximum(least).expand(len(TAILS), 1, -1)
    tails = spread.new_tensor(TAILS)[:, None, None].minimum(freedom.clamp(min=3))
    cells = max(int((freedom >= 3).sum()), 1)
    rate = torch.full_like(variance[..., :1], OUTLIER_RATE / cells)
    for _ in range(EM_STEPS):
        inlier, outlier = _log_densities(sample, variance, tails, spread, rate)
        is_inlier = (inlier - outlier).sigmoid().nan_to_num()
        weight = is_inlier * (tails + 1) / (tails + sample / variance)
        variance = ((weight * sample).nansum(1, True) / is_inlier.sum(1, True).clamp(min=1)).maximum(least)
        found = (is_there.double() - is_inlier).sum((1, 2), True)
        rate = ((OUTLIER_RATE * OUTLIER_RATE_ROWS + found) / (OUTLIER_RATE_ROWS * cells + is_there.sum())).clamp(
            max=MOST_OUTLIERS
        )
    best = torch.logaddexp(*_log_densities(sample, variance, tails, spread, rate)).nansum((1, 2)).argmax()
    inlier, outlier = _log_densities(squares, variance[best] * inflation, tails[best], spread, rate[best])
    return (outlier - inlier).sigmoid().nan_to_num()


def _sample(squares: Tensor) -> Tensor:
    """Of each column's entries, some spread over all; NaN fills a column that has fewer."""
    if len(squares) <= SAMPLE_ROWS:
        return squares
    sample = squares.new_full((SAMPLE_ROWS, squares.shape[1]), torch.nan)
    for into, column in zip(sample.T, squares.T, strict=True):
        chosen = evenly(column[~column.isnan()], SAMPLE_ROWS)
        into[: len(chosen)] = chosen
    return sample


def _log_densities(
    squares: Tensor, variance: Tensor, tails: Tensor, spread: Tensor, rate: Tensor
) -> tuple[Tensor, Tensor]:
    """Of an inlier and of an outlier, each times its prior probability."""
    breadth = OUTLIER_BREADTH**2 * (spread.square() + variance)
    inlier = log_student(squares, variance, tails) + (-rate).log1p()
    return inlier, log_student(squares, breadth, torch.ones_like(breadth)) + rate.log()


def log_student(squares: Tensor, variance: Tensor, tails: Tensor) -> Tensor:
    """The log density of a centred Student-t whose scale is the root of `variance`."""
    constant = ((tails + 1) / 2).lgamma() - (tails / 2).lgamma() - (math.pi * tails * variance).log() / 2
    return constant - (tails + 1) / 2 * (squares / (tails * variance)).log1p()
