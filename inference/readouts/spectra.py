"""Telling a readout's signal from its noise by the eigenvalues of its covariance."""

import math

import numpy as np
import torch
from torch import Tensor

MOST_NUISANCE = 64
"""Features kept beyond one per variable."""
FEW_SPARE = 6
"""With no more columns than this beyond one per variable, noise cannot be told from signal, and all are kept."""
QUIETEST = 1e-4
"""The least noise variance that a column is credited with, relative to a typical column."""


def spectrum(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues that are not rounding error, largest first, and their vectors."""
    variances, directions = torch.linalg.eigh(covariance)
    real = variances > 1e-14 * variances.sum()
    return variances[real].flip(0), directions[:, real].flip(1)


def rank(variances: Tensor, rows: int, columns: int, d: int) -> int:
    """How many components to keep for `d` variables."""
    most = min(d + MOST_NUISANCE, len(variances))
    if columns <= d + FEW_SPARE:
        return most
    k = above_noise(variances, rows, columns, d, most)
    return k if k < len(variances) - 2 else most


def above_noise(variances: Tensor, rows: int, columns: int, least: int, most: int) -> int:
    """The least `k` after which the spectrum looks like white noise, whose top is at the Marchenko-Pastur edge."""
    logs = np.log(variances.cpu().numpy())
    most = min(most, len(logs))
    for k in range(least, min(most, len(logs) - 1)):
        aspect = min(min(rows - 1 - k, columns - k) / max(rows - 1 - k, columns - k), 1 - 1e-9)
        typical_log = (aspect - 1) / aspect * math.log1p(-aspect) - 1
        if logs[k] - logs[k:].mean() < math.log(1.6 * (1 + math.sqrt(aspect)) ** 2) - typical_log:
            return k
    return most


def noise_weights(correlation: Tensor, rows: int, d: int) -> Tensor:
    """One over each standardised column's noise, by a few rounds of factor analysis.

    A noisy column can pass for a component of its own and hide its noise there, so the first rounds allow only `d`
    components. But a further factor then passes for unequal noise, which in turn makes many components. So where there
    are more than `d`, the usual start from squared multiple correlations is tried too, and the fewer components win.
    """
    weights, k = _factor_analysis(correlation, torch.ones_like(correlation.diagonal()), rows, d, narrow_rounds=2)
    if k <= d or rows <= len(correlation):
        return weights
    variances, directions = spectrum(correlation)
    others, fewer = _factor_analysis(correlation, (directions.square() @ (1 / variances)).sqrt(), rows, d, 0)
    return others if fewer < k else weights


def _factor_analysis(correlation: Tensor, weights: Tensor, rows: int, d: int, narrow_rounds: int) -> tuple[Tensor, int]:
    """Better weights, and the last rank. All rounds but the last judge a column by how well the others predict it."""
    for step in range(narrow_rounds + 2):
        variances, directions = spectrum(correlation * weights * weights[:, None])
        k = d if step < narrow_rounds else rank(variances, rows, len(correlation), d)
        if len(variances) - k < 3:
            break
        left_out = (1 - directions[:, :k].square().sum(1)).clamp(min=1e-6)
        noise = (directions[:, k:].square() @ variances[k:]) / left_out ** (2 if step <= narrow_rounds else 1)
        weights = weights * noise.clamp(min=QUIETEST * noise.median()).rsqrt()
    return weights, k
