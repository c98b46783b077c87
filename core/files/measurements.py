"""From a table's cells to a `Dataset`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from biols.dataset import MISSING, Dataset, check_names, check_size, name_key, narrowed, origins
from biols.errors import InputError, listed, suggestion
from biols.files.admission import NO_READOUT
from biols.files.perturbations import Labelling, read_perturbations, refuse_unread_labels
from biols.files.roles import DO, Roles, assign_roles
from biols.files.summaries import labelled_summaries, summary_rows, units_rows
from biols.files.table import Table
from biols.files.tables import read_table
from biols.interventions import Verb

FRAME = "the data frame"

_log = logging.getLogger("biols.files")


class Done(NamedTuple):
    """What a table says was done in its rows."""

    keywords: dict[str, Any]
    """For `Dataset.of`."""
    is_known: np.ndarray | None
    action: Verb

    def known(self, data: Dataset) -> Dataset:
        data = replace(data, action=self.action)
        return data if self.is_known is None or self.is_known.all() else data.take(self.is_known)


def read_measurements(
    source: Path | Table,
    *,
    variables: Sequence[str] | None,
    columns: Sequence[str] | None,
    readout: Sequence[str],
    ignore: Sequence[str],
    covariates: Sequence[str],
    labelling: Labelling,
) -> Dataset:
    known, path = set(map(name_key, columns or ())), source if isinstance(source, Path) else Path(FRAME)
    labels = [name for name in (labelling.perturbation, labelling.dose) if name]

    def is_header(keys: list[str]) -> bool:
        wide = sum(map(bool, keys)) > 2  # "Targets, raf" above the table is a note
        is_labelled = wide and not {"targets", *map(name_key, labels)}.isdisjoint(keys)
        return any(map(DO.fullmatch, keys)) or is_labelled or bool(known and known <= set(keys))

    roles_of = partial(
        assign_roles,
        variables=variables or (),
        columns=columns or (),
        readout=readout,
        ignore=ignore,
        covariates=covariates,
        labels=labels,
    )
    table, roles, left_out = _measured_rows(
        read_table(source, is_header) if isinstance(source, Path) else source, roles_of
    )
    columns = columns or [table.header[column] for column in roles.readout] or None
    done = read_done(table, roles, variables, columns, labelling, str(path))
    x = _readout(table, roles, path.parent)
    found = {table.header[column]: table.covariate(column) for column in roles.covariates}
    _report_left_out(path, table, roles, left_out)
    origin = origins(path.name, table.rows)
    del table  # the cells take more memory than the copy that Dataset.of makes
    pa.default_memory_pool().release_unused()
    return done.known(Dataset.of(x, **done.keywords, columns=columns, origin=origin).adding_covariates(found))


def read_done(
    table: Table,
    roles: Roles,
    variables: Sequence[str] | None,
    columns: Sequence[str] | None,
    labelling: Labelling,
    source: str,
) -> Done:
    """A screen's later files may be filled-in sheets, which have `do()` columns in place of its labels."""
    labels = {role: _labels(table, roles, role) for role in ("experiment", "pair", "sample")}
    has_labels = name_key(labelling.perturbation or "") in set(map(name_key, table.header))
    if labelling.perturbation and (has_labels or not roles.do):
        names, values, is_known = read_perturbations(table, labelling, variables, source)
        values = np.where(np.isnan(values), _interventions(table, roles, names)[0], values) if roles.do else values
        return Done({"names": names, "values": values, **labels}, is_known, labelling.action)
    if not roles.do and "targets" not in roles.labels:
        refuse_unread_labels(table, roles.text)
    names = _variables(variables, roles, columns)
    values, targets = _interventions(table, roles, names)
    return Done({"names": names, "values": values, "targets": targets, **labels}, None, labelling.action)


def _measured_rows(whole: Table, roles_of: Callable[[Table], Roles]) -> tuple[Table, Roles, dict[str, np.ndarray]]:
    """The rows to read, the columns' roles, and the numbers of the other rows by why they are left out."""
    all_rows, whole = whole.rows, _without_notes(whole)
    if not len(whole):
        raise InputError("There are no rows under the header.")
    roles = roles_of(whole.without(np.flatnonzero(labelled_summaries(whole))))
    units = whole.rows[units_rows(whole, roles)]
    table = _with_readout(whole, roles, but=units)
    summaries = table.rows[summary_rows(table, roles)]
    if len(extra := np.union1d(units, summaries)):
        roles = roles_of(whole.without(np.searchsorted(whole.rows, extra)))  # a mean of row numbers disguises them
        table = _with_readout(whole, roles, but=extra)
    left_out = {
        "hold units, not numbers": units,
        "are totals, means or the like": summaries,
        "have no readout": np.setdiff1d(all_rows, np.append(table.rows, extra), assume_unique=True),
    }
    return table, roles, left_out


