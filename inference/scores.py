"""Collapsed scores of parent sets, with weights, intercept and noise integrated out.

Child j needs only `S`, the centred scatter of the latents over the rows where j was left alone, and `nu`, their
degrees of freedom. With `M = I + S / sqrt(ridge ridge^T)` and `a = PRIOR_ROWS + |P|`, the BGe score of parents P is

    lgamma((a + nu) / 2) - lgamma(a / 2) - logdet(M[P, P]) / 2 - (a + nu) / 2 * log(M[j, j] given P)

up to a term that does not depend on P. Tensors here are `[chain, child, source]`, the transpose of a graph.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.devices import eye
from biols.inference.randomness import Randomness
from biols.inference.subsets import Subsets

PRIOR_ROWS = 2.0
"""The prior on each mechanism is worth this many rows."""
ROUNDING = 1e-13
"""Diagonals are raised by this share, so that rounding cannot make a block singular."""


@dataclass(frozen=True)
class Scores:
    """Each chain has its own encoder, and so its own `M` for each child. Only the parts that are needed are formed."""

    scatter: Tensor
    """`(d, k, k)`: each child's scatter of the features."""
    encoder: Tensor
    """`(C, k, d)`: from features to latents."""
    typical: Tensor
    """`(d, d, d)`: each child's scatter of the latents under one encoder that is close to every chain's."""
    rows: Tensor
    """`(d,)` degrees of freedom."""
    ridge: Tensor
    """`(C, d)`."""
    visible: Tensor
    """`(d,)` booleans. The data says nothing of the other variables, so their edges score zero."""
    temper: Tensor
    """`(C, d)`: the share of each child's evidence that counts."""

    @cached_property
    def freedom(self) -> Tensor:
        return self.rows * self.temper

    @cached_property
    def directions(self) -> Tensor:
        """`(C, d, k)`: from features to each latent over the root of its ridge."""
        return (self.encoder.mT * self.ridge.rsqrt()[..., None]).contiguous()

    @property
    def seen(self) -> Tensor:
        return self.visible & self.visible[:, None]

    def block(self, index: Tensor) -> Tensor:
        """`(C, d, m + 1, m + 1)`: each child's `M` over the variables `index`, `(C, d, m)`, and then itself."""
        chains, d, _ = index.shape
        child = torch.arange(d, device=index.device)[:, None, None].expand(d, chains, 1)
        chain = torch.arange(chains, device=index.device)[:, None]
        directions = self.directions[chain, torch.cat([index.transpose(0, 1), child], dim=-1)]
        block = (directions.flatten(1, 2) @ self.scatter).view_as(directions) @ directions.mT
        block = block.transpose(0, 1) * self.temper[..., None, None]
        block.diagonal(dim1=-2, dim2=-1).mul_(1 + ROUNDING).add_(1.0)
        return block

    def times(self, vectors: Tensor) -> Tensor:
        """`(C, d, d)`: each child's `M` times its vector."""
        features = (vectors @ self.directions).transpose(0, 1) @ self.scatter
        return vectors + self.temper[..., None] * (features.transpose(0, 1) @ self.directions.mT)

    def typical_parts(self, parents: Subsets) -> tuple[Tensor, Tensor]:
        """The parents' rows, `(C, d, m, d)`, and the diagonal of each child's `M` under the typical encoder."""
        unit, child = self.ridge.rsqrt()[:, None, :], torch.arange(len(self.rows), device=self.rows.device)[:, None]
        row_unit = unit.expand_as(parents.members).gather(2, parents.index) * self.temper[..., None]
        rows = self.typical[child, parents.index] * row_unit[..., None] * unit[:, None]
        diagonal = self.typical.diagonal(dim1=1, dim2=2) * (unit.square() * self.temper[..., None]) * (1 + ROUNDING) + 1
        own = parents.index[..., None]
        return rows.scatter_(3, own, diagonal.gather(2, parents.index)[..., None]), diagonal

    def score(self, count: Tensor, log_determinant: Tensor, residual: Tensor) -> Tensor:
        """The formula above, for `(..., C, d)` terms."""
        return self.size_term(count) - log_determinant / 2 - self.exponent(count) * residual.log()

    def size_term(self, count: Tensor) -> Tensor:
        return torch.lgamma(self.exponent(count)) - torch.lgamma((PRIOR_ROWS + count) / 2)

    def exponent(self, count: Tensor) -> Tensor:
        return (PRIOR_ROWS + count + self.freedom) / 2


