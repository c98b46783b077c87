"""Comparing the chains, and moving those that are stuck. This is no valid move, so it belongs to the warm-up."""

from dataclasses import replace

import torch
from torch import Tensor

from biols.inference.engines.collapsed.sampler import Sampler
from biols.inference.mechanisms.scores import Regression

STUCK_BELOW = 20.0
"""A chain this many nats below another restarts from it."""


def restart_stuck_chains(sampler: Sampler) -> bool:
    """Move up to half of the chains to one that beats them clearly. Returns whether any was stuck.

    Under a shared unmixing matrix, false edges that absorb its error score well, so a chain must also lead under its
    own. Those scores are noisy, and count alone only beyond their noise.
    """
    _, shared = _under_one_unmixing(sampler)
    own = _fit_graphs(sampler, sampler.unmixing.matrix)[1] + sampler.unmixing.log_density()
    lead, noise = own - own[:, None], sampler.unmixing.matrix[0].numel() ** 0.5
    lead = (shared - shared[:, None]).clamp(min=lead - 2 * noise, max=lead)
    lags = lead.amax(1) > lead.amax(1).median()
    may_move_to = (lead > STUCK_BELOW) & lags[:, None] & ~lags
    is_stuck = may_move_to.any(1)
    sampler.copy_chains(sampler.random.categorical((may_move_to | torch.diag(~is_stuck)).log()))
    return bool(is_stuck.any())


def best_fit(sampler: Sampler) -> tuple[Tensor, Tensor]:
    """The `[source, target]` weights and the noise of the best chain's graph."""
    regression, scores = _under_one_unmixing(sampler)
    weights, noise = (estimate[scores.argmax()] for estimate in regression.estimate())
    return weights.T, noise


def _under_one_unmixing(sampler: Sampler) -> tuple[Regression, Tensor]:
    """Every chain's graph fitted and scored alike, so that only the graphs differ."""
    return _fit_graphs(sampler, sampler.unmixing.matrix.mean(0).expand_as(sampler.unmixing.matrix))


def _fit_graphs(sampler: Sampler, unmixing: Tensor) -> tuple[Regression, Tensor]:
    ridge, parents = sampler.ridge.median(0).values.expand_as(sampler.ridge), sampler.graph.parents
    regression = Regression(replace(sampler.scores(), unmixing=unmixing, ridge=ridge), parents)
    log_odds = sampler.terms.log_odds.mean(0).clamp(-30, 30)
    return regression, regression.score().sum(1) + (log_odds * (parents & sampler.seen)).sum((1, 2))
