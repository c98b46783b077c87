"""The campaign folder: one record that is replaced atomically, and files under `store/` that never change."""

import hashlib
import io
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import AcquireReturnProxy, FileLock, Timeout
from pydantic import ValidationError

from biols.agent.store.columns import Columns
from biols.agent.store.record import FORMAT, ExperimentRecord, Overview, Record
from biols.agent.store.rows import Pile, by_experiment
from biols.dataset import Dataset, name_key
from biols.design import Experiment
from biols.errors import InputError, listed
from biols.files.archives import KEYS, packed, unpacked
from biols.files.writing import DRAFTS, atomic_write, draft_in, publish

RECORD = "campaign.json"
REPORT = "report.html"
OUTPUTS = (
    "edges.csv",
    "variables.csv",
    "findings.csv",
    "responses.csv",
    "rounds.csv",
    REPORT,
    "graph.graphml",
    "graph.png",
)
SHEETS = "sheets"
_DIGEST_LENGTH = 16
_OUTDATED_REPORT = (
    b'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>Out of date</title>\n'
    b"<p>The campaign has changed since its report was written. A command that is under way will renew it; "
    b"otherwise, run <code>biols report</code> on this folder.</p></html>\n"
)

Loaded = TypeVar("Loaded")
log = logging.getLogger(__name__)


