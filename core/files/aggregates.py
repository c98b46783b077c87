"""Rows whose numbers are a mean, a sum or the like of the rows next to them, too exactly for chance.

A cell agrees with a statistic if rounding explains the difference. The chance that a measurement comes as close is
about that difference over the column's spread, and these chances are multiplied over the columns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from biols.dataset import evenly

_MOST_TOGETHER = 8
"""As many rows as pandas' `describe` gives."""
_CHANCE = 1e-4
"""The share of tables that may lose a measurement which agrees by accident."""
_CHANCE_IF_EXPECTED = 1e-2
"""The same, for rows whose label stands out, or that lie next to a sure statistic."""
_MOST_LABELLED = 1000


@dataclass(frozen=True)
class Readings:
    """Columns are fetched one at a time, since the first nearly always shows that there is nothing to find."""

    column: Callable[[int], np.ndarray]
    width: int
    labelled: np.ndarray
    """`(n,)` booleans: the row says that it is a summary."""
    stands_out: np.ndarray
    """`(n,)` booleans: the row's label hints at a summary, or it lacks the label that others have."""

    def columns(self) -> Iterator[np.ndarray]:
        return map(self.column, range(self.width))

    def allowed_chance(self, *, tests: int) -> np.ndarray:
        return np.where(self.stands_out, _CHANCE_IF_EXPECTED / max(self.stands_out.sum(), 1), _CHANCE / tests)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def aggregate_rows(readings: Readings, groupings: Sequence[np.ndarray]) -> np.ndarray:
    """A mask of the statistics under each group, and under or above the whole table.

    A grouping is a mask of the rows that start a group.
    """
    count = len(readings.labelled)
    found = np.zeros(count, dtype=bool)

    def examine(start: int, end: int, beside: range, allowed: np.ndarray) -> None:
        group = start + np.flatnonzero(~(found[start:end] | readings.labelled[start:end]))
        if len(group) >= 2:
            found[_statistics_beside(readings, group, np.array(beside), allowed)] = True

    allowed = readings.allowed_chance(tests=count)
    for start, end in _likely_groups(readings, groupings, allowed):
        examine(start, end, range(end, min(end + _MOST_TOGETHER, count)), allowed)
    allowed = readings.allowed_chance(tests=2 * _MOST_TOGETHER)
    for size in range(min(_MOST_TOGETHER, count - 2), 0, -1):
        examine(0, count - size, range(count - size, count), allowed)
        examine(size, count, range(size - 1, -1, -1), allowed)
    return found


def _likely_groups(readings: Readings, groupings: Sequence[np.ndarray], allowed: np.ndarray) -> list[list[int]]:
    """A quick screen of all rows: spans from a group's start up to a labelled row, or one like their sum or mean."""
    rows = np.arange(len(allowed))
    distinct = {starts.tobytes(): starts for starts in groupings}.values()
    start = np.concatenate([np.maximum.accumulate(np.where(starts, rows, 0))[:-1] for starts in distinct])
    end = np.tile(rows[1:], len(distinct))
    spans = np.stack([start, end])[:, end - start >= 2]
    likely = [spans[:, np.isin(spans[1], np.flatnonzero(readings.labelled)[:_MOST_LABELLED])]]

    start, end = np.tile(spans, 2)
    is_sum = np.arange(len(end)) < spans.shape[1]  # the others are means
    chance = np.ones(len(end))
    for column in readings.columns():
        known, step = np.nan_to_num(column), _step(column)
        sums, shown = np.append(0, known.cumsum()), _last_digit(column, zero=step)[end]
        counts = np.append(0, (~np.isnan(column)).cumsum())
        divisor = np.where(is_sum, 1, counts[end] - counts[start])
        miss = np.abs(column[end] - (sums[end] - sums[start]) / divisor)
        kept = ~(miss > _rounding(column[end], shown) + step * np.sqrt(end - start) / divisor)
        start, end, is_sum = start[kept], end[kept], is_sum[kept]
        chance = chance[kept] * _by_accident(miss[kept], shown[kept], _spread(column))
        if not len(end):
            break
    likely.append(np.stack([start, end])[:, chance <= allowed[end]])
    return np.unique(np.hstack(likely), axis=1).T.tolist()


