"""Files that are replaced whole or not at all, and CSV that a spreadsheet opens safely."""

import csv
import io
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from biols.design import Experiment

FORMULA_STARTS = ("=", "+", "-", "@")
DRAFTS = f".{'[0-9a-f]' * 32}.tmp"
"""The pattern of the files that a kill can leave behind."""


def atomic_write(path: str | Path, data: bytes) -> None:
    """Replace `path` durably, making its folder. A kill can leave a draft beside it, never a partial file."""
    path = Path(path)
    with draft_in(path.parent) as draft:
        draft.write(data)
        publish(draft, path)


@contextmanager
def draft_in(folder: Path) -> Iterator[io.BufferedRandom]:
    """A new file, which is removed unless it is published."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        with path.open("xb+") as draft:
            yield draft
    finally:
        path.unlink(missing_ok=True)


def publish(draft: io.BufferedRandom, path: Path) -> None:
    """Sync a draft and rename it to `path`, in the same folder."""
    draft.flush()
    os.fsync(draft.fileno())
    draft.close()
    Path(draft.name).replace(path)
    if os.name == "posix":  # the rename survives a power cut only once the folder is synced
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Pass numbers as numbers: they read back exactly, None and NaN are blank, and text never becomes a formula."""
    atomic_write(path, _csv_text(header, rows).encode())


def write_sheet(path: str | Path, experiment: Experiment) -> None:
    """The table that a lab fills in: `sample`, `experiment` and a `do(NAME)` column for every variable."""
    header = ["sample", "experiment", *(f"do({name})" for name in experiment.names)]
    labelled = zip(sample_ids(experiment), experiment.values.tolist(), strict=True)
    text = _csv_text(header, ([sample, experiment.id, *values] for sample, values in labelled))
    atomic_write(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))  # Excel needs the mark to see UTF-8


def sample_ids(experiment: Experiment) -> list[str]:
    """The sheet's `sample` column, padded so that sorting it as text keeps the rows' order."""
    count = len(experiment.values)
    return [f"{experiment.id}-{row:0{len(str(count))}}" for row in range(1, count + 1)]


def _csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if type(value) is float:  # nearly every cell
        return None if math.isnan(value) else value
    if isinstance(value, np.generic):
        return _cell(value.item())
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS):
        return f"'{value}"
    return value
