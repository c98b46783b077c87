"""Exact moves between graphs that no data can tell apart, which a Laplace approximation is too local to make.

An edge is *covered* if its ends have the same other parents. If the two were also only ever set together, or never,
turning it round changes no distribution that was seen (Chickering 1995).
"""

from torch import Tensor

from biols.inference.algebra import count_up
from biols.inference.randomness import Randomness

TURNS_PER_EDGE, MOST_TURNS = 3, 48


def covered(edges: Tensor) -> Tensor:
    """`(..., d, d)` booleans."""
    parents = edges.float()
    counts = parents.sum(-2)
    return (
        edges
        & ~edges.mT
        & (counts[..., None, :] == counts[..., None] + 1)
        & (parents.mT @ parents == counts[..., None])
    )


def turn_covered(weights: Tensor, variance: Tensor, may_turn: Tensor, log_odds: Tensor, random: Randomness) -> None:
    """A lazy walk over the `may_turn` edges of `(p, d, d)` draws, in place. `log_odds` is each edge's prior."""
    draw, d = count_up(len(weights), weights.device), weights.shape[-1]
    if not (covered(weights != 0) & may_turn).any():
        return
    for _ in range(min(TURNS_PER_EDGE * int(((weights != 0) & may_turn).sum((1, 2)).max()) + 3, MOST_TURNS)):
        is_open = (covered(weights != 0) & may_turn).flatten(1)
        edge = random.categorical(is_open.float().log())
        i, j = edge // d, edge % d
        turns = is_open.any(1) & random.bernoulli((log_odds[j, i] - log_odds[i, j]).sigmoid())
        which, i, j = draw[turns], i[turns], j[turns]
        slope, first, second = weights[which, i, j], variance[which, i], variance[which, j]
        total, into_first = slope.square() * first + second, weights[which, :, i]
        weights[which, i, j] = 0.0
        weights[which, :, j] = into_second = weights[which, :, j] + slope[:, None] * into_first
        weights[which, :, i] = into_first - (slope * first / total)[:, None] * into_second
        weights[which, j, i] = slope * first / total
        variance[which, i], variance[which, j] = first * second / total, total
