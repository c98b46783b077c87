"""Rows of a table that hold no measurement: units under the header, and totals, means and the like."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np

from biols.dataset import MAX_MAGNITUDE, evenly, name_key
from biols.files.aggregates import Readings, aggregate_rows
from biols.files.marks import gap_marked_by
from biols.files.numerals import is_number, matches
from biols.files.roles import Roles
from biols.files.table import UNSAVED, Table

_LABEL = r"(?i)(grand |sub)?(totals?|sum|summe|mean|average|avg|median|std|stdev|sd)\W*"
_HINT = (
    r"(?i)(.*\W)?((sub)?totals?|sum|summe|mean|average|avg|median|std|stdev|sd|sem?|cv|rsd|var|variance|deviation"
    r"|min|max|minimum|maximum|range|count|n)(\W.*)?"
)
"""Words that a summary may go by, but so may a gene or a sample."""
_LABEL_COLUMNS = 3
_COMPARED_COLUMNS = 12
_MOST_COMPARED_ROWS = 200_000
_UNITS_LABEL = re.compile(r"\W*|n/?a|id|[\[(].*|(unit|unid|einheit|eenhe|単位|单位|단위).*")
_FAILED_READING = re.compile(r"[<>].+|#\w.*|[-+]?inf|\d*[.,]\d.*")


def units_rows(table: Table, roles: Roles) -> np.ndarray:
    """A mask of the rows of words between the header and the data, also where they repeat with the header."""
    units = np.zeros(len(table), dtype=bool)
    for row in itertools.takewhile(lambda row: _holds_units(table, roles, row), range(min(2, len(table) - 1))):
        units[table.rows_like(row)] = True
    return units


def labelled_summaries(table: Table) -> np.ndarray:
    """A mask of the rows that say `Total`, `Mean` or the like."""
    labelled = np.zeros(len(table), dtype=bool)
    for _, rows in _rows_saying(table, _LABEL):
        labelled |= rows
    return labelled


def summary_rows(table: Table, roles: Roles) -> np.ndarray:
    """A mask of the summary rows. A label that nothing bears out is refused, since `SD` may be a strain or a medium."""
    labelled = labelled_summaries(table)
    hinted = np.any([labelled, *(rows for _, rows in _rows_saying(table, _HINT))], axis=0)
    found = np.zeros(len(table), dtype=bool)
    if roles.readout and 2 < len(table) <= _MOST_COMPARED_ROWS:
        found = aggregate_rows(_readings(table, roles, labelled, hinted), _groupings(table, roles, hinted))

    # At the foot of the table a label is enough, and after the first such row so is a hint.
    may_close = found | (hinted & ~_may_be_measured(table, roles, labelled & ~found))
    foot = np.logical_and.accumulate(may_close[::-1])[::-1]
    found |= np.logical_or.accumulate(foot & (found | labelled))
    for column, rows in _rows_saying(table, _LABEL) if (labelled & ~found).any() else ():
        advice = "Delete the row or, if it is a measurement, label it otherwise."
        table.refuse(column, rows & ~found, f"marks a summary row, but does not sum up the rows above it. {advice}")
    return found


def _holds_units(table: Table, roles: Roles, row: int) -> bool:
    """A first sample whose readings all failed has no numbers either, but it has an id, or cells such as `<LOD`."""
    if "sample" in roles.labels and not _UNITS_LABEL.fullmatch(name_key(table.cell(row, roles.labels["sample"]))):
        return False
    if "image" in roles.labels and re.search(r"\.\w+$", table.cell(row, roles.labels["image"])):
        return False
    numeric = [*roles.readout, *roles.do.values()]
    cells = [table.cell(row, column) for column in numeric]
    if any(gap_marked_by(cell) in (-np.inf, np.inf) for cell in cells):
        return False
    if any(is_number(cell) or _FAILED_READING.fullmatch(cell) or cell == UNSAVED for cell in cells):
        return False
    return any(cells)


def _rows_saying(table: Table, pattern: str) -> Iterator[tuple[int, np.ndarray]]:
    for column, cells in enumerate(table.columns[:_LABEL_COLUMNS]):
        if cells.type == "string" and name_key(table.header[column]) != "targets":
            rows = matches(cells, pattern)
            if 0 < rows.sum() < len(table) / 2:
                yield column, rows


def _may_be_measured(table: Table, roles: Roles, doubtful: np.ndarray) -> np.ndarray:
    """A mask of the labelled rows that have a sample id besides, or whose label recurs within their experiment."""
    measured = np.zeros(len(table), dtype=bool)
    for column, says in _rows_saying(table, _LABEL) if doubtful.any() else ():
        rows = np.flatnonzero(says & doubtful).tolist()
        experiment, sample = (roles.labels.get(role, column) for role in ("experiment", "sample"))
        keys = [(table.cell(row, column), table.cell(row, experiment)) for row in rows]
        counts = Counter(keys)
        measured[rows] |= np.array([counts[key] > 1 for key in keys], dtype=bool)
        if sample != column:
            measured[rows] |= ~table.is_blank(sample)[rows]
    return measured


def _readings(table: Table, roles: Roles, labelled: np.ndarray, hinted: np.ndarray) -> Readings:
    compared = evenly(np.array(roles.readout), _COMPARED_COLUMNS)

    @cache
    def column(index: int) -> np.ndarray:
        numbers = table.numerals(compared[index]).values
        return np.where(np.abs(numbers) <= MAX_MAGNITUDE, numbers, np.nan)

    blanks = (table.is_blank(roles.labels[role]) for role in ("sample", "experiment") if role in roles.labels)
    stands_out = np.any([hinted, *(blank for blank in blanks if blank.mean() < 0.5)], axis=0)
    return Readings(column, len(compared), labelled, stands_out)


def _groupings(table: Table, roles: Roles, hinted: np.ndarray) -> list[np.ndarray]:
    """Masks of the rows that start a group, for each way in which people group rows."""
    after_gap, after_hint = np.diff(table.rows, prepend=0) > 1, np.append(False, hinted[:-1])
    new_values, new_targets = np.zeros((2, len(table)), dtype=bool)
    for column in roles.do.values():
        new_values |= table.changes(column)
        new_targets |= np.diff(table.is_blank(column), prepend=False)
    new_labels = [table.changes(roles.labels[role]) for role in ("experiment", "targets") if role in roles.labels]
    return [after_gap, after_hint, new_values, new_targets, *new_labels]
