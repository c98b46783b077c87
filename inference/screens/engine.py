"""From a screen's rows to a `Posterior`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from biols.dataset import Dataset
from biols.design import Limits
from biols.errors import InputError
from biols.findings import Check, Verdict
from biols.inference.algebra import causal_order, eye
from biols.inference.diagnostics.checks import all_identified
from biols.inference.mechanisms.flaws import settles
from biols.inference.model.graphs import GraphPrior
from biols.inference.posterior.effects import total_effects
from biols.inference.posterior.parts import Diagnostics, Draws, Edges, Evidence
from biols.inference.posterior.posterior import Posterior
from biols.inference.screens.edges import CHAINS, STEPS, Moves, Sampled, sample_edges
from biols.inference.screens.parts import Screen
from biols.inference.screens.responses import Fitted, fit_responses, own_columns, standardised

DRAWS = CHAINS * STEPS // 4
FOLLOWS = 3.0
"""In standard errors: a variable's column stands for it if it moves this much, or is this near its largest response."""
DEPTH_COLUMNS = 256


def fit_screen(data: Dataset, limits: Sequence[Limits], prior: GraphPrior) -> Posterior:
    """The values of `data` are `in_logs`."""
    if len(data) and data.x.ndim != 2:
        raise InputError("Knocks and doses need a readout of columns. Give features of the pictures in their place.")
    random, d = prior.random, len(data.names)
    everyone, own = torch.arange(d, device=random.device), own_columns(data)
    fitted = fit_responses(data, limits, random) if len(data) else None
    push, is_seen, reasons = _verdicts(fitted, own, limits, random.device)

    odds = prior.edge_odds(everyone, eye(d, push) < 0)
    rate = (prior.rate_log_prior.softmax(0) @ prior.rates / 2).expand(d, d)
    probabilities = odds.bias.sigmoid().where(odds.is_stated, rate).masked_fill(odds.required, 1.0) * ~odds.forbidden
    probabilities.fill_diagonal_(0.0)
    place = random.uniform(DRAWS, d)
    is_drawn = random.bernoulli(
        (2 * probabilities * (place[..., None] < place[:, None])).where(~odds.is_stated, probabilities)
    )
    weights, mean, deviation = (
        is_drawn * random.normal(DRAWS, d, d) / 2,
        torch.zeros_like(rate),
        torch.full_like(rate, 0.5),
    )
    size, centre, effects = torch.ones_like(push), torch.zeros_like(push), push.new_full((3, d, d), torch.nan)
    misfit = push.new_zeros(())
    if fitted and is_seen.sum() > 1 and len(fitted.raw):
        seen = is_seen.nonzero()[:, 0]
        block, columns = (seen[:, None], seen), own[seen.cpu().numpy()]
        moves, size[seen] = _moves(fitted, columns, seen, limits)
        found = sample_edges(moves, prior.edge_odds(seen, eye(len(seen), push) < 0), random)
        # A hidden variable that acts on the target could as well carry the effect.
        is_direct = (1 / (1 + found.rivals)).expand_as(found.mean).masked_fill(odds.is_stated[block], 1.0)
        is_there = found.probabilities > probabilities[block]
        probabilities[block] = probabilities[block].lerp(found.probabilities, is_direct.where(is_there, 1.0))
        mean[block], deviation[block], misfit = found.mean, found.deviation, found.detour.square().mean()
        weights[:, *block] = found.weights * random.bernoulli(is_direct.expand_as(found.weights))
        effects[:, *block] = _effects(found, moves.is_own.any(0), prior)
        baseline = fitted.responses.baseline[columns]
        centre[seen] = baseline.clamp(min=1e-12).log() if fitted.responses.are_counts else baseline
    ratio = size / size[:, None]
    weights = _settling(weights) * ratio
    rows = torch.as_tensor(data.targets.sum(0), device=random.device).double()
    facts = zip(data.names, is_seen.tolist(), reasons, rows.long().tolist(), strict=True)
    checks = [all_identified(data.names, is_seen), *_checks(fitted)]
    return Posterior(
        data.names,
        Draws(weights, centre - centre @ weights, size.repeat(DRAWS, 1), causal_order(weights != 0)),
        Edges(probabilities, mean * ratio, deviation * ratio),
        _evidence(rows, len(data) - rows, centre, size),
        Diagnostics(
            tuple(Verdict(name, known, known, why, count, None) for name, known, why, count in facts), tuple(checks)
        ),
        columns=data.columns,
        screen=Screen(fitted and fitted.responses, effects * ratio, push, misfit),
    )


def _verdicts(
    fitted: Fitted | None, own: np.ndarray, limits: Sequence[Limits], device: torch.device
) -> tuple[Tensor, Tensor, list[str]]:
    """Each variable's `Screen.push`, whether its column stands for it, and why."""
    d = len(limits)
    if fitted is None:
        nothing = torch.zeros(d, dtype=torch.float64, device=device)
        return nothing, nothing > 0, ["never perturbed"] * d
    responses, has_column = (
        fitted.responses,
        torch.as_tensor((own >= 0) & (fitted.measurements.unit[own] > 0), device=device),
    )
    mean, deviation = (each[:, range(d), own].double() for each in (responses.mean, responses.deviation))
    follows, is_active = (mean.abs() > FOLLOWS * deviation).any(0), responses.is_active
    may_lead = (mean.abs() + FOLLOWS * deviation).amax(0) > responses.mean.abs().amax((0, 2))
    is_seen = has_column & (follows | may_lead | ~is_active)

    def reason(seen: bool, column: bool, active: bool, was_tried: bool) -> str:
        if seen:
            return "observed directly"
        if column:
            return "its responses are known, but its own column does not follow it, so its edges are not"
        if active:
            return "its responses are known, but it has no column of its own, so its edges are not"
        return "no response has shown yet, and it has no column of its own" if was_tried else "never perturbed"

    facts = is_seen, has_column, is_active, responses.has_term.any(0)
    return mean.norm(dim=0) * is_seen, is_seen, list(map(reason, *(fact.tolist() for fact in facts)))


