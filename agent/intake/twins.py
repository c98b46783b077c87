"""Which new rows are rows that an experiment already holds: by their numbers, or else by their sample ids."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from biols.agent.intake.likeness import Differences, Pairs, Profile, set_alike


@dataclass(frozen=True)
class Twins:
    by_numbers: Pairs
    """The readout is the same, up to rounding and gaps. The set values may have been corrected."""
    by_id: Pairs
    ids_hold: bool
    """The ids say which of the other rows are new: both sides have them, and they were not dealt out anew."""

    @classmethod
    def of(cls, new: Profile, held: Profile, skipped: Collection[int] = ()) -> Self:
        """`skipped` are new rows that are known to belong elsewhere."""
        has_ids = any(held.ids) and all(new.ids)
        rows, known = [row for row in range(len(new)) if row not in skipped], set(held.ids)
        exact = _equal(new.prints, rows, held.prints, range(len(held)))
        same, reset = _rounded(new, rows, held, exact)
        by_numbers = exact | same
        if new.is_coarse or held.is_coarse or not _surely_more(len(by_numbers), new.chance_pairs(held, set_alike=True)):
            ids_decide = has_ids and (len(by_numbers) < len(rows) or not known.issuperset(new.ids))
            by_numbers = {} if ids_decide or not _is_repeat(by_numbers, new, held) else by_numbers
        reset = {row: at for row, at in reset.items() if not has_ids or new.ids[row] in known}
        is_most = 2 * (len(by_numbers) + len(reset)) > min(len(rows), len(held))
        by_numbers |= {row: at for row, at in reset.items() if is_most or _is_singular(new, row, held)}
        renumbered = sum(
            new.ids[row] != held.ids[at] for row, at in by_numbers.items() if new.ids[row] and held.ids[at]
        )
        if 2 * renumbered > len(by_numbers):
            return cls(by_numbers, {}, False)
        claimed = set(by_numbers.values())
        with_id = [row for row in rows if new.ids[row] and row not in by_numbers]
        by_id = _equal(new.ids, with_id, held.ids, (at for at in range(len(held)) if at not in claimed))
        return cls(by_numbers, by_id, has_ids)

    @property
    def pairs(self) -> Pairs:
        return self.by_numbers | self.by_id


def edited_rows(new: Profile, held: Profile, twins: Twins, skipped: Collection[int] = ()) -> set[int]:
    """Rows without a twin or an id that look like held ones with a cell or a column changed, if most such rows do."""
    pairs = twins.pairs
    left = len(new) - len(pairs) - len(skipped)
    if twins.ids_hold or not left or new.rows.x.ndim == 4:
        return set()
    claimed, (rows, at) = set(pairs.values()), new.sketch.edited(held.sketch)
    found = {row for row, old in zip(rows.tolist(), at.tolist(), strict=True) if old not in claimed}
    found = found.difference(pairs, skipped)
    return found if 2 * len(found) > min(left, len(held) - len(pairs)) else set()


def _equal(new: Sequence[Hashable], rows: Iterable[int], held: Sequence[Hashable], free: Iterable[int]) -> Pairs:
    """Rows with one key are paired in turn."""
    waiting = defaultdict(list)
    for at in reversed(list(free)):
        waiting[held[at]].append(at)
    return {row: waiting[new[row]].pop() for row in rows if waiting.get(new[row])}


def _rounded(new: Profile, rows: list[int], held: Profile, exact: Pairs) -> tuple[Pairs, Pairs]:
    """Further pairs whose readouts agree: those that were set alike, and those that were not."""
    if len(exact) == min(len(rows), len(held)):
        return {}, {}
    free_rows, free_held = set(rows).difference(exact), set(range(len(held))).difference(exact.values())
    equal = _equal(new.readout_prints, sorted(free_rows), held.readout_prints, sorted(free_held))
    near = zip(*(side.tolist() for side in new.sketch.near(held.sketch)), strict=True)
    likely = [(row, at) for row, at in dict.fromkeys([*equal.items(), *near]) if row in free_rows and at in free_held]
    ours, theirs = np.array(likely, dtype=np.int64).reshape(-1, 2).T
    agreeing = ~Differences.of(new.x, ours, held.x, theirs).beyond_digits
    alike = set_alike(new, ours, held, theirs)
    same: Pairs = {}
    reset: Pairs = {}
    ours_seen, theirs_seen = Counter(new.readout_prints), Counter(held.readout_prints)
    for found, wanted in ((same, agreeing & alike), (reset, agreeing & ~alike)):
        for row, at in zip(ours[wanted].tolist(), theirs[wanted].tolist(), strict=True):
            is_alone = ours_seen[new.readout_prints[row]] == theirs_seen[held.readout_prints[at]] == 1
            if row in free_rows and at in free_held and (found is same or is_alone):
                found[row] = at
                free_rows.remove(row)
                free_held.remove(at)
    count = len(exact) + len(same) + len(reset)
    is_whole = len(exact) + len(same) == len(rows) == len(held) > 1
    return (same, reset) if is_whole or _surely_more(count, new.chance_pairs(held)) else ({}, {})


def _is_singular(new: Profile, row: int, held: Profile) -> bool:
    """Whether this readout alone proves a twin. A blank or saturated one comes about under many set values."""
    has_pattern = new.rows.x.ndim == 2 and len(set(new.sketch.cells[row, ~new.sketch.is_gap[row]])) > 1
    return has_pattern and _surely_more(1, new.chance_pairs(held))


def _surely_more(found: int, by_chance: float) -> bool:
    """A generous margin, since correlated columns agree more often than independent ones."""
    return found > min(100 * by_chance, 3 * by_chance + 5)


def _is_repeat(pairs: Pairs, new: Profile, held: Profile) -> bool:
    """Whether coarse rows were told twice: one side has all of the other, or most of it in rows that never repeat."""
    fewest, seen = min(len(new), len(held)), Counter(held.prints) | Counter(new.prints)
    alone = sum(seen[held.prints[at]] == 1 for at in pairs.values())
    return len(pairs) == fewest or (2 * alone > fewest and _surely_more(alone, new.chance_pairs(held, set_alike=True)))