def _with_readout(table: Table, roles: Roles, *, but: np.ndarray) -> Table:
    unmeasured = table.unmeasured_rows(roles.readout) if roles.readout else table.missing_rows([roles.labels["image"]])
    table = table.without(np.union1d(unmeasured, np.searchsorted(table.rows, but)))
    if not len(table):
        raise InputError(NO_READOUT)
    return table


def _without_notes(table: Table) -> Table:
    """Drop rows with nothing but words in the first cell, such as a footer."""
    if len(table.header) < 3:
        return table
    lone = table.blank_rows(range(1, len(table.header)))
    return table.without(lone[table.numerals(0).unreadable[lone]]) if len(lone) else table


def _variables(given: Sequence[str] | None, roles: Roles, columns: Sequence[str] | None) -> Sequence[str]:
    names = given or list(roles.do) or columns
    if not names:
        raise InputError("No variable is named. Add a do(NAME) column for each one, or set design.variables.")
    try:
        check_size(variables=len(names))
    except InputError as error:
        if given or roles.do:
            raise
        raise InputError(f"{error} With no do(NAME) column, every readout column is taken as a variable.") from error
    check_names(list(roles.do), "do()")
    return names


def _interventions(table: Table, roles: Roles, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    position = {name_key(name): index for index, name in enumerate(names)}
    values = np.full((len(table), len(names)), np.nan)
    for name, column in roles.do.items():
        if name_key(name) not in position:
            raise InputError(f"column {table.header[column]!r} names an unknown variable. {suggestion(name, names)}")
        advice = "Leave it blank where the variable was left alone."
        values[:, position[name_key(name)]] = table.numbers(column, advice=advice)

    targets = np.zeros(values.shape, dtype=bool)
    if (listing := roles.labels.get("targets")) is not None:
        parsed: dict[str, list[int]] = {}
        for row, cell in enumerate(table.text(listing)):
            if cell not in parsed:
                parsed[cell] = _targets(cell, position, names, place=table.place(row, listing))
            targets[row, parsed[cell]] = True
    return values, targets


def _targets(cell: str, position: dict[str, int], names: Sequence[str], *, place: str) -> list[int]:
    """Split at each `+`, but keep together the longest run that is a name, such as CD4+."""
    if name_key(cell) in MISSING and name_key(cell) not in position:
        return []
    pieces, found = narrowed(cell).split("+"), []
    longest = 1 + max(name.count("+") for name in names)
    while pieces:
        runs = (length for length in range(longest, 0, -1) if name_key("+".join(pieces[:length])) in position)
        if length := next(runs, 0):
            found.append(position[name_key("+".join(pieces[:length]))])
        elif unknown := pieces[0].strip():
            raise InputError(f"{place}: {unknown!r} is not a variable; join names with +. {suggestion(unknown, names)}")
        del pieces[: length or 1]
    return found


def _labels(table: Table, roles: Roles, role: str) -> list[str] | None:
    if role not in roles.labels:
        return None
    cells = table.text(roles.labels[role])
    if role == "experiment":
        spelling: dict[str, str] = {}
        unified = {cell: spelling.setdefault(name_key(cell), normalize("NFC", cell)) for cell in dict.fromkeys(cells)}
        return [unified[cell] for cell in cells]
    return ["" if cell.casefold() in MISSING else cell for cell in cells]


def _readout(table: Table, roles: Roles, folder: Path) -> np.ndarray:
    if not roles.readout:
        from biols.files.pictures import read_pictures  # the codecs are slow to import

        return read_pictures(table, roles.labels["image"], folder)
    by_column = np.empty((len(roles.readout), len(table)))
    for numbers, column in zip(by_column, roles.readout, strict=True):
        numbers[:] = table.readings(column, advice="Correct it, empty it, or name the column in data.ignore.")
    return by_column.T


def _report_left_out(path: Path, table: Table, roles: Roles, rows: dict[str, np.ndarray]) -> None:
    if roles.left_out:
        columns = [f"{table.header[column] or column + 1!r} ({why})" for column, why in roles.left_out.items()]
        _log.warning("%s: columns left out of the readout: %s.", path, listed(columns))
    for why, numbers in rows.items():
        if len(numbers):
            _log.warning("%s: rows left out because they %s: %s.", path, why, listed(list(map(str, numbers))))
