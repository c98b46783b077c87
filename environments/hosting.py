"""Where an environment's queries run."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from biols.environments.base import Block, Environment, split
from biols.environments.checker import run_block
from biols.environments.settings import EnvironmentSettings


class Host:
    """Runs queries in this process."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment

    def query(self, values: np.ndarray, seed: int, *, start: int = 0) -> np.ndarray:
        """The readouts of `(n, d)` values. `start` counts the rows run earlier, for worlds that drift."""
        return np.concatenate(self.run(split(self.environment, values, seed, start)))

    def run(self, blocks: list[Block]) -> list[np.ndarray]:
        return [run_block(self.environment, block) for block in blocks]


@contextmanager
def host(environment: Environment, settings: EnvironmentSettings) -> Iterator[Host]:
    yield Host(environment)
