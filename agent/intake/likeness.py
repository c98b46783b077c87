"""Comparing the numbers of rows, up to rounding and beyond chance. Where a row came from does not count."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from biols.agent.intake.rounding import Numbers, zeroed
from biols.dataset import Dataset, evenly, name_key

Pairs = dict[int, int]
"""For some of the new rows, the number of a held row; no held row is named twice."""

_PROBES, _SEARCHED, _NEIGHBOURS = 16, 6, 4
_SEARCHED_BESIDE_GAPS = 3
"""Fewer, since each choice of measured probes needs a search of its own."""
_MOST_CHANCE = 0.01
_BLOCK = 2**21


def fingerprints(rows: Dataset) -> list[bytes]:
    """A digest of each row's numbers."""
    return [hashlib.blake2b(print_, digest_size=16).digest() for print_ in Profile(rows, np.arange(0)).prints]


def probe_columns(*tables: Dataset) -> np.ndarray:
    """A few readout columns that tell rows apart, the best first."""
    flat = [table.x.reshape(len(table), -1) for table in tables]
    columns = np.random.default_rng(0).permutation(evenly(np.arange(flat[0].shape[1]), 256))
    sample = np.sort(np.concatenate([np.asarray(evenly(x, 100))[:, columns] for x in flat]), axis=0)
    distinct = (sample[1:] > sample[:-1]).sum(axis=0)
    return columns[np.argsort(-distinct, kind="stable")[:_PROBES]]


