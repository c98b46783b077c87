"""How well a design's rows would tell the posterior's draws apart: rows from each draw `a`, scored by each draw `b`."""

from typing import cast

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.forecasts.designs import Designs, Variation
from biols.inference.forecasts.response import Response
from biols.inference.mechanisms.flaws import Flaws, Shocks, simulate
from biols.inference.posterior.parts import Draws
from biols.interventions import Interventions


class Discrimination:
    def __init__(self, draws: Draws) -> None:
        self.draws, self.identity = draws, eye(draws.noise.shape[1], draws.noise)
        self.response = Response(draws, self.identity)
        self.standardise = ((self.identity - draws.weights) / draws.noise[:, None]).transpose(0, 1).flatten(1)
        self.offset = (draws.intercept / draws.noise).flatten()
        """`z @ standardise - offset` holds a row's standardised residuals under every draw, side by side."""

    def log_likelihoods(self, designs: Designs, shocks: Tensor) -> Tensor:
        """`(c, a, b)`, up to a constant, of the variables left alone. `shocks`, `(2, a, n, d)`, is white noise."""
        flaws, numbers_each = self.draws.flaws, shocks[0].numel() * len(self.draws.noise)
        if flaws is not None:
            return torch.cat([self._with_flaws(batch, flaws, shocks) for batch in designs.batches(numbers_each)])
        if designs.variation is not None:
            return self._of_variation(designs, designs.variation.base, shocks[0])
        batches = designs.batches(numbers_each)
        return torch.cat([self._total(batch, self._simulate(batch, shocks[0])[2].square().sum(2)) for batch in batches])

    def _simulate(self, designs: Designs, shocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each design and draw `a`: the total effects, `n` rows, and their residuals under every draw `b`."""
        targets, mean, deviation = (part[:, None, None] for part in (designs.targets, designs.mean, designs.deviation))
        inputs = (mean + deviation * shocks).where(
            targets, self.draws.intercept[:, None] + self.draws.noise[:, None] * shocks
        )
        total = self.response.total(designs)
        z = inputs @ total
        return total, z, (z @ self.standardise).sub_(self.offset)

    def _of_variation(self, designs: Designs, base: Designs, shocks: Tensor) -> Tensor:
        """Setting `i` anew moves each row of the base by `step T[i]`, and so its residuals by `step slope`."""
        total, z, residuals = (part[0] for part in self._simulate(base, shocks))
        squares, fits = residuals.square().sum(1, keepdim=True), []
        for batch in designs.batches(squares.numel()):
            _, variable, mean, deviation = cast(Variation, batch.variation)
            step = (mean + deviation * shocks[..., variable] - z[..., variable]).mT
            slope = total[:, variable] @ self.standardise
            change = (2 * step @ residuals).addcmul_(slope, step.square().sum(2, keepdim=True))
            fits.append(self._total(batch, squares.addcmul(slope, change).transpose(0, 1)))
        return torch.cat(fits)

    def _total(self, designs: Designs, squares: Tensor) -> Tensor:
        """From the `(c, a, b * d)` sums of squared residuals."""
        log_noise, free = self.draws.noise.log(), (~designs.targets).double()
        misfit = (squares.unflatten(2, log_noise.shape) @ free[:, None, :, None]).squeeze(3)
        return -misfit / 2 - (designs.rows[:, None] * free @ log_noise.T)[:, None]

    def _with_flaws(self, designs: Designs, flaws: Flaws, shocks: Tensor) -> Tensor:
        draws, (natural, of_values) = self.draws, shocks
        targets, mean, deviation = (part[:, None, None] for part in (designs.targets, designs.mean, designs.deviation))
        done, nothing = (
            Interventions(targets.to(torch.int8), mean + deviation * of_values, targets),
            natural.new_zeros(()),
        )
        z = simulate(draws.mechanisms, flaws, done, Shocks(natural, nothing, nothing))[0]

        z, moved = (part.flatten(1, 2)[:, None] for part in (z, done.in_units(flaws.centre).value))
        residuals = z - z @ draws.weights - draws.intercept[:, None] - moved @ flaws.off_target
        residuals = residuals - flaws.bending(flaws.curves.at(z[..., flaws.bent[:, 0]]))
        free, root = (~targets).double(), flaws.noise_root(draws.noise)
        factor = torch.linalg.cholesky_ex(root.mT @ root * free * free.mT + self.identity * (1 - free)).L
        white = torch.linalg.solve_triangular(factor.mT, residuals * free, upper=True, left=False)
        per_row = torch.linalg.slogdet(self.identity - draws.weights * free).logabsdet - factor.diagonal(
            0, 2, 3
        ).log().sum(2)
        misfit = white.square().unflatten(2, natural.shape[:2]).sum((3, 4)).mT
        return natural.shape[1] * per_row[:, None] - misfit / 2