def _statistics_beside(readings: Readings, group: np.ndarray, rows: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The first of `rows`, for as long as each is a statistic of the group, if one of them is surely so."""
    labelled = readings.labelled[rows]
    agrees, chance = np.ones((len(rows), 1), dtype=bool), np.ones((len(rows), 1))  # by row and statistic
    is_telling = np.zeros(1, dtype=bool)
    is_copy = np.ones((len(rows), len(group)), dtype=bool)
    first = None
    for column in readings.columns():
        every, cells = column[group], column[rows, None]
        numbers = every[~np.isnan(every)]  # a spreadsheet's statistics pass over gaps
        if len(numbers) < 2:
            continue
        step = _step(numbers)
        statistics, steps_off, is_telling = _statistics(numbers)
        shown, miss = _last_digit(cells, zero=step), np.abs(cells - statistics)
        agrees = agrees & (np.isnan(cells) | (miss <= _rounding(cells, shown) + step * steps_off))
        if not agrees[0].any() and not labelled[0]:
            return rows[:0]
        is_copy &= (every == cells) | np.isnan(every) | np.isnan(cells)
        if first is not None and _follows(every, first):
            continue
        first = every if first is None and numbers.std() else first
        ties = (np.sum(np.abs(numbers - cells) <= shown / 2, axis=1, keepdims=True) - 1) / len(numbers)
        chance = chance * np.maximum(_by_accident(miss, shown, numbers.std()), ties)

    cells = np.stack([column[rows] for column in readings.columns()], axis=1)
    is_level = np.fmin.reduce(cells, axis=1) == np.fmax.reduce(cells, axis=1)
    is_flat = is_level & (readings.width > 1)  # as a reference of all 0 or all 1 is
    is_rare = (agrees & is_telling & (chance <= allowed[rows, None])).any(axis=1)
    is_statistic = agrees.any(axis=1) & is_telling.any()
    is_sure = (is_rare & ~is_flat & ~is_copy.any(axis=1)) | (labelled & is_statistic & ~np.isnan(cells).all(axis=1))
    is_likely = (agrees & (chance <= _CHANCE_IF_EXPECTED)).any(axis=1) | (is_statistic & readings.stands_out[rows])
    is_count = (cells == [np.count_nonzero(~np.isnan(column[group])) for column in readings.columns()]).all(axis=1)
    goes_on = np.logical_and.accumulate(labelled | is_likely | is_count)
    return rows[goes_on & is_statistic] if (goes_on & is_sure).any() else rows[:0]


def _follows(numbers: np.ndarray, other: np.ndarray) -> bool:
    """A linear function of another column, up to rounding, agrees whenever that one does and so proves nothing more."""
    both = ~np.isnan(numbers + other)
    if both.sum() < 2:
        return False
    numbers, other = numbers[both], other[both]
    slope = np.cov(numbers, other)[0, 1] / other.var(ddof=1)
    return bool((numbers - slope * other).std() <= (_step(numbers) + abs(slope) * _step(other)) / 2)


def _statistics(numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each statistic; how many steps the numbers' own rounding can move it; and whether it is evidence by itself."""
    count, mean, deviation = len(numbers), numbers.mean(), numbers.std(ddof=1)
    least, lower, median, upper, most = np.percentile(numbers, [0, 25, 50, 75, 100])
    root = np.sqrt(count)
    variation = deviation / mean
    table = [
        (mean * count, root, True),
        (mean, 1 / root, True),
        (median, 0.5, True),
        (deviation, 1 / root, True),
        (deviation * np.sqrt(1 - 1 / count), 1 / root, True),
        (deviation / root, 1 / count, True),
        (deviation**2, 2 * deviation / root, True),
        *((statistic, 0, False) for statistic in (count, variation, 100 * variation)),
        *((statistic, 0.5, False) for statistic in (least, lower, upper, most)),
    ]
    return tuple(map(np.array, zip(*table, strict=True)))


def _last_digit(numbers: np.ndarray, *, zero: float) -> np.ndarray:
    """The place of each number's last digit that is not 0, such as 0.01 for 3.25, to at most nine digits."""
    finest = 10 ** (np.floor(np.log10(np.abs(numbers))) - 8)
    digits = np.nan_to_num(np.rint(numbers / finest)).astype(np.int64)
    zeros = sum(digits % 10**power == 0 for power in range(1, 9))
    return np.where(numbers == 0, zero, finest * 10.0**zeros)


def _step(numbers: np.ndarray) -> float:
    """What a column was rounded to."""
    places = _last_digit(evenly(numbers, 100), zero=np.nan)
    return float(np.nan_to_num(np.fmin.reduce(places)))


def _spread(column: np.ndarray) -> float:
    numbers = column[~np.isnan(column)]
    return float(numbers.std()) if len(numbers) else 0.0


def _rounding(cells: np.ndarray, shown: np.ndarray) -> np.ndarray:
    return shown / 2 + 1e-6 * np.abs(cells)  # the second term is for arithmetic in single precision


def _by_accident(miss: np.ndarray, shown: np.ndarray, spread: float) -> np.ndarray:
    return np.fmin(np.maximum(miss, shown / 2) / spread, 1)
