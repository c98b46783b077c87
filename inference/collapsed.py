"""The default posterior: warm up the chains, test the assumptions, draw, and describe what was found."""

import torch
from torch import Tensor

from biols.findings import Check, Verdict
from biols.inference.checks import Fitted, run_checks
from biols.inference.draws import gather
from biols.inference.encoders import Encoders, LearnedEncoders
from biols.inference.identification import SPARE_ROWS
from biols.inference.linear import LinearReadout
from biols.inference.posterior import Evidence, LatentMap, Posterior
from biols.inference.priors import GraphPrior
from biols.inference.problem import Problem
from biols.inference.readout import Reading
from biols.inference.sampler import Sampler
from biols.inference.schedule import default_chains, draw_until_settled, warm_up
from biols.inference.trust import Trust, readout_leak
from biols.settings import PosteriorSettings


def collapsed_posterior(
    names: tuple[str, ...],
    problem: Problem,
    reading: Reading | None,
    prior: GraphPrior,
    settings: PosteriorSettings,
    previous: Posterior | None,
) -> Posterior:
    found, summary = problem.found, problem.summary
    is_learned = bool(found.visible.any()) and not problem.direct
    chains = settings.chains or default_chains(len(names), has_data=reading is not None)
    encoders = (LearnedEncoders if is_learned else Encoders)(summary, found, chains, prior.random)
    start = _warm_start(previous, names, problem, prior, chains)
    if start is not None and previous is not None and reading is not None:
        _carry_encoders(previous, reading, problem, encoders)
    sampler = Sampler(summary, encoders, prior, problem.spread, start)
    warm_up(sampler, cold=start is None)

    checks: list[Check] = []
    trust = Trust(torch.ones_like(problem.spread), torch.ones_like(problem.spread))
    if reading is not None and found.visible.any():
        checks, trust = _examine(names, problem, reading, sampler)
    draws, agreement = draw_until_settled(sampler, trust, settings.tolerance, cold=start is None)

    encoder, centre = _mean_encoder(problem, encoders)
    z = problem.rows.features @ encoder + centre
    misreading = _misreading(problem, z)
    fields = gather(sampler, draws, centre, summary.free.mean(sampler.offsets) @ encoder + centre)
    scale = fields["noise"].median(0).values
    clamped_rows = problem.rows.targets.sum(0)
    k, seen = len(encoder), found.visible[:, None, None]
    unbounded = torch.full_like(scale, torch.inf)
    evidence = Evidence(
        free_rows=summary.free.rows,
        free_scatter=encoder.T @ sampler.free_scatter @ encoder,
        clamped_scatter=encoder.T @ summary.known.scatter(torch.zeros_like(scale))[:, :k, :k] @ encoder * seen,
        ridge=sampler.ridge.median(0).values,
        actuator=misreading.nan_to_num(0.0).maximum(1e-3 * scale),
        offsets=sampler.offsets,
        trust=trust.readout,
        low=torch.cat([z, centre[None]]).amin(0),
        high=torch.cat([z, centre[None]]).amax(0),
        visible_low=reading.visible_low if reading and reading.visible_low is not None else -unbounded,
        visible_high=reading.visible_high if reading and reading.visible_high is not None else unbounded,
        rows_to_identify=0 if problem.direct else max(k, len(names)) + SPARE_ROWS,
    )
    errors = [None if error != error else error for error in misreading.tolist()]
    facts = (names, found.visible.tolist(), found.scale_known.tolist(), found.reasons, clamped_rows.tolist(), errors)
    return Posterior(
        names=names,
        **fields,
        clamped_rows=clamped_rows.double(),
        scale=scale,
        centre=centre,
        verdicts=tuple(Verdict(*fact) for fact in zip(*facts, strict=True)),
        checks=(*checks, agreement),
        evidence=evidence,
        state={"order": sampler.order, "parents": sampler.parents, "encoders": problem.whitener @ encoders.matrix},
        readout=reading.readout if reading else None,
        latent_map=_latent_map(problem, reading, encoder, centre) if reading else None,
    )


