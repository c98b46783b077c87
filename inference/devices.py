"""Where inference runs."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from biols.errors import InputError
from biols.memory import lacks_memory

MANY_VARIABLES, MANY_NUMBERS = 100, 2**24

log = logging.getLogger(__name__)
_counting = threading.Lock()
_usual_counts: list[tuple[int, int]] = []
"""For each open `threads_for`, oldest first: the calling thread, and the count to go back to."""


def resolve_device(name: str) -> torch.device:
    """`auto` takes a GPU where there is one that works."""
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if name == "cuda":
            raise InputError('device is "cuda", but torch finds no CUDA device here. Use "cpu" or "auto".')
        return torch.device("cpu")
    if name == "auto":
        return _gpu_or_cpu()
    if fault := _gpu_fault():
        raise InputError(f'device is "cuda", but {fault}, or use "cpu" or "auto".')
    return torch.device("cuda")


@cache
def _gpu_or_cpu() -> torch.device:
    """Decided once, so that a campaign stays on one device and the note is not repeated."""
    if fault := _gpu_fault():
        log.warning('Using the CPU, because %s, or set device = "cpu".', fault)
    return torch.device("cpu" if fault else "cuda")


def _gpu_fault() -> str | None:
    """torch calls a GPU available even if it has no kernels for it. Only running one shows that."""
    try:
        torch.ones(2, device="cuda").sum().item()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        remedy = "Free its memory" if lacks_memory(error) else "Install a build of torch that supports it"
        return f"torch cannot use this GPU ({cause}). {remedy}"
    return None


@contextmanager
def threads_for(variables: int = 0, numbers: int = 0) -> Iterator[None]:
    """One thread, unless the problem is large.

    A small one is thousands of tiny operations. Threads hardly speed those up, and on a busy machine each of them
    waits for a thread that has lost its core, which makes a round tens of times slower.
    """
    caller = threading.get_ident()
    with _counting:
        usual = torch.get_num_threads()
        # Each thread has its own count, but starts with the last one set anywhere, which may be another fit's 1.
        if _usual_counts and caller not in dict(_usual_counts):
            usual = _usual_counts[0][1]
        _usual_counts.append((caller, usual))
        torch.set_num_threads(usual if variables >= MANY_VARIABLES or numbers >= MANY_NUMBERS else 1)
    try:
        yield
    finally:
        with _counting:
            _usual_counts.remove((caller, usual))
            torch.set_num_threads(usual)
