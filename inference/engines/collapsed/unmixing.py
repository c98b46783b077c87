"""Each chain's unmixing matrix, from features to latents, redrawn so that its error reaches the graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.data.identification import Identification, regularise_
from biols.inference.data.statistics import Statistics
from biols.inference.engines.collapsed.columns import Columns, plan_columns, redraw_columns
from biols.inference.engines.collapsed.offsets import offset_sizes
from biols.inference.engines.collapsed.shears import EdgePriors, SetRows, Shear, plan_shears, shear
from biols.inference.model.priors import FINEST_CLAMP
from biols.inference.randomness import Randomness

REDRAW_AT, SHEAR_AT = 4.0, 40.0
"""A column's stiffness is its squared error over all rows, in noise variances: what it could add to a score, in nats.
At these, the column is redrawn at every step, and moves with its weights at every step; below, in proportion."""


class Moves(NamedTuple):
    columns: Columns | None
    shears: list[Shear]


class Unmixing:
    """Fixed directions, for variables that are observed directly."""

    def __init__(self, statistics: Statistics, found: Identification, chains: int, random: Randomness) -> None:
        self.statistics, self.found, self.random = statistics, found, random
        self.matrix = found.directions.repeat(chains, 1, 1)
        """`(C, k, d)`."""

    def origins(self) -> Tensor:
        """`(C, d)`: the latents where the features are zero."""
        return torch.zeros_like(self.matrix.sum(1))

    def log_density(self) -> Tensor:
        """`(C,)`: what the matrix adds to a chain's score, through its determinant and the set rows."""
        return self.matrix.new_zeros(len(self.matrix))

    def plan(self, parents: Tensor, weights: Tensor, noise: Tensor, power: float) -> Moves | None:
        """What the next step redraws, if anything. The mechanisms need only be recent. The host waits for this."""
        return None

    def redraw(
        self, moves: Moves, free_scatter: Tensor, weights: Tensor, noise: Tensor, prior: EdgePriors, power: float
    ) -> None:
        """Redraw the matrix. The `[chain, child, source]` weights may move with it, in place."""

    def adopt(self, earlier: Tensor) -> None:
        """Start from an earlier fit's matrix."""

    def learn_offsets(self) -> None:
        """Learn how much the set values' read-back shifts between experiments."""


