"""What may be tried, what an acquisition chooses, and the experiment that results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from biols.dataset import Dataset
from biols.errors import InputError
from biols.interventions import Scale, Verb

MOST_LOG_STEPS = 256


@dataclass(frozen=True)
class Limits:
    """The values that one variable may be set to, and what setting it adds to a row's cost of 1."""

    low: float
    high: float
    step: float | None = None
    levels: tuple[float, ...] | None = None
    cost: float = 0.0
    action: Verb = "set"
    scale: Scale = "linear"

    def in_logs(self) -> "Limits":
        """As the model and the acquisitions see them: on a log scale, the limits of the natural logarithm."""
        if self.scale != "log":
            return self
        levels = self.levels
        if self.step is not None and (self.high - self.low) / self.step < MOST_LOG_STEPS:
            levels = tuple(np.unique(self.snap(self.low + self.step * np.arange(MOST_LOG_STEPS))).tolist())
        logs = levels and tuple(map(math.log, levels))
        return Limits(math.log(self.low), math.log(self.high), None, logs, self.cost, self.action)

    def snap(self, values: np.ndarray) -> np.ndarray:
        """Clip to the range, then move to the nearest level, or the nearest step counted from `low`."""
        clipped = np.clip(values, self.low, self.high)
        if self.levels is not None:
            levels = np.asarray(self.levels, dtype=np.float64)
            gaps = np.log(clipped[..., None] / levels) if self.scale == "log" else clipped[..., None] - levels
            return levels[np.abs(gaps).argmin(-1)]
        if self.step is not None:
            last = np.floor((self.high - self.low) / self.step + 1e-9)
            steps = np.minimum(np.round((clipped - self.low) / self.step), last)
            return self._rounded(self.low + steps * self.step, self.step * 1e-9)  # 3 * 0.1 must read 0.3
        if self.scale == "log":  # three digits at every size
            factor = 10.0 ** (2 - np.floor(np.log10(clipped)))
            return np.clip(np.round(clipped * factor) / factor, self.low, self.high)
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
class Stock:
    """The conditions of a finished data set, and how many rows each has."""

    values: np.ndarray
    """`(c, d)`, NaN where a variable is left alone."""
    rows: np.ndarray

    def index(self, values: np.ndarray) -> np.ndarray:
        """The condition of each of these `(n, d)` rows; -1 if there is none."""
        known = {row.tobytes(): index for index, row in enumerate(np.nan_to_num(self.values, nan=np.inf))}
        return np.array([known.get(row.tobytes(), -1) for row in np.nan_to_num(values, nan=np.inf)], dtype=int)

    def without(self, values: np.ndarray) -> "Stock":
        """What is left once these rows are handed out."""
        left = self.rows - np.bincount(self.index(values) + 1, minlength=len(self.rows) + 1)[1:]
        return Stock(self.values[left > 0], left[left > 0])


@dataclass(frozen=True)
class DesignSpace:
    names: tuple[str, ...]
    limits: tuple[Limits, ...]
    max_targets: int
    samples: int
    exclude: tuple[tuple[int, ...], ...] = ()
    """Groups of variables that are never all targets of one row. One that cannot be touched is a group by itself."""
    stock: Stock | None = None
    """In a replay, all that can still be asked for."""

    def in_logs(self) -> "DesignSpace":
        stock = self.stock and replace(self.stock, values=self.logged(self.stock.values))
        return replace(self, limits=tuple(limits.in_logs() for limits in self.limits), stock=stock)

    def logged(self, values: np.ndarray) -> np.ndarray:
        """`(n, d)` values as `in_logs` has them."""
        return np.log(values, out=values.copy(), where=self._is_log)

    def permits(self, targets: np.ndarray) -> np.ndarray:
        """`(c,)`: whether each of these `(c, d)` sets of targets may be asked for."""
        allowed = np.ones(len(targets), dtype=bool)
        for group in self.exclude:
            allowed &= ~targets[:, group].all(axis=1)
        if self.stock is not None:
            left = {row.tobytes() for row in ~np.isnan(self.stock.values)}
            allowed &= np.array([row.tobytes() in left for row in targets], dtype=bool)
        return allowed

    @property
    def _is_log(self) -> np.ndarray:
        return np.array([limits.scale == "log" for limits in self.limits])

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
        """`(samples, d)` values within the limits; NaN where a variable is left alone. The design is `in_logs`."""
        if self.stock is not None:
            gaps = np.abs(np.nan_to_num(self.logged(self.stock.values) - design.mean)).sum(axis=1)
            nearest = np.where((np.isnan(self.stock.values) != design.targets).all(axis=1), gaps, np.inf).argmin()
            return np.tile(self.stock.values[nearest], (min(self.samples, int(self.stock.rows[nearest])), 1))
        raw = design.mean + design.deviation * rng.standard_normal((self.samples, len(self.names)))
        np.exp(raw.clip(-700, 700), out=raw, where=self._is_log)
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


def is_screen(limits: Sequence[Limits]) -> bool:
    """Whether anything is knocked or dosed, and so not held at a value."""
    return any(each.action in ("knock", "shift") for each in limits)


def check_actions(data: Dataset, limits: Sequence[Limits]) -> None:
    for index, (name, each) in enumerate(zip(data.names, limits, strict=True)):
        if each.action == "set" and each.scale == "linear":
            continue
        values = data.values[data.targets[:, index], index]
        if each.action == "none" and len(values):
            raise InputError(f'{name!r} has the action "none", but is a target in {len(values):,} rows.')
        if each.action == "knock" and (odd := values[np.isfinite(values) & (values != 1) & (values != 0)]).size:
            raise InputError(
                f'{name!r} is knocked, so do({name}) holds 1 or is blank, not {odd[0]:g}. A dose needs "shift".'
            )
        if each.scale == "log" and (odd := values[values < 0 if each.action == "shift" else values <= 0]).size:
            raise InputError(f"{name!r} is on a log scale, so its values must be positive, not {odd[0]:g}.")
