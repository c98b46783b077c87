"""The campaign folder: one record that is replaced atomically, and files under `store/` that never change."""

import hashlib
import io
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import AcquireReturnProxy, FileLock, Timeout
from pydantic import ValidationError

from biols.agent.record import FORMAT, ExperimentRecord, Findings, Record
from biols.agent.rows import Pile, by_experiment
from biols.dataset import Dataset
from biols.design import Experiment
from biols.errors import InputError
from biols.files.archives import KEYS
from biols.files.writing import DRAFTS, atomic_write, draft_in, publish

RECORD = "campaign.json"
REPORT = "report.html"
OUTPUTS = ("edges.csv", "variables.csv", "rounds.csv", REPORT, "graph.graphml", "graph.png")
SHEETS = "sheets"
_DIGEST_LENGTH = 16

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
        self._pile = Pile()
        self._added: list[Path] = []
        self._is_swept = False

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
        content, self._locked_record = record.model_dump_json(indent=1).encode(), None
        if not self.exists() or content != (self.directory / RECORD).read_bytes():
            atomic_write(self.directory / RECORD, content)
        self._parsed, self._locked_record = (content, record), record

    def add(self, folder: str, content: bytes, suffix: str) -> str:
        return self._add(folder, lambda file: file.write(content), suffix)

    def load(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read()

    def findings(self, record: Record) -> Findings | None:
        return Findings.model_validate_json(self.load(record.findings)) if record.findings else None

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
        name = self._add("data", lambda file: np.savez(file, **arrays), ".npz")
        self._rows[name] = by_experiment(Dataset.of(**arrays))
        return name

    def rows(self, experiment: ExperimentRecord) -> Dataset:
        name = experiment.versions[-1]
        if name not in self._rows:
            with self._open(name) as file, np.load(file, allow_pickle=False) as arrays:
                self._rows[name] = by_experiment(Dataset.of(**arrays))
        return self._rows[name][experiment.id]

    def data(self, record: Record) -> Dataset:
        """The rows in use, in the order of their experiments, whenever each arrived.

        A writer gets the store's own arrays, and must not change them.
        """
        parts = [self.rows(told) for told in record.told] or [Dataset.empty(record.names)]
        return self._pile.join(parts) if self._lock.is_locked else Dataset.concatenate(parts)

    def columns(self, record: Record) -> tuple[str, ...] | None:
        return next(filter(None, (self.rows(told).columns for told in record.told)), None)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait for other writers. If bad input shows midway, put the folder back as it was."""
        if self._lock.is_locked:
            yield
            return
        new_folders = [path for path in (self.directory, *self.directory.parents) if not path.exists()]
        (self.directory / "store").mkdir(parents=True, exist_ok=True)
        with self._turn():
            self._added, self._locked_record = [], None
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

    def _add(self, folder: str, write: Callable[[io.BufferedRandom], object], suffix: str) -> str:
        with draft_in(self.directory / "store" / folder) as draft:
            write(draft)
            name = f"store/{folder}/{digest(draft)}{suffix}"
            if not (path := self.directory / name).exists():
                self._added.append(path)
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
            self._added.append(Path(self._lock.lock_file))
        else:
            self.commit(before)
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
