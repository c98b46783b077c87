"""The scatter of a readout's columns, and the directions among which its leading components are sought."""

import copy
import functools
from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from biols.inference.algebra import totals
from biols.inference.randomness import Randomness
from biols.inference.readouts.spectra import MOST_NUISANCE, QUIETEST, noise_weights, rank, spectrum

SKETCH_ROWS_PER_DIRECTION = 16
NUMBERS_AT_ONCE = 2**17
NOISE_COMPONENTS = 32
MOST_MEANS = 2**25
"""Numbers kept for the experiments' means. Past this, all rows count as one experiment."""


class Components(NamedTuple):
    """The principal components above the noise and the next few, largest first."""

    variances: Tensor
    directions: Tensor
    """`(D, m)`."""
    rank: int
    """How many stand above the noise, or else one for each variable."""


class Scatter:
    """Of the centred `(n, D)` rows `x`, which come from `E` experiments."""

    squares: Tensor
    """`(D,)`: the diagonal."""

    def __init__(self, x: Tensor, experiment: Tensor | None = None) -> None:
        """`experiment` numbers each row's experiment from 0, with no number left out."""
        if experiment is None or (int(experiment.max()) + 1) * x.shape[1] > MOST_MEANS:
            experiment = x.new_zeros(len(x), dtype=torch.long)
        self.x, self.experiment, self.is_within = x, experiment, False
        self.rows = len(x)
        """One more than the scatter's degrees of freedom."""
        self.counts = experiment.bincount().double()
        sums = self.counts.new_zeros(len(self.counts), x.shape[1])
        for part, groups in _with_groups(centred_parts(x, x[0]), experiment):  # a constant column sums to exactly 0
            present, local = groups.unique(return_inverse=True)
            sums[present] += totals(part, local, len(present))
        shift = sums.sum(0) / len(x)
        self.mean, self.means = x[0] + shift, sums.div_(self.counts[:, None]).sub_(shift)
        """`(D,)`, and `(E, D)` each experiment's mean less that."""
        self._rounding = 1e-28 * len(x) * self.mean.square()
        self._accumulate()

    def within(self) -> Self:
        """The scatter of the rows around their own experiment's mean."""
        within = copy.copy(self)
        within.is_within, within.rows = True, len(self.x) - len(self.counts) + 1
        within._rounding = self._rounding + 1e-24 * self.squares
        within._accumulate()
        return within

    @property
    def unit(self) -> Tensor:
        """`(D,)`: one over each column's deviation, or zero where it is constant."""
        return torch.where(self.squares > self._rounding, (self.rows / self.squares).sqrt(), 0.0)

    def centre(self, columns: Tensor) -> Tensor:
        """Other `(n, m)` columns, centred as these are."""
        if not self.is_within:
            return columns - columns.mean(0)
        return columns - (totals(columns, self.experiment, len(self.counts)) / self.counts[:, None])[self.experiment]

    def components(self, d: int) -> Components:
        basis = self.basis(d)
        variances, directions = spectrum(self.covariance(basis))
        k = rank(variances, self.rows, basis.shape[1], d)
        kept = k + NOISE_COMPONENTS
        return Components(variances[:kept], basis @ directions[:, :kept], k)

    def basis(self, d: int) -> Tensor:
        """`(D, m)` directions that hold `d` latents and any nuisance, with about equal noise along each."""
        raise NotImplementedError

    def times(self, directions: Tensor) -> Tensor:
        raise NotImplementedError

    def covariance(self, directions: Tensor) -> Tensor:
        raise NotImplementedError

    def _accumulate(self) -> None:
        raise NotImplementedError

    def _parts(self, x: Tensor, experiment: Tensor) -> Iterator[Tensor]:
        for part, groups in _with_groups(centred_parts(x, self.mean), experiment):
            yield part.sub_(self.means[groups]) if self.is_within else part


