"""Which experiment incoming rows belong to, and what to say about them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

import numpy as np

from biols.agent.intake.likeness import fingerprints
from biols.agent.intake.merging import combine, is_same
from biols.agent.intake.recognition import Recogniser
from biols.agent.results.wording import counted
from biols.agent.store.columns import Columns
from biols.agent.store.folder import Store
from biols.agent.store.record import Record
from biols.agent.store.rows import row_numbers, taken
from biols.dataset import Dataset, name_key
from biols.design import Experiment
from biols.errors import InputError
from biols.files import sample_ids


@dataclass(frozen=True)
class Receipt:
    """What `tell` did with one experiment's rows."""

    id: str
    added: int
    corrected: int
    message: str

    @property
    def changed(self) -> bool:
        return bool(self.added or self.corrected)


def unused_id(taken_keys: Container[str], candidates: Iterable[str]) -> str:
    return next(candidate for candidate in candidates if name_key(candidate) not in taken_keys)


def targets_of(rows: Dataset) -> tuple[str, ...]:
    return tuple(rows.names[index] for index in np.flatnonzero(rows.targets.any(axis=0)))


class Intake:
    """Takes in one `tell`, file by file. It writes nothing: `changed` holds the new rows of each experiment."""

    def __init__(self, record: Record, store: Store, columns: Columns) -> None:
        self._record, self._store, self._columns, self._pending = record, store, columns, record.pending
        self._known = {experiment.id: experiment for experiment in record.experiments}
        self._ids = {name_key(id): id for id in self._known}
        self._new_ids = (f"data{number:03}" for number in itertools.count(1))
        self._no_rows = Dataset.empty(record.names)
        self._recogniser: Recogniser | None = None
        self.changed: dict[str, Dataset] = {}
        self.receipts: list[Receipt] = []

    def take(self, data: Dataset, source: str) -> None:
        earlier = next(iter(self.changed), None) or next((told.id for told in self._record.told), None)
        try:
            data = data.with_variables(self._record.names)
            if earlier:
                self._columns.in_use(self._held(earlier)).check_compatible(self._columns.in_use(data))
            data = self._relabelled(data)
            for id, numbers in self._destinations(data, from_file=bool(source)).items():
                self._take_rows(id, taken(data, numbers), from_file=bool(source))
        except InputError as error:
            raise InputError(f"{source}: {error}" if source else str(error)) from error

    def _destinations(self, data: Dataset, *, from_file: bool) -> dict[str, np.ndarray]:
        """The rows for each experiment. All are placed before any is merged: a file never repeats itself."""
        groups, data = row_numbers(data), self._columns.in_use(data)
        self._recogniser = recogniser = self._recogniser or Recogniser(data)
        recogniser.survey(data, self._comparable(groups, from_file=from_file))
        found: dict[str, list[np.ndarray]] = defaultdict(list)
        for numbers in groups.values():
            rows = taken(data, numbers)
            label = str(rows.experiment[0]) if rows.labelled[0] else ""
            id = self._named(label, rows)
            owners = recogniser.owners(rows, id)
            if id and self._is_asked(id):
                self._refuse_told_as_another(id, owners, len(rows))
                owners = {}
            for owner, own in owners.items():
                found[owner].append(numbers[own])
            rest = np.delete(numbers, [row for own in owners.values() for row in own])
            if len(rest):
                id = id or self._continued(owners, rows) or self._awaited(rows, found, in_part=not label)
                found[id or self._new_id(label)].append(rest)
        return {id: np.sort(np.concatenate(parts)) for id, parts in found.items()}

    def _comparable(self, labels: Iterable[str], *, from_file: bool) -> dict[str, Dataset]:
        """The rows that might be told again, those in use first. The closed loop's answers never are."""
        ids = [
            id for id in dict.fromkeys([*self._known, *self.changed]) if id in self.changed or self._known[id].versions
        ]
        if all(map(self._is_asked, labels)):
            ids = [id for id in ids if from_file and not self._is_asked(id) and not self._is_withdrawn(id)]
        return {id: self._columns.in_use(self._held(id)) for id in sorted(ids, key=self._is_withdrawn)}

    def _refuse_told_as_another(self, id: str, owners: dict[str, list[int]], count: int) -> None:
        for owner, rows in owners.items():
            if not self._is_asked(owner) and not self._is_withdrawn(owner) and 2 * len(rows) > count:
                raise InputError(
                    f"These rows of {id} were already told as {owner!r}. To count them as {id}, withdraw that first."
                )

    def _continued(self, owners: dict[str, list[int]], rows: Dataset) -> str | None:
        """Where the rest of a group goes: best to an experiment that misses rows, which they may be corrections of."""
        alike = [
            id for id in owners if targets_of(self._held(id)) == targets_of(rows) or len(owners[id]) > len(rows) / 2
        ]
        return min(alike, key=lambda id: len(owners[id]) >= len(self._held(id)), default=None)

    def _new_id(self, label: str) -> str:
        id = unused_id(self._ids, _variants(label) if label else self._new_ids)
        self._ids[name_key(id)] = id
        return id

    def _take_rows(self, id: str, rows: Dataset, *, from_file: bool) -> None:
        if from_file and self._is_asked(id) and self._known[id].targets and not rows.targets.any():
            raise InputError(
                f"{id} sets {', '.join(self._known[id].targets)}, but no do() column has a value in these rows. "
                "Put the values back. If nothing was set, give the rows another experiment label."
            )
        self._merge(id, replace(rows, experiment=np.full(len(rows), id), labelled=np.full(len(rows), True)))

    def _held(self, id: str) -> Dataset:
        if id in self.changed:
            return self.changed[id]
        return self._store.rows(self._known[id]) if id in self._known and self._known[id].versions else self._no_rows

    def _is_asked(self, id: str) -> bool:
        return id in self._known and self._known[id].asked

    def _is_withdrawn(self, id: str) -> bool:
        return id in self._known and self._known[id].state == "withdrawn" and id not in self.changed

    def _relabelled(self, data: Dataset) -> Dataset:
        """One spelling for each label; a row without one still belongs to the sheet that its sample id is from."""
        labels, labelled, spellings = data.experiment.tolist(), data.labelled.copy(), dict(self._ids)
        for row, sample in enumerate(data.sample.tolist()):
            sheet = self._ids.get(name_key(sample.rpartition("-")[0]), "")
            if labelled[row]:
                labels[row] = spellings.setdefault(name_key(labels[row]), labels[row])
            elif self._is_asked(sheet):
                labels[row], labelled[row] = sheet, True
            else:
                labels[row] = f" {labels[row]}"  # no typed label starts with a space
        return replace(data, experiment=np.array(labels), labelled=labelled, pair=_distinct_pairs(data))

    def _named(self, label: str, rows: Dataset) -> str | None:
        """A label that files reuse, such as "1", names an earlier experiment only if the targets agree too."""
        for variant in _variants(label) if label else ():
            id = self._ids.get(name_key(variant))
            if id is None or self._is_asked(id):
                return id
            if len(held := self._held(id)) and targets_of(held) == targets_of(rows):
                return id
        return None

    def _awaited(self, rows: Dataset, answered: Container[str], *, in_part: bool) -> str | None:
        """The pending experiment that asked for these values. With nothing set, only the number of rows says so."""
        targets = targets_of(rows)
        for pending in self._pending:
            is_whole = len(rows) == pending.rows
            fits = (is_whole or in_part) if targets else (is_whole and in_part)
            if fits and pending.targets == targets and pending.id not in self.changed and pending.id not in answered:
                asked = self._store.proposal(self._record, pending).values
                if _value_rows(rows.values) <= _value_rows(asked):
                    return pending.id
        return None

    def _merge(self, id: str, rows: Dataset) -> None:
        held, is_withdrawn = self._held(id), self._is_withdrawn(id)
        if len(held) and not is_withdrawn:
            merged, corrected = combine(held, rows, self._columns, asked=self._is_asked(id))
            added = len(merged) - len(held)
        elif len(held) and is_same(held, rows, self._columns):
            merged, added, corrected = held, 0, 0
        else:
            merged, added, corrected = rows, len(rows), 0
        if corrected and id in self.changed:
            raise InputError(f"It and an earlier file give different results for the same samples of {id!r}.")
        if not added and not corrected:
            told = f"already told{' and then withdrawn' if is_withdrawn else ''}"
            self.receipts.append(Receipt(id, 0, 0, f"{id}: these rows were {told}; nothing changed."))
            return
        notes = [f"{counted(added, 'row')} added"] if added else []
        notes += [f"{counted(corrected, 'row')} corrected (the old version stays in the folder)"] if corrected else []
        if self._is_asked(id):
            merged, note = _against_sheet(merged, self._store.proposal(self._record, self._known[id]))
            notes += note
        self.changed[id] = merged
        self.receipts.append(Receipt(id, added, corrected, f"{id}: {'; '.join(notes)}."))


