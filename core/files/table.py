"""A table of cells under a header, whichever format it came in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from biols.dataset import MAX_MAGNITUDE, check_size, name_key
from biols.errors import InputError
from biols.files.marks import gap_marked_by
from biols.files.numerals import Numerals, decimal_mark, is_missing, is_number, read_numerals
from biols.files.writing import FORMULA_STARTS

MAX_COLUMNS = 100_000
HEADER_WITHIN = 500
"""Rows that are searched for the header."""
UNSAVED = "=(no saved value)"
"""What a workbook's cell holds in place of a formula that was never worked out."""

HeaderTest = Callable[[list[str]], bool]
"""Given the `name_key` of each of a row's cells, says whether that row is surely the header."""


@dataclass(frozen=True)
class Table:
    """Rows and columns are addressed by index; `rows` holds each row's number as a spreadsheet shows it."""

    header: tuple[str, ...]
    columns: tuple[pa.Array, ...]
    """Trimmed strings, or numbers where the format stores them as such."""
    rows: np.ndarray
    usual_mark: str = "."
    """The decimal mark to assume where the cells prove neither, or both."""

    @classmethod
    def of(
        cls, header: Sequence[str], columns: Iterable[pa.Array], rows: np.ndarray, *, usual_mark: str = "."
    ) -> "Table":
        """Trim the cells; drop empty rows, repeats of the header, and columns with neither name nor content."""
        kept = [
            (_unescaped(" ".join(name.replace("\ufeff", "").split())), cells)
            for name, cells in zip(header, map(_trimmed, columns), strict=True)
            if name.strip() or not _blank(cells).all()
        ]
        table = cls(tuple(name for name, _ in kept), tuple(cells for _, cells in kept), rows, usual_mark)
        every = range(len(kept))
        repeats = table._rows_where(every, lambda column, cells: _equal(cells, table.header[column]))
        return table.without(np.union1d(table.blank_rows(every), repeats))

    def __len__(self) -> int:
        return len(self.rows)

    def blank_rows(self, columns: Iterable[int]) -> np.ndarray:
        """The rows that have nothing in any of these columns."""
        return self._rows_where(columns, lambda _, cells: _blank(cells))

    def missing_rows(self, columns: Iterable[int]) -> np.ndarray:
        """The rows that have nothing, or `NA` or the like, in all of these columns."""
        return self._rows_where(columns, lambda _, cells: _missing(cells))

    def unmeasured_rows(self, columns: Iterable[int]) -> np.ndarray:
        """The rows that are missing or beyond a detection limit in all of these columns."""
        return self._rows_where(columns, lambda _, cells: ~np.isfinite(_gaps(cells, self._numerals(cells))))

    def rows_like(self, row: int) -> np.ndarray:
        """The rows that have the same cells as this one."""
        return self._rows_where(range(len(self.columns)), lambda column, cells: _equal(cells, self.cell(row, column)))

    def is_blank(self, column: int) -> np.ndarray:
        return _blank(self.columns[column])

    def is_unsaved(self, column: int) -> np.ndarray:
        return _equal(self.columns[column], UNSAVED)

    def changes(self, column: int) -> np.ndarray:
        """A mask of the rows whose cell differs from the one above."""
        cells, blank = self.columns[column], self.is_blank(column)
        differs = pc.not_equal(cells[1:], cells[:-1]).fill_null(True).to_numpy(zero_copy_only=False)
        return np.append(False, differs & ~(blank[1:] & blank[:-1]))

    def without(self, rows: np.ndarray) -> "Table":
        if not len(rows):
            return self
        kept = np.delete(np.arange(len(self)), rows)
        in_one_run = len(kept) and kept[-1] - kept[0] + 1 == len(kept)
        select = (lambda cells: cells[kept[0] : kept[-1] + 1]) if in_one_run else (lambda cells: cells.take(kept))
        return Table(self.header, tuple(map(select, self.columns)), self.rows[kept], self.usual_mark)

    def cell(self, row: int, column: int) -> str:
        return _unescaped(self.columns[column][row].cast(pa.string()).as_py() or "")

    def text(self, column: int) -> list[str]:
        self.refuse_unsaved(column)
        return [_unescaped(cell or "") for cell in pc.cast(self.columns[column], pa.string()).to_pylist()]

    def numerals(self, column: int, *, first: int | None = None) -> Numerals:
        return self._numerals(self.columns[column][:first])

    def gaps(self, column: int) -> np.ndarray:
        """NaN where a cell is missing, -inf or +inf where it is marked as beyond a detection limit, and else 0."""
        return _gaps(self.columns[column], self.numerals(column))

    def numbers(self, column: int, *, advice: str = "") -> np.ndarray:
        """Finite float64 numbers, with NaN for missing cells; anything else is refused by row and column."""
        return self._checked(column, self.numerals(column), advice)

    def readings(self, column: int, *, advice: str = "") -> np.ndarray:
        """As `numbers`, with -inf for a cell below its detection limit and +inf for one above."""
        numerals = self.numerals(column)
        gaps = _gaps(self.columns[column], numerals)
        is_gap = ~np.isfinite(gaps)
        if not is_gap.any():
            return self._checked(column, numerals, advice)
        rest = Numerals(np.where(is_gap, np.nan, numerals.values), numerals.unreadable & ~is_gap, numerals.ambiguous)
        return np.where(is_gap, gaps, self._checked(column, rest, advice))

    def covariate(self, column: int) -> np.ndarray:
        """Numbers where every cell is one or is missing, and otherwise text."""
        return np.array(self.text(column)) if self.numerals(column).unreadable.any() else self.numbers(column)

    def place(self, row: int, column: int) -> str:
        name = repr(self.header[column]) if self.header[column] else f"{column + 1} (unnamed)"
        return f"row {self.rows[row]}, column {name}"

    def refuse(self, column: int, rows: np.ndarray, complaint: str) -> None:
        """Raise for the first of the rows under this mask, if there is one."""
        if rows.any():
            row = int(rows.argmax())
            cell = self.cell(row, column)
            shown = repr(cell[:60]) if cell else "the empty cell"
            raise InputError(f"{self.place(row, column)}: {shown} {complaint}".rstrip())

    def refuse_unsaved(self, column: int) -> None:
        if (unsaved := self.is_unsaved(column)).any():
            raise unsaved_formula(self.place(int(unsaved.argmax()), column))

    @cached_property
    def _mark(self) -> str:
        first_rows = [cells[:100] for cells in self.columns[:2000] if pa.types.is_string(cells.type)]
        cells = pa.chunked_array(first_rows, pa.string()).combine_chunks()
        return decimal_mark(cells, default=self.usual_mark) or self.usual_mark

    def _numerals(self, cells: pa.Array) -> Numerals:
        return read_numerals(cells, table_mark=self._mark)

    def _checked(self, column: int, numerals: Numerals, advice: str) -> np.ndarray:
        if numerals.unreadable.any():
            self.refuse_unsaved(column)
        self.refuse(column, numerals.unreadable, f"is not a number. {advice}")
        self.refuse(
            column,
            numerals.ambiguous,
            "is ambiguous: the mark may be decimal or may group thousands. Save the numbers with one decimal mark "
            "and no thousands separator.",
        )
        self.refuse(column, np.abs(numerals.values) > MAX_MAGNITUDE, "is infinite or too large.")
        return numerals.values

    def _rows_where(self, columns: Iterable[int], test: Callable[[int, pa.Array], np.ndarray]) -> np.ndarray:
        rows = np.arange(len(self))
        for column in columns:
            if not len(rows):
                break
            rows = rows[test(column, self.columns[column].take(rows))]
        return rows


