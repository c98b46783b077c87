"""Each chain's linear map from features to latents, redrawn so that its error reaches the graph.

With `z = u B` for whitened features `u`, the density of the rows is that of `z` times `|det B|^n`. Given the
mechanisms, a column `b` of `B` therefore has the density `|a.b|^n exp(-b.Q.b / 2 + h.b)`, where `a` is orthogonal to
the other columns. Features that no variable accounts for count as further columns, with white noise for latents.
"""

import torch
from torch import Tensor

from biols.inference.devices import eye
from biols.inference.identification import Identification, regularised
from biols.inference.moments import Summary
from biols.inference.offsets import offset_sizes
from biols.inference.randomness import Randomness
from biols.inference.shears import EdgePriors, Labels, shear

FINEST_CLAMP = 0.003
"""The prior's one row puts the error of a set value at this share of the variable's spread."""
REDRAW_AT, SHEAR_AT = 4.0, 40.0
"""A column's stiffness is its squared error over all rows, in noise variances: what it could add to a score, in nats.
At these, the column is redrawn at every step, and moves with its weights at every step; below, in proportion."""


class Encoders:
    """Fixed directions, for variables that are observed directly."""

    def __init__(self, summary: Summary, found: Identification, chains: int, random: Randomness) -> None:
        self.summary, self.found, self.random = summary, found, random
        self.matrix = found.directions.repeat(chains, 1, 1)
        """`(C, k, d)`."""

    def origins(self) -> Tensor:
        """`(C, d)`: the latents where the features are zero."""
        return torch.zeros_like(self.matrix.sum(1))

    def log_density(self) -> Tensor:
        """`(C,)`: what the matrix adds to a chain's score, through its determinant and the set rows."""
        return self.matrix.new_zeros(len(self.matrix))

    def redraw(self, free_scatter: Tensor, weights: Tensor, noise: Tensor, prior: EdgePriors, temper: float) -> Tensor:
        """Redraw the matrix, and return the `[chain, child, source]` weights, which may move with it."""
        return weights

    def adopt(self, earlier: Tensor) -> None:
        """Start from an earlier fit's matrix."""

    def learn_offsets(self) -> None:
        """Learn how much the set values' read-back shifts between experiments."""


