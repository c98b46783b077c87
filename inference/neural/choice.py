"""Whether a linear readout will do. This runs in many rounds, so it is a few small regressions on a sample of rows."""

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
CURVED = 0.15
"""How many directions' worth of held-out variance the kinks must explain."""
STRAIGHT = 0.01
"""A decoder without hidden layers would take more than this for signal, and read worse than a linear map."""
BENT = 0.03
"""The share of the set values' held-out error that they must explain, on average."""
FEW_SPARE, CLOSE = 10, 0.25
"""A linear map will do if it needs this few components beyond one per variable, and errs by this share at most."""
MOST_TESTED = 4
KINK_RIDGE = 0.3


class Needs(NamedTuple):
    curved: bool
    saturated: bool


def assess(features: Tensor, values: Tensor, expects_curves: bool) -> Needs:
    """From the linear readout's whitened principal components, and the `(n, d)` set values."""
    sample, d = evenly(features, SAMPLE_ROWS), values.shape[1]
    labelled = (~values.isnan()).sum(0) >= features.shape[1] + 2 * SPARE_ROWS
    encoders, error, spread = _read_back(features, values[:, labelled])
    # Many components can fake a curve's inverse near the set values. A few cannot, so curved spare ones do no harm.
    reads_all = features.shape[1] <= d + FEW_SPARE and bool((error / spread).nanmedian() < CLOSE)
    # A lower bar keeps a borderline readout from changing back and forth.
    bar = CURVED / 4 if expects_curves else CURVED
    bend = curvature(sample, d)
    if (bend > bar and not reads_all) or _labels_bend(features, values):
        return Needs(curved=True, saturated=False)
    if bend > STRAIGHT or not labelled.any():
        return Needs(curved=False, saturated=False)
    low, high = find_limits(affine(sample, encoders), evenly(values, SAMPLE_ROWS)[:, labelled].isnan(), error)
    return Needs(curved=False, saturated=bool(low.isfinite().any() | high.isfinite().any()))


def curvature(features: Tensor, d: int) -> float:
    """How much of the components after the first `d` is a kinked function of those, on held-out rows.

    Under a linear readout these hold independent nuisance, or are absent. Under a curved one, all that is seen lies on
    a `d`-dimensional surface.
    """
    sizes = [size for size in (d, 2 * d) if size < features.shape[1]]  # nuisance may come before some latents
    return max(
        (float(_gain_from_kinks(features[:, :size], features[:, size:], size).sum()) for size in sizes), default=0
    )


def _labels_bend(features: Tensor, values: Tensor) -> bool:
    """Whether kinks read set values back better. This shows a curve that adds no components, such as a sensor's."""
    (_, k), d = features.shape, values.shape[1]
    counts, busiest = (~values.isnan()).sum(0).topk(min(d, MOST_TESTED))
    gains = []
    for j in busiest[counts >= 12 * (k + SPARE_ROWS)].tolist():
        rows = evenly((~values[:, j].isnan()).nonzero()[:, 0], SAMPLE_ROWS // 2)
        gains.append(_gain_from_kinks(features[rows], values[rows, j, None], d))
    return bool(gains) and bool(torch.cat(gains).nan_to_num().mean() > BENT)


def _gain_from_kinks(inputs: Tensor, outputs: Tensor, d: int) -> Tensor:
    """For each output, the share of a linear fit's error that random kinks in the first `d` inputs explain.

    It is a squared correlation on held-out rows, after two standard errors are taken off: zero if the map is linear.
    """
    leading, kinks = inputs[:, :d], min(MOST_KINKS, len(inputs) // 8)
    emphasis = 1 / torch.arange(1, d + 1).to(inputs)[:, None].sqrt()
    directions = Randomness(0, inputs.device).normal(d + 1, kinks) * with_ones(emphasis.T).T
    directions[-1] *= 0.3
    # Sizes vary hugely between rows, and a few large ones must not decide.
    weights = 1 / (leading.square().mean(1, keepdim=True) + 0.3).sqrt()
    held_out = torch.arange(len(inputs), device=inputs.device) % 3 == 0

    def unexplained(columns: Tensor, rows: Tensor) -> Tensor:
        """What a linear fit to these rows leaves in them."""
        design, wanted = with_ones(inputs[rows]) * weights[rows], columns[rows] * weights[rows]
        return wanted - affine(design, least_squares(design, wanted, ridge=1e-9))

    bends = affine(leading, directions).abs()
    fit = least_squares(unexplained(bends, ~held_out), unexplained(outputs, ~held_out), ridge=KINK_RIDGE)
    predicted, missed = unexplained(bends, held_out) @ fit[:-1], unexplained(outputs, held_out)
    agreement = predicted * missed
    beyond_chance = (agreement.sum(0) - 2 * agreement.norm(dim=0)).clamp(min=0)
    return (beyond_chance / (predicted.norm(dim=0) * missed.norm(dim=0)).clamp(min=1e-30)).square()


def _read_back(features: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A linear fit to each variable's latest set rows: `(k + 1, d)` encoders, `(d,)` errors and the values' spreads."""
    k, is_set = features.shape[1], ~values.isnan()
    numbers = torch.arange(len(values), device=values.device)[:, None].where(is_set, -1)
    rows = numbers.T.topk(min(len(values), 4 * k + 64)).indices
    counts, chosen = is_set.T.gather(1, rows), values.T.gather(1, rows)
    design, wanted = with_ones(features[rows]) * counts[..., None], chosen.nan_to_num()[..., None]
    gram = design.mT @ design
    gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-10).add_(1e-12)
    encoders = torch.linalg.solve(gram, design.mT @ wanted)
    error = ((design @ encoders - wanted).square().sum((1, 2)) / (counts.sum(1) - k - 1)).sqrt()
    return encoders[..., 0].T, error, (values - values.nanmean(0)).square().nanmean(0).sqrt()
