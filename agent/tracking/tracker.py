"""MLflow tracking, done by a side process so that it overlaps with the campaign and can never hold it up for long.

Each request states all that a run should hold, and the process adds what is missing. So a request that fails or is
dropped costs nothing: the next one catches up.
"""

import atexit
import json
import logging
import os
import queue
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from biols.agent.config.keys import Config
from biols.agent.store.record import Round
from biols.agent.tracking.layout import DATABASE, EXPERIMENT
from biols.agent.tracking.process import NEW_DATABASE
from biols.processes import start_side_process

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
"""Without these, MLflow contacts its makers' hosts."""
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "3"}
UNPOOLED = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
"""A connection that stayed open would go on writing to a database that was moved or replaced."""
PATIENCE = 60.0
"""Seconds to wait for a request, start-up included, before leaving it for a later command."""
HURRIED_PATIENCE = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    key: str
    """Finds the run again."""
    name: str
    parameters: dict[str, str] = field(default_factory=dict)
    rounds: Sequence[Round] = ()
    artifacts: Sequence[Path] = ()
    parent: str | None = None
    """The key of a run listed before this one."""
    finished: bool = True


class _Reply(NamedTuple):
    problem: str
    """Empty on success."""
    notes: Sequence[str] = ()


def flat_parameters(config: Config) -> dict[str, str]:
    """Users' names appear only in the values, since MLflow restricts the characters of a key."""
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in config.flat().items()
        if value is not None
    }


class _Tracker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._replies: queue.Queue[_Reply] = queue.Queue()
        self._unanswered: list[str] = []
        self._failing: set[str] = set()
        self._lock = threading.RLock()
        atexit.register(self.stop)

    def start(self, directory: Path) -> None:
        """Begin loading MLflow, and making a database if `directory` needs one. Nothing is written until `track`."""
        has_store = os.environ.get("MLFLOW_TRACKING_URI") or (directory / DATABASE).exists()
        flags = [] if has_store else [NEW_DATABASE]
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                env = IMPATIENT | dict(os.environ) | OFFLINE | UNPOOLED
                self._process = start_side_process(
                    "biols.agent.tracking.process", *flags, env=env, stderr=subprocess.DEVNULL
                )
                self._replies = queue.Queue()
                threading.Thread(target=_listen, args=(self._process, self._replies), daemon=True).start()

    def track(self, directory: Path, runs: Sequence[Run], *, wait: bool, hurried: bool = False) -> None:
        """Bring `directory`'s store, or the one in MLFLOW_TRACKING_URI, up to date. A failure is only logged.

        Without `wait`, the request is dropped if the last one is still in progress. With `hurried`, a store that
        failed last time gets only a moment.
        """
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        request = {
            "directory": directory.absolute(),
            "uri": uri,
            "experiment": (uri and os.environ.get("MLFLOW_EXPERIMENT_NAME")) or EXPERIMENT,
            "runs": [vars(run) for run in runs],
        }
        store = uri or str(directory)
        with self._lock:
            self.start(directory)
            while self._unanswered and not self._replies.empty():
                self._note(self._replies.get())
            hurried &= store in self._failing
            if self._unanswered and (hurried or not wait):
                return
            self._unanswered.append(store)
            assert self._process and self._process.stdin
            with suppress(OSError):  # a dead process is reported by its last reply
                self._process.stdin.write(f"{json.dumps(request, default=os.fspath)}\n".encode())
                self._process.stdin.flush()
            if wait:
                self._await_replies(hurried)

    def _await_replies(self, hurried: bool) -> None:
        try:
            while self._unanswered:
                self._note(self._replies.get(timeout=HURRIED_PATIENCE if hurried else PATIENCE))
        except queue.Empty:
            if not hurried:
                self._note(_Reply(f"no answer in {PATIENCE:g} seconds"))
                self.stop()

    def _note(self, reply: _Reply) -> None:
        store, problem = self._unanswered.pop(0), reply.problem
        for note in reply.notes:
            log.warning(note)
        if not problem:
            self._failing.discard(store)
        elif store not in self._failing:
            self._failing.add(store)
            log.warning("MLflow was not updated (%s). Nothing is lost; it catches up once it works again.", problem)

    def stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                self._process.stdin.close()
        self._process, self._unanswered = None, []


def _listen(process: subprocess.Popen[bytes], replies: queue.Queue[_Reply]) -> None:
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            replies.put(_Reply(**json.loads(line)))
    for _ in range(2):  # at most two requests are ever unanswered
        replies.put(_Reply("its process ended"))


_tracker = _Tracker()
start_tracking, track, stop_tracking = _tracker.start, _tracker.track, _tracker.stop
