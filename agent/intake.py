"""Which experiment incoming rows belong to, and whether they add to, correct or repeat what is already held."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

import numpy as np

from biols.agent.record import Record
from biols.agent.store import Store, by_experiment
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

    def __init__(self, record: Record, store: Store) -> None:
        self._record, self._store, self._pending = record, store, record.pending
        self._known = {experiment.id: experiment for experiment in record.experiments}
        self._ids = {name_key(id): id for id in self._known}
        self._new_ids = (f"data{number:03}" for number in itertools.count(1))
        self._no_rows = Dataset.empty(record.names)
        self._owners: dict[bytes, list[str]] = {}
        self._unindexed = list(self._known)
        self.changed: dict[str, Dataset] = {}
        self.receipts: list[Receipt] = []

    def take(self, data: Dataset, source: str) -> None:
        earlier = next(iter(self.changed), None) or next((told.id for told in self._record.told), None)
        try:
            data = data.with_variables(self._record.names)
            if earlier:
                self._held(earlier).check_compatible(data)
            taken = [
                self._take_group(rows, from_file=bool(source))
                for rows in by_experiment(self._relabelled(data)).values()
            ]
        except InputError as error:
            raise InputError(f"{source}: {error}" if source else str(error)) from error
        self._unindexed += taken  # only now, since the experiments of one file are never repeats of each other

    def _take_group(self, rows: Dataset, *, from_file: bool) -> str:
        label = str(rows.experiment[0]) if rows.labelled[0] else ""
        id = self._named(label, rows)
        if id is None:
            id, rows = self._recognised(rows)
        if id is None:
            id = self._awaited(rows, in_part=not label)
        if id is None:
            id = unused_id(self._ids, _variants(label) if label else self._new_ids)
            self._ids[name_key(id)] = id
        if from_file and self._is_asked(id) and self._known[id].targets and not rows.targets.any():
            raise InputError(
                f"{id} sets {', '.join(self._known[id].targets)}, but no do() column has a value in these rows. "
                "Put the values back. If nothing was set, give the rows another experiment label."
            )
        self._merge(id, replace(rows, experiment=np.full(len(rows), id), labelled=np.full(len(rows), True)))
        return id

    def _held(self, id: str) -> Dataset:
        if id in self.changed:
            return self.changed[id]
        return self._store.rows(self._known[id]) if id in self._known and self._known[id].versions else self._no_rows

    def _is_asked(self, id: str) -> bool:
        return id in self._known and self._known[id].asked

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
            if id is None or self._is_asked(id) or targets_of(self._held(id)) == targets_of(rows):
                return id
        return None

    def _recognised(self, rows: Dataset) -> tuple[str | None, Dataset]:
        """The experiment that already holds some of these rows, and the rows that no other one holds."""
        self._index()
        if not self._owners:
            return None, rows
        prints = _fingerprints(rows)
        owners = dict.fromkeys(id for fingerprint in prints for id in self._owners.get(fingerprint, ()))
        held = {id: Counter(_fingerprints(self._held(id))) for id in owners}
        repeated = [id for id in owners if _overlaps(held[id], Counter(prints))]
        if not repeated:
            return None, rows
        elsewhere = set().union(*(held[id] for id in repeated[1:])) - set(held[repeated[0]])
        return repeated[0], rows.take(np.array([fingerprint not in elsewhere for fingerprint in prints]))

    def _awaited(self, rows: Dataset, *, in_part: bool) -> str | None:
        """The pending experiment that asked for these values. With nothing set, only the number of rows says so."""
        targets = targets_of(rows)
        for pending in self._pending:
            is_whole = len(rows) == pending.rows
            fits = (is_whole or in_part) if targets else (is_whole and in_part)
            if fits and pending.targets == targets and pending.id not in self.changed:
                asked = self._store.proposal(self._record, pending).values
                if _value_rows(rows.values) <= _value_rows(asked):
                    return pending.id
        return None

    def _index(self) -> None:
        """Note which experiments hold each row. Rows with a known label never need this."""
        for id in self._unindexed:
            for fingerprint in _fingerprints(self._held(id)):
                self._owners.setdefault(fingerprint, []).append(id)
        self._unindexed = []

    def _merge(self, id: str, rows: Dataset) -> None:
        held = self._held(id)
        withdrawn = id in self._known and self._known[id].state == "withdrawn" and id not in self.changed
        if withdrawn and sorted(_fingerprints(held)) == sorted(_fingerprints(rows)):
            self.receipts.append(Receipt(id, 0, 0, f"{id}: already told and then withdrawn; nothing changed."))
            return
        if withdrawn or not len(held):
            merged, added, corrected = rows, len(rows), 0
        else:
            merged, corrected = self._combined(id, held, rows)
            added = len(merged) - len(held)
        if not added and not corrected:
            self.receipts.append(Receipt(id, 0, 0, f"{id}: these {len(rows)} rows were already told; nothing changed."))
            return
        notes = [f"{added} rows added"] if added else []
        notes += [f"{corrected} rows corrected (the earlier ones stay in the folder)"] if corrected else []
        if self._is_asked(id):
            merged, note = _against_sheet(merged, self._store.proposal(self._record, self._known[id]))
            notes += note
        self.changed[id] = merged
        self.receipts.append(Receipt(id, added, corrected, f"{id}: {'; '.join(notes)}."))

    def _combined(self, id: str, held: Dataset, rows: Dataset) -> tuple[Dataset, int]:
        """The held rows with new ones added and corrections made, and the number of corrections."""
        old_prints, new_prints = _fingerprints(held), _fingerprints(rows)
        old, new = Counter(old_prints), Counter(new_prints)
        old_keys, new_keys = _sample_keys(held), _sample_keys(rows)
        position = {key: row for row, key in enumerate(old_keys) if key}
        if new <= old and (not position or all(key is None or key in position for key in new_keys)):
            return held, 0

        matched = {position[key]: row for row, key in enumerate(new_keys) if key in position}
        corrected = sum(old_prints[at] != new_prints[row] for at, row in matched.items())
        if corrected and id in self.changed:
            raise InputError(f"It and an earlier file give different results for the same samples of {id!r}.")
        if corrected and not old & new and not self._is_asked(id):
            raise InputError(
                f"Experiment {id!r} already has these sample ids, with wholly different results. "
                f"If these rows are new, give them another label; if they replace it, withdraw {id!r} first."
            )
        has_ids = bool(position) and all(new_keys)
        if not has_ids and _overlaps(old, new) and old - new and not matched:
            raise InputError(
                f"These rows repeat {(old & new).total()} of the {len(held)} rows of {id!r} and differ in the rest, "
                f"and no sample ids say which are corrections. To replace {id!r}, withdraw it first; "
                "to add to it, give only the new rows."
            )

        spare = Counter(
            old_prints[at] for at in range(len(held)) if at not in matched and not (has_ids and old_keys[at])
        )
        order = [len(held) + matched[at] if at in matched else at for at in range(len(held))]
        is_repeat = _overlaps(old, new)
        for row, key in enumerate(new_keys):
            if key in position:
                continue
            if is_repeat and spare[new_prints[row]]:
                spare[new_prints[row]] -= 1
            else:
                order.append(len(held) + row)
        return Dataset.concatenate([held, rows]).take(order), corrected


def _variants(label: str) -> Iterable[str]:
    return itertools.chain([label], (f"{label}.{number}" for number in itertools.count(2)))


def _fingerprints(rows: Dataset) -> list[bytes]:
    """A digest of each row's numbers, whatever their dtype. Adding zero makes -0.0 equal 0.0."""
    settings = np.hstack([np.nan_to_num(rows.values), np.isnan(rows.values), rows.targets]) + 0.0
    return [
        hashlib.blake2b((x.astype(np.float64) + 0.0).tobytes() + setting.tobytes(), digest_size=16).digest()
        for x, setting in zip(rows.x, settings, strict=True)
    ]


