"""Collapsed scores of parent sets, with weights, intercept and noise integrated out.

Child j needs only `S`, the centred scatter of the latents over the rows where j was left alone, and `nu`, their
degrees of freedom. With `M = I + S / sqrt(ridge ridge^T)` and `a = PRIOR_ROWS + |P|`, the BGe score of parents P is

    lgamma((a + nu) / 2) - lgamma(a / 2) - logdet(M[P, P]) / 2 - (a + nu) / 2 * log(M[j, j] given P)

up to a term that does not depend on P. Tensors here are `[chain, child, source]`, the transpose of a graph.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.randomness import Randomness

PRIOR_ROWS = 2.0
"""The prior on each mechanism is worth this many rows."""


@dataclass(frozen=True)
class Scores:
    matrix: Tensor
    """`(C, d, d, d)`: each child's `M`."""
    freedom: Tensor
    """`(d,)` or `(C, d)`."""
    ridge: Tensor
    """`(C, d)`."""
    visible: Tensor
    """`(d,)` booleans. The data says nothing of the other variables, so their edges score zero."""

    @classmethod
    def of(cls, scatter: Tensor, freedom: Tensor, ridge: Tensor, visible: Tensor) -> "Scores":
        unit = ridge.rsqrt()
        matrix = scatter * (unit[:, :, None] * unit[:, None, :])[:, None]
        matrix.diagonal(dim1=-2, dim2=-1).add_(1.0)
        return cls(matrix, freedom, ridge, visible)

    def score(self, count: Tensor, log_determinant: Tensor, residual: Tensor) -> Tensor:
        """The formula above, for `(..., C, d)` terms."""
        return self.size_term(count) - log_determinant / 2 - self.exponent(count) * residual.log()

    def size_term(self, count: Tensor) -> Tensor:
        return torch.lgamma(self.exponent(count)) - torch.lgamma((PRIOR_ROWS + count) / 2)

    def exponent(self, count: Tensor) -> Tensor:
        return (PRIOR_ROWS + count + self.freedom) / 2

    def rows(self, index: Tensor) -> Tensor:
        """`(C, d, m, d)`: the rows `index`, `(C, d, m)`, of each child's matrix."""
        return self.matrix.gather(2, index[..., None].expand(-1, -1, -1, self.matrix.shape[-1]))


class EdgeEvidence(NamedTuple):
    gain: Tensor
    """The score with the edge minus the score without it."""
    beta: Tensor
    variance: Tensor
    """The mean and variance of the standardised weight, whose prior is N(0, 1), given that the edge exists."""
    unit: Tensor
    """The weight whose standardised value is 1."""


class Regression:
    """Every variable regressed on each child's parents, `(C, d, d)` booleans, padded to the largest set."""

    def __init__(self, scores: Scores, parents: Tensor) -> None:
        self.scores, self.parents = scores, parents
        seen = parents & scores.visible & scores.visible[:, None]
        self.count = seen.sum(-1).double()
        width = max(int(self.count.max()), 1)
        used, self.index = seen.double().topk(width, dim=-1)
        rows = scores.rows(self.index) * used[..., None]
        block = rows.gather(3, self.index[:, :, None, :].expand(-1, -1, width, -1)) * used[:, :, None, :]
        factor = torch.linalg.cholesky(block + torch.diag_embed(1 - used))
        identity = torch.eye(width, dtype=factor.dtype, device=factor.device)
        self.inverse_factor = torch.linalg.solve_triangular(factor, identity, upper=False) * used[:, :, None, :]
        self.projection = self.inverse_factor @ rows
        self.log_determinant = 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        self.explained = self.projection.diagonal(dim1=1, dim2=3).transpose(1, 2)
        # What is left of each variable is at least the 1 on M's diagonal; the clamp only absorbs rounding.
        self.leftover = (scores.matrix.diagonal(dim1=-2, dim2=-1) - self.projection.square().sum(2)).clamp(min=1.0)
        self.residual = self.leftover.diagonal(dim1=1, dim2=2)

    def score(self) -> Tensor:
        """`(C, d)`."""
        return self.scores.score(self.count, self.log_determinant, self.residual)

    def edges(self) -> EdgeEvidence:
        """What the data says of each single edge, with the child's other parents as they are."""
        scores, residual = self.scores, self.residual[..., None]
        own_rows = scores.matrix.diagonal(dim1=1, dim2=2).transpose(1, 2)
        covariance = own_rows - (self.explained[..., None] * self.projection).sum(2)
        inverse = self._by_source(self.inverse_factor.square().sum(2)).clamp(min=1e-300)
        pivot = torch.where(self.parents, 1 / inverse, self.leftover)
        coefficient = torch.where(self.parents, self._by_source(self._solve(self.explained)), covariance / pivot)
        drop = coefficient.square() * pivot
        residual_with = torch.where(self.parents, residual, residual - drop).clamp(min=1.0)

        def by_membership(term: Callable[[Tensor], Tensor], step: int) -> Tensor:
            """`term` of the number of other parents plus `step`."""
            return torch.where(self.parents, term(self.count - 1 + step)[..., None], term(self.count + step)[..., None])

        exponent = by_membership(scores.exponent, 1)
        gain = by_membership(scores.size_term, 1) - by_membership(scores.size_term, 0) - pivot.log() / 2
        gain = gain - exponent * residual_with.log() + (exponent - 0.5) * (residual_with + drop).log()
        deviation = (residual_with / (2 * exponent)).sqrt()
        unit = deviation * (scores.ridge[:, :, None] / scores.ridge[:, None, :]).sqrt()
        seen = scores.visible & scores.visible[:, None]
        return EdgeEvidence(gain * seen, coefficient / deviation * seen, torch.where(seen, 1 / pivot, 1.0), unit)

    def draw(self, random: Randomness) -> tuple[Tensor, Tensor]:
        """Weights `(C, d, d)`, as `[child, source]`, and noise deviations `(C, d)` from their conjugate posterior."""
        deviation = (self.residual / 2 / random.gamma(self.scores.exponent(self.count))).sqrt()
        return self._in_units(self.explained + deviation[..., None] * random.normal(*self.explained.shape), deviation)

    def estimate(self) -> tuple[Tensor, Tensor]:
        """The centre of what `draw` returns."""
        return self._in_units(self.explained, (self.residual / 2 / self.scores.exponent(self.count)).sqrt())

    def _in_units(self, whitened: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        unit = self.scores.ridge.sqrt()
        return self._by_source(self._solve(whitened)) * unit[:, :, None] / unit[:, None, :], deviation * unit

    def _solve(self, whitened: Tensor) -> Tensor:
        return (self.inverse_factor * whitened[..., None]).sum(2)

    def _by_source(self, padded: Tensor) -> Tensor:
        return torch.zeros_like(self.leftover).scatter_(2, self.index, padded)
