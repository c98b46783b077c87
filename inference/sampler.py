"""The collapsed sampler: chains that take turns redrawing the encoder, the graph and the mechanisms."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.encoders import Encoders
from biols.inference.graphs import GraphTerms, redraw_graph
from biols.inference.moments import Summary
from biols.inference.offsets import offset_sizes
from biols.inference.orders import earlier_than
from biols.inference.priors import GraphPrior
from biols.inference.scores import PRIOR_ROWS, Regression, Scores
from biols.inference.shears import EdgePriors
from biols.inference.slab import WIDTHS, Edges, draw_width, with_dip

STUCK_BELOW = 20.0
"""During warm-up, a chain this many nats below another restarts from it."""


class Draw(NamedTuple):
    """One state of every chain. Matrices are `[chain, child, source]`."""

    order: Tensor
    parents: Tensor
    weights: Tensor
    noise: Tensor
    ridge: Tensor
    log_odds: Tensor
    probability: Tensor
    """Each edge's probability given all else in the chain, which averages with less error than `parents`."""
    edges: Edges


class Sampler:
    weights: Tensor
    noise: Tensor
    terms: GraphTerms

    def __init__(
        self,
        summary: Summary,
        encoders: Encoders,
        prior: GraphPrior,
        spread: Tensor,
        start: tuple[Tensor, Tensor] | None,
    ) -> None:
        """`spread`, `(d,)`, is each variable's overall deviation; `start` holds an earlier fit's orders and parents."""
        self.summary, self.encoders, self.prior, self.random = summary, encoders, prior, prior.random
        self.visible, self.spread = encoders.found.visible, spread
        self.seen = self.visible & self.visible[:, None]
        chains = len(encoders.matrix)
        self.order, self.parents = start or (prior.first_order(chains), prior.required.expand(chains, -1, -1))
        self.freedom = summary.free.freedom * self.visible
        self.tested = self.seen & (self.freedom > 0)[:, None]
        """The edges that the data speaks of. The others come from the prior, and must not teach it its own rate."""
        self.learns_ridge = self.tested.any(0)  # with no data, the ridge's own prior gives weights of any size
        self.offsets = torch.zeros_like(spread)
        self.free_scatter = summary.free.scatter(self.offsets) * self.visible[:, None, None]
        self._refresh_typical()
        self.ridge = (spread.square() * torch.where(self.learns_ridge, 1e-4, PRIOR_ROWS)).repeat(chains, 1)
        self.dip_width = spread.new_full((chains,), WIDTHS[0])
        for _ in range(3):
            self._redraw_mechanisms(self._scores())

    def step(self, temper: float = 1.0) -> Draw:
        """Update every chain once. `temper`, at most 1, scales the evidence of the rows left alone."""
        self._redraw_encoders(temper)
        scores = self._scores(temper)
        evidence = Regression(scores, self.parents).edges()
        self.dip_width = draw_width(evidence, self.parents & self.seen, self.random)
        edges = with_dip(evidence, self.dip_width)
        terms, ridge = self.terms, self.ridge
        probability = (edges.gain + terms.log_odds).sigmoid() * earlier_than(self.order)
        self.order, self.parents = redraw_graph(self.order, self.parents, scores, edges, terms, self.random, 1)
        self._redraw_mechanisms(scores)
        return Draw(self.order, self.parents, self.weights, self.noise, ridge, terms.log_odds, probability, edges)

    def settle_encoders(self) -> None:
        """Let the encoders, which may have moved, meet a graph that is carried over before they can upset it."""
        self._redraw_encoders(1.0)
        self._redraw_mechanisms(self._scores())

    def doubt(self, draw: Draw, trust: Tensor) -> Draw:
        """The same orders, with parents and mechanisms redrawn under each child's evidence scaled by `trust`, `(C, d)`.

        The order keeps the full evidence: children trusted unequally would pull edges towards the better trusted.
        """
        scores = self._scores(trust)
        edges = with_dip(Regression(scores, draw.parents).edges(), self.dip_width)
        _, parents = redraw_graph(draw.order, draw.parents, scores, edges, self.terms, self.random, 0)
        regression = Regression(scores, parents)
        edges = with_dip(regression.edges(), self.dip_width)
        probability = (edges.gain + self.terms.log_odds).sigmoid() * earlier_than(draw.order)
        return Draw(
            draw.order, parents, *regression.draw(self.random), self.ridge, self.terms.log_odds, probability, edges
        )

    def learn_offsets(self) -> None:
        weights, _ = Regression(self._scores(), self.parents).estimate()
        self.offsets = offset_sizes(self.summary.free, self.encoders.matrix.mT - weights @ self.encoders.matrix.mT)
        self.free_scatter = self.summary.free.scatter(self.offsets) * self.visible[:, None, None]
        self.encoders.learn_offsets()
        self._refresh_typical()

    def restart_stuck_chains(self) -> bool:
        """Move up to half of the chains to one that beats them clearly. Returns whether any was stuck.

        Under a shared encoder, false edges that absorb that encoder's error score well, so a chain must also lead
        under its own. Those scores are noisy, and count alone only beyond their noise.
        """
        _, shared = self.compare_chains()
        own = self._fit_graphs(self.encoders.matrix)[1] + self.encoders.log_density()
        lead, noise = own - own[:, None], self.encoders.matrix[0].numel() ** 0.5
        lead = (shared - shared[:, None]).clamp(min=lead - 2 * noise, max=lead)
        lags = lead.amax(1) > lead.amax(1).median()
        may_move_to = (lead > STUCK_BELOW) & lags[:, None] & ~lags
        is_stuck = may_move_to.any(1)
        source = self.random.categorical((may_move_to | torch.diag(~is_stuck)).log())
        self.order, self.parents, self.ridge = self.order[source], self.parents[source], self.ridge[source]
        self.weights, self.noise = self.weights[source], self.noise[source]
        self.encoders.matrix = self.encoders.matrix[source]
        self.terms = self.terms._replace(log_odds=self.terms.log_odds[source], no_edge=self.terms.no_edge[source])
        return bool(is_stuck.any())

    def compare_chains(self) -> tuple[Regression, Tensor]:
        """Every chain's graph fitted and scored under one encoder and one prior, so that only the graphs differ."""
        return self._fit_graphs(self.encoders.matrix.mean(0).expand_as(self.encoders.matrix))

    def _fit_graphs(self, encoder: Tensor) -> tuple[Regression, Tensor]:
        ridge = self.ridge.median(0).values.expand_as(self.ridge)
        regression = Regression(replace(self._scores(), encoder=encoder, ridge=ridge), self.parents)
        log_odds = self.terms.log_odds.mean(0).clamp(-30, 30)
        return regression, regression.score().sum(1) + (log_odds * (self.parents & self.seen)).sum((1, 2))

    def _redraw_encoders(self, temper: float) -> None:
        log_odds = self.terms.log_odds.where(earlier_than(self.order) & self.seen, -torch.inf)
        prior = EdgePriors(log_odds, self.noise[:, :, None] / self.ridge[:, None, :].sqrt(), self.dip_width)
        weights = self.encoders.redraw(self.free_scatter, self.weights, self.noise, prior, temper)
        self.parents = torch.where(self.seen, weights != 0, self.parents)

    def _refresh_typical(self) -> None:
        encoder = self.encoders.matrix.mean(0)
        self.typical = encoder.T @ (self.free_scatter @ encoder)

    def _scores(self, temper: float | Tensor = 1.0) -> Scores:
        shares = temper * torch.ones_like(self.ridge)
        return Scores(
            self.free_scatter, self.encoders.matrix, self.typical, self.freedom, self.ridge, self.visible, shares
        )

    def _redraw_mechanisms(self, scores: Scores) -> None:
        """Weights and noise, then the two priors that are learned from them: the ridge and the edge rate."""
        self.weights, self.noise = Regression(scores, self.parents).draw(self.random)
        edges = self.parents & self.seen
        # The ridge has a Gamma(1/2) prior whose mean is the variable's variance, so its units do not matter.
        shape = (1 + PRIOR_ROWS + edges.sum(1) + edges.sum(2)) / 2
        precision = self.noise.pow(-2) + (self.weights / self.noise[..., None]).square().sum(1)
        ridge = self.random.gamma(shape.double(), (self.spread.pow(-2) + precision) / 2)
        self.ridge = torch.where(self.learns_ridge, ridge.maximum(1e-10 * self.spread.square()), self.ridge)
        terms = self.prior.draw_terms(self.parents, earlier_than(self.order) & self.tested)
        self.terms = GraphTerms(*terms, self.prior.order_weights)
