"""Mean learning curves, and the rows that one arm saves against another."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from biols.agent.compare.history import History
from biols.agent.results.wording import counted
from biols.agent.store.record import Round

RESAMPLES = 2000
INTERVAL = (0.025, 0.975)
MEASURES = ("samples", "eshd", "response_error", "expected_errors", "auroc", "auprc", "weight_mse", "mcc")


@dataclass(frozen=True)
class MeanCurve:
    """Means over seeds, `(1 + RESAMPLES, rounds)`: first of the seeds as run, then of each bootstrap resample."""

    rows: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, campaigns: Sequence[Sequence[Round]], metric: str) -> Self:
        """A campaign that a stop rule ended early keeps its last error and spends no more rows.

        Curves of as many seeds are resampled alike, which pairs the arms by world.
        """
        seeds, rounds = len(campaigns), max(map(len, campaigns))
        padded = [[*campaign, *[campaign[-1]] * (rounds - len(campaign))] for campaign in campaigns]
        resamples = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES)
        counts = np.vstack([np.ones(seeds), resamples])
        rows, error = (np.array([[row[key] for row in run] for run in padded], float) for key in ("samples", metric))
        return cls(counts @ rows / seeds, counts @ error / seeds)

    def rows_to_reach(self, goal: np.ndarray) -> np.ndarray:
        """For each resample, the rows spent when its curve first is at or below its goal; infinite if it never is."""
        reached = self.error <= goal[:, None] * (1 + 1e-12)
        return np.where(reached, self.rows, np.inf).min(axis=1)


@dataclass(frozen=True)
class Saving:
    """A row of `summary.csv`. Low and high end a 95% paired bootstrap interval; None stands for "never reached"."""

    arm: str
    baseline: str
    goal: float
    """The baseline's final mean error."""
    baseline_rows: float
    arm_rows: float | None
    """The rows after which the arm's mean curve first reaches the goal."""
    factor: float | None
    """`baseline_rows / arm_rows`."""
    factor_low: float | None
    factor_high: float | None
    rows_saved: float | None
    rows_saved_low: float | None
    rows_saved_high: float | None
    baseline_rows_to_goal: float
    """When the baseline itself first reached the goal. Far below `baseline_rows`, it ran on without learning."""


@dataclass(frozen=True)
class Mean:
    """A row of `means.csv`: a column of `rounds.csv` in an arm's last rounds, over the seeds that have it."""

    arm: str
    measure: str
    seeds: int
    mean: float
    standard_error: float | None

    def __str__(self) -> str:
        mean = f"{self.mean:,.0f}" if self.mean >= 1000 else f"{self.mean:.3g}"
        return f"{mean} +/- {self.standard_error:.2g}" if self.standard_error else mean


@dataclass(frozen=True)
class Comparison:
    campaigns: Mapping[str, Mapping[int, Sequence[Round]]]
    """The rows of `rounds.csv`, by arm and seed."""
    metric: str
    histories: Mapping[str, Mapping[int, History]] = field(default_factory=dict)

    @property
    def seeds(self) -> int:
        return len(next(iter(self.campaigns.values())))

    def curve(self, arm: str) -> MeanCurve:
        return MeanCurve.of(list(self.campaigns[arm].values()), self.metric)

    def saving(self, arm: str, baseline: str) -> Saving:
        theirs = self.curve(baseline)
        goal, spent = theirs.error[:, -1], theirs.rows[:, -1]
        needed = self.curve(arm).rows_to_reach(goal)
        return Saving(
            arm,
            baseline,
            float(goal[0]),
            float(spent[0]),
            _finite(needed[0]),
            *self._with_interval(np.where(np.isinf(needed), -np.inf, spent / needed)),
            *self._with_interval(spent - needed),
            float(theirs.rows_to_reach(goal)[0]),
        )

    def savings(self) -> list[Saving]:
        return list(itertools.starmap(self.saving, itertools.permutations(self.campaigns, 2)))

    def means(self) -> list[Mean]:
        found = []
        for arm, campaigns in self.campaigns.items():
            for measure in MEASURES:
                values = [value for rounds in campaigns.values() if (value := rounds[-1].get(measure)) is not None]
                if values:
                    error = float(np.std(values, ddof=1) / len(values) ** 0.5) if len(values) > 1 else None
                    found.append(Mean(arm, measure, len(values), float(np.mean(values)), error))
        return found

    def _table(self) -> list[str]:
        cells = {(mean.arm, mean.measure): str(mean) for mean in self.means()}
        measures = list(dict.fromkeys(measure for _, measure in cells))
        rows = [["arm", *measures], *([arm, *(cells.get((arm, m), "") for m in measures)] for arm in self.campaigns)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    def _with_interval(self, estimates: np.ndarray) -> tuple[float | None, float | None, float | None]:
        if self.seeds == 1:
            return _finite(estimates[0]), None, None
        low, high = np.quantile(estimates[1:], INTERVAL, method="inverted_cdf")
        return _finite(estimates[0]), _finite(low), _finite(high)

    def __str__(self) -> str:
        lines = ["The last round's means, with their standard errors:", *self._table(), ""]
        lines += [f"Mean {self.metric} over {counted(self.seeds, 'seed')}:"]
        for baseline in self.campaigns:
            curve = self.curve(baseline)
            lines.append(f"{baseline} ends at {curve.error[0, -1]:.3g} after {curve.rows[0, -1]:,.0f} rows.")
            lines += [f"  {self._sentence(self.saving(arm, baseline))}" for arm in self.campaigns if arm != baseline]
        return "\n".join(lines)

    def _sentence(self, saving: Saving) -> str:
        if saving.factor is None:
            return f"{saving.arm} does not get there."
        low, high = (f"{end:.2f}x" if end else "never" for end in (saving.factor_low, saving.factor_high))
        interval = f" (95% interval: {low} to {high})" if self.seeds > 1 else ""
        return f"{saving.arm} gets there in {saving.arm_rows:,.0f} rows: it saves {saving.factor:.2f}x{interval}."


def _finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None
