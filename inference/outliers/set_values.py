"""Set values that the readout contradicts, found by regressions that the worst of them did not shape."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.outliers.mixture import outlier_probabilities
from biols.inference.outliers.screening import TRIMMED
from biols.interventions import Interventions

CLEAR = 5.0
"""In errors of the regression: no closer value is an outlier, and zeros that scatter more widely were not set."""
LIKELY = 2.0
"""That scatter is enough in a table without any blank, which as it stands says nothing about any edge."""
HELD = 1.25
"""Zeros that are read back this closely were set, whatever the other zeros in their rows mean."""
FEWEST_ZEROS = 5


class SetValues(NamedTuple):
    read_back: Tensor
    wrong: Tensor
    """`(n, d)`: the probability that the value is not the one that was set."""
    left_alone: Tensor
    """`(n, d)`: zeros under which the variable varies freely."""


def check_set_values(scores: Tensor, done: Interventions[Tensor], usable: Tensor) -> SetValues:
    """From `(n, k)` whitened features. Only the `usable` rows are looked at."""
    design = torch.nn.functional.pad(scores, (0, 1), value=1.0)
    values, is_set, least = done.value, done.known & usable[:, None], design.shape[1] + 4
    is_zero, others = is_set & (values == 0), is_set & (values != 0)
    tests_zeros = (is_zero.sum(0) >= FEWEST_ZEROS) & (others.sum(0) >= least)
    if tests_zeros.any():
        tests_zeros &= values.where(others, -torch.inf).amax(0) > values.where(others, torch.inf).amin(0)
    encoders, error, spread = _trimmed_regressions(design, values, is_set & ~(is_zero & tests_zeros))
    read_back = design @ encoders
    left_alone = torch.zeros_like(is_set)
    if tests_zeros.any():
        left_alone = _blank_zeros(done, read_back.where(is_zero & tests_zeros, torch.nan) / error)
    gaps = (values - read_back).where(is_set & ~left_alone & (spread > 0) & (is_set.sum(0) >= least), torch.nan)
    wrong = torch.zeros_like(values)
    if (doubted := (gaps.abs() > CLEAR * error).any(0)).any():
        wrong[:, doubted] = outlier_probabilities(gaps[:, doubted], spread[doubted], error.new_tensor(least - 3))
    return SetValues(read_back, wrong, left_alone)


def _blank_zeros(done: Interventions[Tensor], at_zero: Tensor) -> Tensor:
    """`(n, d)`, from what is read back under the zeros that can be tested, in errors of the regression.

    Typing 0 for "left alone" is a habit. Once one variable shows it, it decides for the quiet and the untested ones,
    in the rows that have such a zero or no blank at all.
    """
    scatter, size = (1.48 * part.abs().nanmedian(0).values for part in (at_zero - at_zero.nanmedian(0).values, at_zero))
    is_loose, is_zero = scatter > (CLEAR if done.free.any() else LIKELY), done.known & (done.value == 0)
    has_habit = (is_zero & is_loose).any(1, True) | (done.targets.all(1, True) & is_loose.any())
    return is_zero & has_habit & ~(size < HELD)


def _trimmed_regressions(design: Tensor, values: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`(m, d)` slopes, their `(d,)` error in a new row, and the values' spread, from some of the `chosen` rows."""
    m, running = design.shape[1], chosen.T.contiguous().cumsum(1)
    count = running[:, -1:].clamp(max=4 * m + 64)
    places = torch.arange(max(int(count.max()), 1), device=values.device)
    rows = torch.searchsorted(running, places * running[:, -1:] // count.clamp(min=1), right=True)
    used, rows = places < count, rows.clamp(max=len(values) - 1)
    inputs, wanted = design[rows], values.T.gather(1, rows).where(used, torch.nan)
    spread = 1.48 * (wanted - wanted.nanmedian(1, True).values).abs().nanmedian(1).values.nan_to_num()
    spread = spread.where(spread > 0, (wanted - wanted.nanmean(1, True)).abs().nanmean(1).nan_to_num())

    def regress(used: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The slopes, the residuals, and each row's leverage."""
        kept = inputs * used[..., None]
        gram = kept.mT @ kept
        gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-10).add_(1e-10)
        solved = kept @ torch.linalg.inv_ex(gram).inverse
        slopes = solved.mT @ wanted.nan_to_num()[..., None]
        return slopes[..., 0], ((kept @ slopes)[..., 0] - wanted).where(used, 0.0), (solved * kept).sum(2)

    _, residuals, leverage = regress(used)
    worst_first = (residuals.square() / (1 - leverage).clamp(min=1e-6)).argsort(dim=1, descending=True).argsort(dim=1)
    used &= worst_first >= (TRIMMED * (count - m)).clamp(min=1)
    slopes, residuals, _ = regress(used)
    freedom = (used.sum(1) - m).clamp(min=1)
    # Trimming a Gaussian's outer tenth leaves 0.62 of its variance.
    error = (residuals.square().sum(1) / freedom / 0.62 * (1 + m / freedom)).sqrt()
    return slopes.T, error.maximum(1e-6 * spread), spread
