"""`bald`: the nested Monte Carlo estimate of information gain that CBED uses."""

import math
from typing import TYPE_CHECKING

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from biols.acquisition.designs import Designs
from biols.acquisition.opening import AfterOpening
from biols.acquisition.response import spread_draws, total_effects
from biols.acquisition.search import QUICK
from biols.design import DesignSpace
from biols.inference.devices import eye

if TYPE_CHECKING:
    from biols.inference import Posterior

NUMBERS_AT_ONCE = 2**21


class Bald(AfterOpening):
    """`mean_a [log p(z_a | a) - log mean_b p(z_a | b)]` over posterior draws `a` and `b`, with rows `z_a` simulated
    from `a`. It cannot exceed `log(draws)`. All designs share their random numbers, so the search sees a smooth score.
    """

    effort, legible = QUICK, True

    @validate_call
    def __init__(self, *, draws: PositiveInt = 20) -> None:
        self.draws = draws

    def prepare(self, posterior: "Posterior", space: DesignSpace) -> None:
        draws = spread_draws(posterior, self.draws)
        self.weights, self.noise = posterior.weights[draws], posterior.noise[draws]
        self.intercept = posterior.intercept[draws]
        rows = int(max([space.samples, *self.pending.rows.tolist()]))
        shape = (1 + len(self.pending), len(draws), rows, len(space.names))
        shocks = torch.as_tensor(self.rng.standard_normal(shape)).to(self.weights)
        self.shocks = shocks[:1, :, : space.samples]
        self.pending_fit = self._log_likelihoods(self.pending, shocks[1:], slice(None)).sum(0)

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        size = max(NUMBERS_AT_ONCE // (self.shocks.numel() * len(self.weights)), 1)
        parts = [slice(first, first + size) for first in range(0, len(designs), size)]
        fit = torch.cat([self._log_likelihoods(designs, self.shocks, part) for part in parts]) + self.pending_fit
        return (_information(fit) - _information(self.pending_fit)) / designs.cost

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        nats = float(self.score(posterior, chosen) * chosen.cost)
        return f"It should tell the posterior's draws apart by {nats:.2f} nats."

    def _log_likelihoods(self, designs: Designs, shocks: Tensor, part: slice) -> Tensor:
        """`(c, a, b)`: of the rows that draw `a` simulates, under draw `b`, up to a constant."""
        targets, mean, deviation = (field[part, None] for field in (designs.targets, designs.mean, designs.deviation))
        centre, spread = mean.where(targets, self.intercept), deviation.where(targets, self.noise)
        z = (centre[:, :, None] + spread[:, :, None] * shocks) @ total_effects(self.weights * ~targets[:, None])
        standardise = (eye(z.shape[-1], z) - self.weights) / self.noise[:, None]
        residuals = torch.einsum("cani,bij->canbj", z, standardise) - self.intercept / self.noise
        in_design = torch.arange(z.shape[2], device=z.device) < designs.rows[part, None]
        squares = torch.einsum("canbj,cn->cabj", residuals.square(), in_design.double())
        by_variable = -squares / 2 - designs.rows[part, None, None, None] * self.noise.log()
        return (by_variable * ~targets[:, None]).sum(-1)


def _information(fit: Tensor) -> Tensor:
    return (fit.diagonal(dim1=-2, dim2=-1) - fit.logsumexp(-1)).mean(-1) + math.log(fit.shape[-1])