@dataclass(frozen=True)
class Sketch:
    """The probe columns of rows, in which likely pairs are looked for. All are `(n, probes)`."""

    cells: np.ndarray
    """Zero at a gap."""
    is_gap: np.ndarray
    chance: np.ndarray
    """That another row has a number which agrees."""
    error: np.ndarray
    """How far rounding may have moved each."""
    measured: np.ndarray
    """No gap, and not simply the value that was set, as that of a variable which is observed directly may be."""
    telling: np.ndarray
    """Measured, alone in its column, and of so many digits that another row is unlikely to have it."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def agree(self, rows: np.ndarray, held: "Sketch", at: np.ndarray) -> np.ndarray:
        """A gap agrees with anything, since it may be filled later."""
        is_close = np.abs(self.cells[rows] - held.cells[at]) <= np.maximum(self.error[rows], held.error[at])
        return is_close | self.is_gap[rows] | held.is_gap[at]

    def near(self, held: "Sketch") -> tuple[np.ndarray, np.ndarray]:
        """The new and the held rows that agree in every probe, the closest first.

        Rows whose gaps differ must agree in so much else that no two unrelated rows would.
        """
        unit = np.maximum(self.error.max(axis=0), held.error.max(axis=0)) + 1e-100
        ours, theirs = self.cells / unit, held.cells / unit
        found = [_neighbours(ours[:, :_SEARCHED], theirs[:, :_SEARCHED])]
        found += _beside_gaps(ours, self.is_gap, theirs)
        found += [pairs[::-1] for pairs in _beside_gaps(theirs, held.is_gap, ours)]
        rows, at = np.concatenate(found, axis=1)
        in_both = self.measured[rows] & held.measured[at]
        chance = np.maximum(self.chance[rows], held.chance[at]).prod(axis=1, where=in_both)
        is_beyond_chance = chance * len(ours) * len(theirs) < _MOST_CHANCE
        has_same_gaps = (self.is_gap[rows] == held.is_gap[at]).all(axis=1)
        agreeing = self.agree(rows, held, at).all(axis=1) & (has_same_gaps | is_beyond_chance)
        return rows[agreeing], at[agreeing]

    def edited(self, held: "Sketch") -> tuple[np.ndarray, np.ndarray]:
        """The new and the held rows that have most of their telling numbers in common."""
        found = []
        for column, old in zip(self.cells.T[:3], held.cells.T[:3], strict=True):
            order = column.argsort()
            rows = order[np.searchsorted(column[order][:-1] / 2 + column[order][1:] / 2, old)]
            at = np.arange(len(old))
            shared = (self.agree(rows, held, at) & self.telling[rows] & held.telling).sum(axis=1)
            compared = (~self.is_gap[rows] & ~held.is_gap).sum(axis=1)
            found.append(np.stack([rows, at])[:, (shared > 1) & (2 * shared > compared)])
        rows, at = np.concatenate(found, axis=1)
        return rows, at


class Profile:
    """What comparing a set of rows takes, each part worked out once."""

    def __init__(self, rows: Dataset, probes: np.ndarray) -> None:
        self.rows, self._probes = rows, probes
        self.x = Numbers.of_readout(rows.x)
        self.values = Numbers(rows.values)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def readout_prints(self) -> list[bytes]:
        """A digest of each readout, whatever its dtype."""
        return list(map(_digest, self.x.cells))

    @cached_property
    def prints(self) -> list[bytes]:
        return list(map(bytes.__add__, self.readout_prints, self._setting_prints))

    @cached_property
    def is_coarse(self) -> bool:
        """Readouts that repeat within one file, such as small counts, also agree between files by chance."""
        return len(set(self.prints)) < len(self)

    @cached_property
    def ids(self) -> list[str]:
        return list(map(name_key, self.rows.sample.tolist()))

    @cached_property
    def sketch(self) -> Sketch:
        numbers = self._probed
        cells, is_gap = zeroed(numbers.cells), ~np.isfinite(numbers.cells)
        error = numbers.display_error(cells) + numbers.float_error(cells)
        measured = ~is_gap
        for values in self.rows.values.T[self.rows.targets.any(axis=0)]:
            measured &= ~(np.abs(cells - values[:, None]) <= error)
        alone = np.stack([_is_alone(column) for column in cells.T], axis=1)
        telling = measured & alone & (cells != 0) & (1000 * error < numbers.spread)
        chance = np.where(alone, (error + 1e-100) / (error + 1e-100 + numbers.spread), 1.0)
        return Sketch(cells, is_gap, chance, error, measured, telling)

    def chance_pairs(self, held: "Profile", *, set_alike: bool = False) -> float:
        """About how many pairs of unrelated rows would agree in every probe, and if asked, in their set values."""
        pairs = len(self) * len(held)
        if set_alike:
            ours, theirs = Counter(self._setting_prints), Counter(held._setting_prints)
            pairs = max(1, sum(count * theirs[setting] for setting, count in ours.items()))
        error = np.maximum(*(np.median(side.sketch.error, axis=0) for side in (self, held))) + 1e-100
        spread = np.maximum(self._probed.spread, held._probed.spread)
        both_gaps = self.sketch.is_gap.mean(axis=0) * held.sketch.is_gap.mean(axis=0)
        return pairs * float(np.prod(both_gaps + (1 - both_gaps) * error / (error + spread)))

    @cached_property
    def _setting_prints(self) -> list[bytes]:
        """A digest of each row's targets and values, to the digits that every format keeps."""
        values = self.rows.values
        with np.errstate(over="ignore"):
            settings = np.hstack([np.nan_to_num(values), np.isnan(values), self.rows.targets]).astype(np.float32) + 0
        return [hashlib.blake2b(setting.tobytes(), digest_size=8).digest() for setting in settings]

    @cached_property
    def _probed(self) -> Numbers:
        return Numbers(self.x.cells[:, self._probes].astype(np.float64))


@dataclass(frozen=True)
class Differences:
    """Which pairs of rows differ; each is `(k,)`. Numbers are compared in the cells where both have one."""

    in_gaps: np.ndarray
    beyond_floats: np.ndarray
    beyond_new_digits: np.ndarray
    """The new numbers are not just the held ones, rounded."""
    beyond_digits: np.ndarray
    """Neither are the held ones just the new ones, rounded."""

    @classmethod
    def of(cls, new: Numbers, rows: np.ndarray, held: Numbers, at: np.ndarray) -> Self:
        found = np.zeros((4, len(rows)), dtype=bool)
        for block in _blocks(len(rows), new.cells.shape[1]):
            ours, theirs = new.cells[rows[block]].astype(np.float64), held.cells[at[block]].astype(np.float64)
            if (is_gap := ~np.isfinite(ours) | ~np.isfinite(theirs)).any():
                found[0, block] = (is_gap & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))).any(axis=1)
                ours[is_gap] = theirs[is_gap] = 0
            if (ours != theirs).any():
                distance = np.abs(ours - theirs) - np.minimum(new.float_error(ours), held.float_error(theirs))
                rounding = new.display_error(ours)
                for beyond, reach in zip(
                    found[1:], (0, rounding, np.maximum(rounding, held.display_error(theirs))), strict=True
                ):
                    beyond[block] |= (distance > reach).any(axis=1)
        return cls(*found)


