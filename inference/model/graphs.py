"""The prior over graphs: a Plackett-Luce order times independent forward edges. Matrices are `[child, source]`.

Edges of which nothing is stated share a rate that is learned. An edge with a stated marginal probability gets fixed
odds instead, which also favour the orders that allow it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from biols.inference.algebra import log_beta
from biols.inference.model.orders import IMPOSSIBLE, earlier_than, redraw_order
from biols.inference.randomness import Randomness
from biols.prior_knowledge import Knowledge
from biols.settings import PriorSettings

USUAL_DEGREE = 1.5
HUB_CONCENTRATION = 0.7
"""Under the scale-free prior each source has its own rate, a Beta variable with this first shape."""
DOUBT_IN_EARLIER = 0.01
"""The share of an earlier posterior that is replaced by the plain prior, so that new data can still overturn it."""
ORDER_KINSHIP = 1.2
"""An edge beside others is allowed by the order this much more often than a lone one."""


class EdgeOdds(NamedTuple):
    """The prior with the order roughly summed out, for an engine that has none. Matrices are `[source, target]`."""

    required: Tensor
    forbidden: Tensor
    is_stated: Tensor
    bias: Tensor
    """An edge's log odds if it is stated, and otherwise what they add to those of the learned rate."""
    by_count: Tensor
    """The log odds of that rate, given each number of other edges."""


