"""One Gibbs update of every chain's order and parents. Matrices are `[chain, child, source]`."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from biols.inference.mechanisms.scores import Scores
from biols.inference.mechanisms.subsets import Subsets
from biols.inference.mechanisms.tables import ParentTable
from biols.inference.model.orders import IMPOSSIBLE, earlier_than, redraw_order
from biols.inference.randomness import Randomness

FEWEST_CANDIDATES, MOST_CANDIDATES = 5, 8
OPEN_CANDIDATES = 2
"""Candidate places kept for non-parents. A hub's surest parents give theirs up and are held for the step."""


class GraphTerms(NamedTuple):
    """The prior, as `GraphPrior.draw_terms` gives it."""

    log_odds: Tensor
    no_edge: Tensor
    order_weights: Tensor | None


class Sizes(NamedTuple):
    """The most parents that any child has, the most that the data speaks of, and how many candidates each gets."""

    parents: int
    regressors: int
    candidates: int

    @classmethod
    def of(cls, parents: Tensor, seen: Tensor) -> "Sizes":
        """The host waits for this. Each candidate doubles the table, so sparse graphs get few."""
        counts = sorted(parents.sum(-1).flatten().tolist())
        usual = counts[9 * (len(counts) - 1) // 10]
        candidates = min(max(usual + 3, FEWEST_CANDIDATES), MOST_CANDIDATES, parents.shape[-1] - 1)
        return cls(counts[-1], int((parents & seen).sum(-1).max()), candidates)


class Graph(NamedTuple):
    order: Tensor
    earlier: Tensor
    """Whether the source comes before the child."""
    parents: Tensor

    @classmethod
    def of(cls, order: Tensor, parents: Tensor) -> "Graph":
        return cls(order, earlier_than(order), parents)


def redraw_graph(
    graph: Graph,
    sizes: Sizes,
    scores: Scores,
    gain: Tensor,
    dip_width: Tensor,
    prior: GraphTerms,
    random: Randomness,
    *,
    keep_order: bool = False,
) -> Graph:
    """Redraw the order with the candidate parents summed out, then the parents.

    `gain` is each edge's log Bayes factor under the present parents. The edges that miss the candidate list are
    unlikely or against the order, and are treated as independent of one another.
    """
    prior_odds = prior.log_odds.float()
    odds = gain + prior_odds
    candidates, held, most_held = _choose_candidates(graph, sizes, odds, random)
    base = Subsets(held & scores.seen, min(most_held, sizes.regressors)) if most_held and sizes.regressors else None
    table = ParentTable(scores, base, candidates, prior.log_odds, dip_width)
    outside = ~(table.bits.bool() | held)
    if not keep_order:
        # A variable's many descendants each predict it well alone; counted in full, they would overturn the order.
        pair_terms = prior.no_edge + softplus(prior_odds + gain.clamp(max=0)) * outside
        pair_terms.add_(held.mT, alpha=IMPOSSIBLE)
        graph = Graph.of(redraw_order(graph.order, pair_terms, prior.order_weights, random, table), graph.parents)
    added = outside & graph.earlier & random.bernoulli(odds.sigmoid())
    return graph._replace(parents=held | added | table.draw(graph.earlier, random))


def _choose_candidates(graph: Graph, sizes: Sizes, odds: Tensor, random: Randomness) -> tuple[Tensor, Tensor, int]:
    """The present parents, then children (which a reversal turns into parents) and the most promising others.

    Also returns the parents that are held, and the most that a child has of those.
    """
    parents, luck = graph.parents, random.gumbel(*odds.shape)
    strength = odds.abs().mul_(2).log1p_().copysign_(odds).add_(luck)
    room = sizes.candidates - OPEN_CANDIDATES
    most_held = max(sizes.parents - room, 0) if sizes.candidates < parents.shape[-1] - 1 else 0
    held = torch.zeros_like(parents)
    if most_held:
        held = parents.scatter(2, strength.where(parents, torch.inf).topk(room, largest=False).indices, False)
    against_order = strength.clamp(max=4).add_(parents.mT, alpha=4).add_(luck.mT)
    priority = strength.add_(4).where(graph.earlier, against_order).add_(parents, alpha=1e3)
    priority.masked_fill_(held, -1e3).diagonal(dim1=1, dim2=2).fill_(-torch.inf)
    candidates = priority.topk(sizes.candidates, sorted=False).indices
    return candidates, held.scatter_(2, candidates, False), most_held  # with too few non-parents, fewer are held
