"""Rows of experimental data, as inference takes them."""

import itertools
import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from biols.errors import InputError, listed, suggestion
from biols.interventions import Verb
from biols.sparse import SparseRows, joined

MAX_VARIABLES = 512
MAX_ROWS = 5_000_000
MAX_READOUT = 2**24
"""Numbers in one row's readout: a 2048 x 2048 picture with four channels."""
MAX_NUMBERS = 1_000_000_000
"""Rows times readout size. Of a sparse readout, only the cells that are not zero count."""
MAX_MAGNITUDE = 1e100
"""Sums of squares must stay finite."""
MAX_LEVELS = 512
"""Of a text covariate, each of which is a column of the design."""

MISSING = ("", "na", "n/a", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}")
ROW_FIELDS = ("x", "values", "targets", "experiment", "pair", "sample", "labelled", "origin", "covariates")
Array = TypeVar("Array", bound=Any)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)} | {0x3000: ord(" ")}


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"z{index}" for index in range(count))


def narrowed(text: str) -> str:
    """Full-width letters, digits and signs as ASCII, one for one. NFKC would also turn 10² into 102."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


@lru_cache(maxsize=4096)  # every step looks up all the experiments' ids
def name_key(name: str) -> str:
    """What two spellings of one name share: letter case, width, spacing and Unicode composition do not count."""
    if not name.isascii():
        name = narrowed(unicodedata.normalize("NFC", name)).replace("\ufeff", "")
    return " ".join(name.split()).casefold()


def name_fits(name: str, patterns: Sequence[str]) -> bool:
    """Whether any of these names or shell-style patterns means this name, in any spelling."""
    key = name_key(name)
    return any(key == pattern or fnmatchcase(key, pattern) for pattern in map(name_key, patterns))


def check_names(names: Sequence[str], what: str = "variable") -> None:
    """Refuse blank names, and names that only `name_key`'s differences tell apart."""
    seen: dict[str, str] = {}
    for position, name in enumerate(names, start=1):
        key = name_key(name)
        if not key:
            raise InputError(f"The name of {what} {position} is blank.")
        if key in seen:
            raise InputError(f"Duplicate {what} names: {seen[key]!r} and {name!r} (letter case does not count).")
        seen[key] = name


def variable_index(name: str, names: Sequence[str], where: str) -> int:
    """The place of a variable that the config key `where` names, in any spelling."""
    for index, known in enumerate(names):
        if name_key(known) == name_key(name):
            return index
    raise InputError(f"{where} names {name!r}, which is not a variable. {suggestion(name, names)}")


def numbered(labels: np.ndarray) -> np.ndarray:
    """A number from 0 for each label, by first appearance, so that spelling cannot change a result."""
    starts_run = np.ones(len(labels), dtype=bool)
    starts_run[1:] = labels[1:] != labels[:-1]  # sorting text is slow, and labels come in runs
    _, first, run_label = np.unique(labels[starts_run], return_index=True, return_inverse=True)
    return first.argsort().argsort()[run_label][starts_run.cumsum() - 1]


def evenly(rows: Array, most: int) -> Array:
    """At most `most` rows of an array or tensor, spread over all. A fixed stride could fall in step with a layout."""
    if len(rows) <= most:
        return rows
    count = np.arange(most)
    return rows[((count + count * (5**0.5 - 1) / 2 % 1) * len(rows) / most).astype(np.int64)]


def origins(file: str, rows: np.ndarray | Sequence[int]) -> np.ndarray:
    """`Dataset.origin` for these rows of one file. As text, a row's origin would take six times the memory."""
    name = np.array(file.encode(errors="replace"))
    origin = np.empty(len(rows), dtype=[("file", name.dtype), ("row", np.int32)])
    origin["file"], origin["row"] = name, rows
    return origin


def check_size(*, rows: int = 0, variables: int = 0, readout: int = 0) -> None:
    """Refuse data past the limits; readers call this before they allocate."""
    for count, limit, what in (
        (variables, MAX_VARIABLES, "variables"),
        (rows, MAX_ROWS, "rows"),
        (readout, MAX_READOUT, "readout numbers a row"),
        (rows * readout, MAX_NUMBERS, "readout numbers in all"),
    ):
        if count > limit:
            raise InputError(f"{count:,} {what} is past the limit of {limit:,}.")