def _overlaps(old: Counter[bytes], new: Counter[bytes]) -> bool:
    """Whether rows in common were told twice. Coarse readouts, which repeat within a file, also agree by chance."""
    shared = old & new
    return bool(shared) and (shared in (old, new) or max((old | new).values()) == 1)


def _sample_keys(rows: Dataset) -> list[tuple[str, int] | None]:
    """Each row's id, and how often that id has come before, since a lab may measure one sample twice."""
    seen: Counter[str] = Counter()
    keys: list[tuple[str, int] | None] = []
    for sample in map(name_key, rows.sample.tolist()):
        keys.append((sample, seen[sample]) if sample else None)
        seen[sample] += 1
    return keys


def _value_rows(values: np.ndarray) -> Counter[tuple[str, ...]]:
    return Counter(tuple(f"{value + 0.0:.6g}" for value in row) for row in values.tolist())


def _distinct_pairs(data: Dataset) -> np.ndarray:
    """Files number their pairs from the same start, so a number that is paired within its file holds only there."""
    labels, first, inverse, counts = np.unique(data.pair, return_index=True, return_inverse=True, return_counts=True)
    local = np.strings.isdigit(labels) & (counts > 1)
    tokens = iter(_fingerprints(data.take(first[local])))
    distinct = [f"{label}:{next(tokens).hex()[:8]}" if own else label for label, own in zip(labels, local, strict=True)]
    return np.array(distinct)[inverse]


def _against_sheet(rows: Dataset, sheet: Experiment) -> tuple[Dataset, list[str]]:
    """Rows in the sheet's order, so that shuffling them changes nothing, and notes on how they depart from it."""
    size = len(sheet.values)
    place = {name_key(sample): row for row, sample in enumerate(sample_ids(sheet))}
    places = np.array([place.get(name_key(sample), size) for sample in rows.sample.tolist()])
    listed = places < size
    as_asked = np.isclose(rows.values[listed], sheet.values[places[listed]], rtol=1e-6, atol=0, equal_nan=True)
    notes = [f"{size - len(rows)} of the {size} asked for have no result"] if len(rows) < size else []
    notes += [f"{differing} set otherwise than asked"] if (differing := int((~as_asked.all(axis=1)).sum())) else []
    return rows.take(np.argsort(places, kind="stable")), notes
