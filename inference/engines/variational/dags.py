"""Distributions over acyclic graphs, with differentiable draws. Matrices are `[source, target]`."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from biols.inference.engines.variational.plackett_luce import (
    Precedence,
    order_divergence,
    perturb,
    soft_sort,
    straight_through,
)
from biols.inference.model.graphs import DOUBT_IN_EARLIER, GraphPrior

FIRST_LOGIT = 2.0
"""Most edges start switched on, since an edge's weight learns only while it is."""


class Graphs(NamedTuple):
    order: Tensor
    """`(p, d)`, first cause first."""
    edges: Tensor
    """`(p, d, d)` zeros and ones."""
    divergence: Tensor
    """The KL term of the distribution that they were drawn from."""


@dataclass(frozen=True)
class DagPrior:
    """A Plackett-Luce order, then each forward edge independently."""

    scores: Tensor
    logits: Tensor
    pull: Tensor
    """`(d, d)` log weight added to the orders in which an edge is forward; a stated marginal bears on the order."""
    precedes: Tensor
    required: Tensor
    forbidden: Tensor

    @classmethod
    def of(cls, prior: GraphPrior) -> "DagPrior":
        stated, odds, required = prior.stated.T, prior.stated_log_odds.T, prior.required.T
        forbidden = stated & (odds.sigmoid() == 0)
        uncertain = stated & ~required & ~forbidden
        weights = torch.ones_like(odds[0]) if prior.order_weights is None else prior.order_weights
        logits = odds.where(uncertain, prior.rates.median().logit())
        return cls(weights.log(), logits, softplus(logits) * uncertain, prior.follows.T, required, forbidden)

    def replaced_by(self, scores: Tensor, logits: Tensor) -> "DagPrior":
        """An earlier DPM-DAG posterior as the prior, with a little doubt mixed in so that new data can overturn it."""
        chance = torch.lerp(logits.sigmoid(), torch.full_like(logits, 0.5), DOUBT_IN_EARLIER)
        return DagPrior(scores, chance.logit(), torch.zeros_like(logits), self.precedes, self.required, self.forbidden)


class GivenOrder(nn.Module):
    """Algorithm 4's graph: every edge that the order allows. The horseshoe and the threshold thin it out."""

    def __init__(self, precedes: Tensor) -> None:
        super().__init__()
        self.order, self.edges = precedes.sum(0).argsort(), precedes.double()

    def draw(self, count: int) -> Graphs:
        return Graphs(self.order.expand(count, -1), self.edges.expand(count, -1, -1), self.edges.new_zeros(()))

    def probabilities(self) -> Tensor:
        return self.edges


class MaskedDag(nn.Module):
    """DPM-DAG: independent edges `A`, masked by a Plackett-Luce order. Its prior is of the same family."""

    def __init__(self, prior: DagPrior) -> None:
        super().__init__()
        self.prior, self.precedence = prior, Precedence(prior.precedes)
        self.learned = (~prior.required & ~prior.forbidden).to(prior.logits)
        self.scores = nn.Parameter(prior.scores.clone())
        self.logits = nn.Parameter(prior.logits.clamp(min=FIRST_LOGIT))

    def draw(self, count: int) -> Graphs:
        keys = perturb(self.scores, count)
        order, forward = soft_sort(self.precedence.keys(keys))
        noisy = self.logits + torch.rand_like(forward).logit(1e-15)
        edges = straight_through((noisy > 0).to(noisy), noisy.sigmoid()) * self.learned + self.prior.required
        return Graphs(order, forward * edges, self.divergence(keys.argsort(-1, descending=True)))

    def divergence(self, orders: Tensor) -> Tensor:
        """`KL(order) + E_order KL(edges | order)`: an edge counts as often as it is forward; a masked one is free."""
        forward = self.precedence.chance_before(self.scores)
        of_edges = (forward * (self.edge_divergences() - self.prior.pull)).sum()
        return order_divergence(self.scores, self.prior.scores, orders) + of_edges

    def edge_divergences(self) -> Tensor:
        """`a log(a / g) + (1 - a) log((1 - a) / (1 - g))`, for each edge's chance `a` and its prior chance `g`."""
        own, prior = self.logits, self.prior.logits
        return (own.sigmoid() * (own - prior) + logsigmoid(-own) - logsigmoid(-prior)) * self.learned

    def probabilities(self) -> Tensor:
        return self.precedence.chance_before(self.scores) * (self.logits.sigmoid() * self.learned + self.prior.required)


class UnmaskedDag(MaskedDag):
    """DP-DAG: the same draws, but `beta` times the divergence of every entry of `A`, and no prior on the order."""

    def __init__(self, prior: DagPrior, beta: float) -> None:
        super().__init__(prior)
        self.beta = beta

    def divergence(self, orders: Tensor) -> Tensor:
        return self.beta * self.edge_divergences().sum()
