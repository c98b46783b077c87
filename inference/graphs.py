"""One Gibbs update of every chain's order and parents. Matrices are `[chain, child, source]`."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from biols.inference.orders import IMPOSSIBLE, earlier_than, redraw_order
from biols.inference.randomness import Randomness
from biols.inference.scores import Scores
from biols.inference.slab import Edges
from biols.inference.tables import ParentTable

FEWEST_CANDIDATES, MOST_CANDIDATES = 5, 8
OPEN_CANDIDATES = 2
"""Candidate places kept for non-parents. A hub's surest parents give theirs up and are held for the step."""


class GraphTerms(NamedTuple):
    """The prior, as `GraphPrior.draw_terms` gives it."""

    log_odds: Tensor
    no_edge: Tensor
    order_weights: Tensor | None


def redraw_graph(
    order: Tensor, parents: Tensor, scores: Scores, edges: Edges, prior: GraphTerms, random: Randomness, sweeps: int
) -> tuple[Tensor, Tensor]:
    """Redraw the order `sweeps` times over with the candidate parents summed out, then the parents.

    `edges` is each edge's evidence under the present parents. The edges that miss the candidate list are unlikely or
    against the order, and are treated as independent of one another.
    """
    posterior_odds = edges.gain + prior.log_odds
    candidates, held = _choose_candidates(parents, earlier_than(order), posterior_odds, random)
    table = ParentTable(scores, held, candidates, prior.log_odds, edges.dip_width)
    outside = (table.bits == 0) & ~held
    if sweeps:
        # A variable's many descendants each predict it well alone; counted in full, they would overturn the order.
        outside_terms = softplus(prior.log_odds + edges.gain.clamp(max=0)) * outside
        pair_terms = prior.no_edge + outside_terms + IMPOSSIBLE * held.mT
        order = redraw_order(order, pair_terms, prior.order_weights, random, table, sweeps)
    earlier = earlier_than(order)
    added = outside & earlier & random.bernoulli(posterior_odds.sigmoid())
    return order, held | added | table.draw(earlier, random)


def _choose_candidates(parents: Tensor, earlier: Tensor, odds: Tensor, random: Randomness) -> tuple[Tensor, Tensor]:
    """The present parents, then children (which a reversal turns into parents) and the most promising others."""
    d = parents.shape[-1]
    strength = odds.asinh() + random.gumbel(*odds.shape)
    # Each candidate doubles the table, so sparse graphs get few.
    size = min(max(int(parents.sum(-1).double().quantile(0.9)) + 3, FEWEST_CANDIDATES), MOST_CANDIDATES, d - 1)
    held = torch.zeros_like(parents)
    if size < d - 1:
        weakest = strength.where(parents, torch.inf).topk(size - OPEN_CANDIDATES, largest=False).indices
        held = parents.scatter(2, weakest, False)
    promise = torch.where(earlier, strength + 4, strength.clamp(max=4) + 4 * parents.mT + random.gumbel(*odds.shape))
    priority = (promise + 1e3 * parents).where(~held, -torch.inf)
    priority.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
    return priority.topk(size).indices, held
