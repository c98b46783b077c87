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

from biols.inference.algebra import count_up, eye
from biols.inference.mechanisms.subsets import ROUNDING, Subsets
from biols.inference.model.priors import PRIOR_ROWS
from biols.inference.randomness import Randomness


@dataclass(frozen=True)
class Scores:
    """Each chain has its own unmixing, and so its own `M` for each child. Only the parts that are needed are formed."""

    scatter: Tensor
    """`(d, k, k)`: each child's scatter of the features."""
    unmixing: Tensor
    """`(C, k, d)`: from features to latents."""
    typical: Tensor
    """`(d, d, d)`: each child's scatter of the latents under one unmixing that is close to every chain's."""
    rows: Tensor
    """`(d,)` degrees of freedom."""
    ridge: Tensor
    """`(C, d)`."""
    visible: Tensor
    """`(d,)` booleans. The data says nothing of the other variables, so their edges score zero."""
    power: Tensor
    """`(C, d)`: the share of each child's evidence that counts."""

    @cached_property
    def freedom(self) -> Tensor:
        return self.rows * self.power

    @cached_property
    def directions(self) -> Tensor:
        """`(C, d, k)`: from features to each latent over the root of its ridge."""
        return (self.unmixing.mT * self.ridge.rsqrt()[..., None]).contiguous()

    @cached_property
    def seen(self) -> Tensor:
        return self.visible & self.visible[:, None]

    @property
    def variables(self) -> Tensor:
        return count_up(self.rows.numel(), self.rows.device)

    def block(self, index: Tensor) -> Tensor:
        """`(C, d, m + 1, m + 1)`: each child's `M` over the variables `index`, `(C, d, m)`, and then itself."""
        (chains, d, m), k = index.shape, self.unmixing.shape[1]
        family = torch.cat([index.transpose(0, 1), self.variables[:, None, None].expand(d, chains, 1)], dim=-1)
        family.add_(count_up(chains, index.device)[:, None], alpha=d)
        directions = self.directions.flatten(0, 1).index_select(0, family.flatten()).view(d, chains, m + 1, k)
        block = (directions.flatten(1, 2) @ self.scatter).view_as(directions) @ directions.mT
        block = block.transpose(0, 1) * self.power[..., None, None]
        block.diagonal(dim1=-2, dim2=-1).mul_(1 + ROUNDING).add_(1.0)
        return block

    def times(self, vectors: Tensor) -> Tensor:
        """`(C, d, d)`: each child's `M` times its vector."""
        features = (vectors @ self.directions).transpose(0, 1) @ self.scatter
        return vectors + self.power[..., None] * (features.transpose(0, 1) @ self.directions.mT)

    def pivots(self, parents: Subsets, inverse_factor: Tensor) -> Tensor:
        """`(C, d, d)`: each source's Schur complement in each child's `M`; a non-parent's by the typical unmixing."""
        places = (parents.index + len(self.rows) * self.variables[:, None]).flatten()
        rows = self.typical.flatten(0, 1).index_select(0, places).unflatten(0, parents.index.shape)
        ridge = self.ridge[:, None, :] / self.power[..., None]
        return parents.pivots(inverse_factor, rows, self.typical.diagonal(dim1=1, dim2=2), ridge)

    def score(self, count: Tensor, log_determinant: Tensor, residual: Tensor) -> Tensor:
        """The formula above, for `(..., C, d)` terms."""
        return self.size_term(count) - log_determinant / 2 - self.exponent(count) * residual.log()

    def size_term(self, count: Tensor) -> Tensor:
        return torch.lgamma(self.exponent(count)) - torch.lgamma((PRIOR_ROWS + count) / 2)

    def exponent(self, count: Tensor) -> Tensor:
        return (PRIOR_ROWS + count + self.freedom) / 2


class EdgeEvidence(NamedTuple):
    """All but `unit` are free of units and past any cancellation, so float32 serves."""

    gain: Tensor
    """The score with the edge minus the score without it."""
    beta: Tensor
    variance: Tensor
    """The mean and variance of the standardised weight, whose prior is N(0, 1), given that the edge exists."""
    unit: Tensor
    """The weight whose standardised value is 1."""


class Regression:
    """Each child regressed on its parents, `(C, d, d)` booleans, of which it has at most `width`."""

    def __init__(self, scores: Scores, parents: Tensor, width: int | None = None) -> None:
        self.scores, self.parents = scores, Subsets(parents & scores.seen, width)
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
        scores, count, seen = self.scores, self.parents.count, self.scores.seen
        is_parent, fitted = self.parents.members.double(), self._solve(self.explained)
        covariance = scores.times(eye(len(seen), fitted) - fitted)
        pivot = scores.pivots(self.parents, self.inverse_factor)
        coefficient = (covariance / pivot).lerp_(fitted, is_parent)
        drop = coefficient.square().mul_(pivot)
        residual_with = torch.addcmul(self.residual[..., None], drop, 1 - is_parent, value=-1).clamp_(min=1.0)

        is_parent, pivot, residual_with = is_parent.float(), pivot.float(), residual_with.float()
        sizes = count + torch.arange(-1, 2, device=count.device)[:, None, None]
        for_last, for_next = scores.size_term(sizes).diff(dim=0)[..., None].float()
        exponent = scores.exponent(count + 1)[..., None].float().sub(is_parent, alpha=0.5)
        gain = for_next.lerp(for_last, is_parent).sub_(pivot.log().add_(residual_with.log()), alpha=0.5)
        gain.addcmul_(exponent - 0.5, drop.float().div_(residual_with).log1p_())
        deviation, root = (residual_with / (2 * exponent)).sqrt_(), scores.ridge.sqrt()
        unit = deviation * (root[:, :, None] / root[:, None, :])
        is_seen = seen.float()
        beta, variance = coefficient.float().div_(deviation) * is_seen, (is_seen / pivot).add_(1 - is_seen)
        return EdgeEvidence(gain * is_seen, beta, variance, unit)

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
