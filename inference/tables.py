"""The scores of all 2^K subsets of each child's K candidate parents, and their sums over subsets."""

from collections.abc import Iterator

import torch
from torch import Tensor

from biols.inference.randomness import Randomness
from biols.inference.scores import Scores
from biols.inference.slab import log_acceptance
from biols.inference.subsets import Subsets


class ParentTable:
    """Parent sets made of a child's `held` parents, `(C, d, d)`, and any subset of its `candidates`, `(C, d, K)`.

    A subset is an integer whose bit l stands for candidate l. `log_odds`, `(C, d, d)`, is each edge's prior.
    """

    def __init__(self, scores: Scores, held: Tensor, candidates: Tensor, log_odds: Tensor, dip_width: Tensor) -> None:
        chains, d, size = candidates.shape
        powers = 2 ** torch.arange(size, device=candidates.device)
        self.bits = torch.zeros_like(held, dtype=torch.long).scatter_(2, candidates, powers.expand(chains, d, -1))
        self.subsets = torch.arange(2**size, device=candidates.device)
        log_determinant, residual, size_term, exponent = _eliminate(scores, held, candidates)
        is_member = (self.subsets[:, None] & powers).bool().double()
        table = (is_member @ log_odds.gather(2, candidates).flatten(0, 1).T).view_as(residual)
        table += size_term - log_determinant / 2 - exponent * residual.log()
        table += _dip(log_determinant, residual, exponent, dip_width[:, None])
        # Relative to each child's best set, float32 is exact enough and twice as fast.
        self.scores = (table - table.amax(0)).float()

    def summed(self) -> Tensor:
        """`(2^K, C, d)`: the log of the total weight of all subsets of each subset."""
        sums = self.scores.clone()
        for without, with_it in _halves(sums):
            torch.logaddexp(with_it, without, out=with_it)
        return sums

    def draw(self, earlier: Tensor, random: Randomness) -> Tensor:
        """An exact draw, `(C, d, d)`, of the candidates that are parents, among those that are `earlier`."""
        allowed = (self.bits * earlier).sum(-1)
        is_open = (self.subsets[:, None, None] & ~allowed) == 0
        cumulative = self.scores.where(is_open, -torch.inf).softmax(0).cumsum(0)
        threshold = (random.uniform(*allowed.shape) * cumulative[-1]).float()
        subset = (cumulative < threshold).sum(0) & allowed
        return (self.bits & subset[..., None]) != 0


def _halves(table: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """For each candidate, views of the subsets without it and of the same subsets with it."""
    for level in range(len(table).bit_length() - 1):
        yield table.view(-1, 2, 2**level, *table.shape[1:]).unbind(1)


def _dip(log_determinant: Tensor, residual: Tensor, exponent: Tensor, width: Tensor) -> Tensor:
    """The slab's factor for each subset. A weight's estimate follows from the subsets with and without its edge."""
    dip, width = torch.zeros_like(residual, dtype=torch.float32), width.float()
    normaliser = log_acceptance(0.0, 1.0, width)
    tables = (log_determinant, residual, 2 * exponent / residual, dip)
    for determinants, residuals, (_, precision), (_, total) in zip(*map(_halves, tables), strict=True):
        variance = (determinants[0] - determinants[1]).float().exp()
        beta_squared = ((residuals[0] - residuals[1]) * precision).float().clamp(min=0) * variance
        total += log_acceptance(beta_squared, variance, width) - normaliser
    return dip


def _eliminate(scores: Scores, held: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The `(2^K, C, d)` terms of the score. Each step doubles the subsets, by the next candidate's Schur complement."""
    size, base = candidates.shape[-1], Subsets(held & scores.seen)
    width = base.index.shape[-1]
    block = scores.block(torch.cat([base.index, candidates], dim=-1))
    projection = base.inverse_factor(block[..., :width, :width]) @ (block[..., :width, width:] * base.used[..., None])
    block = (block[..., width:, width:] - projection.mT @ projection).permute(2, 3, 0, 1).contiguous()[:, :, None]

    is_seen = (scores.visible[candidates] & scores.visible[:, None]).long()
    log_determinant = torch.zeros_like(base.count)[None]
    added = torch.zeros_like(log_determinant, dtype=torch.long)
    for level in range(size):
        pivot, column, rest = block[0, 0].clamp(min=1.0), block[1:, 0], block[1:, 1:]
        block = torch.cat([rest, torch.addcmul(rest, column[:, None], (column / pivot)[None], value=-1)], dim=2)
        log_determinant = torch.cat([log_determinant, log_determinant + pivot.log()])
        added = torch.cat([added, added + is_seen[..., level]])
    counts = base.count + torch.arange(size + 1, device=added.device)[:, None, None]
    size_term, exponent = scores.size_term(counts).gather(0, added), scores.exponent(counts).gather(0, added)
    return log_determinant, block[0, 0].clamp(min=1.0), size_term, exponent
