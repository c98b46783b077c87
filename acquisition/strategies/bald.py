"""`bald`: the nested Monte Carlo estimate of information gain that CBED uses."""

import math
from typing import TYPE_CHECKING

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from biols.acquisition.search.greedy import QUICK
from biols.acquisition.strategies.opening import AfterOpening
from biols.design import DesignSpace
from biols.inference.forecasts.designs import Designs

if TYPE_CHECKING:
    from biols.inference import Posterior


class Bald(AfterOpening):
    """`mean_a [log p(z_a | a) - log mean_b p(z_a | b)]` over posterior draws `a` and `b`, with rows `z_a` simulated
    from `a`. It cannot exceed `log(draws)`. All designs share their random numbers, so the search sees a smooth score.
    """

    effort, legible = QUICK, True

    @validate_call
    def __init__(self, *, draws: PositiveInt = 20) -> None:
        self.draws = draws

    def prepare(self, posterior: "Posterior", space: DesignSpace) -> None:
        self.forecast, count = posterior.discrimination(self.draws), min(self.draws, len(posterior.weights))
        rows = int(max([space.samples, *self.pending.rows.tolist()]))
        shape = (1 + len(self.pending), 2, count, rows, len(space.names))
        shocks = torch.as_tensor(self.rng.standard_normal(shape)).to(posterior.weights)
        self.shocks, self.pending_fit = shocks[0, :, :, : space.samples], shocks.new_zeros(count, count)
        for index, own in enumerate(shocks[1:]):
            design = self.pending.take(slice(index, index + 1))
            self.pending_fit += self.forecast.log_likelihoods(design, own[:, :, : int(design.rows)])[0]

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        fits = self.forecast.log_likelihoods(designs, self.shocks)
        return (_information(fits + self.pending_fit) - _information(self.pending_fit)) / designs.cost

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        nats = float(self.score(posterior, chosen) * chosen.cost)
        return f"It should tell the posterior's draws apart by {nats:.2f} nats."


def _information(fit: Tensor) -> Tensor:
    return (fit.diagonal(dim1=-2, dim2=-1) - fit.logsumexp(-1)).mean(-1) + math.log(fit.shape[-1])
