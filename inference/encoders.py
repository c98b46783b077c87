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

FINEST_CLAMP = 0.003
"""The prior's one row puts the error of a set value at this share of the variable's spread."""


class Encoders:
    """Fixed directions, for variables that are observed directly."""

    def __init__(self, summary: Summary, found: Identification, chains: int, random: Randomness) -> None:
        self.summary, self.found, self.random = summary, found, random
        self.matrix = found.directions.repeat(chains, 1, 1)
        """`(C, k, d)`."""

    def origins(self) -> Tensor:
        """`(C, d)`: the latents where the features are zero."""
        return torch.zeros_like(self.matrix.sum(1))

    def redraw(self, free_scatter: Tensor, weights: Tensor, noise: Tensor) -> None:
        """`weights` is `[chain, child, source]`."""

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

    def origins(self) -> Tensor:
        mean = self.summary.known.mean(self.offsets)
        return self.summary.value_centre - (self._misreading() * mean).sum(-1)

    def learn_offsets(self) -> None:
        self.offsets = offset_sizes(self.summary.known, self._misreading())
        self.known = self.summary.known.scatter(self.offsets)

    def redraw(self, free_scatter: Tensor, weights: Tensor, noise: Tensor) -> None:
        chains, k, d = self.matrix.shape
        known_precision = self._precision(self.known, self._misreading(), self.summary.known.freedom)
        unknown_precision = self._precision(self.unknown, self.matrix.mT, self.summary.unknown_freedom)
        # `loading[chain, child, j]` is the coefficient of z_j in the child's standardised residual.
        identity = torch.eye(d, dtype=weights.dtype, device=weights.device)
        loading = (identity - weights) * (self.found.visible / noise)[..., None]
        quadratic = (loading.square().mT @ free_scatter.flatten(1)).view(chains, d, k, k)
        quadratic += known_precision[..., None, None] * self.known[:, :k, :k]
        quadratic += unknown_precision[..., None, None] * self.unknown
        factors = torch.linalg.cholesky(regularised(quadratic))
        pull = (known_precision * self.found.scale_known)[..., None] * self.known[:, :k, k]
        pull += (factors @ self.random.normal(chains, d, k, 1))[..., 0]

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
            mode = (start + (start.square() + 4 * self.rows * variance).sqrt()) / 2
            determinant_precision = self.rows / mode.square()
            volume = mode + shocks[column] * determinant_precision.sqrt() / (1 / variance + determinant_precision)
            volume = volume.maximum(mode / 10)
            drawn = gaussian + along * ((volume - start) / variance)[:, None]

            self.matrix[:, :, column] = drawn
            residuals += share * drawn
            dual = dual / volume[:, None]
            duals = duals - dual[..., None] * (drawn[:, None] @ duals)
            duals[:, :, slot] = dual
        unscaled = self.found.visible & ~self.found.scale_known
        self.matrix /= torch.where(unscaled, self.matrix.norm(dim=1), 1.0)[:, None]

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
