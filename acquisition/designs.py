"""Candidate designs as a score sees them: the values that will be set, after clipping and snapping."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from biols.design import Design, DesignSpace, Experiment, Limits

MOST_STEPS = 33
"""A variable with more steps than this is scored as continuous."""


@dataclass(frozen=True)
class Designs:
    """`c` designs over `d` variables, in the user's units."""

    targets: torch.Tensor
    """`(c, d)` booleans."""
    mean: torch.Tensor
    """`(c, d)`: the mean of the values that each target will take; 0 elsewhere."""
    deviation: torch.Tensor
    """`(c, d)`: their standard deviation; 0 elsewhere."""
    rows: torch.Tensor
    """`(c,)`: how many rows each design has."""
    cost: torch.Tensor
    """`(c,)`: what all those rows cost."""

    def __len__(self) -> int:
        return len(self.targets)

    @classmethod
    def of_experiments(cls, experiments: Sequence[Experiment], space: DesignSpace, device: torch.device) -> "Designs":
        shape = (len(experiments), len(space.names))
        values = [np.ma.masked_invalid(experiment.values) for experiment in experiments]

        def tensor(items: list) -> torch.Tensor:
            return torch.as_tensor(np.array(items, dtype=np.float64), device=device)

        return cls(
            targets=tensor([rows.count(0) for rows in values]).reshape(shape) > 0,
            mean=tensor([rows.mean(0).filled(0) for rows in values]).reshape(shape),
            deviation=tensor([rows.std(0).filled(0) for rows in values]).reshape(shape),
            rows=tensor([len(rows) for rows in values]),
            cost=tensor([space.cost(~np.ma.getmaskarray(rows)) for rows in values]),
        )


class Snapping:
    """Turns Gaussians into the moments that `DesignSpace.draw` leaves them with, differentiably."""

    def __init__(self, space: DesignSpace, device: torch.device) -> None:
        self.space = space
        self.device = device
        ends = np.array([limits.snap(np.array([limits.low, limits.high])) for limits in space.limits])
        self.low, self.high = self._tensor(ends).T
        self.centre, self.half_width = (self.low + self.high) / 2, (self.high - self.low) / 2
        self.costs = self._tensor(space.costs)
        grids = [_grid(limits) for limits in space.limits]
        self.discrete = torch.tensor([len(grid) > 0 for grid in grids], device=device)
        size = max(len(grid) for grid in grids)
        padded = [np.append(grid, [high] * (size - len(grid))) for grid, high in zip(grids, ends[:, 1], strict=True)]
        self.levels = self._tensor(np.array(padded))
        """`(d, most levels)`: each discrete variable's values, ascending, padded with the last."""

    def designs(self, targets: torch.Tensor, mean: torch.Tensor, deviation: torch.Tensor) -> Designs:
        """The designs whose `(c, d)` targets are drawn from these Gaussians."""
        where = targets.nonzero(as_tuple=True)
        variable = where[1]
        unit = self.half_width.where(self.half_width > 0, 1.0)[variable]
        mean, deviation = mean[where], deviation[where].clamp(min=1e-9 * unit)
        first, variance = clipped_moments(mean, deviation, self.low[variable], self.high[variable])
        if self.levels.numel():
            on_levels = _level_moments(mean, deviation, self.levels[variable])
            first = on_levels[0].where(self.discrete[variable], first)
            variance = on_levels[1].where(self.discrete[variable], variance)
        varies = variance > (1e-6 * unit) ** 2
        spread = variance.where(varies, 1.0).sqrt() * varies
        blank = self.low.new_zeros(targets.shape)
        rows = self.low.new_full((len(targets),), self.space.samples)
        cost = rows * (1 + (targets * self.costs).sum(1))
        return Designs(targets, blank.index_put(where, first), blank.index_put(where, spread), rows, cost)

    def of_design(self, design: Design) -> Designs:
        targets = torch.as_tensor(design.targets, device=self.device)
        return self.designs(targets[None], self._tensor(design.mean)[None], self._tensor(design.deviation)[None])

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float64, device=self.device)


def clipped_moments(
    mean: torch.Tensor, deviation: torch.Tensor, low: torch.Tensor, high: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and variance of a Gaussian clipped to `[low, high]`."""
    origin = mean.detach().clamp(low, high)  # moments about a point in the range lose no digits to an offset
    mean, low, high = mean - origin, low - origin, high - origin
    a, b = (low - mean) / deviation, (high - mean) / deviation
    below, above = torch.special.ndtr(a), torch.special.ndtr(-b)
    inside = 1 - below - above
    density_a, density_b = (torch.exp(-(end**2) / 2) / math.sqrt(2 * math.pi) for end in (a, b))
    first = low * below + high * above + mean * inside + deviation * (density_a - density_b)
    second = low**2 * below + high**2 * above + (mean**2 + deviation**2) * inside
    second = second + deviation * ((low + mean) * density_a - (high + mean) * density_b)
    return origin + first, second - first**2


def _level_moments(
    mean: torch.Tensor, deviation: torch.Tensor, levels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    boundaries = (levels[:, 1:] + levels[:, :-1]) / 2
    below = torch.special.ndtr((boundaries - mean[:, None]) / deviation[:, None])
    share = below.diff(prepend=torch.zeros_like(levels[:, :1]), append=torch.ones_like(levels[:, :1]))
    first = (share * levels).sum(1)
    return first, (share * (levels - first[:, None]) ** 2).sum(1)


def _grid(limits: Limits) -> np.ndarray:
    """Every value of a discrete variable; nothing for one that is scored as continuous."""
    if limits.levels is not None:
        return np.unique(limits.levels)
    if limits.step is not None and (limits.high - limits.low) / limits.step < MOST_STEPS:
        return np.unique(limits.snap(limits.low + limits.step * np.arange(MOST_STEPS)))
    return np.empty(0)