class ExactScatter(Scatter):
    def basis(self, d: int) -> Tensor:
        """The columns that vary, each over its noise. A duplicate would look free of noise, and is left out."""
        n, unit = self.rows, self.unit
        correlation = self.matrix * unit * unit[:, None] / n
        is_duplicate = (correlation.abs() > 1 - 1e-13).tril(-1).any(1) & (n > 2)
        keep = (unit > 0) & ~is_duplicate
        return torch.diag(unit)[:, keep] * noise_weights(correlation[keep][:, keep], n, d)

    def times(self, directions: Tensor) -> Tensor:
        return self.matrix @ directions

    def covariance(self, directions: Tensor) -> Tensor:
        return directions.T @ self.matrix @ directions / self.rows

    def _accumulate(self) -> None:
        self.matrix = _total(map(gram, self._parts(self.x, self.experiment)))
        self.squares = self.matrix.diagonal()


class SketchedScatter(Scatter):
    """For too many columns to form the matrix: each product is a pass over the rows."""

    def basis(self, d: int) -> Tensor:
        """A randomised sketch of the leading directions of the standardised columns."""
        random, unit = Randomness(0, self.x.device), self.unit[:, None]
        basis = unit * random.normal(len(unit), d + 2 * MOST_NUISANCE)
        rows = random.uniform(len(self.x)).argsort()[: SKETCH_ROWS_PER_DIRECTION * basis.shape[1]]
        sample = self.x[rows], self.experiment[rows]
        for _ in range(2):
            basis = unit * torch.linalg.qr(unit * self._times(basis, *sample)).Q
        if not self.is_within:
            return basis
        # Where a column is mostly noise, that passes for a component, along which an offset would be enormous.
        unit = unit * self._noise_shares(basis, d, *sample)[:, None].rsqrt()
        return unit * torch.linalg.qr(unit * self._times(basis, *sample)).Q

    def times(self, directions: Tensor) -> Tensor:
        return self._times(directions, self.x, self.experiment)

    def covariance(self, directions: Tensor) -> Tensor:
        return _total(gram(part @ directions) for part in self._parts(self.x, self.experiment)) / self.rows

    def _accumulate(self) -> None:
        self.squares = _total(part.square_().sum(0) for part in self._parts(self.x, self.experiment))

    def _noise_shares(self, basis: Tensor, d: int, x: Tensor, experiment: Tensor) -> Tensor:
        """`(D,)`: in these rows, what the first `d` components along `basis` leave of each standardised column."""
        cross = self._times(basis, x, experiment)
        squares, directions = (part[..., :d] for part in spectrum(basis.T @ cross))
        whole = _total(part.square_().sum(0) for part in self._parts(x, experiment))
        shares = (1 - (cross @ directions).square() @ (1 / squares) / whole).where(self.unit > 0, torch.nan)
        return shares.clamp(min=QUIETEST * shares.nanmedian().clamp(min=1e-12)).nan_to_num(1.0)

    def _times(self, directions: Tensor, x: Tensor, experiment: Tensor) -> Tensor:
        product = torch.zeros_like(directions)
        for part in self._parts(x, experiment):
            product.addmm_(part.T, part @ directions)
        return product


def centred_parts(x: Tensor, mean: Tensor | float) -> Iterator[Tensor]:
    """A few rows at a time, so that images are never all held as floats. Each part overwrites the last.

    A fresh array for each part can fragment the heap until it is as large as all of them.
    """
    parts = x.split(max(NUMBERS_AT_ONCE // x.shape[1], 64))
    buffer = x.new_empty(parts[0].shape, dtype=torch.float64)
    for part in parts:
        yield buffer[: len(part)].copy_(part).sub_(mean)


def gram(columns: Tensor) -> Tensor:
    return columns.T @ columns


def _with_groups(parts: Iterator[Tensor], groups: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    start = 0
    for part in parts:
        yield part, groups[start : start + len(part)]
        start += len(part)


def _total(terms: Iterator[Tensor]) -> Tensor:
    return functools.reduce(Tensor.add_, terms)
