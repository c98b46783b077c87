"""Rows in memory: split by experiment, and joined again, with as few copies as can be."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from biols.dataset import ROW_FIELDS, Dataset, numbered


def by_experiment(data: Dataset) -> dict[str, Dataset]:
    """Each label's rows, in the order in which the labels first appear: consecutive views of one dataset."""
    numbers = numbered(data.experiment)
    if (np.diff(numbers) < 0).any():
        data = data.take(numbers.argsort(kind="stable"))
    spans = itertools.pairwise([0, *np.bincount(numbers).cumsum()])
    return {str(data.experiment[start]): data.take(slice(start, end)) for start, end in spans}


def row_numbers(data: Dataset) -> dict[str, np.ndarray]:
    """Where each label's rows are, in the order in which the labels first appear."""
    numbers = numbered(data.experiment)
    groups = np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
    return {str(data.experiment[rows[0]]): rows for rows in groups}


def taken(data: Dataset, rows: np.ndarray) -> Dataset:
    """The rows at ascending numbers; a view, if they are consecutive."""
    return data.take(slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows)


class Pile:
    """Joins labelled parts again and again. While they only grow at their end, a call copies only the new rows."""

    def __init__(self) -> None:
        self._parts: Sequence[Dataset] = ()
        self._joined: Dataset | None = None
        self._room: dict[str, np.ndarray] = {}

    def join(self, parts: Sequence[Dataset]) -> Dataset:
        """As `Dataset.concatenate`, but the result shares its memory with the parts or with later results."""
        joined, count = self._joined, len(self._parts)
        self._joined = None  # an interrupted call leaves nothing to build on
        if (
            joined is None
            or not isinstance(joined.x, np.ndarray)
            or count > len(parts)
            or not all(map(operator.is_, parts, self._parts))
        ):
            self._room, joined = {}, None  # frees the old rows first
            joined = Dataset.concatenate(parts, share=True)
        elif count < len(parts):
            new = Dataset.concatenate(parts[count:], share=True)
            fields = {field: self._extended(field, getattr(joined, field), getattr(new, field)) for field in ROW_FIELDS}
            joined = replace(joined, columns=joined.columns or new.columns, **fields)  # type: ignore[arg-type]
        self._parts, self._joined = parts, joined
        return joined

    def _extended(self, field: str, held: np.ndarray, new: np.ndarray) -> np.ndarray:
        rows, dtype, room = len(held) + len(new), np.result_type(held, new), self._room.get(field)
        if room is None or len(room) < rows or room.dtype != dtype:
            room = self._room[field] = np.empty((rows + rows // 2, *held.shape[1:]), dtype)
            room[: len(held)] = held
        room[len(held) : rows] = new
        return room[:rows]
