"""Offsets that differ between experiments in the readout's own columns, as they do between plates.

Each would become a principal component. The variables also move within experiments, and the offsets do not: so
experiments' means that lie off the span of the scatter within experiments show offsets.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import svd, svdvals

from biols.inference.algebra import totals
from biols.inference.readouts.scatters import Components, Scatter, gram
from biols.inference.readouts.spectra import above_noise, rank
from biols.interventions import Interventions

BEYOND_CHANCE = 5.0
"""In standard errors."""


def find_batch_effects(scatter: Scatter, components: Components, done: Interventions[Tensor]) -> Tensor | None:
    """None if there are no offsets. Otherwise `(E, r)` scores of the variables that only the means show.

    The test is an analysis of covariance among the scatter's leading `components`. It allows one direction for each
    variable that may be too still within experiments to be in their span.
    """
    n, experiments, d = len(scatter.x), len(scatter.counts), done.value.shape[1]
    if experiments < 2 or n - experiments < max(experiments, 2 * d):
        return None
    root_counts = scatter.counts.sqrt()[:, None]
    means = root_counts * (scatter.means @ components.directions)
    off = _OffSpan.of(means, n * components.variances, n - experiments, d)
    # Offsets that add up to less than one direction's noise make no component, and are better left in the scatter.
    if off is None or off.adjusted.square().sum() < n * off.noise:
        return None
    directions = min(experiments - 1, off.size)
    steady = _steady_variables(done, scatter)
    allowed = max(steady, off.unseen) if off.unseen else min(steady, experiments - 2)
    if allowed >= directions or not off.is_beyond_chance(svdvals(off.adjusted)[allowed:].square().sum(), allowed):
        return None
    offsets = off.means / root_counts
    scores, lengths, _ = svd(offsets - offsets.mean(0), full_matrices=False)
    strengths = lengths[:directions].clamp(min=1e-8 * lengths[0]).square()
    return scores[:, : above_noise(strengths, experiments, off.size, 0, min(steady, off.unseen))]


class _OffSpan(NamedTuple):
    """What lies off the span of the scatter within experiments, in `size` directions."""

    means: Tensor
    adjusted: Tensor
    """Rows whose scatter is that of the `means`, less what an error in the span could explain."""
    size: int
    noise: Tensor
    """The variance within experiments there, from `cells` numbers."""
    cells: int
    evenness: float
    """The share of the directions that count as independent, given unequal noise: Satterthwaite's approximation."""
    unseen: int
    """How many fewer components than variables stand above the noise."""

    @classmethod
    def of(cls, means: Tensor, whole: Tensor, freedom: int, d: int) -> "_OffSpan | None":
        """From `(E, m)` means times the roots of their counts, along components whose sums of squares are `whole`."""
        size, rounding = len(whole), 1e-14 * whole.sum()
        squares, directions = (part.flip(-1) for part in torch.linalg.eigh(whole.diag() - gram(means)))
        real = int((squares > rounding).sum())
        squares = squares[: real if real > d + 2 else freedom].clamp(min=rounding)  # without noise, rounding stands in
        k, shown = rank(squares, freedom + 1, size, d), above_noise(squares, freedom + 1, size, 0, d)
        if k >= len(squares):
            return None
        k = shown if k == d else k
        leftover, cells = squares[k:], (freedom - k) * (size - k)
        noise, evenness = leftover.sum() / cells, leftover.mean().square() / leftover.square().mean()

        # The span is only estimated, so a mean far along it also lies off it, and the more so along a faint component.
        along, certainty = means @ directions[:, :k], (squares[:k] - freedom * noise) / squares[:k].sqrt()
        tilts = torch.linalg.qr(torch.cat([along, certainty.diag()])).Q
        off = means - along @ directions[:, :k].T
        adjusted = torch.nn.functional.pad(off, (0, 0, 0, k)) - tilts @ (tilts[: len(off)].T @ off)
        return cls(off, adjusted, size - k, noise, cells, float(evenness), d - shown)

    def is_beyond_chance(self, squares: Tensor, allowed: int) -> bool:
        """An F-test of what the means' largest `allowed` directions leave of their sum of squares."""
        cells = (len(self.means) - 1 - allowed) * (self.size - allowed)
        error = math.sqrt(2 / self.evenness * (1 / cells + 1 / self.cells))
        return bool((squares / cells / self.noise).log() > BEYOND_CHANCE * error)


def offset_variances(misses: Tensor, leverage: Tensor, noise: Tensor, freedom: int) -> Tensor:
    """`(D,)` variances of the experiments' means, from the `(E, D)` parts of them that a projection `misses`.

    Few experiments say little about any one column, so the logarithms of the ratios to the columns' `noise` are
    shrunk towards their mean, by the share of their spread that is chance (the James-Stein estimator).
    """
    ratios = (misses - misses.mean(0)).square().sum(0) / freedom / (1 - leverage) / noise
    half = ratios.new_full((), freedom / 2)
    logs = (ratios.log() + half.log() - half.digamma()).where((leverage < 1 - 1e-3) & (ratios > 0), torch.nan)
    deviations = logs - logs.nanmean()  # a lone sensor misses nothing, and gets the mean
    kept = (1 - half.polygamma(1) / deviations.square().nanmean()).clamp(min=0)
    return noise * (logs.nanmean() + (kept * deviations).nan_to_num()).exp()


def _steady_variables(done: Interventions[Tensor], scatter: Scatter) -> int:
    """How many variables were set, but in no experiment to values that are known to differ."""
    experiment, experiments = scatter.experiment, len(scatter.counts)
    values = done.in_units(done.mean()).value
    counts, sums = (totals(terms, experiment, experiments) for terms in (done.known.double(), values))
    squares = values.square().sum(0)
    varies = squares - (sums.square() / counts.clamp(min=1)).sum(0) > 1e-10 * squares
    return int((done.targets.any(0) & ~varies).sum())