def digest(file: io.BufferedIOBase) -> str:
    """A stored file's name, so that writing it twice is harmless and damage shows."""
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._lock = FileLock(directory / "store" / "write.lock")
        self._parsed: tuple[bytes, Record] | None = None
        self._locked_record: Record | None = None
        self._rows: dict[str, dict[str, Dataset]] = {}
        self._in_use: tuple[Columns, dict[tuple[str, str], Dataset]] = Columns(), {}
        self._pile = Pile()
        self._intact: dict[str, tuple[int, int]] = {}
        self._report_before: bytes | None = None
        self._added: list[Path] = []
        self._is_swept = False

    @property
    def is_writing(self) -> bool:
        """This thread holds the write lock."""
        return self._lock.is_locked

    def exists(self) -> bool:
        return (self.directory / RECORD).is_file()

    def check_free(self) -> None:
        """Refuse a folder in which a new campaign would replace the user's own files."""
        if blocker := next((path for path in (self.directory, *self.directory.parents) if path.is_file()), None):
            raise InputError(f"{blocker} is a file; a campaign needs a folder.")
        taken = [name for name in (*OUTPUTS, SHEETS) if (self.directory / name).exists()]
        if taken and not self.exists():
            raise InputError(f"{self.directory} already has {taken[0]}, which a campaign would overwrite.")

    def read(self) -> Record:
        """The latest record, whichever process wrote it."""
        if self._lock.is_locked and self._locked_record:  # nobody else can have changed it
            return self._locked_record
        if not self.exists():
            raise InputError(f"{self.directory} is not a campaign folder: it has no {RECORD}.")
        content = (self.directory / RECORD).read_bytes()
        parsed = self._parsed
        if parsed is None or parsed[0] != content:
            parsed = self._parsed = content, self._parse(content)
        return parsed[1]

    def latest(self, load: Callable[[Record], Loaded]) -> Loaded:
        """Load files that the record names, without the lock; again if a writer replaces them meanwhile."""
        while True:
            record = self.read()
            try:
                return load(record)
            except (InputError, FileNotFoundError):
                if self.read() == record:
                    raise

    def commit(self, record: Record) -> None:
        """The report gives way to a note first, so that not even a crash leaves an outdated experiment on show."""
        if self.exists() and record != self.read() and self._has_current_report():
            self._report_before = (self.directory / REPORT).read_bytes()
            atomic_write(self.directory / REPORT, _OUTDATED_REPORT)
        self._write(record.but(format=FORMAT))

    def has_outdated_report(self) -> bool:
        with suppress(OSError), (self.directory / REPORT).open("rb") as file:
            return file.read(len(_OUTDATED_REPORT)) == _OUTDATED_REPORT
        return False

    def _has_current_report(self) -> bool:
        return (self.directory / REPORT).is_file() and not self.has_outdated_report()

    def _write(self, record: Record) -> None:
        content, self._locked_record = record.model_dump_json(indent=1).encode(), None
        if not self.exists() or content != (self.directory / RECORD).read_bytes():
            atomic_write(self.directory / RECORD, content)
        self._parsed, self._locked_record = (content, record), record

    def add(self, folder: str, content: bytes, suffix: str) -> str:
        return self._add(folder, lambda file: file.write(content), suffix)

    def load(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read()

    def damage(self, *names: str | None) -> str | None:
        """What is wrong with the first of these files that is missing or changed. Each is read once."""
        for name in filter(None, names):
            path = self.directory / name
            try:
                with path.open("rb") as file:
                    stamp = (state := os.fstat(file.fileno())).st_mtime_ns, state.st_size
                    if self._intact.get(name) != stamp and digest(file) != path.name[:_DIGEST_LENGTH]:
                        return f"{path} was changed"
            except FileNotFoundError:
                return f"{path} is missing"
            self._intact[name] = stamp
        return None

    def overview(self, record: Record) -> Overview | None:
        return Overview.model_validate_json(self.load(record.findings)) if record.findings else None

    def add_values(self, values: np.ndarray) -> str:
        buffer = io.BytesIO()
        np.save(buffer, values, allow_pickle=False)
        return self.add("asked", buffer.getvalue(), ".npy")

    def proposal(self, record: Record, experiment: ExperimentRecord) -> Experiment:
        """An experiment as it was asked for."""
        assert experiment.proposal is not None
        values = np.load(io.BytesIO(self.load(experiment.proposal.file)), allow_pickle=False)
        return Experiment(experiment.id, record.names, values, experiment.reason)

    def add_rows(self, data: Dataset) -> str:
        """Keep rows as an `.npz` data file, which `biols fit` can also read. Nobody may change `data` afterwards."""
        arrays: dict[str, Any] = {key: array for key in KEYS if (array := getattr(data, key)) is not None}
        if not data.covariate_names:
            del arrays["covariates"], arrays["covariate_names"]
        name = self._add("data", lambda file: np.savez(file, **packed(arrays)), ".npz")
        self._rows[name] = by_experiment(Dataset.of(**arrays))
        return name

    def rows(self, experiment: ExperimentRecord) -> Dataset:
        name = experiment.versions[-1]
        if name not in self._rows:
            with self._open(name) as file, np.load(file, allow_pickle=False) as arrays:
                self._rows[name] = by_experiment(Dataset.of(**unpacked(arrays)))
        return self._rows[name][experiment.id]

    def data(self, record: Record) -> Dataset:
        """The rows in use, in the order of their experiments, whenever each arrived.

        A writer gets the store's own arrays, and must not change them.
        """
        columns = Columns(self.columns(record), record.dropped, record.covariates)
        parts = [self._rows_in_use(told, columns) for told in record.told] or [Dataset.empty(record.names)]
        return self._pile.join(parts) if self._lock.is_locked else Dataset.concatenate(parts)

    def columns(self, record: Record) -> tuple[str, ...]:
        """Every readout column that was told, dropped or not; none if they have no names."""
        headers = dict.fromkeys(self.rows(told).columns or () for told in record.told)
        spellings: dict[str, str] = {}
        for column in itertools.chain(*sorted(headers, key=len, reverse=True)):
            spellings.setdefault(name_key(column), column)
        return tuple(spellings.values())

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait for other writers. If bad input shows midway, put the folder back as it was."""
        if self._lock.is_locked:
            yield
            return
        new_folders = [path for path in (self.directory, *self.directory.parents) if not path.exists()]
        (self.directory / "store").mkdir(parents=True, exist_ok=True)
        with self._turn():
            self._added, self._locked_record, self._report_before = [], None, None
            before = self._locked_record = self.read() if self.exists() else None
            try:
                yield
            except InputError:
                self._roll_back(before, new_folders)
                raise
            self._sweep()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Refuse a second closed loop, which would run every experiment twice."""
        lock = FileLock(self.directory / "store" / "run.lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another process is already running the campaign in {self.directory}.") from None
        try:
            yield
        finally:
            lock.release()

    def _rows_in_use(self, experiment: ExperimentRecord, columns: Columns) -> Dataset:
        """The same object each time, so that the pile need not copy it again."""
        if self._in_use[0] != columns:
            self._in_use = columns, {}
        known, key = self._in_use[1], (experiment.versions[-1], experiment.id)
        if key not in known:
            if lacking := columns.lacking(self.rows(experiment)):
                raise InputError(
                    f"{experiment.id} was told without numbers for {listed(lacking, 5)}, which other experiments "
                    f"have. Leave such columns out with data.ignore. To use them, first tell {experiment.id} again "
                    "with them, or withdraw it."
                )
            known[key] = columns.in_use(self.rows(experiment))
        return known[key]

    def _add(self, folder: str, write: Callable[[io.BufferedRandom], object], suffix: str) -> str:
        with draft_in(self.directory / "store" / folder) as draft:
            write(draft)
            name = f"store/{folder}/{digest(draft)}{suffix}"
            if not (path := self.directory / name).exists():
                self._added.append(path)
                publish(draft, path)
            elif self.damage(name):
                publish(draft, path)
        return name

    @contextmanager
    def _open(self, name: str) -> Iterator[io.BufferedReader]:
        path = self.directory / name
        if not path.is_file():
            raise InputError(f"The campaign folder is damaged: {path} is missing. Restore it from a copy.")
        with path.open("rb") as file:
            if digest(file) != path.name[:_DIGEST_LENGTH]:
                raise InputError(f"The campaign folder is damaged: {path} was changed. Restore it from a copy.")
            file.seek(0)
            yield file

    def _turn(self) -> AcquireReturnProxy:
        try:
            return self._lock.acquire(timeout=2)
        except Timeout:
            log.warning("Waiting for another process that is changing %s.", self.directory)
            return self._lock.acquire()

    def _parse(self, content: bytes) -> Record:
        path = self.directory / RECORD
        try:
            table = json.loads(content)
            if table["format"] <= FORMAT:
                return Record.model_validate(table)
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not a biols record. Restore it from a copy.") from error
        raise InputError(f"{path} has format {table['format']}; this biols reads up to {FORMAT}. Upgrade biols.")

    def _roll_back(self, before: Record | None, new_folders: list[Path]) -> None:
        if before is None:
            (self.directory / RECORD).unlink(missing_ok=True)
            with suppress(PermissionError):  # Windows keeps a file that is open
                Path(self._lock.lock_file).unlink()
        else:
            self._write(before)
        if self._report_before is not None:
            atomic_write(self.directory / REPORT, self._report_before)
        for path in self._added:
            path.unlink(missing_ok=True)
        for folder in (*(self.directory / "store").iterdir(), self.directory / "store", *new_folders):
            with suppress(OSError):  # only an empty one goes
                folder.rmdir()

    def _sweep(self) -> None:
        """Remove earlier posteriors, and once, the drafts of a process that was killed."""
        record = self.read()
        in_use = {self.directory / name for name in (record.posterior, record.findings) if name}
        unused = set(self.directory.glob("store/posterior/*")) - in_use
        for folder in () if self._is_swept else ("", "store/*/", f"{SHEETS}/"):
            unused.update(self.directory.glob(folder + DRAFTS))
        self._is_swept = True
        for path in unused:
            path.unlink(missing_ok=True)
