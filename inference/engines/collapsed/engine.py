"""The default engine: collapsed chains for the system without flaws, and the Laplace search where it has some."""

from dataclasses import dataclass

import torch

from biols.inference.data.problem import Problem
from biols.inference.diagnostics.checks import chains_agree
from biols.inference.engines.collapsed.draws import gather, with_flaws
from biols.inference.engines.collapsed.restarts import best_fit
from biols.inference.engines.collapsed.sampler import Sampler, Start
from biols.inference.engines.collapsed.schedule import default_chains, draw_until_settled, warm_up
from biols.inference.engines.collapsed.unmixing import LearnedUnmixing, Unmixing
from biols.inference.engines.contract import Estimate
from biols.inference.engines.describing import describe
from biols.inference.engines.examination import examine, sound_rows
from biols.inference.engines.latents import Latents
from biols.inference.model.graphs import GraphPrior
from biols.inference.posterior.averaging import averaged
from biols.inference.posterior.parts import Chains
from biols.inference.posterior.posterior import Posterior
from biols.settings import PosteriorSettings


@dataclass(frozen=True)
class CollapsedEngine:
    settings: PosteriorSettings

    def __call__(self, problem: Problem, prior: GraphPrior, previous: Posterior | None) -> Posterior:
        found, statistics, reading, tolerance = (
            problem.found,
            problem.statistics,
            problem.reading,
            self.settings.tolerance,
        )
        is_learned = bool(found.visible.any()) and not problem.direct
        chains = self.settings.chains or default_chains(len(problem.names), has_data=reading is not None)
        unmixing = (LearnedUnmixing if is_learned else Unmixing)(statistics, found, chains, prior.random)
        start, news = _resume(previous, problem, prior, unmixing) if previous else (None, None)
        passed = sound_rows(previous and previous.warm_start, len(problem.rows.features))

        def latents() -> Latents:
            origin = problem.feature_mean if problem.direct else unmixing.origins().mean(0)
            return Latents(problem, unmixing.matrix.mean(0), origin.where(found.visible, problem.centre))

        # A quarter faster than `no_grad`. Its tensors cannot enter a gradient, so none goes out uncopied.
        with torch.inference_mode():
            sampler = Sampler(statistics, unmixing, prior, problem.spread, start)
            warm_up(sampler, news)
            examined = latents()
            seen = examine(examined, *best_fit(sampler), prior, tolerance, passed)
            # With flaws, these draws only serve the edges that the data does not speak of.
            states, error = draw_until_settled(
                sampler, seen.power, tolerance, cold=news is None, briefly=bool(seen.flawed) and seen.share == 1
            )

        final = latents()
        free_means = statistics.free.mean(sampler.offsets) @ final.unmixing + final.centre
        draws, edges = gather(sampler, states, final.centre, free_means)
        if seen.flawed:
            refitted, flawed_draws, flawed_edges = with_flaws(sampler, examined, draws, edges, seen.flawed)
            if seen.share == 1:
                final, draws, edges = refitted, flawed_draws, flawed_edges
            else:
                draws, edges = averaged(draws, edges, flawed_draws, flawed_edges, seen.share)
        order, parents = sampler.graph.order.clone(), sampler.graph.parents.clone()
        return describe(
            Estimate(
                final,
                draws,
                edges,
                ridge=sampler.ridge.median(0).values,
                offsets=sampler.offsets.clone(),
                power=seen.power.clone(),
                checks=[*seen.checks, chains_agree(seen.error if seen.flawed else error, tolerance)],
                findings=seen.findings,
                warm_start=Chains(
                    order, parents, problem.whitener @ unmixing.matrix, order.new_tensor(seen.sound_rows)
                ),
            )
        )


def _resume(
    previous: Posterior, problem: Problem, prior: GraphPrior, unmixing: Unmixing
) -> tuple[Start, float] | tuple[None, None]:
    """Where the earlier chains stopped, and the share of the rows that is new. Much change would leave them stuck."""
    chains, evidence, rows = previous.warm_start, previous.evidence, float(problem.statistics.free.rows.sum())
    if not (
        isinstance(chains, Chains)
        and previous.names == problem.names
        and len(chains.parents) == len(unmixing.matrix)
        and [verdict.identified for verdict in previous.verdicts] == problem.found.visible.tolist()
        and 0 < rows <= 3 * float(evidence.free_rows.sum())
        and prior.allows(chains.order, chains.parents)
    ):
        return None, None
    earlier, reading = previous.readout, problem.reading
    if earlier and reading and (carry := reading.readout.features_from(earlier)) is not None:
        unmixing.adopt(torch.linalg.pinv(problem.whitener) @ carry @ chains.encoders)  # they agree with their graphs
    news = 1 - float(evidence.free_rows.sum()) / max(rows, 1)
    return Start(chains.order, chains.parents, evidence.ridge, evidence.offsets), news
