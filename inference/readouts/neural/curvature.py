"""Whether a linear readout will do. This runs in many rounds, so it is a few small regressions on a sample of rows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.algebra import affine, totals
from biols.inference.data.identification import SPARE_ROWS
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Reading
from biols.inference.readouts.neural.regression import cross_validated, least_squares, ridge_regression, with_ones
from biols.inference.readouts.neural.saturation import SHARPEST, find_limits
from biols.interventions import Interventions

SAMPLE_ROWS = 2048
MOST_RANDOM_FEATURES = 128
CURVED = 0.15
"""How many directions' worth of held-out variance random features must explain."""
STRAIGHT = 0.01
"""A decoder without hidden layers would take more than this for signal, and read worse than a linear map."""
BENT = 0.03
"""The share of the set values' held-out error that they must explain, on average."""
CROOKED = 0.1
"""The share of a reading's error that must be a curve in the set value. Bent edges into noisy sensors fake less."""
FAINT = 0.02
"""A share of a variance."""
KNOTS = 7
FEWEST_BEYOND = 12
FEW_SPARE, CLOSE = 10, 0.25
"""A linear map will do if it needs this few components beyond one per variable, and errs by this share at most."""
MOST_TESTED = 4
RIDGE = 0.3


class Needs(NamedTuple):
    curved: bool
    saturated: bool


def assess(linear: Reading, done: Interventions[Tensor], experiment: Tensor, *, expects_curves: bool) -> Needs:
    """From the linear readout's whitened principal components, and the values that variables were set to."""
    features, offsets = linear.features, linear.offsets
    batch = experiment * (offsets is not None)  # the groups of rows that have offsets of their own
    sample, d = evenly(features, SAMPLE_ROWS), done.value.shape[1]
    labelled = done.known.sum(0) >= features.shape[1] + 2 * SPARE_ROWS
    unmixing, error, spread = _read_back(features, done[:, labelled])
    # Many components can fake a curve's inverse near the set values. A few cannot, so curved spare ones do no harm.
    reads_all = features.shape[1] <= d + FEW_SPARE and bool((error / spread).nanmedian() < CLOSE)
    # A lower bar keeps a borderline readout from changing back and forth.
    bar = CURVED / 4 if expects_curves else CURVED
    # Offsets fake no more than their own variance, and a faint curve may show mostly between experiments.
    may_fake = offsets is not None and offsets.diagonal()[d:].sum() > CURVED / 4
    bend = curvature(sample, d, evenly(batch, SAMPLE_ROWS) * may_fake)
    # A curve that mixes the variables would have left their span, if there are sensors enough to show that.
    spare_sensors = linear.readout.deviation().numel() - features.shape[1]
    may_mix = bend > STRAIGHT or linear.noise is None or spare_sensors <= 2 * FEW_SPARE
    if (bend > bar and not reads_all) or _values_bend(features, done, batch, may_mix):
        return Needs(curved=True, saturated=False)
    if bend > STRAIGHT or not labelled.any():
        return Needs(curved=False, saturated=False)
    z, done = affine(sample, unmixing), evenly(done, SAMPLE_ROWS)[:, labelled]
    return Needs(curved=False, saturated=_saturates(z, done, error, evenly(batch, SAMPLE_ROWS)))


def linear_miss(linear: Reading, done: Interventions[Tensor], *, is_picture: bool) -> float | None:
    """Its cross-validated error over the set values' spread, where there is a hint of a curve too faint to test.

    A curve's components tail off into the noise, where those of nuisance stop short. Things that move in a picture have
    no components to speak of, and leave an error that the noise does not explain.
    """
    features, d = linear.features, done.value.shape[1]
    noise = torch.zeros_like(features[0]) if linear.noise is None else linear.noise.diagonal()
    if not is_picture and not (features.shape[1] > d + 2 and noise.max() > FAINT):
        return None
    if done.known.sum(0)[done.known.any(0)].min() < features.shape[1] + SPARE_ROWS:
        return math.inf  # too many components to be labelled
    centred, clarity = done.in_units(done.mean()).value, ((noise.min() + 1e-12) / (noise + 1e-12)).sqrt()
    shares = []
    for j in done.known.any(0).nonzero()[:, 0].tolist():
        rows = evenly(done.known[:, j].nonzero()[:, 0], SAMPLE_ROWS)
        slopes, missed = cross_validated(with_ones(features[rows] * clarity), centred[rows, j])
        shares.append(torch.stack([missed, (slopes[:-1] * clarity).square() @ noise / centred[rows, j].var()]))
    miss, from_noise = torch.stack(shares).sqrt().mean(0).tolist()
    return miss if not is_picture or miss**2 > FAINT + from_noise**2 else None