class LearnedEncoders(Encoders):
    def __init__(self, summary: Summary, found: Identification, chains: int, random: Randomness) -> None:
        super().__init__(summary, found, chains, random)
        k = len(found.directions)
        self.columns = found.visible.nonzero()[:, 0]
        self.rows = (summary.free.rows + summary.known.rows + summary.unknown.rows)[0]
        self.freedom = summary.known.freedom + summary.unknown_freedom
        self._set_offsets(torch.zeros_like(found.error))
        spread = (self.labelled[:, k, k] / summary.known.rows.clamp(min=1)).sqrt()
        self.finest = (FINEST_CLAMP * torch.where(found.scale_known, spread, 1.0)).square()

        # Chains start as far apart as the set rows alone leave them.
        factor = torch.linalg.cholesky(regularised(self.labelled[:, :k, :k]))
        root = torch.linalg.solve_triangular(factor.mT, eye(k, factor), upper=True)
        self.matrix += (root @ random.normal(len(spread), k, chains)).permute(2, 1, 0) * found.error * found.scale_known
        self.total_error = self.rows * found.error.square() * root.square().sum((1, 2)) * found.visible

    def adopt(self, earlier: Tensor) -> None:
        """Start from an earlier fit's columns, except those that the set rows now rule out."""
        afresh, self.matrix = self.matrix, earlier
        allowed = 4 * (self.freedom + len(self.found.directions)) * self.found.error.square() + self.finest
        self.matrix = torch.where((self.found.scale_known & (self._squares() < allowed))[:, None], earlier, afresh)

    def origins(self) -> Tensor:
        mean = self.summary.known.mean(self.offsets)
        return self.summary.value_centre - (self._misreading() * mean).sum(-1)

    def log_density(self) -> Tensor:
        triangle = torch.linalg.qr(self.matrix[:, :, self.columns], mode="r").R
        misfit = (1 + self.freedom) / 2 * (self.finest + self._squares()).log()
        return self.rows * triangle.diagonal(dim1=1, dim2=2).abs().log().sum(1) - misfit[:, self.columns].sum(1)

    def learn_offsets(self) -> None:
        self._set_offsets(offset_sizes(self.summary.known, self._misreading()))

    def redraw(self, free_scatter: Tensor, weights: Tensor, noise: Tensor, prior: EdgePriors, temper: float) -> Tensor:
        k = len(self.found.directions)
        squares = self._squares()
        precision = self.random.gamma(((1 + self.freedom) / 2).expand_as(squares), (self.finest + squares) / 2)
        cross = self.labelled[:, :k, k] * self.found.scale_known[:, None]
        labels = Labels(precision * self.found.visible, self.labelled[:, :k, :k], cross, self.typical)
        # `loading[chain, child, j]` is the coefficient of z_j in the child's standardised residual.
        identity = eye(noise.shape[1], noise)
        loading = (identity - weights) * (self.found.visible / noise * temper**0.5)[..., None]

        stiffness = loading.square().sum(1).median(0).values * self.total_error
        due = self.random.bernoulli(stiffness / REDRAW_AT + 0.05 * temper + ~self.found.scale_known)
        if slots := due[self.columns].nonzero()[:, 0].tolist():
            self._redraw_columns(slots, free_scatter, loading, labels, self.rows * temper)
        if stiff := self.random.bernoulli(stiffness / SHEAR_AT).nonzero()[:, 0].tolist():
            self.matrix, weights = shear(self.matrix, weights, stiff, labels, prior, self.random)
        unscaled = self.found.visible & ~self.found.scale_known
        self.matrix /= torch.where(unscaled, self.matrix.norm(dim=1), 1.0)[:, None]
        return weights

    def _set_offsets(self, offsets: Tensor) -> None:
        """`labelled`, `(d, k + 1, k + 1)`, is the scatter of features and value over the rows that pin each column.

        Unknown values count as one value per experiment, with as wide an error as they turn out to have.
        """
        k, encoder, first = len(self.found.directions), self.matrix.mean(0), self.found.directions.T
        unknown = self.summary.unknown.within
        squares = ((first[:, None] @ unknown)[:, 0] * first).sum(1).clamp(min=1e-300)
        weight = (self.found.error.square() * self.summary.unknown_freedom / squares).clamp(max=1.0)
        self.offsets, self.labelled = offsets, self.summary.known.scatter(offsets)
        self.labelled[:, :k, :k] += unknown * torch.where(self.found.scale_known, weight, 1.0)[:, None, None]
        self.typical = encoder.T @ (self.labelled[:, :k, :k] @ encoder)

    def _redraw_columns(
        self, slots: list[int], free_scatter: Tensor, loading: Tensor, labels: Labels, rows: Tensor
    ) -> None:
        chains, k, d = self.matrix.shape
        residuals = (loading @ self.matrix.mT).transpose(0, 1).contiguous()
        is_touched = loading.any(0).T
        duals = self._duals()
        shocks = self.random.normal(d, chains)
        for slot, column in zip(slots, self.columns[slots].tolist(), strict=True):
            touched = is_touched[column].nonzero()[:, 0]
            share, scatter, dual = loading[:, touched, column].T[..., None], free_scatter[touched], duals[:, :, slot]
            others = residuals[touched] - share * self.matrix[:, :, column]
            precision = labels.precision[:, column, None]
            quadratic = torch.addmm(
                precision * labels.scatter[column].flatten(), share[..., 0].T.square(), scatter.flatten(1)
            )
            factor = torch.linalg.cholesky(regularised(quadratic.view(chains, k, k)))
            linear = precision * labels.cross[column] - ((share * others) @ scatter).sum(0)
            linear += (factor * self.random.normal(chains, 1, k)).sum(-1)
            gaussian, along = torch.cholesky_solve(torch.stack([linear, dual], dim=-1), factor).unbind(-1)
            # `linear` carries a draw of N(0, Q), so `gaussian` is a draw without the determinant. Along `a`, that
            # draw is pushed through the mode of t^n N(t; draw, variance), which spreads it as the density does.
            start, variance = (dual * gaussian).sum(1), (dual * along).sum(1)
            mode = (start + (start.square() + 4 * rows * variance).sqrt()) / 2
            determinant_precision = rows / mode.square()
            volume = mode + shocks[column] * determinant_precision.sqrt() / (1 / variance + determinant_precision)
            volume = volume.maximum(mode / 10)
            drawn = gaussian + along * ((volume - start) / variance)[:, None]

            self.matrix[:, :, column] = drawn
            residuals[touched] = others + share * drawn
            dual = dual / volume[:, None]
            duals = duals.baddbmm(dual[..., None], drawn[:, None] @ duals, alpha=-1)
            duals[:, :, slot] = dual

    def _misreading(self) -> Tensor:
        """`(C, d, k + 1)`: maps features and a set value to the read-back minus that value."""
        value = -self.found.scale_known.double().expand(len(self.matrix), -1)
        return torch.cat([self.matrix.mT, value[..., None]], dim=-1)

    def _squares(self) -> Tensor:
        """`(C, d)`: the summed squares of the read-back minus the set value."""
        by_variable = self._misreading().transpose(0, 1)
        return ((by_variable @ self.labelled) * by_variable).sum(-1).T.clamp(min=0)

    def _duals(self) -> Tensor:
        """`(C, k, v)`: each visible column's `a`, with a fresh draw of the further columns."""
        basis, triangle = torch.linalg.qr(self.matrix[:, :, self.columns])
        tilt = self.random.normal(*basis.shape) / self.rows.sqrt()
        tilted = basis + tilt - basis @ (basis.mT @ tilt)
        return torch.linalg.solve_triangular(triangle, tilted.mT, upper=True).mT
