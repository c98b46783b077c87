"""`posterior.kind = "variational"`: build the method's program, train it, and describe what was found."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from pyro import distributions as dist  # through the package, so that two threads' first imports take turns
from torch import Tensor

from biols.findings import Check
from biols.inference.data.problem import Problem
from biols.inference.data.rows import as_tensor
from biols.inference.engines.collapsed.engine import CollapsedEngine
from biols.inference.engines.collapsed.offsets import offset_sizes
from biols.inference.engines.contract import Estimate
from biols.inference.engines.describing import describe
from biols.inference.engines.examination import examine
from biols.inference.engines.latents import Latents
from biols.inference.engines.variational.dags import DagPrior, GivenOrder, MaskedDag, UnmaskedDag
from biols.inference.engines.variational.draws import gather
from biols.inference.engines.variational.gaussian import DiagonalGaussian
from biols.inference.engines.variational.horseshoe import Horseshoe, horseshoe_scale
from biols.inference.engines.variational.likelihoods import Decoded, Likelihood, Perceptrons, Regressed
from biols.inference.engines.variational.method import Method
from biols.inference.engines.variational.training import Budget, Program, train
from biols.inference.model.graphs import USUAL_DEGREE, GraphPrior
from biols.inference.posterior.parts import Draws, Edges, LatentMap, OrderScores
from biols.inference.posterior.posterior import Posterior
from biols.inference.randomness import seeded
from biols.inference.readouts.contract import Reading
from biols.inference.readouts.scatters import SketchedScatter, centred_parts
from biols.inference.readouts.thesis_decoder import DecoderReadout, ThesisNetwork
from biols.settings import PosteriorSettings, PriorSettings, VariationalSettings

NOISE_TOLERANCE = 2.0
ENOUGH_POWER = 0.7


@dataclass(frozen=True)
class VariationalEngine:
    """The papers' methods bring their own priors on weights and noise, and know no flaws. They always start afresh."""

    method: Method
    settings: PosteriorSettings
    prior: PriorSettings
    earlier: Posterior | None

    def __call__(self, problem: Problem, prior: GraphPrior, previous: Posterior | None) -> Posterior:
        if problem.reading is None:  # with no rows, every engine gives the prior
            return CollapsedEngine(self.settings)(problem, prior, previous)
        fit = _Fit(problem, problem.reading, self.method, self.settings.variational, self.prior, prior, self.earlier)
        with seeded(prior.random.generator.initial_seed(), prior.random.device):  # Pyro uses the global generator
            return fit.decoded() if self.method.sampled and not problem.direct else fit.regressed()


