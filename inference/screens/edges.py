"""Edges among the variables that have a column of their own, from the perturbations alone.

A perturbation is randomised, so it is an instrument: wherever a variable is not itself a target, its mean moves by its
weights times the moves of its parents. How variables vary together from row to row is not used, since hidden causes and
depth make that up. Loops are allowed.

Two misfits are learned beside the noise: a share of each predicted move, for effects that are not straight, and a share
of all that moved, for the paths through what is not measured.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.mechanisms.nonlocal_prior import log_acceptance, log_normaliser
from biols.inference.model.graphs import ORDER_KINSHIP, EdgeOdds
from biols.inference.model.priors import FLAW, FLAW_DIP
from biols.inference.randomness import Randomness
from biols.inference.screens.shrinkage import Mixture, draw_gaussians

CHAINS, WARM_UP, STEPS = 16, 24, 16
EXACT_STEPS = 5
"""The first steps allow no misfit. Needless edges soon leave, but none enters once misfit explains the moves."""
SLABS = (0.125, 0.25, 0.5, 1.0, 2.0)
"""The deviation of a weight, between columns of the same size."""
BENDS, DETOURS = (0.0, 0.03, 0.06, 0.12, 0.25, 0.5), (0.0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)


class Moves(NamedTuple):
    """How `c` contrasts between rows move `m` measured variables."""

    estimates: Tensor
    variances: Tensor
    """`(c, m)`, without the error of the controls."""
    control_error: Tensor
    """`(c, m)`: how one standard error in the controls' mean would shift each estimate."""
    states: Tensor
    """`(q, m)`: the loadings of what moves the variables together from row to row, and so their estimates too."""
    additive: Tensor
    """`(c, p)`: the terms that each contrast is made of."""
    is_own: Tensor
    """`(p, m)`: the term acts on the variable directly."""
    is_cut: Tensor
    """`(c, m)`: the contrast does not show the variable's causes."""
    hidden: Tensor
    """`(p,)`: the term's variable has no column, so whatever it moves it may move directly."""

    @property
    def own_share(self) -> Tensor:
        """`(m,)`: of each variable's noise, what it shares with no other."""
        return (1 - self.states.square().sum(0)).clamp(min=0.1)


class Sampled(NamedTuple):
    weights: Tensor
    """`(draws, m, m)`."""
    probabilities: Tensor
    mean: Tensor
    deviation: Tensor
    """`(m, m)`, given that the edge exists."""
    detour: Tensor
    """`(draws,)`: the deviation of an effect along unmeasured paths."""
    rivals: Tensor
    """`(m,)`: how many hidden variables act on each."""


def sample_edges(moves: Moves, odds: EdgeOdds, random: Randomness) -> Sampled:
    """Each chain draws the true moves once, and then regresses every variable on them, one source at a time."""
    (true, y), m = _true_moves(moves, random), moves.estimates.shape[1]
    noise = moves.variances * moves.own_share
    x = torch.cat([true, moves.additive[:, moves.hidden].expand(CHAINS, -1, -1)], dim=2)
    sources, counts = x.shape[2], (~moves.is_cut).double()
    size = x[..., :m].square().sum(2, keepdim=True).maximum(y.square().sub(noise).mean(2, True).clamp(min=0))
    weights, residuals = x.new_zeros(CHAINS, sources, m), y.clone()
    slabs, dip = y.new_tensor(SLABS), y.new_tensor(FLAW_DIP)
    slab, bend = y.new_full((CHAINS, 1), 0.5), y.new_zeros(CHAINS, 1, 1)
    detour = torch.zeros_like(bend)
    is_open = torch.cat([~odds.forbidden, torch.ones_like(odds.forbidden[:1]).expand(sources - m, -1)])
    is_open.fill_diagonal_(False)
    totals, draws, kept_detours = y.new_zeros(3, sources, m), [], []
    for step in range(WARM_UP + STEPS):
        squares = (y - residuals).square()
        precision = counts / (noise + bend.square() * squares + detour.square() * size)
        is_joined = (weights[:, :m] != 0) | (weights[:, :m] != 0).mT
        pairs = is_joined.sum((1, 2), keepdim=True) // 2
        # A pair's two directions must share exactly its odds, or the count of untested edges feeds on itself.
        own = torch.nn.functional.pad(is_joined.long(), (0, 0, 0, sources - m))
        rates = odds.by_count[(pairs - own).clamp(max=len(odds.by_count) - 1)] - math.log(ORDER_KINSHIP)
        curvatures, pulls = x.square().mT @ precision, (precision * residuals).mT.contiguous()
        for source in random.uniform(sources).argsort().tolist():
            moved, old, curvature = x[:, :, source].contiguous(), weights[:, source].clone(), curvatures[:, source]
            variance = 1 / (curvature + slab.pow(-2))
            mean = ((moved[:, None] @ pulls.mT)[:, 0] + curvature * old) * variance
            gain = (mean.square() / variance + (variance / slab.square()).log()) / 2
            gain += log_acceptance((mean / slab).square(), variance / slab.square(), dip) - log_normaliser(dip)
            if source < m:
                is_back = weights[:, :m, source] != 0
                gain += odds.bias[source] + (rates[:, source] * ~odds.is_stated[source]).masked_fill(
                    is_back, math.log(FLAW)
                )
                gain.masked_fill_(odds.required[source], math.inf)
            else:
                gain += rates[:, source]
            chance = gain.sigmoid() * is_open[source]
            weights[:, source] = (mean + variance.sqrt() * random.normal(*mean.shape)) * random.bernoulli(chance)
            change = weights[:, source] - old
            chain, child = change.nonzero().T  # few weights are there, before or after
            pulls[chain, child] -= precision[chain, :, child] * moved[chain] * change[chain, child, None]
            if step >= WARM_UP:
                share = chance + 1e-30
                totals[:, source] += torch.stack([share, share * mean, share * (mean.square() + variance)]).sum(1)
        residuals = y - x @ weights
        there = (weights != 0).sum((1, 2))[:, None]
        slab = slabs[
            random.categorical(-there * slabs.log() - weights.square().sum((1, 2))[:, None] / slabs.square() / 2)
        ][:, None]
        if step >= EXACT_STEPS:
            bend, detour = _misfits(residuals, noise, (y - residuals).square(), size, counts, bend, random)
        if step >= WARM_UP and step % 4 == 0:
            draws.append(weights[:, :m].clone())
            kept_detours.append(detour.flatten())
    chances, mean = totals[0] / (CHAINS * STEPS), totals[1, :m] / totals[0, :m]
    deviation = (totals[2, :m] / totals[0, :m] - mean.square()).clamp(min=0).sqrt()
    return Sampled(
        torch.cat(draws), chances[:m].clamp(max=1), mean, deviation, torch.cat(kept_detours), chances[m:].sum(0)
    )


