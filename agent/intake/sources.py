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
from biols.dataset import MAX_MAGNITUDE, Dataset, name_key, variable_index
from biols.design import Experiment, Limits
from biols.errors import InputError, suggestion
from biols.files import naming, sample_ids
from biols.files.admission import admitted
from biols.files.reading import name_of, read_rows
from biols.sparse import SparseRows

FilePath = str | os.PathLike[str]
Source = tuple[str, Dataset]
"""The name to give in messages, and the rows."""


@dataclass(frozen=True)
class Layout:
    """What a campaign expects of new rows."""

    names: tuple[str, ...]
    columns: Columns
    settings: DataSettings
    limits: Sequence[Limits]


def stands_for_file(given: object) -> bool:
    """A data frame or an AnnData object."""
    return hasattr(given, "columns") or hasattr(given, "obs")


def read_files(
    paths: Any, config: Config, names: Sequence[str] | None, columns: Columns, *, are_first: bool
) -> list[Source]:
    """Without `names`, the variables are those that any of the files sets, or else their readout columns.

    A campaign's first files must have every covariate between them, so that a misspelt one shows.
    """
    paths = [paths] if stands_for_file(paths) else paths
    if isinstance(paths, str | os.PathLike) or not paths:
        raise InputError(f"Give a list of one or more data files, not {paths!r}.")
    sources: list[Source] = []
    for path in paths:
        data = _read(path, config.data, names, columns)
        columns = columns if columns.told else replace(columns, told=data.columns or ())
        sources.append((name_of(path), data))
    found = {name_key(name) for _, data in sources for name in data.covariate_names}
    if are_first and (absent := [name for name in config.data.covariates if name_key(name) not in found]):
        raise InputError(
            f"{sources[0][0]}: There is no column {absent[0]!r}, which data.covariates names. "
            "Correct the name, or add the column, empty where it is not known."
        )
    if names is None:
        declaring = [data for _, data in sources if data.names != data.columns or data.targets.any()]
        spellings: dict[str, str] = {}
        for name in (name for data in declaring or [sources[0][1]] for name in data.names):
            spellings.setdefault(name_key(name), name)
        if any(data.names != tuple(spellings.values()) for _, data in sources):
            return read_files(paths, config, tuple(spellings.values()), columns, are_first=are_first)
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
    targets: Any = None,
    covariates: Any = None,
) -> Dataset:
    """Arrays or frames from Python. They answer the `rows` of the sheet: all by default, if that many are given.

    `header` names the columns of a plain array.
    """
    values, found = _split_covariates(values, layout)
    found |= _split_covariates(x, layout)[1] | _given_covariates(covariates, layout)
    x, own_header = (SparseRows.of(x), None) if hasattr(x, "tocsr") else _readout(x, layout, header)
    if not hasattr(x, "__len__") or not getattr(x, "ndim", 1) or not len(x):
        raise InputError("x must be an array with at least one row.")
    samples, values = None, frames.values_by_name(values, layout.names, rows=len(x))
    if targets is not None:
        targets = _targets(targets, layout, len(x))
        values = np.full(targets.shape, np.nan) if values is None else values
        values = np.where(targets & [each.action == "knock" for each in layout.limits], 1.0, values)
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
        raise InputError("Rows that the campaign did not ask for need values= or targets=, and take no rows=.")
    labels = None if label is None else np.full(len(x), label)
    data = Dataset.of(
        x, values, names=layout.names, targets=targets, experiment=labels, sample=samples, columns=own_header
    )
    if header and data.columns is None and data.x.shape[1:] == (len(header),):
        data = replace(data, columns=tuple(header))
    data = layout.columns.to_store(data.adding_covariates(found), layout.settings)
    data = admitted(data, layout.columns.in_use(data), layout.settings.covariates, label or "x")
    return replace(data, x=data.x.copy())  # the store keeps it, and the caller may reuse its own


def _targets(given: Any, layout: Layout, rows: int) -> np.ndarray:
    """A list of as many names as there are rows is a label for each."""
    cells = np.asarray(given)
    if cells.dtype.kind not in "OU":
        if cells.shape != (rows, len(layout.names)) and cells.size:
            raise InputError(
                f"targets must be names, or booleans of the shape {(rows, len(layout.names))}, not {cells.shape}."
            )
        return cells != 0 if cells.size else np.zeros((rows, len(layout.names)), dtype=bool)
    labels, label = np.unique(cells.astype(str), return_inverse=True)
    flags = np.zeros((len(labels), len(layout.names)), dtype=bool)
    controls = {"", *map(name_key, layout.settings.controls)}
    for own, text in zip(flags, labels.tolist(), strict=True):
        parts = [text] if frames.Names(layout.names).find(text) else text.split("+")
        own[[variable_index(part, layout.names, "targets") for part in parts if name_key(part) not in controls]] = True
    return flags[label] if cells.shape == (rows,) else np.tile(flags.any(axis=0), (rows, 1))


