"""Where an environment's queries run."""

from contextlib import closing

import numpy as np

from biols.environments.base import Block, Environment, split
from biols.environments.checker import run_block
from biols.environments.cluster import Cluster, ClusterLost
from biols.environments.settings import EnvironmentSettings
from biols.environments.shipping import pack
from biols.errors import InputError


class Host:
    """Runs queries in this process."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment

    def query(self, values: np.ndarray, seed: int, *, start: int = 0) -> np.ndarray:
        """The readouts of `(n, d)` values. `start` counts the rows run earlier, for worlds that drift."""
        parts = self._run(split(self.environment, values, seed, start))
        if len(shapes := {part.shape[1:] for part in parts}) > 1:
            raise InputError(f"{type(self.environment).__name__}.query returned readouts of shapes {sorted(shapes)}.")
        return np.concatenate(parts)

    def close(self) -> None:
        """Release whatever the queries ran on."""

    def _run(self, blocks: list[Block]) -> list[np.ndarray]:
        return [run_block(self.environment, block) for block in blocks]


class RayHost(Host):
    """Runs queries on Ray actors."""

    def __init__(self, environment: Environment, settings: EnvironmentSettings) -> None:
        super().__init__(environment)
        self._settings = settings
        self._packed = pack(environment)
        self._cluster: Cluster | None = self._connect()

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()
            self._cluster = None

    def _connect(self) -> Cluster:
        cluster = Cluster(self._settings.address, cpus=1)  # Ray starts a worker for each CPU, and most pools need one
        cluster.send("host", self._packed, self._settings.actors, self._settings.timeout)
        return cluster

    def _run(self, blocks: list[Block]) -> list[np.ndarray]:
        try:
            return self._exchange(blocks)
        except ClusterLost:
            return self._exchange(blocks)

    def _exchange(self, blocks: list[Block]) -> list[np.ndarray]:
        self._cluster = self._cluster or self._connect()
        try:
            self._cluster.send("query", blocks)
            return list(self._cluster.receive(len(blocks)))
        except BaseException:
            self.close()  # or the next query would read this one's answers
            raise


def host(environment: Environment, settings: EnvironmentSettings) -> closing[Host]:
    """A context manager for the host that the settings name. It returns at once, while Ray starts."""
    return closing(Host(environment) if settings.host == "local" else RayHost(environment, settings))
