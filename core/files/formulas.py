"""Formulas that no spreadsheet has worked out, which calamine gives as empty cells or as zeros."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

Cell = tuple[int, int]
"""Row and column, from 0."""


def unsaved_formulas(path: Path, sheet_name: str) -> list[Cell]:
    """openpyxl saves a formula with no value. XlsxWriter saves 0 for each, and asks for all to be worked out anew."""
    with zipfile.ZipFile(path) as archive:
        book_part = next(part for _, kind, part in _related(archive, "") if kind.endswith("/officeDocument"))
        book = ElementTree.fromstring(_read(archive, book_part))
        sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == sheet_name)
        link = next(value for name, value in sheet.items() if name.endswith("}id"))
        xml = _read(archive, next(part for id, _, part in _related(archive, book_part) if id == link))
    if not re.search(rb"[<:]f[\s>/]", xml):  # most sheets have no <f>, and parsing is slow
        return []
    values = dict(_formula_values(xml))
    is_stale = any(options.get("fullCalcOnLoad") in ("1", "true") for options in book.iterfind("{*}calcPr"))
    if is_stale and set(values.values()) <= {None, "0"}:
        return list(values)
    return [cell for cell, value in values.items() if value is None]


def cell_at(reference: str) -> Cell:
    """From a name such as `AB12`."""
    letters = reference.rstrip("0123456789")
    column = sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(letters.upper()[::-1]))
    return int(reference[len(letters) :]) - 1, column - 1


def _read(archive: zipfile.ZipFile, part: str) -> bytes:
    """Letter case does not count in the name of a part."""
    return archive.read({name.lower().replace("\\", "/"): name for name in archive.namelist()}[part.lower()])


def _related(archive: zipfile.ZipFile, part: str) -> Iterator[tuple[str, str, str]]:
    """The id, type and name of each part of the package that this one refers to."""
    folder, name = posixpath.split(part)
    for link in ElementTree.fromstring(_read(archive, posixpath.join(folder, "_rels", f"{name}.rels"))):
        target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))
        yield link.attrib["Id"], link.attrib["Type"], target.lstrip("/")


def _formula_values(xml: bytes) -> Iterator[tuple[Cell, str | None]]:
    """Each formula's cell and saved value. A row or a cell that gives no place follows the one before it."""
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        namespace = element.tag.removesuffix("row")
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            row, column = cell_at(cell.attrib["r"]) if "r" in cell.attrib else (row, column + 1)
            if cell.find(f"{namespace}f") is None:
                continue
            value = cell.findtext(f"{namespace}v")
            if cell.get("t") != "str":  # only text can be saved as empty, as by =IF(A2>0, A2, "")
                value = value or None
            yield (row, column), value
        element.clear()
