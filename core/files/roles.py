"""What each column of a table is for."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from biols.dataset import check_names, name_fits, name_key, narrowed
from biols.errors import InputError, suggestion
from biols.files.numerals import NUMBER, matches
from biols.files.table import Table

LABELS = ("targets", "experiment", "pair", "sample", "image")
DO = re.compile(r"do ?\((.*)\)", re.IGNORECASE)

_NEARLY_DO = re.compile(r"do[\W_]|.*\bdo\(")
_ROW_NUMBER_NAME = re.compile(r"|#|(row|line|index|idx|id|no\.|n[r°º])\W*|unnamed: \d+|__index_level_\d+__")
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datum|datetime|timestamp)([\W_].*)?")
_BOOKKEEPING_NAME = re.compile(
    r"(time|day|week|month|year|run|batch|plate|well|rep|replicate|condition|group|order|number)( ?[(\[].*)?"
    r"|.*[\W_](id|no|nr|index)\.?|(row|line|sample|run|batch|plate|well|event|cell)[\W_]?(id|num|number|#)"
)
_NUMBER_WITH_UNIT = rf"[^\pL\d]{{0,3}}{NUMBER}\D{{0,12}}"
_OUTER_COLUMNS = 6
_CHOOSE = "Name the column in data.readout if it is a measurement, or else in data.covariates or data.ignore."


@dataclass
class Roles:
    """Columns by index."""

    do: dict[str, int] = field(default_factory=dict)
    """By the variable's name, as the header spells it."""
    labels: dict[str, int] = field(default_factory=dict)
    readout: list[int] = field(default_factory=list)
    covariates: list[int] = field(default_factory=list)
    left_out: dict[int, str] = field(default_factory=dict)
    """Columns that the user should hear were not read, and why."""
    text: list[int] = field(default_factory=list)
    """Columns that are not read, and might say what was done."""


def assign_roles(
    table: Table,
    *,
    variables: Sequence[str],
    columns: Sequence[str],
    readout: Sequence[str],
    ignore: Sequence[str],
    covariates: Sequence[str],
    labels: Sequence[str] = (),
) -> Roles:
    """`columns`, where the campaign has them, fix the readout and its order. `labels` are read elsewhere."""
    keys = [name_key(name) for name in table.header]
    declared, ignored = set(map(name_key, [*columns, *readout])), set(map(name_key, ignore))
    named, labelled = set(map(name_key, covariates)), set(map(name_key, labels))
    roles, others = Roles(covariates=[column for column, key in enumerate(keys) if key in named]), []
    check_names([table.header[column] for column in roles.covariates], "column")
    for column, (name, key) in enumerate(zip(table.header, keys, strict=True)):
        if key in ignored or key in labelled:
            continue
        if key not in declared and (do := DO.fullmatch(narrowed(name))):
            _claim(roles.do, name[do.start(1) : do.end(1)].strip(), table, column)
        elif key not in declared and key in LABELS:
            _claim(roles.labels, key, table, column)
        elif key in named or name_fits(key, ignore):
            continue
        elif key.startswith("metadata_") and key not in declared and not name_fits(key, readout):
            roles.text += [column] * bool(table.numerals(column, first=100).unreadable.any())
        else:
            others.append(column)
    offered = [keys[column] for column in (*others, *roles.covariates)]
    for pattern in readout:
        if "image" not in roles.labels and not any(name_fits(key, [pattern]) for key in offered):
            raise InputError(f"No column matches {pattern!r} in data.readout. {suggestion(pattern, table.header)}")

    observed = set(map(name_key, variables or roles.do))
    outer = {*others[:_OUTER_COLUMNS], *others[-_OUTER_COLUMNS:]}
    for column in others:
        key = keys[column]
        if key in declared or name_fits(key, readout):
            roles.readout.append(column)
            continue
        if key not in observed:
            _refuse_misspelt_role(table.header[column], absent=[label for label in LABELS if label not in roles.labels])
        if readout:
            roles.text += [column] * bool(table.numerals(column, first=100).unreadable.all())
            continue
        if key not in observed and (reason := _why_not_readout(table, column, is_outer=column in outer)):
            roles.left_out[column] = reason
            roles.text += [column] * (reason == "text or dates")
        else:
            roles.readout.append(column)

    check_names([table.header[column] for column in roles.readout], "column")
    if columns:
        roles.readout = _in_campaign_order(table, roles.readout, columns)
    if "image" in roles.labels and roles.readout:
        raise InputError(
            f"The readout is either the pictures or numeric columns such as {table.header[roles.readout[0]]!r}. "
            "Name those columns, or 'image', in data.ignore."
        )
    if "image" not in roles.labels and not roles.readout:
        raise InputError(
            "There is no readout: add columns of measured numbers, or an 'image' column. "
            f"The columns are {list(table.header[:20])}."
        )
    return roles