def check_table_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{columns:,} columns is past the limit of {MAX_COLUMNS:,} for a table. Use an .npz file.")
    check_size(rows=rows, readout=columns)


def find_header(rows: Sequence[Sequence[str]], is_header: HeaderTest) -> tuple[int | None, bool]:
    """The header's index among a file's first rows, and whether `is_header` vouches for it.

    Failing that test, it is the first row with the most words, among rows of words that span most of the table.
    """
    for index, row in enumerate(rows):
        if is_header([name_key(cell) for cell in row]):
            return index, True
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    widest = max(map(len, filled), default=0)
    best, most = None, 0
    for index, cells in enumerate(filled):
        # Below a header, `NA` is a reading. In one, it may be sodium.
        words = sum(not is_number(cell) and (best is None or gap_marked_by(cell) is None) for cell in cells)
        spans_the_table = 2 * len(cells) > widest
        if spans_the_table and 2 * words <= len(cells):
            break  # the data has begun, and no row of it may be skipped as a title
        if spans_the_table and words > most:
            best, most = index, words
    return best, False


def no_header() -> InputError:
    return InputError("No header was found. The table needs a row of column names above its data.")


def unsaved_formula(place: str) -> InputError:
    return InputError(
        f"{place}: this formula has no saved value, as happens when a program writes the workbook. Open it in a "
        "spreadsheet, recalculate and save it, or name the column in data.ignore."
    )


def is_bare(cells: pa.Array) -> bool:
    """Surely without white space, as numbers are. This is far faster than trimming or searching the cells."""
    if not pa.types.is_string(cells.type) or (text := cells.buffers()[2]) is None:
        return True
    return bool(np.frombuffer(text, np.int8).min(initial=127) > ord(" "))  # bytes outside ASCII are negative


def _trimmed(cells: pa.Array) -> pa.Array:
    return cells if is_bare(cells) else pc.utf8_trim_whitespace(cells)


def _blank(cells: pa.Array) -> np.ndarray:
    if pa.types.is_string(cells.type):
        return _equal(cells, "")
    return pc.is_null(cells, nan_is_null=True).to_numpy(zero_copy_only=False)


def _missing(cells: pa.Array) -> np.ndarray:
    return is_missing(cells) if pa.types.is_string(cells.type) else _blank(cells)


def _gaps(cells: pa.Array, numerals: Numerals) -> np.ndarray:
    gaps = np.zeros(len(cells))
    rows = np.flatnonzero(~np.isfinite(numerals.values))
    if len(rows):
        texts = pc.cast(cells.take(rows), pa.string()).fill_null("").dictionary_encode()
        marked = (gap_marked_by(_unescaped(text)) for text in texts.dictionary.to_pylist())
        gaps[rows] = np.array([gap or 0.0 for gap in marked])[texts.indices.to_numpy()]
    return gaps


def _equal(cells: pa.Array, text: str) -> np.ndarray:
    return pc.equal(pc.cast(cells, pa.string()), text).fill_null(not text).to_numpy(zero_copy_only=False)


def _unescaped(cell: str) -> str:
    """Undo the apostrophe with which `write_csv` keeps text from becoming a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
