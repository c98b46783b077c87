"""What can be said of stray rows before any readout is fitted, since one of them can take over its components.

The rows are sketched to a few numbers each, and judged by principal components that the farthest rows did not shape.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.model.priors import OUTLIER_RATE
from biols.inference.outliers.groups import group_medians
from biols.inference.outliers.mixture import log_student
from biols.inference.randomness import Randomness
from biols.inference.readouts.spectra import rank, spectrum
from biols.interventions import Interventions

SKETCH_SIZE, SAMPLE_ROWS, NUMBERS_AT_ONCE = 128, 512, 2**18
TRIMMED = 0.1
MOST_LEVERAGE = 100.0
"""The span is known less exactly far from the rows, but that excuses no misfit of any size."""
FAR = 25.0
"""A row whose squared distance is this many times its experiment's usual one waits outside the first fit."""
MISFIT_TAILS, MISFIT_DECADES = 4.0, (1.0, 9.0)
"""A sound row's log misfit is Student-t. An outlier's is flat over these decades above the usual one."""


class Screen(NamedTuple):
    scores: Tensor
    """`(n, k)` whitened principal components."""
    misfit: Tensor
    """`(n,)`: the probability that a row is no readout of the system at all, as it lies off the others' span."""
    is_far: Tensor
    """`(n,)`: the row lies in their span, but far out. Only the causal model can say whether it is sound."""


def screen(x: Tensor, done: Interventions[Tensor], experiment: Tensor) -> Screen:
    """`x` is `(n, D)`, and `experiment` numbers each row's experiment."""
    d = done.value.shape[1]
    sketch = _sketch(x, max(SKETCH_SIZE, 2 * d + 32))
    n, size = sketch.shape
    sample = evenly(torch.arange(n, device=x.device), max(SAMPLE_ROWS, 4 * d))
    is_far = _relative(sketch.square().sum(1), experiment) > FAR
    fitted = sample[~is_far[sample]]
    if len(fitted) < d + 6 or not size:
        return Screen(sketch[:, :0], sketch.new_zeros(n), is_far)
    # A concentration step (Rousseeuw and Van Driessen 1999): a few alike outliers make a component, and so a leverage.
    leverage = _Components.of(sketch[fitted], d).scores(sketch[fitted]).square().sum(1)
    fitted = fitted[_relative(leverage, experiment[fitted]).argsort()[: -max(1, int(TRIMMED * len(fitted)))]]
    outside = is_far.index_fill(0, sample, True).index_fill(0, fitted, False).nonzero()[:, 0]
    fitted = torch.cat([fitted, outside[_are_set_apart(done, fitted, outside)][: len(sample)]])
    components = _Components.of(sketch[fitted], d)
    scores = components.scores(sketch)
    distance = scores.square().sum(1)
    leverage = ((1 + distance) / len(fitted)).clamp(max=MOST_LEVERAGE)
    expected = (1 + leverage).index_put((fitted,), (1 - leverage[fitted]).clamp(min=1e-3))
    misfit = sketch.new_zeros(n)
    if scores.shape[1] < size:
        misfit = _misfit_probability(_relative(components.leftover(sketch, scores) / expected, experiment))
    return Screen(scores, misfit, is_far | (_relative(distance / expected, experiment) > FAR))


class _Components(NamedTuple):
    mean: Tensor
    variances: Tensor
    directions: Tensor

    @classmethod
    def of(cls, rows: Tensor, d: int) -> "_Components":
        mean = rows.mean(0)
        variances, directions = spectrum((rows - mean).T @ (rows - mean) / len(rows))
        k = min(rank(variances, len(rows), rows.shape[1], d), max(d + 2, len(rows) // 3))
        return cls(mean, variances[:k], directions[:, :k])

    def scores(self, rows: Tensor) -> Tensor:
        whitener = self.directions * self.variances.rsqrt()
        return torch.addmm(-self.mean @ whitener, rows, whitener)

    def leftover(self, rows: Tensor, scores: Tensor) -> Tensor:
        """`(n,)` squared distances from the span. Below a millionth of the signal's size, they are rounding."""
        squares = (rows - self.mean).square_().sum(1)
        return (squares - scores.square() @ self.variances).maximum(1e-12 * (squares + self.variances.sum()))


def _are_set_apart(done: Interventions[Tensor], fitted: Tensor, others: Tensor) -> Tensor:
    """Which of the `others` were set as no `fitted` row was, and so may rightly lie off their span."""
    done = done[torch.cat([fitted, others])]
    design = torch.cat([done.in_units(done.mean()).value, done.targets], dim=1)
    design = torch.nn.functional.normalize(design - design[: len(fitted)].mean(0), dim=0)
    known, new = design.split([len(fitted), len(others)])
    gram = known.T @ known
    gram.diagonal().add_(1e-9)
    return (torch.linalg.solve(gram, new.T).T * new).sum(1) > FAR


def _sketch(x: Tensor, size: int) -> Tensor:
    """The standardised columns; if there are more than `size`, signed sums of them (a count sketch)."""
    sample = evenly(x, max(32, min(SAMPLE_ROWS // 4, NUMBERS_AT_ONCE // x.shape[1]))).double()
    centre = sample.median(0).values
    spread = (sample - centre).abs_().topk(1 + len(sample) // 6, dim=0).values[-1]
    unit = (1 / spread).where(spread > 1e-14 * centre.abs(), 0.0)
    if x.shape[1] <= size:
        return (x - centre).mul_(unit).clamp_(-1e9, 1e9)[:, unit > 0]
    random = Randomness(0, x.device)
    exact = torch.promote_types(x.dtype, torch.float32)
    centre, unit = centre.to(exact), (unit * random.normal(len(unit)).sign()).to(exact)
    sketch, rows = x.new_empty(len(x), size, dtype=torch.float64), max(1, NUMBERS_AT_ONCE // x.shape[1])
    padded = x.new_zeros(rows, x.shape[1] + -x.shape[1] % size, dtype=exact)
    for part, into in zip(x.split(rows), sketch.split(rows), strict=True):
        padded[: len(part), : x.shape[1]].copy_(part).sub_(centre).mul_(unit)
        into.copy_(padded[: len(part)].unflatten(1, (-1, size)).sum(1))
    return sketch.clamp_(-1e9, 1e9)


def _relative(sizes: Tensor, experiment: Tensor) -> Tensor:
    """Over what is usual in all rows or, if that is more, in the row's experiment."""
    usual = group_medians(sizes[:, None], experiment)[:, 0].nan_to_num().maximum(sizes.median())
    return (sizes / usual).where(usual > 0, 1.0)


def _misfit_probability(relative: Tensor) -> Tensor:
    decades = relative.log10()
    variance = (decades.abs().median() * 1.5).clamp(min=0.02).square()
    inlier = log_student(decades.square(), variance, torch.full_like(variance, MISFIT_TAILS)).exp()
    outlier = OUTLIER_RATE / (MISFIT_DECADES[1] - MISFIT_DECADES[0]) * (decades > MISFIT_DECADES[0])
    return outlier / (outlier + inlier)