def _claim(taken: dict[str, int], name: str, table: Table, column: int) -> None:
    if name in taken:
        raise InputError(f"Duplicate column names: {table.header[taken[name]]!r} and {table.header[column]!r}.")
    taken[name] = column


def _refuse_misspelt_role(name: str, *, absent: list[str]) -> None:
    """Leaving out a misspelt `targets` or `do()` column would pass interventions off as observations."""
    key = name_key(name)
    if re.search(r"[,;] ?do\(", key):
        raise InputError(
            f"column {name[:60]!r} holds several columns in one: the spreadsheet did not split the sheet at its "
            "commas. Split them, for example with Text to Columns."
        )
    nearest = difflib.get_close_matches(key, absent, n=1, cutoff=0.85) if key.isalpha() else []
    if nearest := ["do(NAME)"] if _NEARLY_DO.match(key) else nearest:
        raise InputError(f"column {name!r} looks like {nearest[0]!r} but is spelt otherwise. Rename it. {_CHOOSE}")


def _why_not_readout(table: Table, column: int, *, is_outer: bool) -> str | None:
    """The reason, where a column is surely no measurement. Where that is in doubt, the user is asked."""
    key = name_key(table.header[column])
    if _DATE_NAME.fullmatch(key):
        return "dates"
    numerals = table.numerals(column, first=100)
    if not (np.modf(numerals.values)[0] != 0)[np.isfinite(numerals.values)].any():  # one fraction settles the matter
        numerals = table.numerals(column)
    numbers = numerals.values[np.isfinite(numerals.values)]
    if not numbers.size and not numerals.ambiguous.any():
        gaps = table.gaps(column)
        if np.isnan(gaps).all():
            return "empty"
        if key and not np.isfinite(gaps).any():  # later files may have numbers where this one has only `<LOD`
            return None
        if not _BOOKKEEPING_NAME.fullmatch(key) and not _ROW_NUMBER_NAME.fullmatch(key):
            if 2 * table.is_unsaved(column).sum() >= numerals.unreadable.sum():
                table.refuse_unsaved(column)
            with_unit = matches(table.columns[column], _NUMBER_WITH_UNIT)
            if 2 * with_unit.sum() > numerals.unreadable.sum():
                table.refuse(column, with_unit, "is not a plain number. Remove its unit or name it in data.ignore.")
        return "text or dates"

    whole = bool((numbers == np.round(numbers)).all())
    named_so = _ROW_NUMBER_NAME.fullmatch(key) if key else column == 0
    if whole and (named_so or _counts_rows(numbers)):
        return "row numbers"
    if not key:
        raise InputError(f"column {column + 1} holds numbers but has no name. Name it or delete it.")
    if _BOOKKEEPING_NAME.fullmatch(key) or (whole and (_may_count_rows(numbers, is_outer) or _may_be_dates(numbers))):
        raise InputError(f"column {table.header[column]!r} may hold labels, dates or row numbers. {_CHOOSE}")
    return None


def _counts_rows(numbers: np.ndarray) -> bool:
    return len(numbers) >= 5 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def _may_count_rows(numbers: np.ndarray, is_outer: bool) -> bool:
    """Distinct and closely packed: row numbers, after rows were dropped or shuffled.

    Among thousands of columns of counts some look so by chance, so those in the middle need stronger evidence.
    """
    count = len(numbers)
    if count < 5 or np.ptp(numbers) >= 2 * count or len(np.unique(numbers)) < count:
        return False
    rising, gapless = (np.diff(numbers) > 0).all(), np.ptp(numbers) == count - 1
    if is_outer:
        return bool(rising or count >= 15 or (gapless and count >= 8))
    return bool((rising and count >= 10) or (gapless and count >= 15))


def _may_be_dates(numbers: np.ndarray) -> bool:
    """As in 20240131."""
    year, month, day = numbers // 10_000, numbers // 100 % 100, numbers % 100
    possible = (year >= 1990) & (year <= 2099) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return len(numbers) > 1 and bool(possible.all())


def _in_campaign_order(table: Table, found: list[int], columns: Sequence[str]) -> list[int]:
    unclaimed = {name_key(table.header[column]): column for column in found}
    ordered = [unclaimed.pop(name_key(name), -1) for name in columns]
    extra = [table.header[column] for column in unclaimed.values()]
    if missing := [name for name, column in zip(columns, ordered, strict=True) if column < 0]:
        instead = f" This file has {extra[:5]} instead." if extra else " Add them, empty if they were not measured."
        raise InputError(f"The campaign's readout has columns that are missing here: {missing[:5]}.{instead}")
    if extra:
        raise InputError(f"These columns are not in the campaign's readout: {extra[:5]}. Name them in data.ignore.")
    return ordered