def _read(path: Any, settings: DataSettings, names: Sequence[str] | None, columns: Columns) -> Dataset:
    suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else None
    with naming(name_of(path)):
        if suffix == ".npz":
            data = columns.to_store(read_rows(path, variables=names, covariates=settings.covariates), settings)
        else:
            data = read_rows(path, variables=names, columns=columns.used or None, **settings.model_dump())
            if columns.dropped and data.columns is not None and suffix not in (None, ".h5ad"):
                data = columns.to_store(_with_dropped(data, Path(path), columns), settings)
        return admitted(data, columns.in_use(data), settings.covariates, name_of(path))


def _with_dropped(data: Dataset, path: Path, columns: Columns) -> Dataset:
    """Add the dropped columns that this table has readings in, so that they can be taken back in."""
    from biols.files.tables import read_table  # pyarrow is slow to import

    used, dropped, found = set(map(name_key, columns.used)), frames.Names(columns.dropped), {}
    table = read_table(path, used.issubset)
    table = table.without(np.flatnonzero(~np.isin(table.rows, data.origin["row"])))
    for column, label in enumerate(table.header):
        if name := dropped.find(label):
            with suppress(InputError):
                found[name] = table.readings(column)
    return replace(data, x=np.column_stack([data.x, *found.values()]), columns=(*columns.used, *found))


def _readout(x: Any, layout: Layout, header: Sequence[str] | None) -> tuple[Any, list[str] | None]:
    """The numbers, and their columns' names if they have any. A column that is left out may hold anything."""
    columns = layout.columns
    frame = frames.frame_of(x, columns.told)
    if frame is not None and frames.is_numbered(frame, columns.told):
        x, frame = frames.readings(frames.by_position(frame)), None
    elif frame is None and (cells := _table_of_text(x)) is not None:
        x = frames.readings({str(index): column for index, column in enumerate(cells.T)})
    if frame is None and columns.dropped and getattr(x, "shape", ())[1:] == (len(header or columns.told),):
        frame = dict(zip(header or columns.told, x.T, strict=True))
    if frame is None:
        return x, None
    frame, variables = frames.respelt(frame, columns.told), frames.Names(layout.names)
    wanted = list(chosen(list(frame), layout.settings))
    for label in wanted:
        if frames.variable_set_by(label, variables) and label not in columns.told:
            raise InputError(f"x has the column {label!r}, but it is the readout alone. Give that column in values=.")
    wanted += [name for name in columns.dropped if name in frame and _is_readable(frame[name])]
    return frames.readings({name: frame[name] for name in wanted}), wanted or None


def _table_of_text(x: Any) -> np.ndarray | None:
    """Rows in lists or in an array, if they hold anything but numbers, as `<LOD` is."""
    with suppress(TypeError, ValueError):
        cells = np.asarray(x) if isinstance(x, list | tuple | np.ndarray) else np.empty(0)
        return cells if cells.ndim == 2 and cells.dtype.kind in "OU" else None
    return None


def _is_readable(cells: Any) -> bool:
    with suppress(InputError):
        numbers = frames.readings({"": cells}).astype(np.float64)
        return bool((np.abs(numbers[np.isfinite(numbers)]) <= MAX_MAGNITUDE).all())
    return False


def _split_covariates(given: Any, layout: Layout) -> tuple[Any, frames.Frame]:
    """A frame without the columns that `data.covariates` names, and those columns."""
    names = layout.settings.covariates
    frame = frames.frame_of(given, [*names, *layout.names, *layout.columns.told]) if names else None
    if frame is None:
        return given, {}
    frame = frames.respelt(frame, names)
    found = {name: frame.pop(name) for name in names if name in frame}
    return frame if found else given, found


def _given_covariates(given: Any, layout: Layout) -> frames.Frame:
    if given is None:
        return {}
    names = layout.settings.covariates
    frame = frames.frame_of(given, names)
    if frame is None:
        raise InputError(f"covariates must be a data frame or a mapping, not {type(given).__name__}.")
    frame = frames.respelt(frame, names)
    for label in frame:
        if label not in names:
            hint = suggestion(label, names) if names else "Set that key first."
            raise InputError(f"covariates has {label!r}, which data.covariates does not name. {hint}")
    return frame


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
