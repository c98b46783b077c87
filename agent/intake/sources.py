"""Results as they are handed in, from files or from Python, as datasets over the campaign's variables."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from biols import frames
from biols.agent.config.keys import Config, DataSettings
from biols.agent.store.columns import Columns, chosen
from biols.dataset import MAX_MAGNITUDE, Dataset, name_key
from biols.design import Experiment
from biols.errors import InputError
from biols.files import naming, read_data, sample_ids

FilePath = str | os.PathLike[str]
Source = tuple[str, Dataset]
"""The name to give in messages, and the rows."""


@dataclass(frozen=True)
class Layout:
    """What a campaign expects of new rows."""

    names: tuple[str, ...]
    columns: Columns
    settings: DataSettings


def read_files(
    paths: Sequence[FilePath], config: Config, names: Sequence[str] | None, columns: Columns
) -> list[Source]:
    """Without `names`, the variables are those that any of the files sets, or else their readout columns."""
    if isinstance(paths, str | os.PathLike) or not paths:
        raise InputError(f"Give a list of one or more data files, not {paths!r}.")
    sources: list[Source] = []
    for path in map(Path, paths):
        data = _read(path, config.data, names, columns)
        columns = columns if columns.told else Columns(data.columns or ())
        sources.append((str(path), data))
    if names is None:
        declaring = [data for _, data in sources if data.names != data.columns or data.targets.any()]
        spellings: dict[str, str] = {}
        for name in (name for data in declaring or [sources[0][1]] for name in data.names):
            spellings.setdefault(name_key(name), name)
        if any(data.names != tuple(spellings.values()) for _, data in sources):
            return read_files(paths, config, tuple(spellings.values()), columns)
    return sources


def rows_of(
    x: Any,
    values: Any,
    rows: Sequence[int] | None,
    layout: Layout,
    *,
    label: str | None,
    sheet: Experiment | None,
    header: Sequence[str] | None = None,
) -> Dataset:
    """Arrays or frames from Python. They answer the `rows` of the sheet: all by default, if that many are given.

    `header` names the columns of a plain array.
    """
    x, own_header = _readout(x, layout, header)
    if not hasattr(x, "__len__") or not getattr(x, "ndim", 1) or not len(x):
        raise InputError("x must be an array with at least one row.")
    samples, values = None, frames.values_by_name(values, layout.names, rows=len(x))
    if sheet is not None and (rows is not None or values is None or len(x) == len(sheet.values)):
        answered = _row_numbers(rows, sheet)
        if len(x) != len(answered):
            raise InputError(
                f"x has {len(x)} rows, but {'rows lists' if rows is not None else f'{sheet.id} asked for'} "
                f"{len(answered)}. Rows come first; for part of an experiment, say which with rows= or values=."
            )
        samples = np.array(sample_ids(sheet))[answered]
        values = sheet.values[answered] if values is None else values
    elif values is None or rows is not None:
        raise InputError("Rows that the campaign did not ask for need values=, and take no rows=.")
    labels = None if label is None else np.full(len(x), label)
    data = Dataset.of(x, values, names=layout.names, experiment=labels, sample=samples, columns=own_header)
    if header and data.columns is None and data.x.shape[1:] == (len(header),):
        data = replace(data, columns=tuple(header))
    data = layout.columns.to_store(data, layout.settings)
    return replace(data, x=data.x.copy())  # the store keeps it, and the caller may reuse its own


def _read(path: Path, settings: DataSettings, names: Sequence[str] | None, columns: Columns) -> Dataset:
    if path.suffix.lower() == ".npz":
        data = read_data(path, variables=names)
    else:
        used = columns.used or None
        data = read_data(path, variables=names, columns=used, readout=settings.readout, ignore=settings.ignore)
        if not columns.dropped or data.columns is None:
            return data
        with naming(path):
            data = _with_dropped(data, path, columns)
    with naming(path):
        return columns.to_store(data, settings)


def _with_dropped(data: Dataset, path: Path, columns: Columns) -> Dataset:
    """Add the dropped columns that this table has in full, so that they can be taken back in."""
    from biols.files.tables import read_table  # pyarrow is slow to import

    used, dropped, found = set(map(name_key, columns.used)), frames.Names(columns.dropped), {}
    table = read_table(path, used.issubset)
    at = np.searchsorted(table.rows, data.origin["row"])
    for column, label in enumerate(table.header):
        if name := dropped.find(label):
            numerals = table.numerals(column)
            found[name] = np.where(numerals.ambiguous, np.nan, numerals.values)[at]
    found = {name: cells for name, cells in found.items() if _is_complete(cells)}
    return replace(data, x=np.column_stack([data.x, *found.values()]), columns=(*columns.used, *found))


def _readout(x: Any, layout: Layout, header: Sequence[str] | None) -> tuple[Any, list[str] | None]:
    """The numbers, and their columns' names if they have any. A column that is left out may hold anything."""
    columns = layout.columns
    frame = frames.frame_of(x, columns.told)
    if frame is not None and frames.is_numbered(frame, columns.told):
        x, frame = frames.by_position(frame, "x"), None
    if frame is None and columns.dropped and getattr(x, "shape", ())[1:] == (len(header or columns.told),):
        frame = dict(zip(header or columns.told, x.T, strict=True))
    if frame is None:
        return x, None
    frame, variables = frames.respelt(frame, columns.told), frames.Names(layout.names)
    wanted = list(chosen(list(frame), layout.settings))
    for label in wanted:
        if frames.variable_set_by(label, variables) and label not in columns.told:
            raise InputError(f"x has the column {label!r}, but it is the readout alone. Give that column in values=.")
    wanted += [name for name in columns.dropped if name in frame and _is_complete(frame[name])]
    return frames.stacked({name: frame[name] for name in wanted}, "x"), wanted or None


def _is_complete(cells: Any) -> bool:
    with suppress(InputError):
        return bool((np.abs(frames.stacked({"": cells}, "x").astype(np.float64)) <= MAX_MAGNITUDE).all())
    return False


def _row_numbers(rows: Sequence[int] | None, sheet: Experiment) -> np.ndarray:
    every = np.arange(len(sheet.values))
    try:
        numbers = every if rows is None else every[np.asarray(rows)].reshape(-1)
    except IndexError as error:
        raise InputError(f"rows must be row numbers of {sheet.id}, from 0 to {len(every) - 1}: {error}.") from error
    if (repeated := np.flatnonzero(np.bincount(numbers) > 1)).size:
        raise InputError(
            f"rows lists row {repeated[0]} of {sheet.id} more than once. "
            "To add a second measurement of it, tell that with None as the id, and with values=."
        )
    return numbers
