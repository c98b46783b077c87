"""A finished screen, handed out as it is asked for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from biols.dataset import Dataset
from biols.design import Limits, Stock
from biols.environments.base import Block, Environment, stream
from biols.errors import InputError
from biols.files import read_data

MOST_CONDITIONS = 20_000


class Replay(Environment):
    """Half of each condition's rows are handed out, each once, in an order that the seed fixes.

    The other half is never revealed, and scores the responses.
    """

    stock: Stock

    def __init__(self, path: Path, keys: Mapping[str, Any], *, seed: int) -> None:
        """`keys` are those of the `[data]` table."""
        data = read_data(path, **keys)
        if (data.targets & np.isnan(data.values)).any() or data.x.ndim != 2:
            raise InputError(f"{path}: a replay needs a readout of columns, and the value of every target.")
        self.names, self.columns = data.names, data.columns
        keys_of_rows = np.nan_to_num(data.values, nan=np.pi) @ stream(0, "conditions").random(len(data.names))
        _, first, condition, counts = np.unique(keys_of_rows, True, True, True)
        if len(first) > min(MOST_CONDITIONS, len(data) / 2):
            raise InputError(
                f"{path}: a replay needs conditions that were repeated, and at most {MOST_CONDITIONS:,}. "
                f"These {len(data):,} rows have {len(first):,}."
            )
        shuffled = stream(seed, "replay").permutation(len(data))
        by_condition = np.split(shuffled[condition[shuffled].argsort(kind="stable")], counts.cumsum()[:-1])
        self._offered = [rows[::2] for rows in by_condition]
        self._x = data.x
        self.hidden: Dataset = data.take(np.sort(np.concatenate([rows[1::2] for rows in by_condition])))
        """For scoring, and nothing else."""
        self.stock = Stock(data.values[first], np.array(list(map(len, self._offered))))
        self.limits = tuple(_limits(column, data.action) for column in self.stock.values.T)

    def query(self, values: np.ndarray, seed: int) -> np.ndarray:
        return self._rows(values, 0)

    def query_block(self, block: Block) -> np.ndarray:
        """The block's `start` counts the rows of its own condition that were handed out before."""
        return self._rows(block.values, block.start)

    def _rows(self, values: np.ndarray, start: int) -> np.ndarray:
        (condition, *others) = np.unique(self.stock.index(values)).tolist()
        if others or condition < 0 or start + len(values) > self.stock.rows[condition]:
            raise InputError("the data set does not have so many rows left of one such condition.")
        return np.asarray(self._x[self._offered[condition][start : start + len(values)]])


def _limits(values: np.ndarray, action: Any) -> Limits:
    levels = tuple(np.unique(values[~np.isnan(values)]).tolist())
    return Limits(levels[0], levels[-1], levels=levels, action=action) if levels else Limits(0, 0, action="none")
