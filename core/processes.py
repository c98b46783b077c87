"""Side processes that end with the one that started them, however it dies: its end closes their input."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import IO, BinaryIO

RARE_COLLECTION = 1_000_000
"""Allocations between garbage collections. At Python's 700, collecting takes a fifth of a large library's import."""


def start_side_process(
    module: str, *arguments: str, env: Mapping[str, str], stderr: int | IO[bytes] | None = None
) -> subprocess.Popen[bytes]:
    """Run a module with pipes to and from it. Ctrl-C reaches only the caller, which can then end it in good order."""
    on_windows = sys.platform == "win32"
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=env,
        start_new_session=not on_windows,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """In a side process: its requests and answers, moved to where no library or child can read or print into them."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, answers


def kill_descendants() -> None:
    import psutil  # only side processes need it

    frozen: set[psutil.Process] = set()
    while running := set(psutil.Process().children(recursive=True)) - frozen:  # frozen, they can start no others
        for process in running:
            with contextlib.suppress(psutil.Error):
                process.suspend()
        frozen |= running
    for process in frozen:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(psutil.Process().children(), timeout=5)
