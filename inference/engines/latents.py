"""One estimate of every row's latents."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from biols.inference.data.problem import Problem
from biols.inference.readouts.doubt.testing import untested_variance


@dataclass(frozen=True)
class Latents:
    """They are `problem.rows.features @ unmixing + centre`."""

    problem: Problem
    unmixing: Tensor
    centre: Tensor

    def of(self, features: Tensor) -> Tensor:
        return torch.addmm(self.centre, features, self.unmixing)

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

    @cached_property
    def noise(self) -> Tensor:
        """`(d, d)`: the covariance of their error from row to row, as far as the readout can measure it."""
        reading, to_latents = self.problem.reading, self.problem.whitener @ self.unmixing
        if reading is None or reading.noise is None:
            return to_latents.new_zeros(len(self.centre), len(self.centre))
        return to_latents.T @ reading.noise @ to_latents

    @cached_property
    def systematic_error(self) -> Tensor:
        """`(d,)`: the deviation of what a trained readout may get wrong smoothly."""
        reading = self.problem.reading
        if reading is not None and reading.hides_curve:
            return self.misreading.nan_to_num(0.0)
        if reading is None or reading.error is None:
            return torch.zeros_like(self.centre)
        return reading.error * self.stretch.abs()

    @cached_property
    def untested_error(self) -> Tensor:
        """`(d,)`: what a curved readout may get wrong between the set values, where the cells left alone lie."""
        reading, rows = self.problem.reading, self.problem.rows
        if reading is None or not (reading.readout.curved or reading.hides_curve):
            return torch.zeros_like(self.centre)
        return untested_variance(self.of(rows.features), rows.done, beyond=False).sqrt() * self.problem.found.visible

    @cached_property
    def stretch(self) -> Tensor:
        """`(d,)`, behind a trained readout: each latent over its feature. It is 1 where set values give the scale."""
        problem = self.problem
        features = problem.feature_root
        slopes = (features @ problem.whitener @ self.unmixing * features).sum(0) / features.square().sum(0)
        return slopes.nan_to_num(0.0).where(~problem.found.scale_known, 1.0) * problem.found.visible