class GraphPrior:
    def __init__(self, knowledge: Knowledge, settings: PriorSettings, random: Randomness) -> None:
        d, device = len(knowledge.order_weights), random.device
        self.random = random
        self.scale_free = settings.sparsity == "scale_free"
        self.follows = torch.tensor(knowledge.precedes.T, device=device)
        self.order_terms = IMPOSSIBLE * self.follows.T.double()
        weights = torch.tensor(knowledge.order_weights, device=device)
        self.order_weights = None if np.ptp(knowledge.order_weights) == 0 else weights

        probability = torch.tensor(knowledge.probability.T, device=device).fill_diagonal_(0.0)
        self.stated = ~probability.isnan()
        self.required = probability == 1
        self.ruled_out = (probability == 0) | self.follows.T
        """Not even as feedback."""
        self.stated_log_odds = self._fit_odds(probability.nan_to_num(), weights)

        offsets = torch.linspace(-4, 4, 1 if settings.degree else 65, dtype=torch.float64, device=device)
        centre = edge_rate(settings.degree, d, 0.99) if settings.degree else edge_rate(USUAL_DEGREE, d, 0.5)
        offsets = offsets - offsets.mean()
        self.rates = torch.sigmoid(math.log(centre / (1 - centre)) + offsets)
        self.rate_log_prior = -offsets.square() / 2

    def first_order(self, chains: int) -> Tensor:
        """Random orders that respect what is certain."""
        ancestors = self.follows.sum(1)
        return (ancestors + self.random.uniform(chains, len(ancestors))).argsort(-1)

    def allows(self, order: Tensor, parents: Tensor) -> bool:
        forbidden = self.stated & (self.stated_log_odds <= IMPOSSIBLE)
        broken = (self.follows & ~earlier_than(order)) | (self.required & ~parents) | (forbidden & parents)
        return not broken.any()

    def draw_terms(self, parents: Tensor, countable: Tensor) -> tuple[Tensor, Tensor]:
        """Draw the edge rate, given which of the `countable` forward pairs are `parents`.

        Returns the `(C, d, d)` log odds of each edge, and the log weight of a source before a child with no edge.
        """
        countable = countable & ~self.stated
        present, possible = (parents & countable).sum(1).double(), countable.sum(1).double()
        absent = possible - present
        if self.scale_free:
            first, second = HUB_CONCENTRATION, HUB_CONCENTRATION * (1 / self.rates - 1)
            evidence = log_beta(first + present[..., None], second + absent[..., None]) - log_beta(first, second)
            chosen = self.random.categorical(self.rate_log_prior + evidence.sum(1))
            log_odds = (self.random.gamma(first + present) / self.random.gamma(second[chosen, None] + absent)).log()
        else:
            evidence = present.sum(1, True) * self.rates.log() + absent.sum(1, True) * (-self.rates).log1p()
            log_odds = self.rates[self.random.categorical(self.rate_log_prior + evidence)].logit()[:, None]
        log_odds = log_odds[:, None, :]
        no_edge = torch.where(self.stated, 0.0, -softplus(log_odds))
        return torch.where(self.stated, self.stated_log_odds, log_odds), no_edge + self.order_terms

    def edge_odds(self, variables: Tensor, graph: Tensor) -> EdgeOdds:
        """Among these `variables`. Hubs are judged by `graph`, a likely one."""
        stated, log_odds, required, follows, forbidden = (
            matrix[variables][:, variables].T
            for matrix in (self.stated, self.stated_log_odds, self.required, self.follows, self.ruled_out)
        )
        weights = torch.ones_like(log_odds[0]) if self.order_weights is None else self.order_weights[variables]
        forward = (weights[:, None] / (weights[:, None] + weights)).masked_fill(follows, 1.0)
        bias = (ORDER_KINSHIP * forward).clamp(max=1).log()
        if self.scale_free:
            appeal = HUB_CONCENTRATION + graph.sum(1, True).double()
            bias += (appeal / appeal.mean()).log()
        pairs = math.comb(len(variables), 2)
        count = torch.arange(pairs + 1, device=variables.device)[:, None]
        evidence = (self.rate_log_prior + count * self.rates.log() + (pairs - count) * (-self.rates).log1p()).logsumexp(
            1
        )
        return EdgeOdds(
            required, forbidden, stated, (log_odds + forward.log()).where(stated, bias).clamp(-30, 30), evidence.diff()
        )

    def _fit_odds(self, probability: Tensor, weights: Tensor) -> Tensor:
        """Odds under which each stated edge has its stated marginal.

        For a lone pair they are `p / (chance of the order * (1 - p - p of the reverse))`. Edges that share a variable
        pull on the same order, so those odds are then corrected against draws of it.
        """
        uncertain = (probability > 0) & (probability < 1)
        forward = torch.where(self.follows, 1.0, weights[None, :] / (weights[None, :] + weights[:, None]))
        log_odds = (probability / forward / (1 - probability - probability.T).clamp(min=1e-6)).log()
        log_odds = torch.where(uncertain, log_odds, torch.where(self.required, -IMPOSSIBLE, IMPOSSIBLE))
        if uncertain.any():
            touched = uncertain | self.follows
            nodes = (touched | touched.T).any(0).nonzero()[:, 0]
            block = nodes[:, None], nodes
            first_order = self.follows.sum(1)[nodes].argsort().expand(512, -1)
            log_odds[block] = self._corrected(
                log_odds[block], probability[block], first_order, self.order_terms[block], weights[nodes]
            )
        return log_odds

    def _corrected(self, log_odds: Tensor, target: Tensor, order: Tensor, terms: Tensor, weights: Tensor) -> Tensor:
        uncertain = (target > 0) & (target < 1)
        for step in range(-4, 24):
            order = redraw_order(order, terms + softplus(log_odds) * uncertain, weights, self.random)
            forward = earlier_than(order).double().mean(0)
            gap = target.logit(1e-9) - (forward * log_odds.sigmoid()).logit(1e-9)
            if step >= 0:  # an order that is hardly ever drawn gives no usable estimate
                log_odds = log_odds + torch.where(uncertain & (forward > 0.03), gap.clamp(-1, 1), 0.0) / (
                    1.5 + step / 3
                )
        return log_odds


def edge_rate(degree: float, d: int, most: float) -> float:
    """The chance of each forward edge that gives `degree * d` edges."""
    return min(2 * degree / max(d - 1, 1), most)


def with_earlier(
    knowledge: Knowledge, names: tuple[str, ...], earlier_names: tuple[str, ...], earlier: np.ndarray
) -> Knowledge:
    """Add an earlier campaign's edge probabilities, for the pairs of shared variables that nothing else speaks of."""
    position = {name.casefold(): index for index, name in enumerate(earlier_names)}
    here = [index for index, name in enumerate(names) if name.casefold() in position]
    there = [position[names[index].casefold()] for index in here]
    plain = edge_rate(USUAL_DEGREE, len(names), 0.5) / 2
    carried = np.full_like(knowledge.probability, np.nan)
    carried[np.ix_(here, here)] = (1 - DOUBT_IN_EARLIER) * earlier[np.ix_(there, there)] + DOUBT_IN_EARLIER * plain
    stated = ~np.isnan(knowledge.probability)
    probability = np.where(stated | stated.T | knowledge.precedes.T, knowledge.probability, carried)
    return replace(knowledge, probability=probability)
