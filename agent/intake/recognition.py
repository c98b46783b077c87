"""Which experiments already hold the rows of a file, whatever their labels say."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from biols.agent.intake.likeness import Pairs, Profile, Sketch, indices, probe_columns, resemble, set_alike
from biols.agent.intake.twins import Twins, edited_rows
from biols.dataset import Dataset

_POSITION = re.compile(r"[a-z]?[\d.]{1,5}")
"""A row number or a well, which the next file may use for another sample."""


class Recogniser:
    """Call `survey` for each file, and then `owners` for each of its groups of rows."""

    def __init__(self, first: Dataset) -> None:
        self._probes = probe_columns(first)
        self._held: dict[str, Profile] = {}
        self._candidates: dict[str, set[str]] = {}
        self._reuses_ids = False

    def survey(self, data: Dataset, held: Mapping[str, Dataset]) -> None:
        """Find, in one pass, the experiments that each group is worth comparing with. `held` is in order of right."""
        self._held = {id: self._profile(id, rows) for id, rows in held.items() if rows.x.shape[1:] == data.x.shape[1:]}
        self._candidates, self._reuses_ids = defaultdict(set), False
        if not self._held:
            return
        new, groups = Profile(data, self._probes), data.experiment.tolist()
        by_print, row_of = defaultdict(set), {id: row for row, id in enumerate(new.ids) if id}
        for print_, group in zip(new.readout_prints, groups, strict=True):
            by_print[print_].add(group)
        by_id_alone: set[tuple[str, str]] = set()
        for id, old in self._held.items():
            named = {row_of[key]: at for at, key in enumerate(old.ids) if key in row_of} if row_of else {}
            rows, at = indices(named)
            self._reuses_ids = self._reuses_ids or (bool(named) and not set_alike(new, rows, old, at).all())
            equal = (by_print[print_] for print_ in by_print.keys() & old.readout_prints)
            alike = rows[new.sketch.agree(rows, old.sketch, at).mean(axis=1) >= 0.5]
            for group in {groups[row] for row in alike.tolist()}.union(*equal):
                self._candidates[group].add(id)
            by_id_alone.update((groups[row], id) for row in named)
        for group, id in () if self._reuses_ids else by_id_alone:
            self._candidates[group].add(id)
        ids, sketch = list(self._held), Sketch.joined([old.sketch for old in self._held.values()])
        owner = np.repeat(np.arange(len(ids)), list(map(len, self._held.values())))
        for rows, at in (new.sketch.near(sketch), new.sketch.edited(sketch)):
            for row, number in zip(rows.tolist(), owner[at].tolist(), strict=True):
                self._candidates[groups[row]].add(ids[number])

    def owners(self, group: Dataset, named: str | None) -> dict[str, list[int]]:
        """The experiments that hold some of these rows, each with those rows. One that the label names comes first."""
        candidates = self._candidates.get(str(group.experiment[0]), set())
        if not candidates - {named}:
            return {}
        new, found, by_id_alone = Profile(group, self._probes), {}, []
        taken: set[int] = set()
        for id in sorted((id for id in self._held if id in candidates), key=lambda id: id != named):
            if len(taken) == len(group):
                break
            held = self._held[id]
            if named not in (None, id) and held.is_coarse:  # too weak a likeness to overrule a label
                continue
            twins = Twins.of(new, held, taken)
            rows = set(twins.by_numbers)
            if twins.by_id and (id == named or len(rows) >= len(twins.by_id) or resemble(new, held, twins.by_id)):
                rows.update(twins.by_id)
            elif twins.by_id and not group.labelled[0] and self._names_samples(new, held, twins.by_id):
                by_id_alone.append((id, twins.by_id))
            if not group.labelled[0]:
                rows.update(edited_rows(new, held, twins, taken))
            if rows:
                found[id] = sorted(rows)
                taken.update(rows)
        for id, pairs in by_id_alone:
            if rows := pairs.keys() - taken:
                found[id] = sorted(rows.union(found.get(id, ())))
                taken.update(rows)
        return found

    def _names_samples(self, new: Profile, held: Profile, pairs: Pairs) -> bool:
        """Whether ids that come with wholly different readouts still mean the samples that had them before."""
        if self._reuses_ids:
            return False
        are_positions = all(_POSITION.fullmatch(new.ids[row]) for row in pairs)
        return not are_positions or len(new) == len(pairs) <= len(held) / 2

    def _profile(self, id: str, rows: Dataset) -> Profile:
        return self._held[id] if id in self._held and self._held[id].rows is rows else Profile(rows, self._probes)
