"""Tests of the model's assumptions, on the residuals of the best graph.

Each test gives, for each variable, the size of a violation as a partial correlation. Where that is beyond chance the
check fails, and edges that such a correlation could fake are put in doubt (see `trust`).
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from biols.findings import Check
from biols.inference.moments import Rows, totals

FALSE_ALARMS = 0.002
"""The chance that a check fails on data that meets the assumptions."""
FEWEST_ROWS = 30


@dataclass(frozen=True)
class Fitted:
    """The model under test. `weights` is `[child, source]`."""

    names: tuple[str, ...]
    rows: Rows
    z: Tensor
    weights: Tensor
    noise: Tensor
    visible: Tensor
    clamp_error: Tensor
    """`(d,)`: the read-back error of set values that the readout's own error does not account for."""


def run_checks(fitted: Fitted) -> tuple[list[Check], Tensor]:
    """The checks, and `(d,)`, the largest partial correlation that the failed ones could fake for each child."""
    residuals = Residuals(fitted)
    tests = (
        _all_identified,
        _clamps_hold,
        _effects_are_stable,
        _noise_is_stable,
        _mechanisms_are_linear,
        _no_drift,
        _light_tails,
    )
    checks, leaks = zip(*(test(fitted, residuals) for test in tests), strict=True)
    return list(checks), torch.stack(leaks).amax(0)


