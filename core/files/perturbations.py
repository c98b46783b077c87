"""A screen's labels: one column that names each row's perturbed variables, and perhaps one with their dose."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from biols.dataset import MISSING, check_size, name_key, narrowed
from biols.errors import InputError, listed, suggestion
from biols.files.table import Table
from biols.interventions import Verb

_CONTROL = re.compile(
    r"(neg(ative)?[\W_]?)?(ctrl|control)s?|non[\W_]?targeting|ntc?|dmso|vehicle|untreated|unperturbed|scrambled?|mock"
)
_PERTURBATION_NAME = re.compile(
    r"(.*[\W_])?(perturbation|pert[\W_]?(id|i?name)|gene|target|guide|s?grna|compound|drug|knock[\W_]?(out|down))s?"
    r"([\W_](id|name|symbol|identity))?"
)
_log = logging.getLogger("biols.files")


class Labelling(NamedTuple):
    """The `[data]` keys of a screen."""

    perturbation: str | None = None
    controls: Sequence[str] = ()
    dose: str | None = None

    @property
    def action(self) -> Verb:
        return "shift" if self.dose else "knock" if self.perturbation else "set"


class Perturbations(NamedTuple):
    names: Sequence[str]
    values: np.ndarray
    is_known: np.ndarray
    """`(n,)`: the row has a label."""


def find_column(table: Table, name: str, key: str) -> int:
    for column, header in enumerate(table.header):
        if name_key(header) == name_key(name):
            return column
    raise InputError(f"There is no column {name!r}, which data.{key} names. {suggestion(name, table.header)}")


def read_perturbations(
    table: Table, labelling: Labelling, variables: Sequence[str] | None, source: str
) -> Perturbations:
    """Without `variables`, they are the labels that are no controls."""
    assert labelling.perturbation is not None
    column = find_column(table, labelling.perturbation, "perturbation")
    labels, label = np.unique(table.text(column), return_inverse=True)
    given, whole = set(map(name_key, labelling.controls)), set(map(name_key, [*labelling.controls, *(variables or ())]))
    parts = [_parts(text, whole) for text in labels.tolist()]
    found = {name_key(part): part for each in reversed(parts) for part in each}
    controls = given or {key for key in found if _CONTROL.fullmatch(key.strip(".*"))}
    is_blank = np.array([not each for each in parts])
    has_controls = bool(controls & found.keys())
    if variables is None and not has_controls and (given - {""} or not is_blank.any()):
        wanted = (
            f"None is among data.controls = {list(labelling.controls)}" if given else "Name theirs in data.controls"
        )
        raise InputError(
            f"column {table.header[column]!r} must label the control rows too. {wanted}. "
            f"The labels are {listed(list(found.values()), 12)}."
        )
    names = variables or sorted((name for key, name in found.items() if key not in controls), key=name_key)
    if not names:
        raise InputError(f"column {table.header[column]!r} labels nothing but controls.")
    check_size(variables=len(names))
    position, is_set = {name_key(name): index for index, name in enumerate(names)}, np.zeros((len(labels), len(names)))
    for index, each in enumerate(parts):
        for part in (part for part in each if name_key(part) not in controls):
            if name_key(part) not in position:
                place = table.place(int((label == index).argmax()), column)
                raise InputError(f"{place}: {part!r} is neither a variable nor a control. {suggestion(part, names)}")
            is_set[index, position[name_key(part)]] = 1
    values = np.where(is_set > 0, 1.0, np.nan)[label]
    if labelling.dose:
        values *= _doses(table, find_column(table, labelling.dose, "dose"), (is_set.sum(1) > 0)[label])[:, None]
    is_known = ~is_blank[label] | ("" in given or not has_controls)
    if not is_known.all():
        _log.warning(
            "%s: %s rows have no %r, and are left out.", source, f"{(~is_known).sum():,}", table.header[column]
        )
    return Perturbations(names, values, is_known)


def refuse_unread_labels(table: Table, columns: Sequence[int]) -> None:
    """Among these text columns of a file that sets nothing. Dropping such a one would make every row a control."""
    for column in columns:
        labels = set(map(name_key, table.text(column)))
        has_control = any(_CONTROL.fullmatch(part.strip()) for label in labels for part in label.split("+"))
        is_named_so = _PERTURBATION_NAME.fullmatch(name_key(table.header[column]))
        if 1 < len(labels) <= len(table) // 2 and (has_control or is_named_so):
            raise InputError(
                f"column {table.header[column]!r} looks like perturbation labels, and no other says what was done. "
                f'Set data.perturbation = "{table.header[column]}", or whichever column holds them. If nothing was '
                "perturbed, name it in data.ignore or data.covariates."
            )


def _parts(label: str, whole: set[str]) -> list[str]:
    """Split at each `+` that has a name on both sides, unless the label is a name as it stands."""
    if name_key(label) in MISSING and name_key(label) not in whole - {""}:
        return []
    return (
        [label]
        if name_key(label) in whole
        else [part.strip() for part in re.split(r"(?<=[^(+])\+(?=[^)+])", narrowed(label))]
    )


def _doses(table: Table, column: int, is_treated: np.ndarray) -> np.ndarray:
    """A dose of 0 leaves the variable alone."""
    doses = table.numbers(column, advice="A dose is a plain number, in one unit throughout.")
    table.refuse(column, is_treated & np.isnan(doses), "gives no dose for a row that was treated.")
    return np.where(doses == 0, np.nan, doses)
