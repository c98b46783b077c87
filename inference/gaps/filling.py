"""The expected gaps of new rows, under a linear readout that is already fitted."""

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.gaps.cells import LEAST_VARIANCE
from biols.inference.gaps.precisions import factor_precisions, row_slices
from biols.inference.gaps.truncated import excess_moments

PASSES, DAMPING = 12, 0.7


def fill(x: Tensor, mean: Tensor, loadings: Tensor, noise: Tensor) -> Tensor:
    """`(n, D)` float64 rows with each gap at its conditional mean, given `x = mean + u @ loadings + noise * e`.

    `u` and `e` are white, and `noise` may be 0. A detection limit is the most extreme measured value among these
    rows; where a column has none, its censored cells count as missing.
    """
    x = x.to(torch.float64, copy=True)
    mean, loadings, noise = mean.double(), loadings.double(), noise.double()
    is_gap = ~x.isfinite()
    if not is_gap.any():
        return x
    limits = torch.stack([x.masked_fill(is_gap, torch.inf).amin(0), x.masked_fill(is_gap, -torch.inf).amax(0)]) - mean
    variance = noise.square() + LEAST_VARIANCE * loadings.square().sum(0)
    variance = variance.where(variance > 0, 1e-200)  # a constant column, which has no loadings either
    loadings = loadings if len(loadings) else torch.zeros_like(mean)[None]
    with_gaps = is_gap.any(1).nonzero()[:, 0]
    for rows in (with_gaps[part] for part in row_slices(len(with_gaps), loadings)):
        x[rows] = (mean + _expected(x[rows] - mean, loadings, variance, limits)).where(is_gap[rows], x[rows])
    return x


def _expected(x: Tensor, loadings: Tensor, variance: Tensor, limits: Tensor) -> Tensor:
    """For centred rows. Exact for a row with at most one censored cell.

    Each censored cell is stood in for by a Gaussian reading, found by expectation propagation (Minka 2001).
    """
    precisions = x.isfinite() / variance
    measured = eye(len(loadings), x) + factor_precisions(precisions, loadings)
    pull = (x.nan_to_num(0.0, 0.0, 0.0) * precisions) @ loadings.T
    is_censored = x.isinf() & limits[0].isfinite()
    columns = is_censored.any(0).nonzero()[:, 0]
    side, own, own_variance = (
        x[:, columns].sign().where(is_censored[:, columns], 0.0),
        loadings[:, columns],
        variance[columns],
    )
    limit = limits[1, columns].where(side > 0, limits[0, columns])
    site_precision, site_pull, beyond = torch.zeros_like(side), torch.zeros_like(side), torch.zeros_like(side)
    for _ in range(PASSES if len(columns) else 1):
        covariance = torch.linalg.inv(measured + factor_precisions(site_precision, own))
        u = ((pull + site_pull @ own.T)[:, None] @ covariance)[:, 0]
        signal_variance = torch.cat([((covariance @ part) * part).sum(1) for part in own.split(len(own), dim=1)], dim=1)
        others = (1 - site_precision * signal_variance).clamp(min=1e-12)
        cavity_mean, cavity_variance = (u @ own - signal_variance * site_pull) / others, signal_variance / others
        deviation = (cavity_variance + own_variance).sqrt()
        excess, unresolved = excess_moments(side * (limit - cavity_mean) / deviation)
        beyond = limit + side * deviation * excess
        scale = side.abs() / (unresolved * cavity_variance + own_variance)
        site_precision = site_precision.lerp(scale * (1 - unresolved), DAMPING)
        site_pull = site_pull.lerp(scale * (beyond - unresolved * cavity_mean), DAMPING)
    expected = u @ loadings
    expected[:, columns] = beyond.where(side != 0, expected[:, columns])
    return expected
