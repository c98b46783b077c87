"""Tests of the model's assumptions, on the residuals of the best graph.

Each test gives, for each variable, the size of a violation as a partial correlation. Where that is beyond chance the
check fails, and edges that such a correlation could fake are put in doubt (see `trust`).
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from biols.errors import listed
from biols.findings import Check
from biols.inference.algebra import indices_by_row
from biols.inference.data.rows import Rows
from biols.inference.diagnostics.residuals import FEWEST_ROWS, Residuals, strength

FALSE_ALARMS = 0.002
"""The chance that a check fails on data that meets the assumptions."""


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
    residuals = Residuals(fitted.rows, fitted.z, fitted.weights, fitted.visible)
    tests = (
        _all_identified,
        _clamps_hold,
        _effects_are_stable,
        _noise_is_stable,
        _mechanisms_are_linear,
        _no_drift,
        _light_tails,
    )
    if residuals.freedom.max() < FEWEST_ROWS:  # the others could not fail
        return [_all_identified(fitted, residuals)[0]], torch.zeros_like(fitted.noise)
    checks, leaks = zip(*(test(fitted, residuals) for test in tests), strict=True)
    return list(checks), torch.stack(leaks).amax(0).double()


def _beyond_chance(scores: Tensor) -> Tensor:
    return scores > -NormalDist().inv_cdf(FALSE_ALARMS / 2 / max(scores.numel(), 1))


def _check(name: str, failed: Tensor, fitted: Fitted, fine: str, problem: str) -> Check:
    culprits = [fitted.names[index] for index in failed.nonzero()[:, 0].tolist()]
    return Check(name, not culprits, problem.format(listed(culprits, 8)) if culprits else fine)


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
    is_set = (fitted.rows.targets & fitted.visible).float()
    set_values = residuals.centred(residuals.latents, is_set)
    score, size = residuals.association(set_values, is_set * residuals.has_company)
    own_score, own_size = residuals.association(residuals.values, residuals.usable)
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
    rows = (residuals.free_weight * residuals.own_share).T @ is_set
    slope = fitted.weights * residuals.unit / fitted.noise[:, None]
    with_edge = residuals.weighted_squares.T @ is_set
    cross, energy = residuals.weighted.T @ set_values, residuals.free_weight.T @ set_values.square()
    without = with_edge + 2 * slope * cross + slope.square() * energy
    variance = (without / rows.clamp(min=1)).clamp(min=1.0)
    twice_log_ratio = (with_edge - without / variance - rows * variance.log())[slope != 0]
    vanishes = torch.zeros_like(slope, dtype=torch.bool)
    vanishes[slope != 0] = _beyond_chance(twice_log_ratio.clamp(min=0).sqrt())
    return ((slope * fitted.noise / residuals.unit).abs().clamp(max=1.0) * vanishes * (rows >= FEWEST_ROWS)).amax(1)


def _noise_is_stable(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    usable = residuals.usable
    size = residuals.values.abs().mul_(residuals.own_share.clamp(min=0.5).rsqrt_())
    typical = size.sum(0) / usable.sum(0).clamp(min=1)
    size.addcmul_(usable, typical, value=-1)
    is_set = fitted.rows.targets.float()
    rows, rows_set = usable.sum(0)[:, None], usable.T @ is_set
    balance = rows_set * (1 - rows_set / rows.clamp(min=1))
    deviation = (size.square().sum(0)[:, None] / rows.clamp(min=1)).sqrt()
    change = (size.T @ is_set).abs()
    score = change / (deviation * balance.sqrt()).clamp(min=1e-30) * (balance >= FEWEST_ROWS)
    score = score * residuals.row_weights.mean().sqrt()
    # Variance that comes and goes with a neighbour's clamp points to a hidden cause or a loop, which fakes as much.
    neighbours = (fitted.weights != 0) | (fitted.weights != 0).T
    moved_variance = (2 * change / (balance * typical[:, None]).clamp(min=1e-30)).clamp(max=1.0) * neighbours
    leak = ((score / rows.clamp(min=1).sqrt()).maximum(moved_variance.sqrt()) * _beyond_chance(score)).amax(1)
    problem = (
        "The noise of {} depends on which other variables are set. A clamp may hit more than its target, or a cause "
        "may be missing or nonlinear. These edges are trusted less."
    )
    return _check("stable noise", leak > 0, fitted, "Noise is the same whatever else is set.", problem), leak


def _mechanisms_are_linear(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    """Probes each residual with two bent shapes of each parent, less what a straight fit to the parents explains."""
    score, size = residuals.values.new_zeros(2, *fitted.weights.shape, 2)
    z, is_parent = residuals.latents, fitted.weights != 0
    shapes = torch.stack([residuals.centred(shape).T for shape in (z, z.abs(), (2 * z).tanh_())])
    terms = (residuals.weighted, residuals.weighted_squares, residuals.free_weight)
    weighted, squares, weight = torch.stack([term.T for term in terms])  # by variable, so that a child's are adjacent
    count = (residuals.free_weight * residuals.usable).sum(0)
    for child, parents in enumerate(indices_by_row(is_parent)):
        if m := len(parents):
            causes = shapes.index_select(1, parents).flatten(0, 1)
            straight, bent = causes[:m], causes[m:]
            products = ((straight * weight[child]) @ causes.T).double()
            products.diagonal().mul_(1 + 1e-6).add_(1e-30)
            slopes = torch.linalg.solve_ex(products[:, :m], products[:, m:]).result
            curvature = bent.addmm_(slopes.T.float(), straight, alpha=-1)
            product = curvature @ weighted[child]
            variance, energy = torch.stack([squares[child], weight[child]]) @ curvature.square_().T
            # A shape that is straight over the values seen leaves only rounding.
            product *= energy > 1e-8 * (slopes * products[:, m:]).sum(0)
            found = strength(product, variance, energy, count[child])
            score[child, parents], size[child, parents] = (term.view(2, -1).T for term in found)
    leak = (size * _beyond_chance(score)).flatten(1).amax(1)
    problem = (
        "The response of {} to its causes is curved: the mechanism is nonlinear, or the readout saturates. "
        "Its weights are averages over the values tried, and its edges are trusted less."
    )
    return _check("linear mechanisms", leak > 0, fitted, "Effects are linear.", problem), leak


def _no_drift(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    """Rows are taken to be in the order they were run. Between experiments, the offsets absorb a drift."""
    time = residuals.centred(torch.arange(len(fitted.z), device=fitted.z.device)[:, None], residuals.free)
    squares, weight = time.square(), residuals.free_weight
    terms = residuals.weighted * time, residuals.weighted_squares * squares, weight * squares, weight * residuals.usable
    score, size = strength(*(term.sum(0) for term in terms))
    leak = size * _beyond_chance(score)
    problem = "Within experiments, {} drift from row to row, which can pass for an edge. These edges are trusted less."
    return _check("no drift", leak > 0, fitted, "Nothing drifts within an experiment.", problem), leak


def _light_tails(fitted: Fitted, residuals: Residuals) -> tuple[Check, Tensor]:
    rows = residuals.freedom.clamp(min=1)
    excess = residuals.values.square().square_().sum(0) / rows - 3
    failed = (excess > 1 + 10 * math.sqrt(24) / rows.sqrt()) & (rows >= FEWEST_ROWS)
    problem = "The noise of {} has heavy tails, so predictions understate extreme rows."
    check = _check("Gaussian noise", failed, fitted, "The noise has no heavy tails.", problem)
    return check, torch.zeros_like(rows)
