"""The work that Ray does: actors that host an environment, and tasks. Only the driver and Ray's workers import this."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import ray
from ray.exceptions import (
    GetTimeoutError,
    ObjectStoreFullError,
    OutOfMemoryError,
    RayActorError,
    RayError,
    RayTaskError,
    WorkerCrashedError,
)

from biols.environments.base import Block
from biols.environments.checker import run_block
from biols.environments.shipping import unpack
from biols.errors import InputError
from biols.memory import SMALLER_FIT, SMALLER_QUERY, OutOfMemory, explaining_memory, out_of_memory
from biols.plugins import refusing_exit

ATTEMPTS = 3
START_SECONDS = 120.0
"""The least time that an actor gets to import a plug-in's libraries, however short the timeout of a query."""
SMALLER_JOBS = f"{SMALLER_FIT} or --workers"
DIED = "died during a query"
MAYBE_MEMORY = "If the system killed it for want of memory:"


class EnvironmentActor:
    def load(self, packed: bytes) -> None:
        with explaining_memory(SMALLER_QUERY):
            self.environment = unpack(packed)

    def query(self, block: Block) -> np.ndarray:
        return run_block(self.environment, block)


def run_job(packed: bytes) -> Any:
    with explaining_memory(SMALLER_JOBS), refusing_exit():
        return unpack(packed)()


class Workers:
    """Each public method is a request that `cluster.Cluster.send` can make; results go to `answer`."""

    def __init__(self, answer: Callable[[object], None]) -> None:
        self._answer = answer

    def host(self, packed: bytes, size: int, timeout: float) -> None:
        self._pool = Pool(packed, size, timeout)

    def query(self, blocks: list[Block]) -> None:
        """One answer for each block, in order."""
        for x in self._pool.query(blocks):
            self._answer(x)

    def run_jobs(self, jobs: list[bytes], use_gpus: bool) -> None:
        """Call each packed callable as a task, and answer `(index, result, error)` as each ends.

        Ray runs a task again when its worker or its machine is lost.
        """
        resources = ray.cluster_resources()
        share = gpu_share(resources.get("GPU", 0), resources.get("CPU", 1)) if use_gpus else 0
        task = ray.remote(num_cpus=1, num_gpus=share, max_calls=0, max_retries=ATTEMPTS)(run_job)
        running = {task.remote(job): index for index, job in enumerate(jobs)}
        while running:
            (done,), _ = ray.wait(list(running))
            index = running.pop(done)
            try:
                self._answer((index, ray.get(done), None))
            except RayError as error:
                self._answer((index, None, str(_explain(error, SMALLER_JOBS))))


class Pool:
    """Up to `size` actors. Queries are pure, so a dead or hung actor is replaced and its blocks are run again."""

    def __init__(self, packed: bytes, size: int, timeout: float) -> None:
        self._packed = ray.put(packed)
        self._size = size
        self._timeout = timeout
        self._loading: dict[Any, Any] = {}
        """Each living actor, with the call that gives it the environment."""
        self._grow(1)

    def query(self, blocks: list[Block]) -> list[np.ndarray]:
        results: dict[int, np.ndarray] = {}
        failures = 0
        while todo := [block for block in blocks if block.index not in results]:
            actors = self._grow(min(self._size, len(todo)))
            shares = [todo[first :: len(actors)] for first in range(len(actors))]
            calls = [
                {b.index: actor.query.remote(b) for b in share} for actor, share in zip(actors, shares, strict=True)
            ]
            problems = [self._collect(actor, own, results) for actor, own in zip(actors, calls, strict=True)]
            failures = 0 if todo[0].index in results else failures + 1
            if failures == ATTEMPTS:
                hint = f" {MAYBE_MEMORY} {SMALLER_QUERY}." if problems[0] == DIED else ""
                raise InputError(f"The environment's actor {problems[0]}, {ATTEMPTS} times in a row.{hint}")
        return [results[block.index] for block in blocks]

    def _grow(self, count: int) -> list[Any]:
        while len(self._loading) < count:
            # An actor that asked for a CPU would wait forever, without an error, where none is free.
            actor: Any = ray.remote(num_cpus=0)(EnvironmentActor).remote()
            self._loading[actor] = actor.load.remote(self._packed)
        return list(self._loading)[:count]

    def _collect(self, actor: Any, calls: dict[int, Any], results: dict[int, np.ndarray]) -> str | None:
        """Put an actor's answers into `results`; if it is lost, drop it and say how."""
        try:
            ray.get(self._loading[actor], timeout=max(self._timeout, START_SECONDS))
            for index, call in calls.items():
                results[index] = ray.get(call, timeout=self._timeout)
        except (RayTaskError, OutOfMemoryError, ObjectStoreFullError) as error:
            raise _explain(error, SMALLER_QUERY) from None
        except RayError as error:
            ray.kill(actor)  # cancelling does not stop a running method
            del self._loading[actor]
            if isinstance(error, GetTimeoutError):
                return f"gave no answer within environment.timeout ({self._timeout:g} s)"
            return DIED if isinstance(error, RayActorError) else f"was lost ({type(error).__name__})"
        return None


def gpu_share(gpus: float, cpus: float) -> float:
    """The part of a GPU that a one-CPU task asks for: enough tasks fit to use every CPU, up to 8 on a GPU."""
    return math.floor(1e4 / min(8, math.ceil(cpus / gpus))) / 1e4 if gpus else 0  # Ray counts in ten-thousandths


def _explain(error: RayError, advice: str) -> InputError | OutOfMemory:
    """`advice` says how to use less memory."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, InputError | OutOfMemory):
        return cause
    if isinstance(cause, OutOfMemoryError | ObjectStoreFullError):  # Ray kills a worker before the system would
        return out_of_memory(advice)
    if isinstance(cause, WorkerCrashedError):
        return InputError(f"Its Ray worker died, {ATTEMPTS + 1} times. {MAYBE_MEMORY} {advice}.")
    return InputError(f"A Ray worker failed: {type(cause).__name__}: {cause}")
