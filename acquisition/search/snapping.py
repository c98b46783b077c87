"""From a design's Gaussians to the values that will be set, after clipping and snapping."""

import math

import numpy as np
import torch

from biols.design import Design, DesignSpace, Limits
from biols.inference.forecasts.designs import Designs, slots_of

MOST_STEPS = 33
"""A variable with more steps than this is scored as continuous."""
FEWEST_POSITIONS = 5


class Snapping:
    """Turns Gaussians into the moments that `DesignSpace.draw` leaves them with, differentiably."""

    def __init__(self, space: DesignSpace, device: torch.device) -> None:
        self.space = space
        self.device = device
        ends = np.array([limits.snap(np.array([limits.low, limits.high])) for limits in space.limits])
        self.low, self.high = self._tensor(ends).T
        self.centre, self.half_width = (self.low + self.high) / 2, (self.high - self.low) / 2
        self.unit = self.half_width.where(self.half_width > 0, 1.0)
        self.costs = self._tensor(space.costs)
        grids = [_grid(limits) for limits in space.limits]
        self.discrete = torch.tensor([len(grid) > 0 for grid in grids], device=device)
        size = max(len(grid) for grid in grids)
        padded = [np.append(grid, [high] * (size - len(grid))) for grid, high in zip(grids, ends[:, 1], strict=True)]
        self.levels = self._tensor(np.array(padded))
        """`(d, most levels)`: each discrete variable's values, ascending, padded with the last."""

    def moments(self, mean: torch.Tensor, deviation: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and deviation of the values that `(..., d)` Gaussians lead to."""
        deviation = deviation.clamp(min=1e-9 * self.unit)
        first, variance = clipped_moments(mean, deviation, self.low, self.high)
        if self.levels.numel():
            on_levels = _level_moments(mean, deviation, self.levels)
            first, variance = on_levels[0].where(self.discrete, first), on_levels[1].where(self.discrete, variance)
        varies = variance > (1e-6 * self.unit) ** 2
        return first, variance.where(varies, 1.0).sqrt() * varies

    def designs(
        self, targets: torch.Tensor, mean: torch.Tensor, deviation: torch.Tensor, *, most_targets: int | None = None
    ) -> Designs:
        """The designs whose `(c, d)` targets have these `moments`."""
        rows = self.low.new_full((len(targets),), self.space.samples)
        cost = rows.addmv(targets.double(), self.costs, alpha=self.space.samples)
        return Designs(targets, mean * targets, deviation * targets, rows, cost, slots_of(targets, most_targets))

    def positions(self) -> torch.Tensor:
        """`(d, values)`, from -1 to 1: a discrete variable's levels, or else evenly spaced values."""
        size = self.levels.shape[1]
        count = min(max(size, FEWEST_POSITIONS), MOST_STEPS)
        even = self._tensor(np.linspace(-1, 1, count)).expand(len(self.low), -1)
        if not size:
            return even
        levels = self.levels[:, np.linspace(0, size - 1, count).round().astype(int)]
        return ((levels - self.centre[:, None]) / self.unit[:, None]).where(self.discrete[:, None], even)

    def of_design(self, design: Design) -> Designs:
        targets = torch.as_tensor(design.targets, device=self.device)
        mean, deviation = self.moments(self._tensor(design.mean), self._tensor(design.deviation))
        return self.designs(targets[None], mean[None], deviation[None])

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
    boundaries = (levels[..., 1:] + levels[..., :-1]) / 2
    below = torch.special.ndtr((boundaries - mean[..., None]) / deviation[..., None])
    share = below.diff(prepend=torch.zeros_like(mean[..., None]), append=torch.ones_like(mean[..., None]))
    first = (share * levels).sum(-1)
    return first, (share * (levels - first[..., None]) ** 2).sum(-1)


def _grid(limits: Limits) -> np.ndarray:
    """Every value of a discrete variable; nothing for one that is scored as continuous."""
    if limits.levels is not None:
        return np.unique(limits.levels)
    if limits.step is not None and (limits.high - limits.low) / limits.step < MOST_STEPS:
        return np.unique(limits.snap(limits.low + limits.step * np.arange(MOST_STEPS)))
    return np.empty(0)