class LearnedUnmixing(Unmixing):
    def __init__(self, statistics: Statistics, found: Identification, chains: int, random: Randomness) -> None:
        super().__init__(statistics, found, chains, random)
        k = len(found.directions)
        self.columns = found.visible.nonzero()[:, 0]
        self.rows = float((statistics.free.rows + statistics.known.rows + statistics.unknown.rows)[0])
        self.unscaled = (found.visible & ~found.scale_known).nonzero()[:, 0]
        self.freedom = statistics.known.freedom + statistics.unknown.within_freedom
        self._set_offsets(torch.zeros_like(found.error))
        spread = (self.labelled[:, k, k] / statistics.known.rows.clamp(min=1)).sqrt()
        self.finest = (FINEST_CLAMP * torch.where(found.scale_known, spread, 1.0)).square()

        # Chains start as far apart as the set rows alone leave them.
        factor = torch.linalg.cholesky(regularise_(self.labelled[:, :k, :k].clone()))
        root = torch.linalg.solve_triangular(factor.mT, eye(k, factor), upper=True)
        self.matrix += (root @ random.normal(len(spread), k, chains)).permute(2, 1, 0) * found.error * found.scale_known
        self.total_error = self.rows * found.error.square() * root.square().sum((1, 2)) * found.visible

    def adopt(self, earlier: Tensor) -> None:
        """Start from an earlier fit's columns, except those that the set rows now rule out."""
        afresh, self.matrix = self.matrix, earlier
        allowed = 4 * (self.freedom + len(self.found.directions)) * self.found.error.square() + self.finest
        self.matrix = torch.where((self.found.scale_known & (self._squares() < allowed))[:, None], earlier, afresh)

    def origins(self) -> Tensor:
        mean = self.statistics.known.mean(self.offsets)
        return self.statistics.value_centre - (self._misreading() * mean).sum(-1)

    def log_density(self) -> Tensor:
        triangle = torch.linalg.qr(self.matrix[:, :, self.columns], mode="r").R
        misfit = (1 + self.freedom) / 2 * (self.finest + self._squares()).log()
        return self.rows * triangle.diagonal(dim1=1, dim2=2).abs().log().sum(1) - misfit[:, self.columns].sum(1)

    def learn_offsets(self) -> None:
        self._set_offsets(offset_sizes(self.statistics.known, self._misreading()))

    def plan(self, parents: Tensor, weights: Tensor, noise: Tensor, power: float) -> Moves | None:
        stiffness = self._loading(weights, noise, power).square_().sum(1).median(0).values * self.total_error
        is_due = self.random.bernoulli(stiffness / REDRAW_AT + 0.05 * power + ~self.found.scale_known)
        columns = plan_columns(parents, self.found.visible, is_due)
        shears = plan_shears(parents, self.random.bernoulli(stiffness / SHEAR_AT))
        return Moves(columns, shears) if columns or shears else None

    def redraw(
        self, moves: Moves, free_scatter: Tensor, weights: Tensor, noise: Tensor, prior: EdgePriors, power: float
    ) -> None:
        squares = self._squares()
        precision = self.random.gamma(((1 + self.freedom) / 2).expand_as(squares), (self.finest + squares) / 2)
        precision *= self.found.visible
        columns = self.matrix.mT.clone(memory_format=torch.contiguous_format)
        if moves.columns:
            loading, rows = self._loading(weights, noise, power), self.rows * power
            redraw_columns(columns, moves.columns, free_scatter, loading, self.labels, precision, rows, self.random)
        if moves.shears:
            shear(columns, weights, moves.shears, self.labels, precision, prior, self.random)
        if len(self.unscaled):
            columns[:, self.unscaled] = torch.nn.functional.normalize(columns[:, self.unscaled], dim=-1)
        self.matrix = columns.mT

    def _loading(self, weights: Tensor, noise: Tensor, power: float) -> Tensor:
        """`[chain, child, j]`: the coefficient of z_j in the child's standardised residual."""
        return (eye(noise.shape[1], noise) - weights).mul_((self.found.visible / noise * power**0.5)[..., None])

    def _set_offsets(self, offsets: Tensor) -> None:
        """`labelled`, `(d, k + 1, k + 1)`, is the scatter of features and value over the rows that pin each column.

        Unknown values count as one value per experiment, with as wide an error as they turn out to have.
        """
        k, unmixing, first = len(self.found.directions), self.matrix.mean(0), self.found.directions.T
        unknown = self.statistics.unknown.within
        squares = ((first[:, None] @ unknown)[:, 0] * first).sum(1).clamp(min=1e-300)
        weight = (self.found.error.square() * self.statistics.unknown.within_freedom / squares).clamp(max=1.0)
        self.offsets, self.labelled = offsets, self.statistics.known.scatter(offsets)
        self.labelled[:, :k, :k] += unknown * torch.where(self.found.scale_known, weight, 1.0)[:, None, None]
        scatter, cross = self.labelled[:, :k, :k], self.labelled[:, :k, k] * self.found.scale_known[:, None]
        self.labels = SetRows(scatter, cross, unmixing.T @ (scatter @ unmixing))

    def _misreading(self) -> Tensor:
        """`(C, d, k + 1)`: maps features and a set value to the read-back minus that value."""
        value = -self.found.scale_known.double().expand(len(self.matrix), -1)
        return torch.cat([self.matrix.mT, value[..., None]], dim=-1)

    def _squares(self) -> Tensor:
        """`(C, d)`: the summed squares of the read-back minus the set value."""
        by_variable = self._misreading().transpose(0, 1)
        return ((by_variable @ self.labelled) * by_variable).sum(-1).T.clamp(min=0)