@dataclass(frozen=True)
class Dataset:
    """Validated rows: build one with `Dataset.of`."""

    names: tuple[str, ...]
    x: np.ndarray
    """`(n, D)` vectors or `(n, height, width, channels)` images, in the dtype they came in.

    A sparse matrix stays one, as `SparseRows`. Images are finite. In a vector, NaN is a missing cell, -inf one below
    its detection limit and +inf one above.
    """
    values: np.ndarray
    """`(n, d)` float64; NaN where a variable was left alone, or set to an unknown value."""
    targets: np.ndarray
    """`(n, d)` booleans: intervened on."""
    experiment: np.ndarray
    """`(n,)` strings."""
    pair: np.ndarray
    """`(n,)` strings; rows with one non-empty label share their exogenous noise."""
    sample: np.ndarray
    """`(n,)` strings: each row's id, empty where it has none."""
    labelled: np.ndarray
    """`(n,)` booleans: the row's `experiment` was given, not inferred from its targets."""
    origin: np.ndarray
    """`(n,)` records of `file`, in UTF-8 and empty for arrays from Python, and `row`. `place` puts one in words."""
    covariates: np.ndarray
    """`(n, c)` strings, empty where blank. Numbers are text too, since only all the rows show what a column is."""
    covariate_names: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    """The readout's column names, where it came from a table."""
    action: Verb = "set"
    """What the values stand for, unless the variables' limits say so."""

    @classmethod
    def of(
        cls,
        x: Any,
        values: Any,
        *,
        names: Sequence[str] | None = None,
        targets: Any = None,
        experiment: Any = None,
        pair: Any = None,
        sample: Any = None,
        origin: np.ndarray | None = None,
        columns: Sequence[str] | None = None,
        covariates: Any = None,
        covariate_names: Sequence[str] | None = None,
    ) -> "Dataset":
        """Validate arrays, lists or torch tensors. Rows with no `experiment` label and the same targets form one.

        `covariates` is a mapping or a pandas frame of columns, or else `(n, c)` cells under `covariate_names`.
        """
        x, values = _readout(x), _numbers(values, "values").astype(np.float64)
        if values.ndim != 2 or not values.shape[1]:
            raise InputError(f"values must have the shape (rows, variables), not {values.shape}.")
        rows, count = values.shape
        if len(x) != rows:
            raise InputError(f"x has {len(x)} rows (shape {x.shape}) but values has {rows} (shape {values.shape}).")
        check_size(rows=rows, variables=count, readout=_row_size(x))
        names = default_names(count) if names is None else _names(names, count, "variable", "values")
        if columns is not None:
            columns = _names(columns, math.prod(x.shape[1:]), "column", "x")
        _check_readout(x, columns)
        if (too_large := np.abs(values) > MAX_MAGNITUDE).any():
            row, column = np.argwhere(too_large)[0]
            raise InputError(
                f"values[{row}, {column}] (variable {names[column]!r}) is {values[row, column]}; "
                f"it must be finite and below {MAX_MAGNITUDE:g} in size, or NaN where the variable was left alone."
            )
        targets = ~np.isnan(values) if targets is None else _flags(targets, values.shape) | ~np.isnan(values)
        labels = _labels(experiment, rows, "experiment")
        data = cls(
            names=names,
            x=x,
            values=values,
            targets=targets,
            experiment=_label_the_rest(labels, labels != "", groups=np.packbits(targets, axis=1)),
            pair=_labels(pair, rows, "pair"),
            sample=_labels(sample, rows, "sample"),
            labelled=labels != "",
            origin=_origin(origin, rows),
            covariates=np.empty((rows, 0), dtype=str),
            columns=columns,
        )
        return data if covariates is None else data.adding_covariates(_by_name(covariates, covariate_names))

    @classmethod
    def empty(cls, names: tuple[str, ...]) -> "Dataset":
        return cls.of(np.empty((0, 0)), np.empty((0, len(names))), names=names)

    @classmethod
    def concatenate(cls, parts: Sequence["Dataset"], *, share: bool = False) -> "Dataset":
        """The rows of one or more parts. Given labels are kept; experiments inferred in different parts stay apart.

        With `share`, a lone part and parts that lie side by side in memory are not copied.
        """
        parts = [part for part in parts if len(part)] or parts[:1]
        first = parts[0]
        if len(parts) == 1:
            return first if share else first.take(np.arange(len(first)))
        named = next((part for part in parts if part.columns is not None), first)
        for part in parts:
            named.check_compatible(part)
        check_size(rows=sum(map(len, parts)), readout=first.row_size)
        covariates = {name_key(name): name for part in parts for name in part.covariate_names}
        parts = [part.with_covariates(tuple(covariates.values())) for part in parts]
        join = _rejoined if share else np.concatenate
        fields = {field: joined([getattr(part, field) for part in parts], join) for field in ROW_FIELDS}
        part_number = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        groups = np.stack([part_number, numbered(fields["experiment"])], axis=1)
        fields["experiment"] = _label_the_rest(fields["experiment"], fields["labelled"], groups)
        return replace(parts[0], columns=named.columns, **fields)

    def check_compatible(self, other: "Dataset") -> None:
        """Refuse rows that cannot follow these: other variables, or another readout."""
        if other.names != self.names:
            raise InputError(f"The new rows have the variables {list(other.names)}, not {list(self.names)}.")
        if not len(self) or not len(other):
            return
        if other.x.shape[1:] != self.x.shape[1:]:
            raise InputError(
                f"The new rows' readout has the shape {other.x.shape[1:]}, but earlier rows have {self.x.shape[1:]}."
            )
        if self.x.ndim == 4 and {self.x.dtype.name, other.x.dtype.name} == {"uint8", "uint16"}:
            raise InputError(
                f"The new pictures are {8 * other.x.itemsize}-bit, but earlier ones are {8 * self.x.itemsize}-bit."
            )
        if self.columns and other.columns and self.columns != other.columns:
            for expected, found in zip(self.columns, other.columns, strict=True):
                if name_key(expected) != name_key(found):
                    raise InputError(f"The new rows have the readout column {found!r} in place of {expected!r}.")

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "Dataset":
        """The rows at these indices, or under this mask."""
        return replace(self, **{field: getattr(self, field)[rows] for field in ROW_FIELDS})

    def with_variables(self, names: Sequence[str]) -> "Dataset":
        """The same rows over `names`, in that order and spelling. A variable that is new here was left alone."""
        if tuple(names) == self.names:
            return self
        check_size(variables=len(names))
        check_names(names)
        position = {name_key(name): index for index, name in enumerate(names)}
        for name in self.names:
            if name_key(name) not in position:
                raise InputError(f"{name!r} is not one of the campaign's variables. {suggestion(name, names)}")
        placed = [position[name_key(name)] for name in self.names]
        values = np.full((len(self), len(names)), np.nan)
        targets = np.zeros(values.shape, dtype=bool)
        values[:, placed], targets[:, placed] = self.values, self.targets
        return replace(self, names=tuple(names), values=values, targets=targets)

    def with_columns(self, columns: Sequence[str]) -> "Dataset":
        """The same rows with the readout columns in this order and spelling. Unnamed ones are taken to be in order."""
        position = {name_key(column): index for index, column in enumerate(self.columns or columns)}
        if different := sorted(position.keys() ^ set(map(name_key, columns))):
            raise InputError(f"The readout columns differ from the campaign's in {different[:10]}.")
        order = [position[name_key(column)] for column in columns]
        return replace(self, x=self.x if order == sorted(order) else self.x[:, order], columns=tuple(columns))

    def ignoring(self, patterns: Sequence[str]) -> "Dataset":
        """The same rows without the readout columns that `data.ignore` names. Unnamed columns and pictures stay."""
        if not patterns or self.columns is None or self.x.ndim != 2:
            return self
        kept = [index for index, column in enumerate(self.columns) if not name_fits(column, patterns)]
        if len(kept) == len(self.columns):
            return self
        if not kept:
            raise InputError(f"data.ignore = {list(patterns)} leaves none of the readout: {listed(self.columns)}.")
        return replace(self, x=self.x.take(kept, axis=1), columns=tuple(self.columns[index] for index in kept))

    def adding_covariates(self, columns: Mapping[str, Any]) -> "Dataset":
        """The same rows with these columns of text or numbers as further covariates. One cell fills its column."""
        if not columns:
            return self
        names = (*self.covariate_names, *columns)
        check_names(names, "covariate")
        cells = [_covariate_cells(given, len(self), name) for name, given in columns.items()]
        return replace(self, covariates=np.column_stack([self.covariates, *cells]), covariate_names=names)

    def with_covariates(self, names: Sequence[str]) -> "Dataset":
        """The same rows with just these covariates, in this order and spelling. One that is new here is blank."""
        if tuple(names) == self.covariate_names:
            return self
        position = {name_key(name): index for index, name in enumerate(self.covariate_names)}
        padded = np.column_stack([self.covariates, np.full(len(self), "")])
        cells = padded.take([position.get(name_key(name), -1) for name in names], axis=1)
        return replace(self, covariates=cells, covariate_names=tuple(names))

    def taking_covariates(self, names: Sequence[str]) -> "Dataset":
        """The same rows, where each readout column that `names` lists is also the covariate of that name."""
        wanted = set(map(name_key, names))
        header = enumerate(self.columns or ()) if wanted and self.x.ndim == 2 else ()
        found = {column: self.x[:, index] for index, column in header if name_key(column) in wanted}
        taken = set(map(name_key, found))
        rest = self.with_covariates([name for name in self.covariate_names if name_key(name) not in taken])
        return rest.adding_covariates({name: np.where(np.isinf(cells), np.nan, cells) for name, cells in found.items()})

    def covariate_design(self) -> np.ndarray:
        """`(n, q)` float64: numbers standardised, and text one-hot without the level that comes first.

        A blank is a level of its own. Among numbers it takes their mean, and a column that marks it.
        """
        return np.hstack([np.empty((len(self), 0)), *map(_encoded, self.covariates.T)])

    @property
    def row_size(self) -> int:
        """The readout numbers that a row holds, on average."""
        return _row_size(self.x)

    @property
    def has_gaps(self) -> bool:
        """Whether any readout cell is missing or beyond a detection limit."""
        may_have = self.x.ndim == 2 and self.x.dtype.kind == "f" and self.x.size > 0
        return may_have and not (np.isfinite(self.x.min()) and np.isfinite(self.x.max()))

    def place(self, row: int) -> str:
        """Where a user finds this row, as in "plate1.csv, row 14". Empty if it came from no file."""
        file, number = self.origin[row].item()
        return f"{file.decode()}, row {number}" if file else ""

    def __len__(self) -> int:
        return len(self.x)

    def observed_columns(self) -> list[int] | None:
        """Each variable's own readout column, where every variable has one."""
        position = {name_key(column): index for index, column in enumerate(self.columns or ())}
        found = [position[key] for key in map(name_key, self.names) if key in position]
        return found if len(found) == len(self.names) else None


