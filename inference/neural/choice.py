"""Whether a linear readout will do. This runs in every round, so it is a few small regressions on a sample of rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.identification import SPARE_ROWS
from biols.inference.neural.compression import evenly
from biols.inference.neural.decoder import affine, least_squares, with_ones
from biols.inference.neural.saturation import find_limits
from biols.inference.randomness import Randomness

SAMPLE_ROWS = 2048
MOST_KINKS = 128
CURVED = 0.7
"""How many directions' worth of held-out variance the kinks must explain."""


class Needs(NamedTuple):
    curved: bool
    saturated: bool


def assess(features: Tensor, values: Tensor, expects_curves: bool) -> Needs:
    """From the linear readout's whitened principal components, and the `(n, d)` set values."""
    sample, d = evenly(features, SAMPLE_ROWS), values.shape[1]
    # A lower bar for staying keeps a borderline readout from being retrained every other round.
    if curvature(sample, d) > (CURVED / 2 if expects_curves else CURVED):
        return Needs(curved=True, saturated=False)
    return Needs(curved=False, saturated=_saturates(features, values))


def curvature(features: Tensor, d: int) -> float:
    """How much of the components after the first `d` is a kinked function of those, on held-out rows.

    Under a linear readout these hold independent nuisance, or are absent. Under a curved one, all that is seen lies on
    a `d`-dimensional surface.
    """
    if features.shape[1] <= d:
        return 0.0
    leading, trailing = features[:, :d], features[:, d:]
    kinks = min(MOST_KINKS, len(features) // 8)
    emphasis = 1 / torch.arange(1, d + 1).to(features)[:, None].sqrt()
    directions = Randomness(0, features.device).normal(d + 1, kinks) * with_ones(emphasis.T).T
    directions[-1] *= 0.3
    inputs = torch.cat([leading, affine(leading, directions).abs()], dim=1)
    # Sizes vary hugely between rows, and a few large ones must not decide.
    weights = 1 / (leading.square().mean(1, keepdim=True) + 0.3).sqrt()
    held_out = torch.arange(len(features), device=features.device) % 3 == 0

    def unexplained(columns: Tensor) -> Tensor:
        design = with_ones(columns) * weights
        fit = least_squares(design[~held_out], (trailing * weights)[~held_out], ridge=1e-4)
        return (affine(design[held_out], fit) - (trailing * weights)[held_out]).square().sum(0)

    return float((1 - unexplained(inputs) / unexplained(leading)).cumsum(0).max())


def _saturates(features: Tensor, values: Tensor) -> bool:
    k = features.shape[1]
    is_set = ~values.isnan()
    labelled = (is_set.sum(0) >= k + 2 * SPARE_ROWS).nonzero()[:, 0]
    if not len(labelled):
        return False
    # Each variable's latest set rows, in one batch.
    numbers = torch.arange(len(values), device=values.device)[:, None].where(is_set[:, labelled], -1)
    rows = numbers.T.topk(min(len(values), 4 * k + 64)).indices
    counts = is_set[rows, labelled[:, None]]
    design = with_ones(features[rows]) * counts[..., None]
    wanted = values[rows, labelled[:, None]].nan_to_num()[..., None]
    gram = design.mT @ design
    gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-10).add_(1e-12)
    encoders = torch.linalg.solve(gram, design.mT @ wanted)
    error = ((design @ encoders - wanted).square().sum((1, 2)) / (counts.sum(1) - k - 1)).sqrt()
    z = affine(evenly(features, SAMPLE_ROWS), encoders[..., 0].T)
    low, high = find_limits(z, ~evenly(is_set, SAMPLE_ROWS)[:, labelled], error)
    return bool(low.isfinite().any() | high.isfinite().any())
