"""`posterior.kind = "variational"`: build the method's program, train it, and describe what was found."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from pyro import distributions as dist  # through the package, so that two threads' first imports take turns
from torch import Tensor

from biols.dataset import Dataset
from biols.findings import Check
from biols.inference.data.problem import Problem
from biols.inference.data.rows import as_tensor, interventions_of
from biols.inference.diagnostics.power import Trust
from biols.inference.engines.collapsed.offsets import offset_sizes
from biols.inference.engines.describing import Latents, describe, examine
from biols.inference.engines.variational.dags import DagPrior, GivenOrder, MaskedDag, UnmaskedDag
from biols.inference.engines.variational.draws import gather
from biols.inference.engines.variational.gaussian import DiagonalGaussian
from biols.inference.engines.variational.horseshoe import Horseshoe, horseshoe_scale
from biols.inference.engines.variational.likelihoods import Decoded, Likelihood, Perceptrons, Regressed
from biols.inference.engines.variational.method import Method
from biols.inference.engines.variational.training import Budget, Program, train
from biols.inference.model.graphs import USUAL_DEGREE, GraphPrior
from biols.inference.posterior.posterior import LatentMap, Posterior
from biols.inference.readouts.contract import Reading
from biols.inference.readouts.scatters import SketchedScatter, centred_parts
from biols.inference.readouts.thesis_decoder import DecoderReadout, ThesisNetwork
from biols.settings import PriorSettings, VariationalSettings

NOISE_TOLERANCE = 2.0
ENOUGH_TRUST = 0.7


@dataclass(frozen=True)
class VariationalFit:
    data: Dataset
    problem: Problem
    reading: Reading
    method: Method
    settings: VariationalSettings
    prior: PriorSettings
    graph_prior: GraphPrior
    earlier: Posterior | None

    def posterior(self) -> Posterior:
        """Draws from torch's global generator, as Pyro does."""
        return self._decoded() if self.method.sampled and not self.problem.direct else self._regressed()

    def _regressed(self) -> Posterior:
        """The thesis's equation 5.2, which on directly observed variables is the slides' method."""
        problem, free, unmixing = self.problem, self.problem.statistics.free, self._latents.unmixing
        unit, visible = problem.spread, problem.found.visible
        standard = unmixing / unit

        def solve(offsets: Tensor, trust: Tensor) -> tuple[Program, dict[str, Tensor]]:
            worth = trust * visible
            likelihood: Likelihood
            if self.settings.mechanisms == "mlp":
                shares = problem.rows.weights[:, None] * ~problem.rows.targets * worth
                likelihood = Perceptrons(problem.rows.features @ standard, shares)
            else:
                scatter = standard.T @ free.scatter(offsets) @ standard * worth[:, None, None]
                likelihood = Regressed(self._weights(unit), scatter, free.freedom * worth)
            program = Program(self._graph(), likelihood)
            self._train(program)
            return program, gather(program, unit, thresholded=self.method.graph == "algorithm4")

        offsets = torch.zeros_like(unit)
        program, fields = solve(offsets, torch.ones_like(unit))
        weights, noise = _best_guess(fields)
        checks, trust = examine(self._latents, weights, noise)
        if self.settings.mechanisms == "linear" and visible.any():
            offsets = offset_sizes(free, (unmixing.T - weights @ unmixing.T)[None])
        if offsets.any() or trust.readout.min() < ENOUGH_TRUST:
            # Shifts between experiments and the readout's error show only in a fit, and there they pass for edges.
            program, fields = solve(offsets, trust.readout)

        means = free.mean(offsets) @ unmixing + self._latents.centre
        error = fields["noise"] * torch.randn_like(fields["noise"]) / (free.rows * visible).clamp(min=1).sqrt()
        fields["intercept"] = means.diagonal() - (fields["weights"].mT * means).sum(-1) + error
        return self._describe(program, fields, offsets, trust, checks)

    def _decoded(self) -> Posterior:
        """The thesis's equation 5.3. Its SCM has no intercepts, so the latents are scaled but not centred."""
        rows, d = self.problem.rows, len(self.data.names)
        size = rows.values.square().nanmean(0).sqrt()
        unit = size.where(size > 0, 1.0)
        x, mean, spread = _standardised(self.data.x, unit.device)
        network = ThesisNetwork(d, x.shape[1]).to(unit.device)
        network.randomise()
        done = interventions_of(self.data, unit.device).in_units(0.0, unit)
        program = Program(self._graph(), Decoded(self._weights(unit), network, x, done))
        self._train(program)
        fields = gather(program, unit, thresholded=True)
        fields["intercept"] = torch.zeros_like(fields["noise"])

        checks, trust = [self._noise_check(*_best_guess(fields))], Trust(torch.ones_like(unit), torch.ones_like(unit))
        posterior = self._describe(program, fields, torch.zeros_like(unit), trust, checks)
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
        if earlier and stands_alone and earlier.names == self.data.names and "order_scores" in earlier.state:
            prior = prior.replaced_by(earlier.state["order_scores"], earlier.state["edge_logits"])
        return MaskedDag(prior)

    def _weights(self, unit: Tensor) -> DiagonalGaussian:
        zeros = unit.new_zeros(len(unit), len(unit))
        if self.method.graph != "algorithm4":
            return DiagonalGaussian("weights", dist.Normal(zeros, 1.0), zeros)
        scale = horseshoe_scale(self.prior.degree or USUAL_DEGREE, len(unit), len(self.data))
        return DiagonalGaussian("weights", Horseshoe(scale * unit[:, None] / unit), zeros)

    @cached_property
    def _latents(self) -> Latents:
        """As the set values alone give them."""
        problem, statistics = self.problem, self.problem.statistics
        unmixing = problem.found.directions
        when_set = statistics.known.mean(torch.zeros_like(problem.spread))[:, :-1]
        origin = problem.feature_mean if problem.direct else statistics.value_centre - (when_set * unmixing.T).sum(1)
        centre = origin.where(problem.found.visible, problem.centre)
        return Latents(self.data.names, problem, self.reading, unmixing, centre)

    def _noise_check(self, weights: Tensor, noise: Tensor) -> Check:
        """Latents that are drawn blindly fit best with no noise, and the weights then look surer than they are."""
        unmixing, free = self._latents.unmixing, self.problem.statistics.free
        residuals = (unmixing.T - weights @ unmixing.T)[:, None]
        seen = ((residuals @ free.within @ residuals.mT)[:, 0, 0] / free.freedom.clamp(min=1)).sqrt()
        excess = (seen / noise).where(self.problem.found.scale_known, 0.0)
        if excess.max() <= NOISE_TOLERANCE:
            return Check("posterior noise", True, "No identified variable varies much more than the posterior says.")
        worst = int(excess.argmax())
        message = (
            f"The posterior puts the noise of {self.data.names[worst]} at {noise[worst]:.2g}, but the data shows "
            f'{seen[worst]:.2g}. Its probabilities and intervals are too sure: use posterior.kind = "collapsed".'
        )
        return Check("posterior noise", False, message)

    def _describe(
        self, program: Program, fields: dict[str, Tensor], offsets: Tensor, trust: Trust, checks: list[Check]
    ) -> Posterior:
        graph, state = program.graph, {}
        if type(graph) is MaskedDag and not graph.precedence.binds:  # otherwise these two would not be all of it
            logits = graph.logits.detach().masked_fill(graph.prior.forbidden, -torch.inf)
            state = {"order_scores": graph.scores.detach(), "edge_logits": logits}
        ridge = self.problem.spread.square()
        return describe(self._latents, fields, ridge=ridge, offsets=offsets, trust=trust, checks=checks, state=state)


def _best_guess(fields: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The likely edges' weights, as `[child, source]`, and the noise."""
    return (fields["weight_mean"] * (fields["probabilities"] > 0.5)).T, fields["noise"].median(0).values


def _standardised(x: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """`(n, D)` float32 columns of mean 0 and deviation 1, with their means and deviations."""
    scatter = SketchedScatter(as_tensor(x, device).flatten(1))
    spread = (scatter.squares / len(x)).sqrt()
    parts = [(part / spread.where(spread > 0, 1.0)).float() for part in centred_parts(scatter.x, scatter.mean)]
    return torch.cat(parts), scatter.mean, spread