def _moves(fitted: Fitted, columns: np.ndarray, seen: Tensor, limits: Sequence[Limits]) -> tuple[Moves, Tensor]:
    """And the size of a unit of each column in them: its noise, or for counts a natural logarithm."""
    measurements, terms, m = fitted.measurements, fitted.terms, len(columns)
    design, additive, targets = terms.by_condition()
    if measurements.are_counts:  # other genes show what a perturbation did to the depth itself
        others = np.setdiff1d(np.argsort(-measurements.mean * measurements.unit)[:DEPTH_COLUMNS], columns)
        columns = np.r_[columns, others[measurements.unit[others] > 0]]
    estimates = measurements.regress(design, columns)
    standard, step = standardised(estimates, measurements, columns)

    def tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=seen.device)

    covariance = tensor(estimates.covariance)
    moves, shared = tensor(standard), (covariance[1:, :1] / covariance[0, 0].sqrt()).expand(standard.shape)
    variances = (covariance.diagonal()[1:, None] - shared.square()).clamp(min=1e-12)
    size = tensor(step[:m])
    if measurements.are_counts:
        root = (1 + moves * tensor(step)).maximum(variances.sqrt() * tensor(step) / 2)
        moves, variances, size = 2 * root.log(), variances * (2 * tensor(step) / root).square(), torch.ones_like(size)
        moves, variances = _at_true_depth(moves, variances)
        shared = shared * 2 * tensor(step)
    variable, is_shift = tensor(terms.variable), tensor(np.array([each.action == "shift" for each in limits]))
    is_own, made_of = variable[:, None] == seen, tensor(additive)
    is_cut = (tensor(targets) & ~is_shift)[:, seen] | (made_of @ is_own.double() > 0)
    hidden = ~is_own.any(1) & fitted.responses.is_active[variable]
    states = fitted.states[:, tensor(columns[:m])].double()
    return Moves(moves[:, :m], variances[:, :m], shared[:, :m], states, made_of, is_own, is_cut, hidden), size


def _at_true_depth(moves: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """A gene that falls raises all others' share of the counts. Most have not moved, so their mode is that rise."""

    def mode(moves: Tensor, variances: Tensor) -> Tensor:
        gaps = (moves - moves[:, None]).square() / (variances + variances[:, None])
        return moves[(-gaps / 2).exp().sum(1).argmax()]

    centre = torch.stack(list(map(mode, moves, variances)))[:, None]
    for _ in range(8):
        weights = 1 / (variances + (moves - centre).square() / 2)
        centre = (weights * moves).sum(1, True) / weights.sum(1, True)
    return moves - centre, variances + 1 / weights.sum(1, True)


def _effects(found: Sampled, was_perturbed: Tensor, prior: GraphPrior) -> Tensor:
    drawn = total_effects(_settling(found.weights)) - eye(len(found.mean), found.mean)
    # A source that was never perturbed may only be a proxy for what moved it. A few draws with large weights on it
    # would decide a mean.
    mean, others = (
        drawn.mean(0).where(was_perturbed[:, None], drawn.median(0).values)[None],
        1 - eye(len(found.mean), drawn),
    )
    drawn += found.detour[:, None, None] * prior.random.normal(*drawn.shape) * others
    return torch.cat([mean, drawn.new_tensor(np.quantile(drawn.cpu().numpy(), (0.05, 0.95), axis=0))])


def _settling(weights: Tensor) -> Tensor:
    """A draw whose loops run away is weakened until they do not."""
    weights, is_sound = weights.clone(), settles(weights)
    while not is_sound.all():
        weights[~is_sound] *= 0.7
        is_sound[~is_sound.clone()] = settles(weights[~is_sound])
    return weights


def _checks(fitted: Fitted | None) -> list[Check]:
    if fitted is None:
        return []
    if fitted.responses.control_rows > 0:
        return [Check("controls", True, "Changes are measured against rows in which nothing was done.")]
    message = "No row is a control, so a change that all the perturbations share cannot be seen. Run or label some."
    return [Check("controls", False, message)]


def _evidence(clamped_rows: Tensor, free_rows: Tensor, centre: Tensor, scale: Tensor) -> Evidence:
    """A screen's forecasts need no scatters, which would have the cube of its variables in them."""
    none, ones, far = (
        scale.new_zeros(0, len(scale), len(scale)),
        torch.ones_like(scale),
        torch.full_like(scale, torch.inf),
    )
    ends = {"low": centre - 3 * scale, "high": centre + 3 * scale, "visible_low": -far, "visible_high": far}
    sizes = {"ridge": scale.square(), "actuator": 0 * ones, "offsets": 0 * ones, "trust": ones}
    return Evidence(clamped_rows, free_rows, none, none, centre, scale, rows_to_identify=0, **sizes, **ends)
