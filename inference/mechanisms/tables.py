"""The scores of all 2^K subsets of each child's K candidate parents, and their sums over subsets."""

from collections.abc import Iterator

import torch
from torch import Tensor

from biols.inference.algebra import count_up
from biols.inference.mechanisms.nonlocal_prior import log_normaliser
from biols.inference.mechanisms.scores import Scores
from biols.inference.mechanisms.subsets import Subsets
from biols.inference.randomness import Randomness


class ParentTable:
    """Parent sets made of a child's `held` parents, if any, and any subset of its `candidates`, `(C, d, K)`.

    A subset is an integer whose bit l stands for candidate l. `log_odds`, `(C, d, d)`, is each edge's prior.
    """

    def __init__(
        self, scores: Scores, held: Subsets | None, candidates: Tensor, log_odds: Tensor, dip_width: Tensor
    ) -> None:
        chains, d, size = candidates.shape
        powers, self.subsets = 1 << count_up(size, candidates.device), count_up(2**size, candidates.device)
        self.bits = candidates.new_zeros(chains, d, d).scatter_(2, candidates, powers.expand(chains, d, -1))
        is_member = (self.subsets[:, None] & powers).bool().double()

        def by_subset(terms: Tensor) -> Tensor:
            return (is_member @ terms.gather(2, candidates).double().flatten(0, 1).T).view(-1, chains, d)

        determinant, residual = _eliminate(scores, held, candidates)
        count = count_up(size + 1, candidates.device)[:, None, None] + (held.count if held else 0.0)
        added = by_subset(scores.seen.expand(chains, d, d)).long()
        exponent = scores.exponent(count).gather(0, added)
        table = by_subset(log_odds).add_(scores.size_term(count).gather(0, added))
        table.sub_(determinant.log(), alpha=0.5).addcmul_(exponent, residual.log(), value=-1)
        table += _dip(determinant, residual, exponent, dip_width[..., 0])
        # Relative to each child's best set, float32 is exact enough and twice as fast.
        self.scores = table.sub_(table.amax(0)).float()

    def summed(self) -> Tensor:
        """`(2^K, C, d)`: the log of the total weight of all subsets of each subset."""
        sums = self.scores.clone()
        for without, with_it in _halves(sums):
            torch.logaddexp(with_it, without, out=with_it)
        return sums

    def draw(self, earlier: Tensor, random: Randomness) -> Tensor:
        """An exact draw, `(C, d, d)`, of the candidates that are parents, among those that are `earlier`."""
        allowed = (self.bits * earlier).sum(-1)
        is_closed = (self.subsets[:, None, None] & ~allowed).bool()
        cumulative = self.scores.masked_fill(is_closed, -torch.inf).softmax(0).cumsum(0)
        threshold = (random.uniform(*allowed.shape) * cumulative[-1]).float()
        subset = (cumulative < threshold).sum(0) & allowed
        return (self.bits & subset[..., None]).bool()


def _halves(table: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """For each candidate, views of the subsets without it and of the same subsets with it."""
    subsets, chains, d = table.shape
    for level in range(subsets.bit_length() - 1):
        yield table.view(-1, 2, 2**level, chains, d).unbind(1)


def _dip(determinant: Tensor, residual: Tensor, exponent: Tensor, width: Tensor) -> Tensor:
    """The slab's log factor for each subset: `log_acceptance` over its normaliser, for each member.

    A weight's variance `v` is the ratio of the determinants without and with its edge, and its squared z-score is the
    scaled drop in the residual. With `f = v / (v + width^2)`, the acceptance is `1 - sqrt(1 - f) exp(-f z^2 / 2)`.
    """
    one, breadth, normaliser = torch.ones_like(width), width.square(), log_normaliser(width).exp()
    factor = torch.ones_like(residual, dtype=torch.float32)
    tables = (determinant, residual, (exponent / residual).float(), factor)
    for determinants, residuals, (_, precision), (_, product) in zip(*map(_halves, tables), strict=True):
        variance = (determinants[0] / determinants[1]).float()
        total = variance + breadth
        removed = (residuals[1] - residuals[0]).float().mul_(precision).mul_(variance.div_(total)).clamp_(-80, 0).exp_()
        product *= one.addcmul(removed, (breadth / total).sqrt_(), value=-1).div_(normaliser)
    return factor.clamp_(min=1e-37).log_()


def _eliminate(scores: Scores, held: Subsets | None, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """`(2^K, C, d)` determinants and residuals. Each step doubles the subsets, by a candidate's Schur complement."""
    if held:
        width, block = held.index.shape[-1], scores.block(torch.cat([held.index, candidates], dim=-1))
        cross = block[..., :width, width:] * held.used[..., None]
        projection = held.inverse_factor(block[..., :width, :width]) @ cross
        block = block[..., width:, width:] - projection.mT @ projection
    else:
        block = scores.block(candidates)
    block = block.permute(2, 3, 0, 1).contiguous()[:, :, None]
    determinant = torch.ones_like(block[0, 0])
    for _ in range(candidates.shape[-1]):
        pivot, column, rest = block[0, 0].clamp(min=1.0), block[1:, 0], block[1:, 1:]
        block = torch.cat([rest, torch.addcmul(rest, column[:, None], column / pivot, value=-1)], dim=2)
        determinant = torch.cat([determinant, determinant * pivot])
    return determinant, block[0, 0].clamp(min=1.0)
