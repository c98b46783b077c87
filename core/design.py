"""What may be tried, what an acquisition chooses, and the experiment that results."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Limits:
    """The values that one variable may be set to, and what setting it adds to a row's cost of 1."""

    low: float
    high: float
    step: float | None = None
    levels: tuple[float, ...] | None = None
    cost: float = 0.0

    def snap(self, values: np.ndarray) -> np.ndarray:
        """Clip to the range, then move to the nearest level, or the nearest step counted from `low`."""
        clipped = np.clip(values, self.low, self.high)
        if self.levels is not None:
            levels = np.asarray(self.levels, dtype=np.float64)
            return levels[np.abs(clipped[..., None] - levels).argmin(-1)]
        if self.step is not None:
            last = np.floor((self.high - self.low) / self.step + 1e-9)
            steps = np.minimum(np.round((clipped - self.low) / self.step), last)
            return self._rounded(self.low + steps * self.step, self.step * 1e-9)  # 3 * 0.1 must read 0.3
        # Six digits of the range are more than a lab can dial, and few enough to survive a spreadsheet.
        return self._rounded(clipped, (self.high - self.low) * 1e-5) if self.high > self.low else clipped

    def _rounded(self, values: np.ndarray, resolution: float) -> np.ndarray:
        return np.clip(np.round(values, -int(np.floor(np.log10(resolution)))), self.low, self.high)


@dataclass(frozen=True)
class Design:
    """One choice of targets and of each target's Gaussian; the arrays are `(d,)`."""

    targets: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    reason: str = ""


@dataclass(frozen=True)
class DesignSpace:
    names: tuple[str, ...]
    limits: tuple[Limits, ...]
    max_targets: int
    samples: int

    @property
    def low(self) -> np.ndarray:
        return np.array([limits.low for limits in self.limits], dtype=np.float64)

    @property
    def high(self) -> np.ndarray:
        return np.array([limits.high for limits in self.limits], dtype=np.float64)

    @property
    def costs(self) -> np.ndarray:
        return np.array([limits.cost for limits in self.limits], dtype=np.float64)

    def cost(self, targets: np.ndarray) -> float:
        """The cost of rows with these `(n, d)` targets."""
        return float(len(targets) + (targets @ self.costs).sum())

    def draw(self, design: Design, rng: np.random.Generator) -> np.ndarray:
        """`(samples, d)` values within the limits; NaN where a variable is left alone."""
        raw = design.mean + design.deviation * rng.standard_normal((self.samples, len(self.names)))
        snapped = np.stack([limits.snap(column) for limits, column in zip(self.limits, raw.T, strict=True)], axis=1)
        return np.where(design.targets, snapped, np.nan)


@dataclass(frozen=True)
class Experiment:
    """Rows to run: `values` is `(n, d)`, NaN where a variable is left alone."""

    id: str
    names: tuple[str, ...]
    values: np.ndarray
    reason: str = ""

    @property
    def targets(self) -> tuple[str, ...]:
        is_set = ~np.isnan(self.values).all(axis=0)
        return tuple(name for name, chosen in zip(self.names, is_set, strict=True) if chosen)