@dataclass(frozen=True)
class _Fit:
    problem: Problem
    reading: Reading
    method: Method
    settings: VariationalSettings
    prior: PriorSettings
    graph_prior: GraphPrior
    earlier: Posterior | None

    def regressed(self) -> Posterior:
        """The thesis's equation 5.2, which on directly observed variables is the slides' method."""
        problem, free, unmixing = self.problem, self.problem.statistics.free, self._latents.unmixing
        unit, visible = problem.spread, problem.found.visible
        standard = unmixing / unit

        def solve(offsets: Tensor, power: Tensor) -> tuple[Program, Draws, Edges]:
            worth = power * visible
            likelihood: Likelihood
            if self.settings.mechanisms == "mlp":
                shares = problem.rows.weights[:, None] * problem.rows.done.free * worth
                likelihood = Perceptrons(problem.rows.features @ standard, shares)
            else:
                scatter = standard.T @ free.scatter(offsets) @ standard * worth[:, None, None]
                likelihood = Regressed(self._weights(unit), scatter, free.freedom * worth)
            program = Program(self._graph(), likelihood)
            self._train(program)
            return program, *gather(program, unit, thresholded=self.method.graph == "algorithm4")

        offsets = torch.zeros_like(unit)
        program, draws, edges = solve(offsets, torch.ones_like(unit))
        weights, noise = _best_guess(draws, edges)
        seen = examine(self._latents, weights, noise, self.graph_prior, tolerance=0.5)
        checks = [_not_allowed_for(check) for check in seen.checks]
        if self.settings.mechanisms == "linear" and visible.any():
            offsets = offset_sizes(free, (unmixing - unmixing @ weights).T[None])
        if offsets.any() or seen.power.min() < ENOUGH_POWER:
            # Shifts between experiments and the readout's error show only in a fit, and there they pass for edges.
            program, draws, edges = solve(offsets, seen.power)

        means = free.mean(offsets) @ unmixing + self._latents.centre
        error = draws.noise * torch.randn_like(draws.noise) / (free.rows * visible).clamp(min=1).sqrt()
        draws = replace(draws, intercept=means.diagonal() - (draws.weights.mT * means).sum(-1) + error)
        return self._describe(program, draws, edges, offsets, seen.power, checks)

    def decoded(self) -> Posterior:
        """The thesis's equation 5.3. Its SCM has no intercepts, so the latents are scaled but not centred."""
        rows, d = self.problem.rows, len(self.problem.names)
        size = rows.done.mean().hypot(rows.done.deviation())
        unit = size.where(size > 0, 1.0)
        x, mean, spread = _standardised(self.problem.x, unit.device)
        network = ThesisNetwork(d, x.shape[1]).to(unit.device)
        network.randomise()
        program = Program(self._graph(), Decoded(self._weights(unit), network, x, rows.done.in_units(0.0, unit)))
        self._train(program)
        draws, edges = gather(program, unit, thresholded=True)
        checks = [self._noise_check(*_best_guess(draws, edges))]
        posterior = self._describe(program, draws, edges, torch.zeros_like(unit), torch.ones_like(unit), checks)
        assert posterior.latent_map is not None
        to_latents = posterior.latent_map.to_latents
        readout = DecoderReadout(self.reading.readout, features=len(to_latents) - 1, variables=d)
        readout.to_latents, readout.unit, readout.mean, readout.spread = to_latents, unit, mean, spread
        readout.network = network.requires_grad_(False)
        unchanged = torch.eye(d + 1, d).to(unit)
        return replace(posterior, readout=readout, latent_map=LatentMap(unchanged, unchanged, unit.new_zeros(d, d)))

    def _train(self, program: Program) -> None:
        decoded, learns_order = isinstance(program.likelihood, Decoded), isinstance(program.graph, MaskedDag)
        train(program, Budget.of(self.settings, decoded=decoded, learns_order=learns_order))

    def _graph(self) -> GivenOrder | MaskedDag:
        prior = DagPrior.of(self.graph_prior)
        if self.method.graph == "algorithm4":
            return GivenOrder(prior.precedes)
        if self.method.graph == "dp_dag":
            return UnmaskedDag(prior, self.settings.beta)
        earlier, stands_alone = self.earlier, not (self.prior.edges or self.prior.order or self.prior.fixed_order)
        if (
            earlier
            and stands_alone
            and earlier.names == self.problem.names
            and isinstance(scores := earlier.warm_start, OrderScores)
        ):
            prior = prior.replaced_by(scores.order_scores, scores.edge_logits)
        return MaskedDag(prior)

    def _weights(self, unit: Tensor) -> DiagonalGaussian:
        zeros = unit.new_zeros(len(unit), len(unit))
        if self.method.graph != "algorithm4":
            return DiagonalGaussian("weights", dist.Normal(zeros, 1.0), zeros)
        scale = horseshoe_scale(self.prior.degree or USUAL_DEGREE, len(unit), len(self.problem.rows.features))
        return DiagonalGaussian("weights", Horseshoe(scale * unit[:, None] / unit), zeros)

    @cached_property
    def _latents(self) -> Latents:
        """As the set values alone give them."""
        problem, statistics = self.problem, self.problem.statistics
        unmixing = problem.found.directions
        when_set = statistics.known.mean(torch.zeros_like(problem.spread))[:, :-1]
        origin = problem.feature_mean if problem.direct else statistics.value_centre - (when_set * unmixing.T).sum(1)
        centre = origin.where(problem.found.visible, problem.centre)
        return Latents(problem, unmixing, centre)

    def _noise_check(self, weights: Tensor, noise: Tensor) -> Check:
        """Latents that are drawn blindly fit best with no noise, and the weights then look surer than they are."""
        unmixing, free = self._latents.unmixing, self.problem.statistics.free
        residuals = (unmixing - unmixing @ weights).T[:, None]
        seen = ((residuals @ free.within @ residuals.mT)[:, 0, 0] / free.freedom.clamp(min=1)).sqrt()
        excess = (seen / noise).where(self.problem.found.scale_known, 0.0)
        if excess.max() <= NOISE_TOLERANCE:
            return Check("posterior noise", True, "No identified variable varies much more than the posterior says.")
        worst = int(excess.argmax())
        message = (
            f"The posterior puts the noise of {self.problem.names[worst]} at {noise[worst]:.2g}, but the data shows "
            f'{seen[worst]:.2g}. Its probabilities and intervals are too sure: use posterior.kind = "collapsed".'
        )
        return Check("posterior noise", False, message)

    def _describe(
        self, program: Program, draws: Draws, edges: Edges, offsets: Tensor, power: Tensor, checks: list[Check]
    ) -> Posterior:
        graph, scores = program.graph, None
        if type(graph) is MaskedDag and not graph.precedence.binds:  # otherwise these two would not be all of it
            logits = graph.logits.detach().masked_fill(graph.prior.forbidden, -torch.inf)
            scores = OrderScores(graph.scores.detach(), logits)
        ridge = self.problem.spread.square()
        return describe(Estimate(self._latents, draws, edges, ridge, offsets, power, checks, [], scores))


def _best_guess(draws: Draws, edges: Edges) -> tuple[Tensor, Tensor]:
    """The likely edges' weights, and the noise."""
    return edges.weight_mean * (edges.probabilities > 0.5), draws.noise.median(0).values


def _not_allowed_for(check: Check) -> Check:
    advice = ' This posterior does not allow for that: use posterior.kind = "collapsed".'
    return Check(check.name, False, check.message + advice) if check.is_finding else check


def _standardised(x: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """`(n, D)` float32 columns of mean 0 and deviation 1, with their means and deviations."""
    scatter = SketchedScatter(as_tensor(x, device).flatten(1))
    spread = (scatter.squares / len(x)).sqrt()
    parts = [(part / spread.where(spread > 0, 1.0)).float() for part in centred_parts(scatter.x, scatter.mean)]
    return torch.cat(parts), scatter.mean, spread