def _misfits(
    residuals: Tensor, noise: Tensor, squares: Tensor, size: Tensor, counts: Tensor, bend: Tensor, random: Randomness
) -> tuple[Tensor, Tensor]:
    """Each chain's two shares, one given the other."""

    def chosen(choices: tuple[float, ...], of: Tensor, others: Tensor) -> Tensor:
        variances = (others + choice**2 * of for choice in choices)
        levels = [-((each.log() + residuals.square() / each) * counts).sum((1, 2)) / 2 for each in variances]
        return noise.new_tensor(choices)[random.categorical(torch.stack(levels, dim=1))][:, None, None]

    detour = chosen(DETOURS, size, noise + bend.square() * squares)
    return chosen(BENDS, squares, noise + detour.square() * size), detour


def _true_moves(moves: Moves, random: Randomness) -> tuple[Tensor, Tensor]:
    """`(CHAINS, c, m)` draws of them, and the estimates less a draw of the noise that they share.

    Most terms leave most variables alone, and two that move the same one need not add up.
    """
    additive, variances = moves.additive, moves.variances * moves.own_share
    precision = 1 / variances
    information = additive.T @ precision + 1e-9
    terms, left = torch.zeros_like(information).repeat(CHAINS, 1, 1), moves.estimates.repeat(CHAINS, 1, 1)
    least, most = float(1 / information.max()), float(moves.estimates.square().max())
    steps = torch.linspace(0, 1, 6, dtype=terms.dtype, device=terms.device)
    mixture = Mixture(least / 64 * (64 * max(most, least) / least) ** steps, 1, random)
    batches, shifted = _apart(additive), torch.zeros_like(left)
    states, deviations, carried = moves.states, moves.variances.sqrt(), torch.zeros_like(left)
    of_states = (states / moves.own_share) @ states.T + eye(len(states), states)
    of_controls = torch.linalg.inv(states.T @ states + moves.own_share.diag())
    of_controls += (moves.control_error.square() * precision).sum(0).diag()
    for _ in range(24):
        for batch in batches:
            own = additive[:, batch]
            left += own @ terms[:, batch]
            seen, noise = (
                own.T @ (precision * left) / information[batch],
                (1 / information[batch]).expand(CHAINS, -1, -1),
            )
            is_own = moves.is_own[batch]
            size = mixture.draw((seen * ~is_own).reshape(1, -1), noise.reshape(1, -1)).view_as(seen)
            kept = 1 / (1 + noise / size.masked_fill(is_own, max(most, least)))
            terms[:, batch] = kept * seen + (kept * noise).sqrt() * random.normal(*seen.shape)
            left -= own @ terms[:, batch]
        left += shifted
        pull = (moves.control_error * precision * left).sum(1, keepdim=True)
        shifted = moves.control_error * draw_gaussians(of_controls, pull, random)
        left += carried - shifted
        carried = draw_gaussians(of_states, (deviations * precision * left) @ states.T, random) @ states * deviations
        left -= carried
    # With two terms, this is twice the product of their moves.
    joint = (additive @ terms.abs()).square() - additive @ terms.square()
    kept = 1 / (1 + 4 * variances / joint.clamp(min=1e-300))
    estimates = moves.estimates - shifted - carried
    return estimates - (1 - kept) * left + (kept * variances).sqrt() * random.normal(*left.shape), estimates


def _apart(additive: Tensor) -> list[list[int]]:
    """Batches of terms that share no contrast, and so can be drawn at once."""
    shares, batches = (additive.T @ additive > 0).cpu(), list[list[int]]()
    for term in range(len(shares)):
        fitting = next((batch for batch in batches if not shares[term, batch].any()), None)
        batches.append([term]) if fitting is None else fitting.append(term)
    return batches
