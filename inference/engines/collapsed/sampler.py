"""The sampler's kernel: chains that take turns redrawing the unmixing matrix, the graph and the mechanisms."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.data.statistics import Statistics, of_latents
from biols.inference.engines.collapsed.graphs import Graph, GraphTerms, Sizes, redraw_graph
from biols.inference.engines.collapsed.offsets import offset_sizes
from biols.inference.engines.collapsed.shears import EdgePriors
from biols.inference.engines.collapsed.unmixing import Moves, Unmixing
from biols.inference.mechanisms.nonlocal_prior import draw_width, gain_with_dip
from biols.inference.mechanisms.scores import EdgeEvidence, Regression, Scores
from biols.inference.model.graphs import GraphPrior
from biols.inference.model.priors import DIP_WIDTHS, PRIOR_ROWS, ridge_given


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
    evidence: EdgeEvidence
    dip_width: Tensor


class Plan(NamedTuple):
    """Every shape and loop of one step, so that the host never waits for the device during it."""

    power: float
    """At most 1: the share of the evidence of the rows left alone that counts."""
    sizes: Sizes
    moves: Moves | None


class Start(NamedTuple):
    """Where an earlier fit stopped."""

    order: Tensor
    parents: Tensor
    ridge: Tensor
    offsets: Tensor


class Sampler:
    weights: Tensor
    noise: Tensor
    terms: GraphTerms

    def __init__(
        self, statistics: Statistics, unmixing: Unmixing, prior: GraphPrior, spread: Tensor, start: Start | None
    ) -> None:
        """`spread`, `(d,)`, is each variable's overall deviation."""
        self.statistics, self.unmixing, self.prior, self.random = statistics, unmixing, prior, prior.random
        self.visible, self.spread = unmixing.found.visible, spread
        self.seen = self.visible & self.visible[:, None]
        chains = len(unmixing.matrix)
        self.freedom = statistics.free.freedom * self.visible
        self.tested = self.seen & (self.freedom > 0)[:, None]
        """The edges that the data speaks of. The others come from the prior, and must not teach it its own rate."""
        self.learns_ridge = self.tested.any(0)  # with no data, the ridge's own prior gives weights of any size
        ridge = spread.square() * torch.where(self.learns_ridge, 1e-4, PRIOR_ROWS)
        first = start or Start(
            prior.first_order(chains), prior.required.expand(chains, -1, -1), ridge, torch.zeros_like(spread)
        )
        self.graph = Graph.of(first.order, first.parents)
        self.ridge = first.ridge.where(self.learns_ridge, ridge).repeat(chains, 1)
        self.dip_width = spread.new_full((chains, 1, 1), DIP_WIDTHS[0], dtype=torch.float32)
        self._set_offsets(first.offsets)
        for _ in range(1 if start else 2):
            self._redraw_mechanisms(1.0, None)

    def plan(self, power: float = 1.0) -> Plan:
        """The host waits for this."""
        moves = self.unmixing.plan(self.graph.parents & self.seen, self.weights, self.noise, power)
        return Plan(power, Sizes.of(self.graph.parents, self.seen), moves)

    def step(self, plan: Plan) -> Draw:
        """Update every chain once. The draw is the state just before the graph moves on."""
        sizes = self.redraw_parameters(plan)
        regression = Regression(self.scores(plan.power), self.graph.parents, sizes.regressors)
        evidence = regression.edges()
        self.dip_width = draw_width(evidence, regression.parents, self.random)
        gain = gain_with_dip(evidence, self.dip_width)
        draw = self._draw(self.graph, self.weights, self.noise, evidence, gain)
        self.graph = redraw_graph(self.graph, sizes, regression.scores, gain, self.dip_width, self.terms, self.random)
        return draw

    def redraw_parameters(self, plan: Plan) -> Sizes:
        """The mechanisms and then the unmixing. Returns the sizes, since a shear may give a child one more parent."""
        self._redraw_mechanisms(plan.power, plan.sizes.regressors)
        if plan.moves is None:
            return plan.sizes
        log_odds = self.terms.log_odds.where(self.graph.earlier & self.seen, -torch.inf)
        prior = EdgePriors(log_odds, self.noise[:, :, None] * self.ridge[:, None, :].rsqrt(), self.dip_width)
        self.unmixing.redraw(plan.moves, self.free_scatter, self.weights, self.noise, prior, plan.power)
        if plan.moves.shears:
            self.graph = self.graph._replace(parents=self.weights.bool().where(self.seen, self.graph.parents))
        sizes, widest = plan.sizes, max((shear.most_parents + 1 for shear in plan.moves.shears), default=0)
        return sizes._replace(parents=max(sizes.parents, widest), regressors=max(sizes.regressors, widest))

    def tempered(self, power: Tensor) -> Draw:
        """The present orders, with parents and mechanisms redrawn under each child's likelihood raised to a `power`.

        The order keeps the full evidence: children with unequal powers would pull edges towards the higher one.
        """
        scores, sizes = self.scores(power), Sizes.of(self.graph.parents, self.seen)
        gain = gain_with_dip(Regression(scores, self.graph.parents, sizes.regressors).edges(), self.dip_width)
        graph = redraw_graph(self.graph, sizes, scores, gain, self.dip_width, self.terms, self.random, keep_order=True)
        regression = Regression(scores, graph.parents)
        evidence = regression.edges()
        return self._draw(graph, *regression.draw(self.random), evidence, gain_with_dip(evidence, self.dip_width))

    def learn_offsets(self) -> None:
        weights, _ = Regression(self.scores(), self.graph.parents).estimate()
        columns = self.unmixing.matrix.mT
        self._set_offsets(offset_sizes(self.statistics.free, columns - weights @ columns))
        self.unmixing.learn_offsets()

    def copy_chains(self, source: Tensor) -> None:
        """Give each chain the state of the one in `source`, `(C,)`."""
        self.graph, self.ridge = Graph(*(part[source] for part in self.graph)), self.ridge[source]
        self.weights, self.noise = self.weights[source], self.noise[source]
        self.unmixing.matrix = self.unmixing.matrix[source]
        self.terms = self.terms._replace(log_odds=self.terms.log_odds[source], no_edge=self.terms.no_edge[source])

    def _draw(self, graph: Graph, weights: Tensor, noise: Tensor, evidence: EdgeEvidence, gain: Tensor) -> Draw:
        log_odds = self.terms.log_odds.float()
        probability = (gain + log_odds).sigmoid_().mul_(graph.earlier)
        return Draw(
            graph.order, graph.parents, weights, noise, self.ridge, log_odds, probability, evidence, self.dip_width
        )

    def _set_offsets(self, offsets: Tensor) -> None:
        unmixing = self.unmixing.matrix.mean(0)
        self.offsets, self.free_scatter = (
            offsets,
            self.statistics.free.scatter(offsets).mul_(self.visible[:, None, None]),
        )
        self.typical = of_latents(self.free_scatter, unmixing, self.visible)

    def scores(self, power: float | Tensor = 1.0) -> Scores:
        shares = power * torch.ones_like(self.ridge)
        return Scores(
            self.free_scatter, self.unmixing.matrix, self.typical, self.freedom, self.ridge, self.visible, shares
        )

    def _redraw_mechanisms(self, power: float, width: int | None) -> None:
        """Weights and noise, then the two priors that are learned from them: the ridge and the edge rate."""
        self.weights, self.noise = Regression(self.scores(power), self.graph.parents, width).draw(self.random)
        edges = self.graph.parents & self.seen
        ridge = self.random.gamma(*ridge_given(self.spread, edges.mT, self.weights.mT, self.noise))
        self.ridge = torch.where(self.learns_ridge, ridge.maximum(1e-10 * self.spread.square()), self.ridge)
        terms = self.prior.draw_terms(self.graph.parents, self.graph.earlier & self.tested)
        self.terms = GraphTerms(*terms, self.prior.order_weights)