def as_numbers(cells: np.ndarray) -> np.ndarray | None:
    """A covariate's cells as float64, with NaN where blank; None if any is text."""
    try:
        numbers = np.where(cells == "", "nan", cells).astype(np.float64)
    except ValueError:
        return None
    # Python reads the label 1_2 as twelve.
    return None if (np.abs(numbers) > MAX_MAGNITUDE).any() or (np.strings.find(cells, "_") >= 0).any() else numbers


def as_levels(cells: np.ndarray) -> np.ndarray | None:
    """A text covariate's levels, numbered from 0; None if they are so many that they would fit the rows' noise."""
    spellings, spelling = np.unique(cells, return_inverse=True)
    levels = numbered(np.array(list(map(name_key, spellings.tolist())), dtype=str)[spelling])
    return levels if levels.max(initial=-1) < min(max(2, (len(cells) + 1) // 2), MAX_LEVELS) else None


def _encoded(cells: np.ndarray) -> np.ndarray:
    numbers = as_numbers(cells)
    if numbers is None:
        levels = as_levels(cells)
        return np.empty((len(cells), 0)) if levels is None else levels[:, None] == np.arange(1, levels.max() + 1)
    is_blank = np.isnan(numbers)
    known, columns = numbers[~is_blank], [np.empty((len(cells), 0))]
    if known.size and np.ptp(known):
        columns.append(np.where(is_blank, 0, (numbers - known.mean()) / known.std()))
    return np.column_stack([*columns, is_blank] if known.size and is_blank.any() else columns)


def _by_name(covariates: Any, names: Sequence[str] | None) -> dict[str, Any]:
    if hasattr(covariates, "items"):
        return {str(name): cells for name, cells in covariates.items()}
    cells = _array(covariates, "covariates")
    if cells.ndim != 2 or names is None:
        raise InputError("covariates must map names to columns, or be (rows, covariates) cells with covariate_names.")
    return dict(zip(_names(names, cells.shape[1], "covariate", "covariates"), cells.T, strict=True))


def _covariate_cells(given: Any, rows: int, name: str) -> np.ndarray:
    """Text in which 2, 2.0 and "2" are alike, and whatever stands for missing is blank."""
    cells = _array(given, f"The covariate {name!r}")
    if cells.shape not in ((), (rows,)):
        raise InputError(f"The covariate {name!r} must hold a cell for each of the {rows} rows, not {cells.shape}.")
    text = _text(cells) if cells.dtype.kind == "S" else cells.astype(str)
    distinct, index = np.unique(np.broadcast_to(text, rows), return_inverse=True)
    is_blank = np.isin(np.strings.lower(distinct := np.strings.strip(distinct)), (*MISSING, "<na>", "nat"))
    spelt = [cell.removesuffix(".0") if cell.removesuffix(".0").lstrip("-").isdigit() else cell for cell in distinct]
    if cells.dtype.kind == "f" and (np.abs(cells.astype(np.float64)) > MAX_MAGNITUDE).any():
        raise InputError(f"The covariate {name!r} has a number that is infinite or too large.")
    return np.where(is_blank, "", np.array(spelt, dtype=str))[index]


def _rejoined(arrays: list[np.ndarray]) -> np.ndarray:
    """As `np.concatenate`, but a view if the arrays are consecutive slices of one."""
    first, owner = arrays[0], arrays[0].base
    bounds = list(map(byte_bounds, arrays))
    if (
        isinstance(owner, np.ndarray)
        and owner.flags.c_contiguous
        and all(array.base is owner and array.dtype == first.dtype and array.flags.c_contiguous for array in arrays)
        and all(before[1] == after[0] for before, after in itertools.pairwise(bounds))
    ):
        shape = (sum(map(len, arrays)), *first.shape[1:])
        return np.ndarray(shape, first.dtype, buffer=owner, offset=bounds[0][0] - byte_bounds(owner)[0])
    return np.concatenate(arrays)


def _array(given: Any, what: str) -> np.ndarray:
    if hasattr(given, "detach"):  # a torch tensor, perhaps on a GPU or with a gradient
        given = given.detach().cpu()
        given = (given.float() if "bfloat" in str(given.dtype) else given).numpy()
    if np.ma.is_masked(given):
        given = given.astype(np.float64).filled(np.nan)
    try:
        return np.asarray(given)
    except ValueError as error:
        raise InputError(f"{what} is not a rectangular array: its rows differ in shape.") from error


def _numbers(given: Any, what: str) -> np.ndarray:
    """A contiguous array of real numbers in native byte order, which torch can take."""
    array = _array(given, what)
    if array.dtype.kind == "O" and array.ndim:  # lists with None, and data frames of mixed types
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{what} must hold numbers only: {error}.") from error
    if array.dtype.kind not in "biuf" or not array.ndim:
        found = f"an array of {array.dtype}" if array.ndim else type(given).__name__
        raise InputError(f"{what} must be an array of real numbers, not {found}.")
    dtype = np.uint8 if array.dtype.kind == "b" else np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("=")
    return np.ascontiguousarray(array, dtype=dtype)


def _row_size(x: Any) -> int:
    return math.ceil(len(x.data) / max(len(x), 1)) if isinstance(x, SparseRows) else math.prod(x.shape[1:])


def _readout(given: Any) -> Any:
    if hasattr(given, "tocsr"):
        rows = given if isinstance(given, SparseRows) else SparseRows.of(given)
        if (
            rows.dtype.kind not in "biuf"
            or not -MAX_MAGNITUDE <= float(rows.min()) <= float(rows.max()) <= MAX_MAGNITUDE
        ):
            raise InputError(f"A sparse x must hold finite real numbers, below {MAX_MAGNITUDE:g} in size.")
        if len(rows.indices) and not 0 <= rows.indices.min() <= rows.indices.max() < rows.width:
            raise InputError("The sparse x is damaged: it has cells outside its columns.")
        return rows
    x = _numbers(given, "x")
    if x.ndim > 4 or (len(x) and not x.size):
        raise InputError(f"x must have the shape (rows, columns) or (rows, height, width, channels), not {x.shape}.")
    if x.ndim == 4 and x.shape[3] > max(4, x.shape[1]) and x.shape[1] <= x.shape[2]:  # channels first, as in torch
        return np.ascontiguousarray(np.moveaxis(x, 1, 3))
    return x[..., None] if x.ndim in (1, 3) else x


def _check_readout(x: np.ndarray, columns: tuple[str, ...] | None) -> None:
    if x.dtype.kind != "f" or not x.size or (float(x.min()) >= -MAX_MAGNITUDE and float(x.max()) <= MAX_MAGNITUDE):
        return
    bad = ~(np.abs(x) <= min(MAX_MAGNITUDE, float(np.finfo(x.dtype).max)))
    if x.ndim == 2 and not (bad := bad & np.isfinite(x)).any():
        return
    index = tuple(map(int, np.unravel_index(bad.argmax(), x.shape)))
    column = f"pixel {index[1:3]}" if x.ndim == 4 else f"column {columns[index[1]] if columns else index[1]!r}"
    rule = "Pictures must be finite and" if x.ndim == 4 else "Readouts must be"
    raise InputError(
        f"x has {'NaN' if np.isnan(x[index]) else x[index]} at row {index[0]}, {column}, counting from 0 "
        f"({bad.sum():,} such in all). {rule} below {MAX_MAGNITUDE:g} in size."
    )


def _flags(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    flags = _numbers(given, "targets")
    if flags.shape != shape:
        raise InputError(f"targets has the shape {flags.shape}, but values has {shape}.")
    if not ((flags == 0) | (flags == 1)).all():
        raise InputError("targets must hold true or false, one for each row and variable.")
    return flags.astype(bool)


def _text(array: np.ndarray) -> np.ndarray:
    """Strings, with None and NaN as empty."""
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "replace")
    if array.dtype.kind in "fO":
        return np.where((array != array) | np.equal(array, np.array(None)), "", array.astype(str))
    return array.astype(str)


def _names(given: Sequence[str], count: int, what: str, owner: str) -> tuple[str, ...]:
    array = _array(given, f"The list of {what} names")
    if array.shape != (count,):
        raise InputError(f"{owner} has {count} columns, but there are {array.size} {what} names.")
    names = tuple(_text(array).tolist())
    check_names(names, what)
    return names


def _labels(given: Any, rows: int, what: str) -> np.ndarray:
    if given is None:
        return np.full(rows, "")
    labels = _array(given, what)
    if labels.shape != (rows,):
        raise InputError(f"{what} must hold one label for each of the {rows} rows, not the shape {labels.shape}.")
    return _text(labels)


def _origin(given: np.ndarray | None, rows: int) -> np.ndarray:
    if given is None:
        return origins("", np.zeros(rows, dtype=np.int32))
    origin = _array(given, "origin")
    if origin.dtype.names != ("file", "row") or origin.shape != (rows,):
        raise InputError(f"origin must be what biols.dataset.origins(file, rows) gives for {rows} rows.")
    return origin


def _label_the_rest(labels: np.ndarray, labelled: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give unlabelled rows a number for each distinct row of `groups`, avoiding the labels in use."""
    if labelled.all():
        return labels
    inferred = np.unique(groups, axis=0, return_inverse=True)[1].reshape(-1).astype(str)
    while np.isin(inferred[~labelled], labels[labelled]).any():
        inferred = np.strings.add(inferred, "*")
    return np.where(labelled, labels, inferred)
