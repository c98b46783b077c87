"""Numbers as people write them: with a decimal point or comma, and perhaps with their thousands grouped."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}")
_SPACERS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER = {".": ",", ",": "."}
_SIGN, _EXPONENT = "[-+\N{MINUS SIGN}]?", r"(?:[eE][-+]?\d+)?"
_WRITTEN_WITH = {
    mark: rf"{_SIGN}(?:(?:[1-9]\d?\d?(?:[{other}{_SPACERS}]\d\d\d)+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    for mark, other in _OTHER.items()
}
NUMBER = f"(?:{_WRITTEN_WITH['.']}|{_WRITTEN_WITH[',']})"


@dataclass(frozen=True)
class Numerals:
    """One column, read as numbers. `values` is NaN where a cell is missing or under either mask."""

    values: np.ndarray
    unreadable: np.ndarray
    ambiguous: np.ndarray
    """Cells such as 1,234, where nothing shows which of two numbers is meant."""


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def decimal_mark(cells: pa.Array, *, default: str) -> str | None:
    """The mark that these trimmed cells prove, `default` if they prove none, or None if they prove both."""
    point, comma = (matches(cells, _WRITTEN_WITH[mark]) for mark in ".,")
    proved = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    return default if not proved else proved[0] if len(proved) == 1 else None


def read_numerals(cells: pa.Array, *, table_mark: str) -> Numerals:
    """A cell that can be read one way only is read so. The rest follow their column's mark, or else their table's."""
    nowhere = np.zeros(len(cells), dtype=bool)
    if not pa.types.is_string(cells.type):
        return Numerals(_floats(cells), nowhere, nowhere)
    with suppress(pa.ArrowInvalid):  # plain columns, nearly all of any large file, need none of the patterns below
        if table_mark == ".":
            return Numerals(_floats(cells), nowhere, nowhere)
        nulls, offsets, text = cells.buffers()
        if table_mark == "," and b"." not in (characters := text.to_pybytes()):
            buffers = [nulls, offsets, pa.py_buffer(characters.translate(bytes.maketrans(b",", b".")))]
            with_points = pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
            return Numerals(_floats(with_points), nowhere, nowhere)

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
    missing = pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)).to_numpy(zero_copy_only=False)
    return Numerals(values, ~readable & ~missing, ambiguous)


def _floats(cells: pa.Array) -> np.ndarray:
    return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
