"""Each chain's linear map from features to latents, redrawn so that its error reaches the graph.

With `z = u B` for whitened features `u`, the density of the rows is that of `z` times `|det B|^n`. Given the
mechanisms, a column `b` of `B` therefore has the density `|a.b|^n exp(-b.Q.b / 2 + h.b)`, where `a` is orthogonal to the
other columns. Features that no variable accounts for count as further columns, with white noise for latents.
"""

import torch
from torch import Tensor

from biols.inference.identification import Identification, regularised
from biols.inference.moments import Summary
from biols.inference.offsets import offset_sizes
from biols.inference.randomness import Randomness
from biols.inference.shears import EdgePriors, Labels, shear

FINEST_CLAMP = 0.003
"""The prior's one row puts the error of a set value at this share of the variable's spread."""
STIFF = 40.0
"""With this much readout error in all, in noise variances, a column moves with its weights at every step."""


class Encoders:
    """Fixed directions, for variables that are observed directly."""

    def __init__(self, summary: Summary, found: Identification, chains: int, random: Randomness) -> None:
        self.summary, self.found, self.random = summary, found, random
        self.matrix = found.directions.repeat(chains, 1, 1)
        """`(C, k, d)`."""

    def origins(self) -> Tensor:
        """`(C, d)`: the latents where the features are zero."""
        return torch.zeros_like(self.matrix.sum(1))

    def redraw(self, free_scatter: Tensor, weights: Tensor, noise: Tensor, prior: EdgePriors, temper: float) -> Tensor:
        """Redraw the matrix, and return the `[chain, child, source]` weights, which may move with it."""
        return weights

    def learn_offsets(self) -> None:
        """Learn how much the set values' read-back shifts between experiments."""


