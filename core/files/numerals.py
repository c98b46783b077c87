"""Numbers as people write them: with a decimal point or comma, and perhaps with their thousands grouped."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from biols.dataset import MISSING, narrowed

_SPACERS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER = {".": ",", ",": "."}
_SIGN, _EXPONENT = "[-+\N{MINUS SIGN}]?", r"(?:[eE][-+]?\d+)?"
_WRITTEN_WITH = {
    mark: rf"{_SIGN}(?:(?:[1-9]\d?\d?(?:[{other}{_SPACERS}]\d\d\d)+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    for mark, other in _OTHER.items()
}
NUMBER = f"(?:{_WRITTEN_WITH['.']}|{_WRITTEN_WITH[',']})"
_NUMBER = re.compile(NUMBER)
_FULL_WIDTH = r"[\x{FF01}-\x{FF5E}]"


@dataclass(frozen=True)
class Numerals:
    """One column, read as numbers. `values` is NaN where a cell is missing or under either mask."""

    values: np.ndarray
    unreadable: np.ndarray
    ambiguous: np.ndarray
    """Cells such as 1,234, where nothing shows which of two numbers is meant."""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(narrowed(cell)))


def is_missing(cells: pa.Array) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)).to_numpy(zero_copy_only=False)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def decimal_mark(cells: pa.Array, *, default: str) -> str | None:
    """The mark that these trimmed cells prove, `default` if they prove none, or None if they prove both."""
    cells = _narrowed(cells)
    point, comma = (matches(cells, _WRITTEN_WITH[mark]) for mark in ".,")
    proved = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    return default if not proved else proved[0] if len(proved) == 1 else None


def read_numerals(cells: pa.Array, *, table_mark: str) -> Numerals:
    """A cell that can be read one way only is read so. The rest follow their column's mark, or else their table's."""
    nowhere = np.zeros(len(cells), dtype=bool)
    if not pa.types.is_string(cells.type):
        return Numerals(_floats(cells), nowhere, nowhere)
    with suppress(pa.ArrowInvalid):  # plain columns, nearly all of any large file, need none of the patterns below
        if len(values := _plain(cells, table_mark)) == len(cells):  # else a cell has two lines
            return Numerals(values, nowhere, nowhere)

    cells = _narrowed(cells)
    point, comma = (matches(cells, _WRITTEN_WITH[mark]) for mark in ".,")
    mark = decimal_mark(cells, default=table_mark)
    ambiguous = point & comma & matches(cells, ".*[.,].*")
    if mark is not None:
        # Mistaking a mark for grouping is wrong by a factor of 1,000, so the column must prove that it groups.
        grouped = matches(cells, f".*[{_OTHER[mark]}].*")
        ambiguous &= grouped & ~(grouped & ~ambiguous & (point | comma)).any()
    with_comma = comma & (~point | (mark == ","))
    plain = pc.if_else(
        with_comma,
        pc.replace_substring(pc.replace_substring_regex(cells, f"[.+{_SPACERS}]", ""), ",", "."),
        pc.replace_substring_regex(cells, f"[,+{_SPACERS}]", ""),
    )
    readable = point | comma
    values = _floats(pc.if_else(readable & ~ambiguous, pc.replace_substring(plain, "\N{MINUS SIGN}", "-"), None))
    return Numerals(values, ~readable & ~is_missing(cells), ambiguous)


def _plain(cells: pa.Array, mark: str) -> np.ndarray:
    """Numbers with this mark, or blanks. Of pyarrow's parsers, only the one for CSV takes a mark or a blank."""
    if mark == "." and pc.min(pc.binary_length(cells)).as_py():
        return _floats(cells)
    lines = pa.concat_arrays([cells, pa.array([""])])  # so that the last cell ends its line too
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=["number"], block_size=len(text) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=";", quote_char=False, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types={"number": pa.float64()}, decimal_point=mark, null_values=[""]),
    )
    return parsed["number"].to_numpy()


def _narrowed(cells: pa.Array) -> pa.Array:
    wide = pc.match_substring_regex(cells, _FULL_WIDTH)
    if not wide.true_count:
        return cells
    return pc.replace_with_mask(cells, wide, pa.array(map(narrowed, cells.filter(wide).to_pylist()), pa.string()))


def _floats(cells: pa.Array) -> np.ndarray:
    return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
