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
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from biols.agent.config import Config
from biols.agent.record import Round
from biols.agent.tracking_process import NEW_DATABASE
from biols.errors import InputError

EXPERIMENT = "biols"
DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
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


def database_uri(path: Path) -> str:
    from sqlalchemy import URL  # whether "%" and "?" in a path are escaped depends on its version

    return URL.create("sqlite", database=str(path)).render_as_string()


def flat_parameters(config: Config) -> dict[str, str]:
    """Users' names appear only in the values, since MLflow restricts the characters of a key."""
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in config.flat().items()
        if value is not None
    }


def serve_ui(directory: Path, port: int) -> NoReturn:
    """Become MLflow's web server for this folder's store, on loopback and without its telemetry."""
    database = directory.absolute() / DATABASE
    if not database.is_file():
        raise InputError(f"{directory} has no {DATABASE}. It is made by the first results, if tracking is enabled.")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    track(directory, [], wait=True)  # points the artifacts at where the folder is now
    _tracker.stop()
    print(f"MLflow is starting at http://127.0.0.1:{port}; Ctrl-C stops it.", flush=True)
    options = {"backend-store-uri": database_uri(database), "host": "127.0.0.1", "port": port, "workers": 1}
    command = [sys.executable, "-m", "mlflow", "server", *(f"--{name}={value}" for name, value in options.items())]
    os.execve(sys.executable, command, os.environ | OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})


class _Tracker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._replies: queue.Queue[str] = queue.Queue()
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
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "biols.agent.tracking_process", *flags],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=IMPATIENT | dict(os.environ) | OFFLINE | UNPOOLED,
                    text=True,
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
            assert self._process
            with suppress(OSError):  # a dead process is reported by its last reply
                print(json.dumps(request, default=os.fspath), file=self._process.stdin, flush=True)
            if wait:
                self._await_replies(hurried)

    def _await_replies(self, hurried: bool) -> None:
        try:
            while self._unanswered:
                self._note(self._replies.get(timeout=HURRIED_PATIENCE if hurried else PATIENCE))
        except queue.Empty:
            if not hurried:
                self._note(f"no answer in {PATIENCE:g} seconds")
                self.stop()

    def _note(self, problem: str) -> None:
        store = self._unanswered.pop(0)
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


def _listen(process: subprocess.Popen[str], replies: queue.Queue[str]) -> None:
    """A reply is a line that is empty on success."""
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            replies.put(line.strip())
    for _ in range(2):  # at most two requests are ever unanswered
        replies.put("its process ended")


_tracker = _Tracker()
start_tracking, track = _tracker.start, _tracker.track
