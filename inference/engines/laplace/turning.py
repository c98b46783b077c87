"""Turning edges round, which a Laplace approximation is too local to do.

An edge is *covered* if its ends have the same other parents. If the two were also only ever set together, or never,
turning it round changes no distribution that was seen (Chickering 1995).
"""

import torch
from torch import Tensor

from biols.inference.algebra import count_up
from biols.inference.engines.laplace.terms import Layout
from biols.inference.model.graphs import EdgeOdds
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


def never_set_apart(is_set: Tensor) -> Tensor:
    """`(d, d)` booleans, from each group's `(g, d)` targets: the pairs that were only set together, or not at all."""
    apart = is_set.T @ (1 - is_set)
    return apart + apart.T == 0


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
        turn(weights, variance, draw[turns], i[turns], j[turns])


def turn(weights: Tensor, variance: Tensor, draw: Tensor, i: Tensor, j: Tensor) -> None:
    """Turn `i -> j` in each listed draw, in place. Both ends get the parents of either, and keep their covariance."""
    slope, first, second = weights[draw, i, j], variance[draw, i], variance[draw, j]
    total, into_first = slope.square() * first + second, weights[draw, :, i]
    weights[draw, i, j] = 0.0
    weights[draw, :, j] = into_second = weights[draw, :, j] + slope[:, None] * into_first
    weights[draw, :, i] = into_first - (slope * first / total)[:, None] * into_second
    weights[draw, j, i] = slope * first / total
    variance[draw, i], variance[draw, j] = first * second / total, total


def turn_bare(at: dict[str, Tensor], there: dict[str, Tensor], source: int, target: int) -> None:
    """Turn an edge among the parameters `at`, and drop all other terms between its ends, in place."""
    for name in ("weights", "hidden", "off_target", "bends"):
        for terms in (at[name], there[name]):
            by_source = terms.unflatten(0, (terms.shape[1], -1))
            by_source[target, :, source] = 0
            if name != "weights":
                by_source[source, :, target] = 0
    draw, i, j = torch.tensor([[0], [source], [target]], device=at["weights"].device)
    turn(at["weights"][None], at["variance"][None], draw, i, j)


def suspect_edges(layout: Layout, present: Tensor, edges: EdgeOdds) -> list[list[int]]:
    """Edges that may point the wrong way, the likeliest first.

    Such an edge has company that makes up for it: its target takes its source's parents, or flaws join the two.
    """
    there = layout.split(present)
    weights, parents = there["weights"], there["weights"].double()
    shared = parents.T @ parents
    company = shared * (shared + 1 >= parents.sum(0)[:, None] + (shared < 3))
    for name, worth in (("off_target", 2), ("hidden", 1)):
        company += worth * (there[name] | there[name].T)
    company = (company * (weights & ~weights.T & ~edges.forbidden.T)).flatten()
    ranking = company.argsort(descending=True, stable=True)[: int((company >= 2).sum())]
    return torch.stack([ranking // layout.d, ranking % layout.d], dim=1).tolist()
