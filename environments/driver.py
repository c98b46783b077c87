"""The process that drives Ray for `cluster.Cluster`: it starts or joins Ray, serves requests, and cleans up."""

import logging
import math
import os
import pickle
import queue
import secrets
import shutil
import socket
import sys
import tempfile
import threading
import traceback
from typing import Any, BinaryIO, NoReturn
from unittest import mock
from urllib.parse import urlsplit

from biols.errors import InputError
from biols.memory import SMALLER_QUERY, OutOfMemory, explaining_memory
from biols.processes import kill_descendants, take_pipes

PREFIX = "biols-"
LONGEST_FOLDER = {"win32": math.inf, "darwin": 39}.get(sys.platform, 43)
"""The bytes that Ray's socket paths leave for its temporary folder. On Windows it uses no socket files."""
SHORT_ROOTS = ("/tmp", "/var/tmp")

SAFEGUARDS = {
    # Ray otherwise listens on every interface, and finds its own address by a route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # A call made while Ray is not running would otherwise start it with its defaults.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Under `uv run`, Ray otherwise uploads the working folder and rebuilds the environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def main(address: str, cpus: int) -> NoReturn:
    requests, answers = take_pipes()
    os.environ.update(SAFEGUARDS, RAY_COLOR_PREFIX="0")
    folder = tempfile.mkdtemp(prefix=PREFIX, dir=_temporary_root())
    inbox: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox, folder), daemon=True).start()

    def answer(item: object) -> None:
        try:
            pickle.dump(item, answers)
            answers.flush()
        except OSError:  # the caller is gone
            _end(folder)

    try:
        with explaining_memory(SMALLER_QUERY):
            _join(address) if address else _start(cpus or None, folder)
            from biols.environments.workers import Workers

            workers = Workers(answer)
            while True:
                method, arguments = inbox.get()
                getattr(workers, method)(*arguments)
    except (InputError, OutOfMemory) as error:
        answer(error)
    except Exception:
        if not _ending.locked():
            traceback.print_exc()
    finally:
        _end(folder)


def _temporary_root() -> str:
    """The user's temporary folder, or a shorter one where that leaves no room for Ray's sockets."""
    usual = tempfile.gettempdir()
    for root in (usual, *SHORT_ROOTS):
        if len(os.fsencode(f"{root}/{PREFIX}12345678")) <= LONGEST_FOLDER and os.access(root, os.W_OK):
            return root
    return usual


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue, folder: str) -> NoReturn:
    try:
        while (request := pickle.load(requests))[0] != "end":
            inbox.put(request)
    finally:
        _end(folder)


def _start(cpus: int | None, folder: str) -> None:
    if len(os.fsencode(folder)) > LONGEST_FOLDER:
        raise InputError(
            f"The temporary folder {tempfile.gettempdir()} has too long a path for Ray's sockets. "
            'Set TMPDIR to a shorter one, or environment.host = "local".'
        )
    # Other users of this machine can reach loopback. With a token given, Ray writes none in the home folder.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray
    from ray._private.node import Node

    # The API server asks cloud metadata services who we are, even with usage statistics and the dashboard off, and
    # no option stops it. The monitor only serves autoscaling. If Ray renames either, patching fails and nothing starts.
    with mock.patch.object(Node, "start_api_server"), mock.patch.object(Node, "start_monitor"):
        ray.init(
            address="local",
            num_cpus=cpus,
            resources={"TPU": 0},  # describing a TPU queries the metadata service too
            object_store_memory=2**29,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _temp_dir=folder,
        )


def _join(address: str) -> None:
    import ray

    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), timeout=10).close()  # Ray would retry for minutes
        ray.init(address=address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {error}. "
            "Give the address of its head, and run on one of its machines."
        ) from None


_ending = threading.Lock()


def _end(folder: str) -> NoReturn:
    """Kill what this process started. Nothing in Ray is worth a graceful exit, and a hung actor would not make one."""
    _ending.acquire()
    kill_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