class Residuals:
    """Each variable's residual where it was left alone, and zero elsewhere, around its experiment's mean."""

    def __init__(self, fitted: Fitted) -> None:
        self.experiment = fitted.rows.experiment
        self.experiments = fitted.rows.experiments
        self.free = (~fitted.rows.targets & fitted.visible & (fitted.rows.weights > 0)[:, None]).double()
        self.counts = self.by_experiment(self.free)
        self.freedom = (self.counts - 1).clamp(min=0).sum(0)
        self.row_weights = fitted.rows.weights[:, None]
        raw = self.centred(fitted.z - fitted.z @ fitted.weights.T, self.free)
        self.values = raw / (raw.square().sum(0) / self.freedom.clamp(min=1)).sqrt().clamp(min=1e-300)

    def by_experiment(self, terms: Tensor) -> Tensor:
        return totals(terms, self.experiment, self.experiments)

    def centred(self, columns: Tensor, mask: Tensor) -> Tensor:
        means = self.by_experiment(columns * mask) / self.by_experiment(mask).clamp(min=1)
        return (columns - means[self.experiment]) * mask

    def association(self, probes: Tensor, children: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """`[child, probe]` z-scores, which hold under unequal noise too, and correlations."""
        residuals, free = self.values[:, children], self.free[:, children]
        product = (residuals * self.row_weights).T @ probes
        score = product / ((residuals.square() * self.row_weights).T @ probes.square()).sqrt().clamp(min=1e-300)
        energy = (free * self.row_weights).T @ probes.square()
        count = (free * self.row_weights).T @ (probes != 0).double()
        return score.abs() * (count >= FEWEST_ROWS), (product / (energy * count).sqrt().clamp(min=1e-300)).abs()


def _beyond_chance(scores: Tensor) -> Tensor:
    return scores > -NormalDist().inv_cdf(FALSE_ALARMS / 2 / max(scores.numel(), 1))


def _check(name: str, failed: Tensor, fitted: Fitted, fine: str, problem: str) -> Check:
    culprits = [fitted.names[index] for index in failed.nonzero()[:, 0].tolist()]
    listed = ", ".join(culprits[:8]) + (f" and {len(culprits) - 8} more" if len(culprits) > 8 else "")
    return Check(name, not culprits, problem.format(listed) if culprits else fine)


def _all_identified(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    problem = (
        "Not identified yet: {}. Their edges stay near the prior, no other edge can be certain, "
        "and as hidden causes they may make other checks fail."
    )
    check = _check("all identified", ~fitted.visible, fitted, "Every variable is identified.", problem)
    return check, torch.zeros_like(fitted.noise)


def _clamps_hold(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    slip = fitted.clamp_error / fitted.noise
    failed = (slip > 0.25) & (residuals.freedom >= FEWEST_ROWS)
    # What slips past a clamp is the variable's own mechanism, so its parents seem to act on its children.
    leak = ((fitted.weights * fitted.clamp_error * failed).norm(dim=1) / fitted.noise).maximum(slip * failed)
    problem = (
        "The values read back for {} stray from those set by more than a quarter of the natural noise. The clamp may "
        "be partial or imprecise, or the readout may be noisy or saturate. Nearby edges are trusted less."
    )
    return _check("clamps hold", failed, fitted, "Set variables take the values they were given.", problem), leak


def _effects_are_stable(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    is_set = (fitted.rows.targets & fitted.visible).double()
    set_values = residuals.centred(fitted.z, is_set)
    score, size = residuals.association(set_values)
    own_score, own_size = residuals.association(residuals.values)
    own_score.fill_diagonal_(0.0)
    significant = _beyond_chance(torch.cat([score, own_score], dim=1))
    leak = (torch.cat([size, own_size], dim=1) * significant).amax(1)
    leak = leak.maximum(_vanishing_edges(fitted, residuals, set_values, is_set))
    problem = (
        "The causes of {} act differently when they are set than when they vary on their own. There may be a hidden "
        "common cause, a feedback loop, or a clamp that hits more than its target. These edges are trusted less."
    )
    fine = "Causes act alike whether they are set or vary on their own."
    return _check("stable effects", leak > 0, fitted, fine, problem), leak


def _vanishing_edges(fitted: Fitted, residuals: Residuals, set_values: Tensor, is_set: Tensor) -> Tensor:
    """`(d,)`: the partial correlation of each child's strongest edge that is gone where its source is set.

    That is how a hidden common cause shows: in those rows, no slope and more noise fit far better than the edge does.
    """
    free, weighted = residuals.free * residuals.row_weights, residuals.values * residuals.row_weights
    rows = (free * (1 - 1 / residuals.counts.clamp(min=1))[residuals.experiment]).T @ is_set
    slope = fitted.weights / fitted.noise[:, None]
    with_edge = (weighted * residuals.values).T @ is_set
    without = with_edge + 2 * slope * (weighted.T @ set_values) + slope.square() * (free.T @ set_values.square())
    variance = (without / rows.clamp(min=1)).clamp(min=1.0)
    twice_log_ratio = (with_edge - without / variance - rows * variance.log())[slope != 0]
    vanishes = torch.zeros_like(slope, dtype=torch.bool)
    vanishes[slope != 0] = _beyond_chance(twice_log_ratio.clamp(min=0).sqrt())
    return ((slope * fitted.noise).abs().clamp(max=1.0) * vanishes * (rows >= FEWEST_ROWS)).amax(1)


def _noise_is_stable(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    counts = residuals.counts[residuals.experiment]
    usable = residuals.free * (counts > 1)
    size = residuals.values.abs() * (counts / (counts - 1).clamp(min=1)).sqrt() * usable
    typical = size.sum(0) / usable.sum(0).clamp(min=1)
    size = (size - typical) * usable
    is_set = fitted.rows.targets.double()
    rows, rows_set = usable.sum(0)[:, None], usable.T @ is_set
    balance = rows_set * (1 - rows_set / rows.clamp(min=1))
    deviation = (size.square().sum(0)[:, None] / rows.clamp(min=1)).sqrt()
    change = (size.T @ is_set).abs()
    score = change / (deviation * balance.sqrt()).clamp(min=1e-300) * (balance >= FEWEST_ROWS)
    score = score * residuals.row_weights.mean().sqrt()
    # Variance that comes and goes with a neighbour's clamp points to a hidden cause or a loop, which fakes as much.
    neighbours = (fitted.weights != 0) | (fitted.weights != 0).T
    moved_variance = (2 * change / (balance * typical[:, None]).clamp(min=1e-300)).clamp(max=1.0) * neighbours
    leak = ((score / rows.clamp(min=1).sqrt()).maximum(moved_variance.sqrt()) * _beyond_chance(score)).amax(1)
    problem = (
        "The noise of {} depends on which other variables are set. A clamp may hit more than its target, or a cause "
        "may be missing or nonlinear. These edges are trusted less."
    )
    return _check("stable noise", leak > 0, fitted, "Noise is the same whatever else is set.", problem), leak


def _mechanisms_are_linear(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    score, size = torch.zeros(2, *fitted.weights.shape, 2, dtype=torch.float64, device=fitted.z.device)
    standard = (fitted.z - fitted.z.mean(0)) / fitted.z.std(0).clamp(min=1e-300)
    for child, weights in enumerate(fitted.weights):
        parents = weights.nonzero()[:, 0]
        if len(parents):
            causes, free = standard[:, parents], residuals.free[:, child, None]
            straight = residuals.centred(causes, free)
            bent = residuals.centred(torch.cat([causes.abs(), (2 * causes).tanh()], dim=1), free)
            curvature = bent - straight @ (torch.linalg.pinv(straight.T @ straight) @ (straight.T @ bent))
            found = residuals.association(curvature, slice(child, child + 1))
            score[child, parents], size[child, parents] = (term.view(2, -1).T for term in found)
    leak = (size * _beyond_chance(score)).flatten(1).amax(1)
    problem = (
        "The response of {} to its causes is curved: the mechanism is nonlinear, or the readout saturates. "
        "Its weights are averages over the values tried, and its edges are trusted less."
    )
    return _check("linear mechanisms", leak > 0, fitted, "Effects are linear.", problem), leak


def _no_drift(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    """Rows are taken to be in the order they were run. Between experiments, the offsets absorb a drift."""
    time = torch.arange(len(fitted.z), dtype=torch.float64, device=fitted.z.device)[:, None]
    found = residuals.association(residuals.centred(time, residuals.free))
    score, size = (term.diagonal() for term in found)
    leak = size * _beyond_chance(score)
    problem = "Within experiments, {} drift from row to row, which can pass for an edge. These edges are trusted less."
    return _check("no drift", leak > 0, fitted, "Nothing drifts within an experiment.", problem), leak


def _light_tails(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    rows = residuals.freedom.clamp(min=1)
    excess = residuals.values.pow(4).sum(0) / rows - 3
    failed = (excess > 1 + 10 * math.sqrt(24) / rows.sqrt()) & (rows >= FEWEST_ROWS)
    problem = (
        "The noise of {} has heavy tails or outliers. Edges and weights rest on averages and still hold; "
        "predictions understate extreme rows."
    )
    check = _check("Gaussian noise", failed, fitted, "The noise has no heavy tails.", problem)
    return check, torch.zeros_like(rows)
