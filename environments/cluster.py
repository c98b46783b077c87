"""The calling process's handle on Ray.

Ray's driver runs in a process of its own (see `driver`), which starts while the caller does other work. Ray's
environment variables, signal handlers and forks so stay out of the caller. That process ends, with everything it
started, as soon as its pipe from here closes, which happens however the caller dies.
"""

import contextlib
import importlib.util
import os
import pickle
import sys
from collections.abc import Iterator
from typing import IO, Any, cast

from biols.errors import InputError
from biols.memory import OutOfMemory
from biols.processes import start_side_process


class ClusterLost(InputError):
    """The process that drives Ray has ended."""


class Cluster:
    def __init__(self, address: str | None, *, cpus: int | None) -> None:
        """Join the cluster at `address`, or start Ray here with this many CPUs (None for all)."""
        if importlib.util.find_spec("ray") is None:
            raise InputError('Ray is not installed. Install it, or set environment.host = "local".')
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = start_side_process("biols.environments.driver", address or "", str(cpus or 0), env=env)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    def send(self, method: str, *arguments: object) -> None:
        """Have the driver call a method of its `workers.Workers`."""
        with contextlib.suppress(OSError):  # a broken pipe, EINVAL on Windows; `receive` says why the driver ended
            pickle.dump((method, arguments), self._requests)
            self._requests.flush()

    def receive(self, count: int) -> Iterator[Any]:
        """The next answers, as they come."""
        for _ in range(count):
            try:
                answer = pickle.load(self._answers)
            except (EOFError, pickle.UnpicklingError):
                raise ClusterLost('Ray ended unexpectedly. Run again, or set environment.host = "local".') from None
            if isinstance(answer, InputError | OutOfMemory):
                raise answer
            yield answer

    def close(self) -> None:
        self._answers.close()
        self.send("end")  # a process that the caller forked would keep the pipe open
        with contextlib.suppress(OSError):
            self._requests.close()
        self._process.wait()
