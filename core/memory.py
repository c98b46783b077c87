"""Running out of memory: recognising it, whichever library reports it, and saying what to change."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

CPU_SIGNS = ("DefaultCPUAllocator", "bad_alloc", "bad allocation")
GPU_SIGNS = ("CUDA out of memory", "CUDA error: out of memory", "HIP out of memory", "_ALLOC_FAILED")
"""torch raises a plain RuntimeError for most of these."""

SMALLER_FIT = "Use fewer variables, rows (design.samples) or readout columns, lower posterior.chains"
SMALLER_QUERY = "Lower design.samples, environment.actors or the size of the environment's readout"


class OutOfMemory(MemoryError):
    """The message says what to change. The command line exits with status 1."""


def lacks_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and any(sign in str(error) for sign in CPU_SIGNS))
        or _is_on_gpu(error)
    )


@contextmanager
def explaining_memory(advice: str = SMALLER_FIT) -> Iterator[None]:
    """Raise `OutOfMemory` for a failed allocation, also where another error has been made from it."""
    try:
        yield
    except OutOfMemory:
        raise
    except Exception as error:
        cause = error if lacks_memory(error) else error.__cause__
        if cause is None or not lacks_memory(cause):
            raise
        raise out_of_memory(advice, on_gpu=_is_on_gpu(cause)) from error


def out_of_memory(advice: str, *, on_gpu: bool = False) -> OutOfMemory:
    if on_gpu:
        return OutOfMemory(f'The GPU ran out of memory. {advice}, or set device = "cpu".')
    return OutOfMemory(f"The machine ran out of memory. {advice}, or use a machine with more.")


def _is_on_gpu(error: BaseException) -> bool:
    is_torchs = type(error).__name__ == "OutOfMemoryError"  # by name, since this module does without torch
    return isinstance(error, RuntimeError) and (is_torchs or any(sign in str(error) for sign in GPU_SIGNS))