def _warm_start(
    previous: Posterior | None, names: tuple[str, ...], problem: Problem, prior: GraphPrior, chains: int
) -> tuple[Tensor, Tensor] | None:
    """The earlier chains, unless so much has changed that they would be stuck where they are."""
    if previous is None or previous.names != names or len(previous.state.get("parents", ())) != chains:
        return None
    if [verdict.identified for verdict in previous.verdicts] != problem.found.visible.tolist():
        return None
    if problem.summary.free.rows.sum() > 3 * previous.evidence.free_rows.sum():
        return None
    order, parents = previous.state["order"], previous.state["parents"]
    return (order, parents) if prior.allows(order, parents) else None


def _carry_encoders(previous: Posterior, reading: Reading, problem: Problem, encoders: Encoders) -> None:
    """Start from the earlier chains' encoders, which already agree with their graphs, in terms of the new features."""
    old, new = previous.readout, reading.readout
    if type(old) is LinearReadout and type(new) is LinearReadout and old.shape == new.shape:
        carried = torch.linalg.pinv(problem.whitener) @ new.loadings @ old.projection @ previous.state["encoders"]
        was_scaled = torch.tensor([verdict.scale_known for verdict in previous.verdicts], device=carried.device)
        encoders.matrix = torch.where(problem.found.scale_known & was_scaled, carried, encoders.matrix)


def _examine(names: tuple[str, ...], problem: Problem, reading: Reading, sampler: Sampler) -> tuple[list[Check], Trust]:
    """The checks on the best chain's graph, and how far each child's evidence can be trusted."""
    regression, scores = sampler.compare_chains()
    weights, noise = (estimate[scores.argmax()] for estimate in regression.estimate())
    encoder, centre = _mean_encoder(problem, sampler.encoders)
    z = problem.rows.features @ encoder + centre
    misreading = _misreading(problem, z).nan_to_num(0.0)

    systematic = (
        torch.zeros_like(noise) if reading.error is None else reading.error.nan_to_num(0.0) * problem.found.visible
    )
    if reading.noise is not None:
        to_latents = problem.whitener @ encoder
        random = ((reading.noise @ to_latents) * to_latents).sum(0).clamp(min=0).sqrt()
    else:  # the read-back error of set values bounds the noise from above
        random = torch.zeros_like(noise) if problem.direct or reading.error is not None else misreading
    measured = systematic.square() + (0.0 if reading.noise is None else random.square())
    clamp_error = (misreading.square() - measured).clamp(min=0).sqrt() * (not problem.direct)
    checks, violation = run_checks(Fitted(names, problem.rows, z, weights, noise, problem.found.visible, clamp_error))
    return checks, Trust.of(sampler.freedom, readout_leak(weights, noise, random, systematic), violation)


def _mean_encoder(problem: Problem, encoders: Encoders) -> tuple[Tensor, Tensor]:
    """`(k, d)` and `(d,)`: the latents are `features @ encoder + centre`."""
    origin = problem.feature_mean if problem.direct else encoders.origins().mean(0)
    return encoders.matrix.mean(0), torch.where(problem.found.visible, origin, problem.centre)


def _misreading(problem: Problem, z: Tensor) -> Tensor:
    """`(d,)` root mean square gap between set and read-back values, allowing for the fit; NaN where there is none."""
    gaps = z - problem.rows.values
    fitted = 0 if problem.direct else problem.rows.features.shape[1] + 1
    freedom = (~gaps.isnan()).sum(0) - fitted
    return torch.where(problem.found.visible & (freedom > 0), (gaps.square().nansum(0) / freedom).sqrt(), torch.nan)


def _latent_map(problem: Problem, reading: Reading, encoder: Tensor, centre: Tensor) -> LatentMap:
    to_latents = problem.whitener @ encoder
    centred = reading.features - problem.feature_mean
    standard = centred @ to_latents / problem.spread
    loadings = torch.linalg.pinv(standard, rtol=1e-10) @ centred
    leftover = centred - standard @ loadings
    variances, directions = torch.linalg.eigh(leftover.T @ leftover / len(leftover))
    to_features = loadings / problem.spread[:, None]
    return LatentMap(
        to_latents=torch.cat([to_latents, (centre - problem.feature_mean @ to_latents)[None]]),
        to_features=torch.cat([to_features, (problem.feature_mean - centre @ to_features)[None]]),
        nuisance=(directions * variances.clamp(min=0).sqrt()).T.contiguous(),
    )