def curvature(features: Tensor, d: int, batch: Tensor) -> float:
    """How much of the components after the first `d` is a nonlinear function of those, on held-out rows.

    Under a linear readout these hold independent nuisance, or are absent. Under a curved one, all that is seen lies on
    a `d`-dimensional surface.
    """
    sizes = [size for size in (d, 2 * d) if size < features.shape[1]]  # nuisance may come before some latents
    gains = (_nonlinear_gain(features[:, :size], features[:, size:], size, batch).sum() for size in sizes)
    return max(map(float, gains), default=0)


def _values_bend(features: Tensor, done: Interventions[Tensor], batch: Tensor, may_mix: bool) -> bool:
    """Whether random features read set values back better, as under a sensor's curve, which adds no components.

    They also do so under a noisy reading or a leaky clamp, by drawing the reading towards the values that are set most.
    But the reading's mean then follows the set value in a straight line, since that is randomised. Where it does, only
    a curve that mixes the variables counts, and only for what it adds to any function of the linear reading.
    """
    (_, k), d = features.shape, done.value.shape[1]
    counts, busiest = done.known.sum(0).topk(min(d, MOST_TESTED))
    tested = []
    for j in busiest[counts >= 12 * (k + SPARE_ROWS)].tolist():
        rows = evenly(done.known[:, j].nonzero()[:, 0], SAMPLE_ROWS // 2)
        inputs, value, groups = features[rows], done.value[rows, j, None], batch[rows]
        slopes = least_squares(_centred(inputs, groups), _centred(value, groups))[:-1]
        reading = inputs @ slopes
        if groups.any():  # a plate's gain is no curve, though its offsets let random features tell it apart
            inputs = torch.cat([inputs, _slopes_by_batch(reading, value, groups)], dim=1)
        tested.append((inputs, value, groups, reading))
    if not tested:
        return False
    is_straight = not torch.stack([_lack_of_fit(*each[1:]) for each in tested]).mean() > CROOKED
    if is_straight and not may_mix:
        return False
    gains = [
        _nonlinear_gain(torch.cat([inputs, _hinges(reading)], dim=1) if is_straight else inputs, value, d, groups)
        for inputs, value, groups, reading in tested
    ]
    return bool(torch.cat(gains).nan_to_num().mean() > BENT)


def _slopes_by_batch(reading: Tensor, value: Tensor, batch: Tensor) -> Tensor:
    """`(n, 1)`: what a line of each batch's own adds to the reading. Twenty rows of the common line steady it."""
    reading, value, count = _centred(reading, batch), _centred(value, batch), int(batch.max()) + 1
    excess = totals(reading * (value - reading), batch, count)
    return reading * (excess / (totals(reading.square(), batch, count) + 20 * reading.square().mean() + 1e-300))[batch]


def _saturates(z: Tensor, done: Interventions[Tensor], error: Tensor, batch: Tensor) -> bool:
    """Whether readings `z` pile up at a limit.

    A child of a variable that was set to two levels also ends in a cluster, as wide as its own noise. So the `error`
    must be well below that noise, or else the set values or the other variables must point beyond the pile.
    """
    low, high = find_limits(z, done.free, error)
    for j in (low.isfinite() | high.isfinite()).nonzero()[:, 0].tolist():
        is_free, others = done.free[:, j], torch.cat([z[:, :j], z[:, j + 1 :]], dim=1)
        own, others, margin = z[is_free, j, None], others[is_free], 2 * error[j]
        bent = torch.cat([others, (others - others.median(0).values).abs()], dim=1)
        if error[j] < SHARPEST * (own - affine(bent, least_squares(bent, own))).std():
            return True
        if _lack_of_fit(done.value[~is_free, j, None], batch[~is_free], z[~is_free, j, None]) > CROOKED:
            return True
        is_inside = ((own > low[j] + margin) & (own < high[j] - margin))[:, 0]
        if 2 * is_inside.sum() > len(own):
            expected = affine(others, least_squares(others[is_inside], own[is_inside]))
            if ((expected < low[j] - margin) | (expected > high[j] + margin)).sum() >= FEWEST_BEYOND:
                return True
    return False


def _lack_of_fit(value: Tensor, batch: Tensor, reading: Tensor) -> Tensor:
    """The share of the reading's scatter around a line in the `(n, 1)` value that a spline explains beyond chance."""
    spline, reading = _centred(torch.cat([value, _hinges(value)], dim=1), batch), _centred(reading, batch)
    straight, curved = (
        (reading - affine(design, least_squares(design, reading))).square().sum() / (len(design) - design.shape[1])
        for design in (spline[:, :1], spline)
    )
    return (1 - curved / straight).nan_to_num() - 3 * (2 * KNOTS) ** 0.5 / len(value)


def _hinges(column: Tensor) -> Tensor:
    """With the `(n, 1)` column itself, a basis of the linear splines whose knots are its quantiles."""
    levels = torch.arange(1, KNOTS + 1, dtype=column.dtype, device=column.device) / (KNOTS + 1)
    return (column - column.quantile(levels)).abs()


def _centred(columns: Tensor, batch: Tensor) -> Tensor:
    counts = batch.bincount().clamp(min=1)
    return columns - (totals(columns, batch, len(counts)) / counts[:, None])[batch]


def _nonlinear_gain(inputs: Tensor, outputs: Tensor, d: int, batch: Tensor) -> Tensor:
    """For each output, the share of a linear fit's error that random features of the first `d` inputs explain.

    Random features (Rahimi and Recht 2007) are here absolute values of random projections, fitted by ridge regression.
    The share is a squared correlation on held-out rows, less two standard errors: zero if the map is linear.
    """
    leading, count = inputs[:, :d], min(MOST_RANDOM_FEATURES, len(inputs) // 8)
    emphasis = 1 / torch.arange(1, d + 1).to(inputs)[:, None].sqrt()
    directions = Randomness(0, inputs.device).normal(d + 1, count) * with_ones(emphasis.T).T
    directions[-1] *= 0.3
    # Sizes vary hugely between rows, and a few large ones must not decide.
    weights = 1 / (leading.square().mean(1, keepdim=True) + 0.3).sqrt()
    columns = torch.cat([with_ones(_centred(inputs, batch)), _centred(outputs, batch)], dim=1) * weights
    bends = _centred(affine(leading.float(), directions.float()).abs_(), batch).mul_(weights.float())

    def unexplained(rows: Tensor) -> tuple[Tensor, Tensor]:
        """What a linear fit to these rows leaves of the bends and the outputs."""
        design, wanted = columns[rows].split([inputs.shape[1] + 1, outputs.shape[1]], dim=1)
        basis = torch.linalg.qr(with_ones(design)).Q
        chosen, rough = bends[rows], basis.float()
        return chosen.addmm_(rough, rough.T @ chosen, alpha=-1), wanted - basis @ (basis.T @ wanted)

    numbers = torch.arange(len(inputs), device=inputs.device)
    (trained_on, wanted), (tested_on, missed) = unexplained(numbers[numbers % 3 > 0]), unexplained(numbers[::3])
    penalty = RIDGE * trained_on.square().sum(0).mean() + 1e-30
    predicted = (tested_on @ ridge_regression(trained_on, wanted.float(), penalty)).double()
    agreement = predicted * missed
    beyond_chance = (agreement.sum(0) - 2 * agreement.norm(dim=0)).clamp(min=0)
    return (beyond_chance / (predicted.norm(dim=0) * missed.norm(dim=0)).clamp(min=1e-30)).square()


def _read_back(features: Tensor, done: Interventions[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """A fit to each variable's latest set rows: the `(k + 1, d)` unmixing, `(d,)` errors and the values' spreads."""
    k, running = features.shape[1], done.known.T.contiguous().cumsum(1)
    ranks = running[:, -1:] - torch.arange(min(len(done), 4 * k + 64), device=features.device)
    rows, counts = torch.searchsorted(running, ranks), ranks > 0
    design, wanted = with_ones(features[rows]) * counts[..., None], (done.value.T.gather(1, rows) * counts)[..., None]
    unmixing = ridge_regression(design, wanted, 1e-10 * design.square().sum(1) + 1e-12)
    error = ((design @ unmixing - wanted).square().sum((1, 2)) / (counts.sum(1) - k - 1)).sqrt()
    return unmixing[..., 0].T, error, done.deviation()
