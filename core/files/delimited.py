"""CSV and TSV files."""

import codecs
import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from biols.errors import InputError
from biols.files.numerals import is_number
from biols.files.table import HEADER_WITHIN, HeaderTest, Table, check_table_size, find_header, is_bare, no_header

DELIMITERS = ";\t,|"
_HEAD_CHARACTERS = 2**17
_BLOCK_BYTES = 2**25


def read_delimited(path: Path, is_header: HeaderTest) -> Table:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines(_HEAD_CHARACTERS)[:HEADER_WITHIN]
        has_quotes = _scan(path)
        delimiter, head, above = _layout(lines, is_header)
        header = head[above]
        check_table_size(0, len(header))
        usual_width = Counter(map(len, head[above:])).most_common(1)[0][0]
        chunks, rows = _records(
            path, delimiter, width=max(len(header), usual_width), after=above + 1, has_quotes=has_quotes
        )
    except UnicodeDecodeError as error:
        raise InputError('The text encoding is not UTF-8. Save the file as "CSV UTF-8" or as .xlsx.') from error
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(f"This is not a readable CSV file ({error}).") from error

    order = np.argsort(rows, kind="stable")
    order = order[rows[order] > above + 1]
    for surplus in _joined(chunks[len(header) :], order):
        if (filled := pc.index(pc.not_equal(pc.utf8_trim_whitespace(surplus), ""), True).as_py()) >= 0:
            raise _too_many_cells(rows[order[filled]], delimiter)
    columns = _joined(chunks[: len(header)], order)
    table = Table.of(header, columns, rows[order], usual_mark="," if delimiter == ";" else ".")
    _check_quotes(table, delimiter)
    return table


def _scan(path: Path) -> bool:
    """Decode the file, since pyarrow's errors do not single out a wrong encoding. Are there quotes past its head?

    If not, no cell can run over the end of one of pyarrow's blocks, and it cuts them faster.
    """
    with path.open("rb") as file:
        blocks = codecs.iterdecode(iter(partial(file.read, _HEAD_CHARACTERS), b""), "utf-8")
        is_open = next(blocks, "").count('"') % 2
        return bool(is_open + sum('"' in block for block in blocks))


def _layout(lines: list[str], is_header: HeaderTest) -> tuple[str, list[list[str]], int]:
    """The delimiter that makes the most sense of the first lines, their cells, and the header's index."""
    if not "".join(lines).strip():
        raise InputError("The file is empty.")
    if "\0" in lines[0]:
        raise InputError('This is not UTF-8 text. Save the file as "CSV UTF-8" or as .xlsx.')
    layouts = []
    for delimiter in DELIMITERS:
        with suppress(csv.Error):  # under the wrong delimiter, a long line is one cell past the module's limit
            head = list(csv.reader(lines, delimiter=delimiter))
            index, certain = find_header(head, is_header)
            numbers = sum(bool(is_number(cell.strip())) for row in head for cell in row)
            layouts.append(((certain, numbers, max(map(len, head))), delimiter, head, index))
    if not layouts:
        raise no_header()
    _, delimiter, head, index = max(layouts, key=lambda layout: layout[0])
    if index is None:
        raise no_header()
    return delimiter, head, index


def _records(
    path: Path, delimiter: str, *, width: int, after: int, has_quotes: bool
) -> tuple[list[list[pa.Array]], np.ndarray]:
    """Each column's chunks, and each record's row number. Records of another width come last, padded."""
    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    names = [str(index) for index in range(width)]
    chunks: list[list[pa.Array]] = [[] for _ in names]
    count = 0
    with pyarrow.csv.open_csv(
        path,
        # With threads, pyarrow does not number the rows that it sets aside.
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    ) as batches:
        for batch in batches:
            count += len(batch)
            check_table_size(count + len(uneven) - after, width)
            for column, cells in zip(chunks, batch.columns, strict=True):
                column.append(cells)
    check_table_size(count + len(uneven) - after, width)
    rows = np.setdiff1d(np.arange(1, count + len(uneven) + 1), list(uneven), assume_unique=True)

    padded = {row: next(csv.reader([text], delimiter=delimiter)) for row, text in uneven.items() if row > after}
    for row, cells in padded.items():
        if "".join(cells[width:]).strip():
            raise _too_many_cells(row, delimiter)
        cells[:] = cells[:width] + [""] * (width - len(cells))
    for index, column in enumerate(chunks):
        column.append(pa.array([cells[index] for cells in padded.values()], pa.string()))
    return chunks, np.concatenate([rows, np.array(list(padded), dtype=int)])


def _joined(chunks: list[list[pa.Array]], order: np.ndarray) -> Iterator[pa.Array]:
    """Each column in one piece; its chunks are freed on the way, so that the file is never held twice."""
    in_one_run = len(order) and (np.diff(order) == 1).all()
    for column in chunks:
        cells = pa.concat_arrays(column)
        column.clear()
        yield cells[order[0] : order[-1] + 1] if in_one_run else cells.take(order)


def _check_quotes(table: Table, delimiter: str) -> None:
    """An opening quote with no closing one would silently swallow the rows below it."""
    for column, cells in enumerate(table.columns):
        if not is_bare(cells) and (b"\n" in (text := cells.buffers()[2].to_pybytes()) or b"\r" in text):
            swallowed = pc.count_substring(cells, delimiter).to_numpy() >= max(len(table.columns) - 1, 1)
            table.refuse(column, swallowed, "runs on over other rows: a quotation mark is not closed.")


def _too_many_cells(row: int, delimiter: str) -> InputError:
    return InputError(f"row {row} has more cells than the header. A cell that holds {delimiter!r} must be in quotes.")
