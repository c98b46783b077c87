"""`bald`: the nested Monte Carlo estimate of information gain that CBED uses."""

import math
from typing import TYPE_CHECKING, cast

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from biols.acquisition.designs import Designs, Variation
from biols.acquisition.search.greedy import QUICK
from biols.acquisition.strategies.opening import AfterOpening
from biols.design import DesignSpace
from biols.inference.algebra import eye
from biols.inference.forecasts.response import ModelDraws, spread_draws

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
        draws = spread_draws(posterior, self.draws)
        self.models = ModelDraws(posterior, draws)
        weights, noise = posterior.weights[draws], posterior.noise[draws]
        self.standardise = ((eye(len(space.names), weights) - weights) / noise[:, None]).transpose(0, 1).flatten(1)
        self.offset = (posterior.intercept[draws] / noise).flatten()
        """`z @ standardise - offset` holds a row's standardised residuals under every draw, side by side."""
        rows = int(max([space.samples, *self.pending.rows.tolist()]))
        shape = (1 + len(self.pending), len(draws), rows, len(space.names))
        shocks = torch.as_tensor(self.rng.standard_normal(shape)).to(weights)
        self.shocks = shocks[0, :, : space.samples]
        self.pending_fit = weights.new_zeros(len(draws), len(draws))
        for index, own in enumerate(shocks[1:]):
            design = self.pending.take(slice(index, index + 1))
            self.pending_fit += self._fit(design, own[:, : int(design.rows)])[0]

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        if designs.variation is not None:
            fits = self._fits_of_variation(designs, designs.variation.base)
        else:
            residuals_each = self.shocks.numel() * len(self.shocks)
            fits = [self._fit(batch, self.shocks) for batch in designs.batches(residuals_each)]
        return (_information(torch.cat(fits) + self.pending_fit) - _information(self.pending_fit)) / designs.cost

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        nats = float(self.score(posterior, chosen) * chosen.cost)
        return f"It should tell the posterior's draws apart by {nats:.2f} nats."

    def _simulate(self, designs: Designs, shocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each design and draw `a`: the total effects, `n` rows, and their residuals under every draw `b`."""
        mean, deviation = self.models.inputs(designs)
        total = self.models.total(designs)
        z = (mean + deviation * shocks) @ total
        return total, z, (z @ self.standardise).sub_(self.offset)

    def _fit(self, designs: Designs, shocks: Tensor) -> Tensor:
        return self._log_likelihoods(designs, self._simulate(designs, shocks)[2].square().sum(2))

    def _fits_of_variation(self, designs: Designs, base: Designs) -> list[Tensor]:
        """Setting `i` anew moves each row of the base by `step T[i]`, and so its residuals by `step slope`."""
        total, z, residuals = (part[0] for part in self._simulate(base, self.shocks))
        squares, fits = residuals.square().sum(1, keepdim=True), []
        for batch in designs.batches(squares.numel()):
            _, variable, mean, deviation = cast(Variation, batch.variation)
            step = (mean + deviation * self.shocks[..., variable] - z[..., variable]).mT
            slope = total[:, variable] @ self.standardise
            change = (2 * step @ residuals).addcmul_(slope, step.square().sum(2, keepdim=True))
            fits.append(self._log_likelihoods(batch, squares.addcmul(slope, change).transpose(0, 1)))
        return fits

    def _log_likelihoods(self, designs: Designs, squares: Tensor) -> Tensor:
        """`(c, a, b)`, up to a constant, from the `(c, a, b * d)` sums of squared residuals."""
        log_noise, free = self.models.noise.log(), (~designs.targets).double()
        misfit = (squares.unflatten(2, log_noise.shape) @ free[:, None, :, None]).squeeze(3)
        return -misfit / 2 - (designs.rows[:, None] * free @ log_noise.T)[:, None]


def _information(fit: Tensor) -> Tensor:
    return (fit.diagonal(dim1=-2, dim2=-1) - fit.logsumexp(-1)).mean(-1) + math.log(fit.shape[-1])
