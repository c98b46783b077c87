"""Results as they are handed in, from files or from Python, as datasets over the campaign's variables."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from biols.agent.config import Config
from biols.dataset import Dataset, name_key
from biols.design import Experiment
from biols.errors import InputError
from biols.files import read_data, sample_ids

FilePath = str | os.PathLike[str]
Source = tuple[str, Dataset]
"""The name to give in messages, and the rows."""


def read_files(
    paths: Sequence[FilePath], config: Config, names: Sequence[str] | None, columns: Sequence[str] | None
) -> list[Source]:
    """Without `names`, the variables are those that any of the files sets, or else their readout columns."""
    if isinstance(paths, str | os.PathLike) or not paths:
        raise InputError(f"Give a list of one or more data files, not {paths!r}.")
    sources: list[Source] = []
    for path in map(Path, paths):
        data = read_data(path, variables=names, columns=columns, readout=config.data.readout, ignore=config.data.ignore)
        columns = columns or data.columns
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
    *,
    label: str | None,
    sheet: Experiment | None,
    names: tuple[str, ...],
    columns: tuple[str, ...] | None,
) -> Dataset:
    """Arrays from Python. They answer the `rows` of the sheet: all of them by default, if that many are given."""
    if not hasattr(x, "__len__") or not getattr(x, "ndim", 1) or not len(x):
        raise InputError("x must be an array with at least one row.")
    samples = None
    if sheet is not None and (rows is not None or values is None or len(x) == len(sheet.values)):
        chosen = _row_numbers(rows, sheet)
        if len(x) != len(chosen):
            raise InputError(
                f"x has {len(x)} rows, but {'rows lists' if rows is not None else f'{sheet.id} asked for'} "
                f"{len(chosen)}. Rows come first; for part of an experiment, say which with rows= or values=."
            )
        samples = np.array(sample_ids(sheet))[chosen]
        values = sheet.values[chosen] if values is None else values
    elif values is None or rows is not None:
        raise InputError("Rows that the campaign did not ask for need values=, and take no rows=.")
    data = Dataset.of(
        x,
        values,
        names=_header(values) or names,
        experiment=None if label is None else np.full(len(x), label),
        sample=samples,
        columns=_header(x),
    )
    if columns is not None and data.x.shape[1:] == (len(columns),):
        data = data.with_columns(columns)
    return replace(data.with_variables(names), x=data.x.copy())  # the store keeps it, and the caller may reuse its own


def _header(table: Any) -> tuple[str, ...] | None:
    """A data frame's column names, unless they are only its default numbers."""
    header = tuple(getattr(table, "columns", ()))
    return header if header and all(isinstance(name, str) for name in header) else None


def _row_numbers(rows: Sequence[int] | None, sheet: Experiment) -> np.ndarray:
    every = np.arange(len(sheet.values))
    try:
        return every if rows is None else every[np.asarray(rows)].reshape(-1)
    except IndexError as error:
        raise InputError(f"rows must be row numbers of {sheet.id}, from 0 to {len(every) - 1}: {error}.") from error