def indices(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    return np.fromiter(pairs, np.int64, len(pairs)), np.fromiter(pairs.values(), np.int64, len(pairs))


def set_alike(new: Profile, rows: np.ndarray, held: Profile, at: np.ndarray) -> np.ndarray:
    """Which pairs have the same targets and, up to rounding, the same values."""
    same_targets = (new.rows.targets[rows] == held.rows.targets[at]).all(axis=1)
    values = Differences.of(new.values, rows, held.values, at)
    return same_targets & ~values.in_gaps & ~values.beyond_digits


def resemble(new: Profile, held: Profile, pairs: Pairs) -> bool:
    """A correction leaves most numbers as they were, and a second measurement no more than another row has.

    Zeros and gaps prove nothing, and neither do pixels, of which pictures share many.
    """
    rows, at = indices(pairs)
    if new.rows.x.ndim == 4:
        return 2 * sum(new.readout_prints[row] == held.readout_prints[old] for row, old in pairs.items()) > len(pairs)

    def share(others: np.ndarray) -> float:
        counted = new.sketch.measured[rows] & ((new.sketch.cells[rows] != 0) | (held.sketch.cells[others] != 0))
        counted &= ~held.sketch.is_gap[others]
        return float(new.sketch.agree(rows, held.sketch, others)[counted].mean()) if counted.any() else 1.0

    chance = share((at + 1) % len(held)) if len(held) > 1 else 0.0
    return share(at) >= max(0.5, chance + 0.4 * (1 - chance))


def _neighbours(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """`(2, k)` rows of each that differ by at most 1 in every column, the closest first."""
    from scipy.spatial import KDTree  # slow to import

    points, first, kinds = np.unique(ours, axis=0, return_index=True, return_inverse=True)
    tree = KDTree(points)  # one of equal points could not split
    distances, found = tree.query(theirs, k=_NEIGHBOURS, p=np.inf, distance_upper_bound=1.001)
    at, rank = np.nonzero(np.isfinite(distances))
    closest = np.argsort(distances[at, rank], kind="stable")
    at, kind = at[closest], found[at, rank][closest]
    members = np.argsort(kinds.ravel(), kind="stable")
    counts = np.bincount(kinds.ravel(), minlength=len(first))
    turns = np.minimum(np.arange(_NEIGHBOURS), counts[kind, None] - 1)
    return np.stack([members[(counts.cumsum() - counts)[kind, None] + turns].ravel(), at.repeat(_NEIGHBOURS)])


def _beside_gaps(ours: np.ndarray, is_gap: np.ndarray, theirs: np.ndarray) -> Iterator[np.ndarray]:
    """The `_neighbours` of our rows that have gaps, in the first few columns that each has measured."""
    rows = np.flatnonzero(is_gap.any(axis=1) & ~is_gap.all(axis=1))
    searched = ~is_gap[rows] & ((~is_gap[rows]).cumsum(axis=1) <= _SEARCHED_BESIDE_GAPS)
    for columns in np.unique(searched, axis=0):
        alike = rows[(searched == columns).all(axis=1)]
        found, at = _neighbours(ours[alike][:, columns], theirs[:, columns])
        yield np.stack([alike[found], at])


def _digest(readout: np.ndarray) -> bytes:
    numbers = readout.astype(np.float64) + 0.0  # adding zero makes -0.0 equal 0.0
    numbers[np.isnan(numbers)] = np.nan  # of which there are many bit patterns
    return hashlib.blake2b(numbers.tobytes(), digest_size=16).digest()


def _is_alone(column: np.ndarray) -> np.ndarray:
    _, kinds, counts = np.unique(column, return_inverse=True, return_counts=True)
    return counts[kinds] == 1


def _blocks(rows: int, width: int) -> Iterator[slice]:
    size = max(1, _BLOCK // width)
    return (slice(start, start + size) for start in range(0, rows, size))