class LearnedEncoders(Encoders):
    def __init__(self, summary: Summary, found: Identification, chains: int, random: Randomness) -> None:
        super().__init__(summary, found, chains, random)
        k = len(found.directions)
        self.columns = found.visible.nonzero()[:, 0]
        self.rows = (summary.free.rows + summary.known.rows + summary.unknown.rows)[0]
        self.offsets = torch.zeros_like(found.error)
        self.known = summary.known.scatter(self.offsets)
        self.unknown = summary.unknown.within()
        spread = (self.known[:, k, k] / summary.known.rows.clamp(min=1)).sqrt()
        self.finest = (FINEST_CLAMP * torch.where(found.scale_known, spread, 1.0)).square()

        # Chains start as far apart as the set rows alone leave them.
        factor = torch.linalg.cholesky(regularised(self.known[:, :k, :k]))
        scatter = torch.linalg.solve_triangular(factor.mT, random.normal(len(spread), k, chains), upper=True)
        self.matrix += scatter.permute(2, 1, 0) * found.error * found.scale_known
        # The squared error that this leaves in each variable, summed over all rows.
        factor = torch.linalg.cholesky(regularised(self.known[:, :k, :k] + self.unknown))
        inverse_trace = torch.cholesky_inverse(factor).diagonal(dim1=1, dim2=2).sum(1)
        self.label_error = self.rows * found.error.square() * inverse_trace * found.visible

    def origins(self) -> Tensor:
        mean = self.summary.known.mean(self.offsets)
        return self.summary.value_centre - (self._misreading() * mean).sum(-1)

    def learn_offsets(self) -> None:
        self.offsets = offset_sizes(self.summary.known, self._misreading())
        self.known = self.summary.known.scatter(self.offsets)

    def redraw(self, free_scatter: Tensor, weights: Tensor, noise: Tensor, prior: EdgePriors, temper: float) -> Tensor:
        labels = self._draw_labels()
        # `loading[chain, child, j]` is the coefficient of z_j in the child's standardised residual.
        identity = torch.eye(noise.shape[1]).to(noise)
        loading = (identity - weights) * (self.found.visible / noise * temper**0.5)[..., None]
        self._redraw_columns(free_scatter, loading, labels, self.rows * temper)

        stiffness = loading.square().sum(1).median(0).values * self.label_error
        stiff = self.random.bernoulli(stiffness / STIFF).nonzero()[:, 0].tolist()
        if stiff:
            self.matrix, weights = shear(self.matrix, weights, stiff, labels, prior, self.random)
        unscaled = self.found.visible & ~self.found.scale_known
        self.matrix /= torch.where(unscaled, self.matrix.norm(dim=1), 1.0)[:, None]
        return weights

    def _draw_labels(self) -> Labels:
        k = len(self.found.directions)
        known = self._precision(self.known, self._misreading(), self.summary.known.freedom) * self.found.visible
        precision = known[..., None, None] * self.known[:, :k, :k]
        if self.summary.unknown_freedom.any():
            unknown = self._precision(self.unknown, self.matrix.mT, self.summary.unknown_freedom) * self.found.visible
            precision += unknown[..., None, None] * self.unknown
        return Labels(precision, (known * self.found.scale_known)[..., None] * self.known[:, :k, k])

    def _redraw_columns(self, free_scatter: Tensor, loading: Tensor, labels: Labels, rows: Tensor) -> None:
        chains, k, d = self.matrix.shape
        quadratic = (loading.square().mT @ free_scatter.flatten(1)).view(chains, d, k, k) + labels.precision
        factors = torch.linalg.cholesky(regularised(quadratic))
        pull = labels.pull + (factors @ self.random.normal(chains, d, k, 1))[..., 0]

        residuals = (loading @ self.matrix.mT).transpose(0, 1).contiguous()
        duals = self._duals()
        shocks = self.random.normal(d, chains)
        for slot, column in enumerate(self.columns.tolist()):
            share, dual = loading[:, :, column].T[..., None], duals[:, :, slot]
            residuals -= share * self.matrix[:, :, column]
            linear = pull[:, column] - ((share * residuals) @ free_scatter).sum(0)
            gaussian, along = torch.cholesky_solve(torch.stack([linear, dual], dim=-1), factors[:, column]).unbind(-1)
            # `linear` carries a draw of N(0, Q), so `gaussian` is a draw without the determinant. Along `a`, that
            # draw is pushed through the mode of t^n N(t; draw, variance), which spreads it as the density does.
            start, variance = (dual * gaussian).sum(1), (dual * along).sum(1)
            mode = (start + (start.square() + 4 * rows * variance).sqrt()) / 2
            determinant_precision = rows / mode.square()
            volume = mode + shocks[column] * determinant_precision.sqrt() / (1 / variance + determinant_precision)
            volume = volume.maximum(mode / 10)
            drawn = gaussian + along * ((volume - start) / variance)[:, None]

            self.matrix[:, :, column] = drawn
            residuals += share * drawn
            dual = dual / volume[:, None]
            duals = duals - dual[..., None] * (drawn[:, None] @ duals)
            duals[:, :, slot] = dual

    def _misreading(self) -> Tensor:
        """`(C, d, k + 1)`: maps features and a set value to the read-back minus that value."""
        value = -self.found.scale_known.double().expand(len(self.matrix), -1)
        return torch.cat([self.matrix.mT, value[..., None]], dim=-1)

    def _precision(self, scatter: Tensor, directions: Tensor, freedom: Tensor) -> Tensor:
        by_variable = directions.transpose(0, 1)
        squares = ((by_variable @ scatter) * by_variable).sum(-1).T.clamp(min=0)
        return self.random.gamma(((1 + freedom) / 2).expand_as(squares), (self.finest + squares) / 2)

    def _duals(self) -> Tensor:
        """`(C, k, v)`: each visible column's `a`, with a fresh draw of the further columns."""
        basis, triangle = torch.linalg.qr(self.matrix[:, :, self.columns])
        tilt = self.random.normal(*basis.shape) / self.rows.sqrt()
        tilted = basis + tilt - basis @ (basis.mT @ tilt)
        return torch.linalg.solve_triangular(triangle, tilted.mT, upper=True).mT
