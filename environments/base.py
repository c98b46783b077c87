"""The contract of an environment."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from biols.design import Limits, Stock
from biols.errors import InputError
from biols.scm import SCM


@dataclass(frozen=True)
class Block:
    """The rows of an experiment that one call runs. The cut depends on neither the host nor the number of actors."""

    values: np.ndarray
    seed: int
    """The whole experiment's."""
    index: int
    start: int
    """How many rows the campaign ran before this block."""
    progress: np.ndarray
    """`(n,)`: each row's place along the whole experiment, from 0 at its first row to 1 at its last."""


class Environment(ABC):
    """A system to experiment on. Set `names` and `limits`, and write `query`.

    The constructor gets `[environment] options` as keywords, and the campaign's `seed` if it has such a parameter.
    The object is then copied to each actor. A query may run anywhere, twice or out of order, so it must be a pure
    function of its arguments.
    """

    names: tuple[str, ...]
    limits: tuple[Limits, ...]
    """Each variable's safe range."""
    columns: tuple[str, ...] | None = None
    """Names for the readout's columns. Where each variable has a column of its name, it is observed directly."""
    truth: SCM | None = None
    """The true model, if known. It is used for scoring and nothing else."""
    stock: Stock | None = None
    """The only conditions that can be asked for, if there are such."""
    block_rows: int = 256
    """A larger experiment is cut into blocks of this many rows, each queried with a seed of its own."""

    @abstractmethod
    def query(self, values: np.ndarray, seed: int) -> np.ndarray:
        """One readout, a vector or an image, for each row of `values`: `(n, d)`, NaN where a variable is left alone.

        A vector's cell may be NaN where it is missing, and -inf or inf below or above a detection limit.
        """

    def observe(self, values: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The readouts and, for scoring, the `(n, d)` latents behind them; None where those are unknown."""
        return self.query(values, seed), None

    def query_block(self, block: Block) -> np.ndarray:
        """What hosts call. Override it if rows depend on the time, or on the experiment that they belong to."""
        seed = int(stream(block.seed, block.index).integers(2**31)) if block.index else block.seed
        return self.query(block.values.copy(), seed)


def split(environment: Environment, values: np.ndarray, seed: int, start: int = 0) -> list[Block]:
    values = np.asarray(values, dtype=np.float64)
    if values.ndim != 2 or values.shape[1] != len(environment.names) or not len(values):
        raise InputError(f"values must have shape (rows, {len(environment.names)}), not {values.shape}.")
    if np.isinf(values).any():
        raise InputError("values must be finite, or NaN where a variable is left alone.")
    size, progress = environment.block_rows, np.linspace(0, 1, len(values))
    return [
        Block(values[first : first + size], seed, index, start + first, progress[first : first + size])
        for index, first in enumerate(range(0, len(values), size))
    ]


def stream(seed: int, *key: int | str) -> np.random.Generator:
    """An independent generator for each key, so that drawing more for one purpose changes no other."""
    numbers = [int.from_bytes(part.encode()) if isinstance(part, str) else part for part in key]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=numbers))
