"""From an engine's estimate to a `Posterior`: the verdicts, and the evidence that forecasts build on."""

import math

import torch
from torch import Tensor

from biols.findings import Verdict
from biols.inference.data.identification import SPARE_ROWS
from biols.inference.data.problem import Problem
from biols.inference.data.statistics import of_latents
from biols.inference.engines.contract import Estimate
from biols.inference.posterior.parts import Diagnostics, Evidence, LatentMap
from biols.inference.posterior.posterior import Posterior

BINS = 12


def describe(estimate: Estimate) -> Posterior:
    latents, problem = estimate.latents, estimate.latents.problem
    found, reading, evidence = problem.found, problem.reading, _evidence(estimate)
    errors = [None if math.isnan(error) else error for error in latents.misreading.tolist()]
    facts = (
        found.visible.tolist(),
        found.scale_known.tolist(),
        found.reasons,
        evidence.clamped_rows.long().tolist(),
        errors,
    )
    verdicts = tuple(Verdict(*fact) for fact in zip(problem.names, *facts, strict=True))
    return Posterior(
        problem.names,
        estimate.draws,
        estimate.edges,
        evidence,
        Diagnostics(verdicts, tuple(estimate.checks), tuple(estimate.findings)),
        readout=reading.readout if reading else None,
        latent_map=_latent_map(problem, latents.unmixing, latents.centre) if reading else None,
        warm_start=estimate.warm_start,
    )


def _evidence(estimate: Estimate) -> Evidence:
    latents, problem, unmixing = estimate.latents, estimate.latents.problem, estimate.latents.unmixing
    reading, statistics, k = problem.reading, problem.statistics, len(unmixing)
    scale = estimate.draws.noise.median(0).values

    z = latents.of(problem.rows.features) if reading else latents.centre[None]
    unbounded = torch.full_like(scale, torch.inf)
    low, high, done = z.amin(0).minimum(latents.centre), z.amax(0).maximum(latents.centre), problem.rows.done
    histograms = set_apart = None
    if reading and reading.readout.curved:
        place = ((z - low) / (high - low) * BINS).nan_to_num().long().clamp(0, BINS - 1).T
        cells = torch.stack([done.known.T, done.free.T]).double()
        histograms = cells.new_zeros(2, len(low), BINS).scatter_add_(2, place.expand_as(cells), cells)
        set_apart = cells[0] @ cells[1].T
    return Evidence(
        clamped_rows=problem.rows.done.targets.sum(0).double(),
        free_rows=statistics.free.rows,
        free_scatter=of_latents(statistics.free.scatter(estimate.offsets), unmixing, problem.found.visible),
        clamped_scatter=of_latents(statistics.known.scatter(torch.zeros_like(scale)), unmixing, problem.found.visible),
        centre=latents.centre,
        scale=scale,
        ridge=estimate.ridge,
        actuator=latents.misreading.nan_to_num(0.0).maximum(1e-3 * scale),
        offsets=estimate.offsets,
        trust=estimate.power,
        low=low,
        high=high,
        visible_low=reading.visible_low if reading and reading.visible_low is not None else -unbounded,
        visible_high=reading.visible_high if reading and reading.visible_high is not None else unbounded,
        rows_to_identify=0 if problem.direct else max(k, len(scale)) + SPARE_ROWS,
        histograms=histograms,
        set_apart=set_apart,
    )


def _latent_map(problem: Problem, unmixing: Tensor, centre: Tensor) -> LatentMap:
    to_latents = problem.whitener @ unmixing
    centred = problem.feature_root
    standard = centred @ to_latents / problem.spread
    loadings = torch.linalg.pinv(standard.T @ standard, rtol=1e-14, hermitian=True) @ (standard.T @ centred)
    leftover = centred - standard @ loadings
    variances, directions = torch.linalg.eigh(leftover.T @ leftover)
    to_features = loadings / problem.spread[:, None]
    return LatentMap(
        to_latents=torch.cat([to_latents, (centre - problem.feature_mean @ to_latents)[None]]),
        to_features=torch.cat([to_features, (problem.feature_mean - centre @ to_features)[None]]),
        nuisance=(directions * variances.clamp(min=0).sqrt()).T.contiguous(),
    )
