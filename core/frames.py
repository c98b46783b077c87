"""Data frames and mappings, matched by name. They are known by their methods, so no library is imported."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from biols.dataset import check_names, name_key
from biols.errors import InputError, listed, suggestion
from biols.files.marks import gap_marked_by

Frame = dict[str, Any]
"""Each column's cells under its name. One number stands for a whole column."""

_DO = re.compile(r"\s*do ?\((.*)\)\s*", re.IGNORECASE)
_SHEET_LABELS = ("sample", "experiment")


class Names:
    """Finds a name in any spelling. A wavelength is the same as 400, 400.0 or "400"."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_key = {name_key(name): name for name in names}
        self._by_number = {_number(name): name for name in self._by_key.values()}

    def find(self, label: str) -> str | None:
        if name_key(label) in self._by_key or (number := _number(label)) is None:
            return self._by_key.get(name_key(label))
        return self._by_number.get(number)


def frame_of(given: Any, known: Sequence[str]) -> Frame | None:
    """The columns of a data frame, series, mapping, list of mappings or structured array; None for other arrays."""
    items = _items(given, Names(known))
    if items is None:
        return None
    check_names([str(label) for label, _ in items], "column")
    return {str(label): cells for label, cells in items}


def is_numbered(frame: Frame, known: Sequence[str]) -> bool:
    """Whether the header is only the positions 0, 1, ... that a data frame gets by default, in any order."""
    positions = set(map(str, range(len(frame))))
    return bool(frame) and frame.keys() == positions and not all(map(Names(known).find, frame))


def stacked(frame: Frame, what: str, *, rows: int = 1) -> np.ndarray:
    """`(n, columns)` numbers. There are `rows` rows if every column is a single number."""
    columns = {name: _numbers(cells, f"{what}[{name!r}]") for name, cells in frame.items()}
    lengths = {len(cells): name for name, cells in columns.items() if cells.ndim}
    if len(lengths) > 1:
        found = [f"{name!r} has {length}" for length, name in lengths.items()]
        raise InputError(f"The columns of {what} differ in length: {listed(found)}.")
    rows = next(iter(lengths), rows)
    if not columns:
        return np.empty((rows, 0))
    return np.stack([np.broadcast_to(cells, rows) for cells in columns.values()], axis=1)


def by_position(frame: Frame) -> Frame:
    """A frame that `is_numbered`, in the order of its numbers."""
    return {name: frame[name] for name in sorted(frame, key=int)}


def readings(frame: Frame) -> np.ndarray:
    """A readout's `(n, columns)` numbers, in which text such as `<LOD` has become the gap that it marks."""
    return stacked({name: _with_gaps(cells, f"x[{name!r}]") for name, cells in frame.items()}, "x")


def respelt(frame: Frame, known: Sequence[str]) -> Frame:
    """The frame with `known` names in their own spelling."""
    names = Names(known)
    header = [names.find(label) or label for label in frame]
    check_names(header, "column")
    return dict(zip(header, frame.values(), strict=True))


def picked(frame: Frame, columns: Sequence[str]) -> Frame:
    """These readout columns, in this order. Any others, such as ids, are passed over."""
    frame = respelt(frame, columns)
    if missing := [repr(name) for name in columns if name not in frame]:
        others = list(map(repr, sorted(frame.keys() - set(columns))))
        instead = f" It has {listed(others, 5)} instead." if others else ""
        raise InputError(f"x lacks columns of the readout: {listed(missing, 5)}.{instead}")
    return {name: frame[name] for name in columns}


def readout_by_name(given: Any, columns: Sequence[str] | None) -> Any:
    """`(n, D)` numbers in the order of `columns`. Where either side has no names, the order is taken as it is."""
    frame = frame_of(given, columns or ())
    if frame is None:
        return given
    if is_numbered(frame, columns or ()):
        return readings(by_position(frame))
    return readings(picked(frame, columns) if columns else frame)


def values_by_name(given: Any, names: Sequence[str], what: str = "values", *, rows: int = 1) -> Any:
    """`(n, d)` numbers in the order of `names`, NaN for a variable that is not named. An array is returned as it is."""
    frame = frame_of(given, [*names, *(f"do({name})" for name in names)])
    if frame is None:
        return given
    if is_numbered(frame, names):
        return stacked(by_position(frame), what, rows=rows)
    variables, named = Names(names), {}
    for label, cells in frame.items():
        name = variables.find(label) or variable_set_by(label, variables)
        if name is None and name_key(label) in _SHEET_LABELS:
            continue
        if name is None:
            raise InputError(f"{what} names {label!r}, which is not a variable. {suggestion(label, names)}")
        if name in named:
            raise InputError(f"{what} has two columns for the variable {name!r}; the second is {label!r}.")
        named[name] = cells
    return stacked({name: named.get(name, np.nan) for name in names}, what, rows=rows)


def variable_set_by(label: str, variables: Names) -> str | None:
    """The variable that a `do(NAME)` header names."""
    do = _DO.fullmatch(label)
    return variables.find(do[1]) if do else None


def _items(given: Any, known: Names) -> list[tuple[Any, Any]] | None:
    if isinstance(given, Mapping) or (hasattr(given, "columns") and hasattr(given, "items")):  # or pandas
        return list(given.items())
    header = (  # pyarrow, polars, numpy
        getattr(given, "column_names", None)
        or getattr(given, "columns", None)
        or getattr(getattr(given, "dtype", None), "names", None)
    )
    if header:
        return [(name, given[name]) for name in header]
    if isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given):
        labels = dict.fromkeys(label for row in given for label in row)
        return [(label, [row.get(label) for row in given]) for label in labels]
    return _series_items(given, known) if hasattr(given, "name") and hasattr(given, "to_numpy") else None


def _series_items(series: Any, known: Names) -> list[tuple[Any, Any]] | None:
    """A series is one row if its index holds names, and else one column under its own name."""
    index = list(series.keys()) if hasattr(series, "keys") else []
    has_name = isinstance(series.name, str) and bool(series.name)
    if index and all(known.find(str(label)) for label in index):
        return list(series.items())
    if has_name and (known.find(series.name) or not any(isinstance(label, str) for label in index)):
        return [(series.name, series)]
    return list(series.items()) if index != list(range(len(index))) else None


def _with_gaps(cells: Any, what: str) -> Any:
    if hasattr(cells, "detach"):
        return cells
    try:
        array = np.asarray(cells)
    except ValueError:
        return cells  # `_numbers` says what is wrong
    if array.dtype.kind not in "OU":
        return array
    with suppress(TypeError, ValueError):
        return array.astype(np.float64)
    numbers = np.empty(array.shape)
    for row, cell in enumerate(map(str, array.ravel())):
        number = gap_marked_by(cell) if (number := _number(cell)) is None else number
        if number is None:
            raise InputError(f"{what} must hold numbers only, or marks such as NA and <LOD: row {row} has {cell!r}.")
        numbers.flat[row] = number
    return numbers


def _numbers(cells: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(cells.detach().cpu().double() if hasattr(cells, "detach") else cells)
        array = array.astype(np.float64) if array.dtype.kind == "O" else array  # None becomes NaN
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers only: {error}.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold numbers only, not {array.dtype}.")
    if array.ndim > 1:
        raise InputError(f"{what} must be one number, or one for each row, not the shape {array.shape}.")
    return array


def _number(label: str) -> float | None:
    with suppress(ValueError):
        return float(label)
    return None
