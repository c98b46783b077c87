"""The scatter of a readout's columns, and the directions among which its leading components are sought."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from biols.inference.randomness import Randomness
from biols.inference.readouts.spectra import MOST_NUISANCE, noise_weights

SKETCH_ROWS_PER_DIRECTION = 16
NUMBERS_AT_ONCE = 2**17


class Scatter:
    """Of the centred `(n, D)` rows `x`."""

    squares: Tensor
    """`(D,)`: the diagonal."""

    def __init__(self, x: Tensor) -> None:
        self.x = x
        self.mean = _total(part.sum(0) for part in centred_parts(x, 0.0)) / len(x)

    @functools.cached_property
    def unit(self) -> Tensor:
        """`(D,)`: one over each column's deviation, or zero where it is constant."""
        n = len(self.x)
        return torch.where(self.squares > 1e-28 * n * self.mean.square(), (n / self.squares).sqrt(), 0.0)

    def basis(self, d: int) -> Tensor:
        """`(D, m)` directions that hold `d` latents and any nuisance, with about equal noise along each."""
        raise NotImplementedError

    def times(self, directions: Tensor) -> Tensor:
        raise NotImplementedError

    def covariance(self, directions: Tensor) -> Tensor:
        raise NotImplementedError


class ExactScatter(Scatter):
    def __init__(self, x: Tensor) -> None:
        super().__init__(x)
        self.matrix = _total(map(gram, centred_parts(x, self.mean)))
        self.squares = self.matrix.diagonal()

    def basis(self, d: int) -> Tensor:
        """The columns that vary, each over its noise. A duplicate would look free of noise, and is left out."""
        n, unit = len(self.x), self.unit
        correlation = self.matrix * unit * unit[:, None] / n
        is_duplicate = (correlation.abs() > 1 - 1e-13).tril(-1).any(1) & (n > 2)
        keep = (unit > 0) & ~is_duplicate
        return torch.diag(unit)[:, keep] * noise_weights(correlation[keep][:, keep], n, d)

    def times(self, directions: Tensor) -> Tensor:
        return self.matrix @ directions

    def covariance(self, directions: Tensor) -> Tensor:
        return directions.T @ self.matrix @ directions / len(self.x)


class SketchedScatter(Scatter):
    """For too many columns to form the matrix: each product is a pass over the rows."""

    def __init__(self, x: Tensor) -> None:
        super().__init__(x)
        self.squares = _total(part.square_().sum(0) for part in centred_parts(x, self.mean))

    def basis(self, d: int) -> Tensor:
        """A randomised sketch of the leading directions of the standardised columns."""
        random, unit = Randomness(0, self.x.device), self.unit[:, None]
        basis = unit * random.normal(len(unit), d + 2 * MOST_NUISANCE)
        sample = self.x[random.uniform(len(self.x)).argsort()[: SKETCH_ROWS_PER_DIRECTION * basis.shape[1]]]
        for _ in range(2):
            basis = unit * torch.linalg.qr(unit * self._times(basis, sample)).Q
        return basis

    def times(self, directions: Tensor) -> Tensor:
        return self._times(directions, self.x)

    def covariance(self, directions: Tensor) -> Tensor:
        return _total(gram(part @ directions) for part in centred_parts(self.x, self.mean)) / len(self.x)

    def _times(self, directions: Tensor, rows: Tensor) -> Tensor:
        product = torch.zeros_like(directions)
        for part in centred_parts(rows, self.mean):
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


def _total(terms: Iterator[Tensor]) -> Tensor:
    return functools.reduce(Tensor.add_, terms)
