"""Excel workbooks."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from biols.errors import InputError
from biols.files.formulas import Cell, cell_at, unsaved_formulas
from biols.files.table import (
    HEADER_WITHIN,
    UNSAVED,
    HeaderTest,
    Table,
    check_table_size,
    find_header,
    no_header,
    unsaved_formula,
)

MAX_CELLS = 50_000_000
"""In the rectangle that a sheet spans, which calamine allocates whole."""
MAX_INFLATED_BYTES = 2_000_000_000


def read_workbook(path: Path, is_header: HeaderTest) -> Table:
    """Read the one visible sheet that holds a table."""
    try:
        _check_size(path)
        sheet, header_row = _table_sheet(path, is_header)
        unsaved = unsaved_formulas(path, sheet.name)
    except (zipfile.BadZipFile, zlib.error, CalamineError, ParseError, KeyError) as error:
        raise InputError(f"This is not a readable .xlsx workbook, or it has a password ({error}).") from error
    check_table_size(sheet.height, sheet.width)
    header, *body = _cells(sheet, unsaved)[header_row:]
    if UNSAVED in header:
        raise unsaved_formula(f"row {header_row + 1}, column {header.index(UNSAVED) + 1}")
    columns = (_column([row[column] for row in body]) for column in range(len(header)))
    return Table.of(list(map(_text, header)), columns, np.arange(len(body)) + header_row + 2)


def _table_sheet(path: Path, is_header: HeaderTest) -> tuple[CalamineSheet, int]:
    """The sheet, and the index of its header."""
    with CalamineWorkbook.from_path(path) as workbook:
        sheets = [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=True)
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    tables = []
    for sheet in sheets:
        head = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=HEADER_WITHIN)]
        index, certain = find_header(head, is_header)
        if index is not None:
            tables.append((sheet, index, certain))
    tables = [table for table in tables if table[-1]] or tables
    if not tables:
        raise no_header()
    if len(tables) > 1:
        names = ", ".join(repr(sheet.name) for sheet, *_ in tables)
        raise InputError(f"Several sheets hold a table ({names}). Save each one as its own file.")
    return tables[0][:2]


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
        if (size := sum(part.file_size for part in parts)) > MAX_INFLATED_BYTES:
            raise InputError(f"The workbook inflates to {size:,} bytes, past the limit of {MAX_INFLATED_BYTES:,}.")
        for part in parts:
            with archive.open(part) as file:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+\d+)"', file.read(4096))
            if corner:
                row, column = cell_at(corner[1].decode())
                if (row + 1) * (column + 1) > MAX_CELLS:
                    raise InputError(
                        f"A sheet reaches to cell {corner[1].decode()}, past the limit of {MAX_CELLS:,} "
                        "cells. Delete stray cells, or save the table as CSV."
                    )


def _cells(sheet: CalamineSheet, unsaved: list[Cell]) -> list[list[Any]]:
    """A value in cells merged down a column belongs to each of their rows."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    if unsaved:  # they can lie beyond the last cell that calamine sees
        height, width = map(int, np.max([(len(rows) - 1, len(rows[0]) - 1), *unsaved], axis=0) + 1)
        check_table_size(height, width)
        rows = [row + [""] * (width - len(row)) for row in [*rows, *[[]] * (height - len(rows))]]
        for top, left in unsaved:
            rows[top][left] = UNSAVED
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def _column(cells: list[Any]) -> pa.Array:
    if all(type(cell) is float or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array(map(_text, cells), pa.string())


def _text(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if re.search(r"\.\d\d\d$", text) else text  # 1.234 as text could mean 1234
    return str(cell)
