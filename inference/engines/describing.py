"""From a fitted model to a `Posterior`: the checks, the verdicts, and the evidence that acquisitions build on."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from biols.findings import Check, Verdict
from biols.inference.data.identification import SPARE_ROWS
from biols.inference.data.problem import Problem
from biols.inference.data.rows import Rows
from biols.inference.diagnostics.checks import Fitted, run_checks
from biols.inference.diagnostics.power import Trust, readout_leak
from biols.inference.posterior.posterior import Evidence, LatentMap, Posterior
from biols.inference.readouts.contract import Reading

MANY_ROWS, RECENT_ROWS = 1000, 4096
FEW_NEW = 1 / 8


@dataclass(frozen=True)
class Latents:
    """One estimate of every row's latents: `problem.rows.features @ unmixing + centre`."""

    names: tuple[str, ...]
    problem: Problem
    reading: Reading | None
    unmixing: Tensor
    centre: Tensor

    def of(self, rows: Rows) -> Tensor:
        return torch.addmm(self.centre, rows.features, self.unmixing)

    @cached_property
    def misreading(self) -> Tensor:
        """`(d,)` root mean square gap between set and read-back values, allowing for the fit, or NaN."""
        statistics = self.problem.statistics
        known, shift = statistics.known, self.centre - statistics.value_centre
        gap = torch.cat([self.unmixing.T, -torch.ones_like(shift)[:, None]], dim=1)
        squares = ((known.products @ gap[..., None])[..., 0] * gap).sum(1)
        squares += shift * (2 * (known.sums.sum(1) * gap).sum(1) + shift * known.rows)
        freedom = known.rows - (0 if self.problem.direct else len(self.unmixing) + 1)
        error = (squares.clamp(min=0) / freedom).sqrt()
        return torch.where(self.problem.found.visible & (freedom > 0), error, torch.nan)


def sound_rows(previous: Posterior | None, rows: int) -> int:
    """How many of the `rows` passed the checks together before; 0 unless they are many, and few have come since."""
    passed = int(previous.state.get("sound_rows", 0)) if previous else 0
    return passed if passed > MANY_ROWS and 0 <= rows - passed <= min(FEW_NEW * passed, RECENT_ROWS) else 0


def examine_news(
    latents: Latents, weights: Tensor, noise: Tensor, *, previous: Posterior | None
) -> tuple[list[Check], Trust, int]:
    """`examine`, sparing most sound rows unless the latest ones fail. Also returns how many rows are now sound."""
    rows = len(latents.problem.rows.features)
    if passed := sound_rows(previous, rows):
        checks, trust = examine(latents, weights, noise, slice(-RECENT_ROWS, None))
        if all(check.passed for check in checks):
            return checks, trust, passed
    checks, trust = examine(latents, weights, noise)
    return checks, trust, rows if all(check.passed for check in checks) else 0


def examine(latents: Latents, weights: Tensor, noise: Tensor, tested: slice = slice(None)) -> tuple[list[Check], Trust]:
    """The checks on one model, with `weights` as `[child, source]`, and how far each child's evidence is trusted."""
    problem, reading, visible = latents.problem, latents.reading, latents.problem.found.visible
    if reading is None or not visible.any():
        return [], Trust(torch.ones_like(noise), torch.ones_like(noise))
    misreading = latents.misreading.nan_to_num(0.0) * (not problem.direct)
    systematic = torch.zeros_like(noise) if reading.error is None else reading.error.nan_to_num(0.0) * visible
    random = torch.zeros_like(noise)
    if reading.noise is not None:
        to_latents = problem.whitener @ latents.unmixing
        random = ((reading.noise @ to_latents) * to_latents).sum(0).clamp(min=0).sqrt()
    clamp_error = (misreading.square() - systematic.square() - random.square()).clamp(min=0).sqrt()
    if reading.noise is None and reading.error is None:
        random = misreading  # the read-back error of set values bounds the noise from above
    rows = problem.rows.take(tested)
    checks, violation = run_checks(Fitted(latents.names, rows, latents.of(rows), weights, noise, visible, clamp_error))
    return checks, Trust.of(
        problem.statistics.free.freedom, readout_leak(weights, noise, random, systematic), violation
    )


def describe(
    latents: Latents,
    fields: dict[str, Any],
    *,
    ridge: Tensor,
    offsets: Tensor,
    trust: Trust,
    checks: list[Check],
    state: dict[str, Tensor],
) -> Posterior:
    """`fields` holds the draws and marginals, under their names in `Posterior`."""
    problem, reading, unmixing = latents.problem, latents.reading, latents.unmixing
    found, statistics, k = problem.found, problem.statistics, len(unmixing)
    scale = fields["noise"].median(0).values
    clamped_rows = problem.rows.targets.sum(0)

    def of_latents(scatter: Tensor) -> Tensor:
        return unmixing.T @ (scatter[:, :k, :k] @ unmixing) * found.visible[:, None, None]

    z = latents.of(problem.rows) if reading else latents.centre[None]
    low, high = z.amin(0).minimum(latents.centre), z.amax(0).maximum(latents.centre)
    unbounded = torch.full_like(scale, torch.inf)
    evidence = Evidence(
        free_rows=statistics.free.rows,
        free_scatter=of_latents(statistics.free.scatter(offsets)),
        clamped_scatter=of_latents(statistics.known.scatter(torch.zeros_like(scale))),
        ridge=ridge,
        actuator=latents.misreading.nan_to_num(0.0).maximum(1e-3 * scale),
        offsets=offsets,
        trust=trust.readout.clone(),
        low=low,
        high=high,
        visible_low=reading.visible_low if reading and reading.visible_low is not None else -unbounded,
        visible_high=reading.visible_high if reading and reading.visible_high is not None else unbounded,
        rows_to_identify=0 if problem.direct else max(k, len(scale)) + SPARE_ROWS,
    )
    errors = [None if math.isnan(error) else error for error in latents.misreading.tolist()]
    facts = (found.visible.tolist(), found.scale_known.tolist(), found.reasons, clamped_rows.tolist(), errors)
    return Posterior(
        names=latents.names,
        **fields,
        clamped_rows=clamped_rows.double(),
        scale=scale,
        centre=latents.centre,
        verdicts=tuple(Verdict(*fact) for fact in zip(latents.names, *facts, strict=True)),
        checks=tuple(checks),
        evidence=evidence,
        state=state,
        readout=reading.readout if reading else None,
        latent_map=_latent_map(problem, unmixing, latents.centre) if reading else None,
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
