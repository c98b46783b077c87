"""Warm up the chains, test the assumptions, draw, and describe what was found."""

import torch

from biols.inference.data.problem import Problem
from biols.inference.engines.collapsed.draws import gather
from biols.inference.engines.collapsed.sampler import Sampler, Start
from biols.inference.engines.collapsed.schedule import default_chains, draw_until_settled, warm_up
from biols.inference.engines.collapsed.unmixing import LearnedUnmixing, Unmixing
from biols.inference.engines.describing import Latents, describe, examine_news
from biols.inference.model.graphs import GraphPrior
from biols.inference.posterior.posterior import Posterior
from biols.inference.readouts.contract import Reading
from biols.settings import PosteriorSettings


def collapsed_posterior(
    names: tuple[str, ...],
    problem: Problem,
    reading: Reading | None,
    prior: GraphPrior,
    settings: PosteriorSettings,
    previous: Posterior | None,
) -> Posterior:
    found, statistics = problem.found, problem.statistics
    is_learned = bool(found.visible.any()) and not problem.direct
    chains = settings.chains or default_chains(len(names), has_data=reading is not None)
    unmixing = (LearnedUnmixing if is_learned else Unmixing)(statistics, found, chains, prior.random)
    start = news = None
    if previous is not None and _may_resume(previous, names, problem, prior, chains):
        state, evidence = previous.state, previous.evidence
        start = Start(state["order"], state["parents"], evidence.ridge, evidence.offsets)
        news = 1 - float(evidence.free_rows.sum() / statistics.free.rows.sum().clamp(min=1))
        _carry_encoders(previous, reading, problem, unmixing)

    def latents() -> Latents:
        origin = problem.feature_mean if problem.direct else unmixing.origins().mean(0)
        return Latents(names, problem, reading, unmixing.matrix.mean(0), origin.where(found.visible, problem.centre))

    # A quarter faster than `no_grad`. Its tensors cannot enter an acquisition's gradient, so none goes out uncopied.
    with torch.inference_mode():
        sampler = Sampler(statistics, unmixing, prior, problem.spread, start)
        warm_up(sampler, news)
        regression, scores = sampler.compare_chains()
        best = (estimate[scores.argmax()] for estimate in regression.estimate())
        checks, trust, sound_rows = examine_news(latents(), *best, previous=previous)
        draws, agreement = draw_until_settled(sampler, trust, settings.tolerance, cold=news is None)

    final = latents()
    free_means = statistics.free.mean(sampler.offsets) @ final.unmixing + final.centre
    return describe(
        final,
        gather(sampler, draws, final.centre, free_means, reading.scale_error if reading else None),
        ridge=sampler.ridge.median(0).values,
        offsets=sampler.offsets.clone(),
        trust=trust,
        checks=[*checks, agreement],
        state={
            "order": sampler.graph.order.clone(),
            "parents": sampler.graph.parents.clone(),
            "encoders": problem.whitener @ unmixing.matrix,
            "sound_rows": sampler.graph.order.new_tensor(sound_rows),
        },
    )


def _may_resume(previous: Posterior, names: tuple[str, ...], problem: Problem, prior: GraphPrior, chains: int) -> bool:
    """Whether the earlier chains can go on. Where much has changed, they would be stuck where they are."""
    return (
        previous.names == names
        and len(previous.state.get("parents", ())) == chains
        and [verdict.identified for verdict in previous.verdicts] == problem.found.visible.tolist()
        and 0 < float(problem.statistics.free.rows.sum()) <= 3 * float(previous.evidence.free_rows.sum())
        and prior.allows(previous.state["order"], previous.state["parents"])
    )


def _carry_encoders(previous: Posterior, reading: Reading | None, problem: Problem, unmixing: Unmixing) -> None:
    """Start from the earlier chains' unmixing, which already agree with their graphs, in terms of the new features."""
    if previous.readout and reading and (carry := reading.readout.features_from(previous.readout)) is not None:
        unmixing.adopt(torch.linalg.pinv(problem.whitener) @ carry @ previous.state["encoders"])