class EdgeEvidence(NamedTuple):
    gain: Tensor
    """The score with the edge minus the score without it."""
    beta: Tensor
    variance: Tensor
    """The mean and variance of the standardised weight, whose prior is N(0, 1), given that the edge exists."""
    unit: Tensor
    """The weight whose standardised value is 1."""


class Regression:
    """Each child regressed on its parents, `(C, d, d)` booleans."""

    def __init__(self, scores: Scores, parents: Tensor) -> None:
        self.scores, self.parents = scores, Subsets(parents & scores.seen)
        block = scores.block(self.parents.index)
        self.inverse_factor = self.parents.inverse_factor(block[..., :-1, :-1])
        self.explained = (self.inverse_factor * (block[..., -1, :-1] * self.parents.used)[:, :, None]).sum(-1)
        # What is left is at least the 1 on M's diagonal; the clamp only absorbs rounding.
        self.residual = (block[..., -1, -1] - self.explained.square().sum(-1)).clamp(min=1.0)

    def score(self) -> Tensor:
        """`(C, d)`."""
        log_determinant = -2 * self.inverse_factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return self.scores.score(self.parents.count, log_determinant, self.residual)

    def edges(self) -> EdgeEvidence:
        """What the data says of each single edge, with the child's other parents as they are."""
        scores, residual = self.scores, self.residual[..., None]
        is_parent, count, seen = self.parents.members, self.parents.count, scores.seen
        fitted = self._solve(self.explained)
        covariance = scores.times(eye(len(seen), fitted) - fitted)
        pivot = self.parents.pivots(self.inverse_factor, *scores.typical_parts(self.parents))
        coefficient = torch.where(is_parent, fitted, covariance / pivot)
        drop = coefficient.square() * pivot
        residual_with = torch.where(is_parent, residual, residual - drop).clamp(min=1.0)

        size_terms = scores.size_term(count + torch.arange(-1, 2, device=count.device)[:, None, None]).diff(dim=0)
        exponent = scores.exponent(count + 1)[..., None] - is_parent / 2
        gain = torch.where(is_parent, size_terms[0, ..., None], size_terms[1, ..., None]) - pivot.log() / 2
        gain = gain - exponent * residual_with.log() + (exponent - 0.5) * (residual_with + drop).log()
        deviation = (residual_with / (2 * exponent)).sqrt()
        unit = deviation * (scores.ridge[:, :, None] / scores.ridge[:, None, :]).sqrt()
        return EdgeEvidence(gain * seen, coefficient / deviation * seen, torch.where(seen, 1 / pivot, 1.0), unit)

    def draw(self, random: Randomness) -> tuple[Tensor, Tensor]:
        """Weights `(C, d, d)`, as `[child, source]`, and noise deviations `(C, d)` from their conjugate posterior."""
        deviation = (self.residual / 2 / random.gamma(self.scores.exponent(self.parents.count))).sqrt()
        return self._in_units(self.explained + deviation[..., None] * random.normal(*self.explained.shape), deviation)

    def estimate(self) -> tuple[Tensor, Tensor]:
        """The centre of what `draw` returns."""
        return self._in_units(self.explained, (self.residual / 2 / self.scores.exponent(self.parents.count)).sqrt())

    def _in_units(self, whitened: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        unit = self.scores.ridge.sqrt()
        return self._solve(whitened) * unit[:, :, None] / unit[:, None, :], deviation * unit

    def _solve(self, whitened: Tensor) -> Tensor:
        return self.parents.spread((self.inverse_factor * whitened[..., None]).sum(2))
