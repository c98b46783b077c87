"""The scores of all 2^K subsets of each child's K candidate parents, and their sums over subsets."""

import torch
from torch import Tensor

from biols.inference.randomness import Randomness
from biols.inference.scores import Regression, Scores


class ParentTable:
    """Parent sets made of a child's `held` parents, `(C, d, d)`, and any subset of its `candidates`, `(C, d, K)`.

    A subset is an integer whose bit l stands for candidate l. `log_odds`, `(C, d, d)`, is each edge's prior.
    """

    def __init__(self, scores: Scores, held: Tensor, candidates: Tensor, log_odds: Tensor) -> None:
        chains, d, size = candidates.shape
        powers = 2 ** torch.arange(size, device=candidates.device)
        self.bits = torch.zeros_like(held, dtype=torch.long).scatter_(2, candidates, powers.expand(chains, d, -1))
        self.subsets = torch.arange(2**size, device=candidates.device)
        table = _subset_scores(scores, held, candidates, log_odds.gather(2, candidates))
        # Relative to each child's best set, float32 is exact enough and twice as fast.
        self.scores = (table - table.amax(0)).float()

    def summed(self) -> Tensor:
        """`(2^K, C, d)`: the log of the total weight of all subsets of each subset."""
        sums = self.scores.clone()
        for level in range(len(self.subsets).bit_length() - 1):
            halves = sums.view(-1, 2, 2**level * sums[0].numel())
            torch.logaddexp(halves[:, 1], halves[:, 0], out=halves[:, 1])
        return sums

    def draw(self, earlier: Tensor, random: Randomness) -> Tensor:
        """An exact draw, `(C, d, d)`, of the candidates that are parents, among those that are `earlier`."""
        allowed = (self.bits * earlier).sum(-1)
        is_open = (self.subsets[:, None, None] & ~allowed) == 0
        cumulative = self.scores.where(is_open, -torch.inf).softmax(0).cumsum(0)
        threshold = (random.uniform(*allowed.shape) * cumulative[-1]).float()
        subset = (cumulative < threshold).sum(0) & allowed
        return (self.bits & subset[..., None]) != 0


def _subset_scores(scores: Scores, held: Tensor, candidates: Tensor, log_odds: Tensor) -> Tensor:
    """`(2^K, C, d)`. Each step doubles the subsets: those without the next candidate, and its Schur complements."""
    chains, d, size = candidates.shape
    child = torch.arange(d, device=candidates.device).expand(chains, d)
    index = torch.cat([candidates, child[..., None]], dim=-1)
    block = scores.rows(index).gather(3, index[:, :, None, :].expand(-1, -1, size + 1, -1))
    base = Regression(scores, held)
    projection = base.projection.gather(3, index[:, :, None, :].expand(-1, -1, base.projection.shape[2], -1))
    block = (block - projection.mT @ projection).permute(2, 3, 0, 1).contiguous()[:, :, None]

    is_seen = (scores.visible[candidates] & scores.visible[:, None]).long()
    total = torch.zeros_like(base.count)[None]
    added = torch.zeros_like(total, dtype=torch.long)
    for level in range(size):
        pivot, column, rest = block[0, 0].clamp(min=1.0), block[1:, 0], block[1:, 1:]
        block = torch.cat([rest, torch.addcmul(rest, column[:, None], (column / pivot)[None], value=-1)], dim=2)
        total = torch.cat([total, total + log_odds[..., level] - pivot.log() / 2])
        added = torch.cat([added, added + is_seen[..., level]])
    counts = base.count + torch.arange(size + 1, device=added.device)[:, None, None]
    residual = block[0, 0].clamp(min=1.0)
    return total + scores.size_term(counts).gather(0, added) - scores.exponent(counts).gather(0, added) * residual.log()