def _variants(label: str) -> Iterable[str]:
    return itertools.chain([label], (f"{label}.{number}" for number in itertools.count(2)))


def _value_rows(values: np.ndarray) -> Counter[tuple[str, ...]]:
    return Counter(tuple(f"{value + 0.0:.6g}" for value in row) for row in values.tolist())


def _distinct_pairs(data: Dataset) -> np.ndarray:
    """Files number their pairs from the same start, so a number that is paired within its file holds only there."""
    labels, first, inverse, counts = np.unique(data.pair, return_index=True, return_inverse=True, return_counts=True)
    local = np.strings.isdigit(labels) & (counts > 1)
    tokens = iter(fingerprints(data.take(first[local])))
    distinct = [f"{label}:{next(tokens).hex()[:8]}" if own else label for label, own in zip(labels, local, strict=True)]
    return np.array(distinct)[inverse]


def _against_sheet(rows: Dataset, sheet: Experiment) -> tuple[Dataset, list[str]]:
    """Rows in the sheet's order, so that shuffling them changes nothing, and notes on how they depart from it."""
    size = len(sheet.values)
    place = {name_key(sample): row for row, sample in enumerate(sample_ids(sheet))}
    places = np.array([place.get(name_key(sample), size) for sample in rows.sample.tolist()])
    listed = places < size
    as_asked = np.isclose(rows.values[listed], sheet.values[places[listed]], rtol=1e-6, atol=0, equal_nan=True)
    notes = [f"no result for {size - len(rows)} of the {size} asked for"] if len(rows) < size else []
    notes += [f"{differing} set otherwise than asked"] if (differing := int((~as_asked.all(axis=1)).sum())) else []
    return rows.take(np.argsort(places, kind="stable")), notes
