"""Where inference runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from biols.errors import InputError

MANY_VARIABLES, MANY_NUMBERS = 100, 2**24


def resolve_device(name: str) -> torch.device:
    """`auto` takes a GPU where there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError('device is "cuda", but torch finds no CUDA device here. Use "cpu" or "auto".')
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def threads_for(variables: int = 0, numbers: int = 0) -> Iterator[None]:
    """One thread, unless the problem is large.

    A small one is thousands of tiny operations. Threads hardly speed those up, and on a busy machine each of them
    waits for a thread that has lost its core, which makes a round tens of times slower.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if variables >= MANY_VARIABLES or numbers >= MANY_NUMBERS else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def eye(size: int, like: torch.Tensor) -> torch.Tensor:
    """An identity matrix made where `like` is: one copied from the host would make a GPU wait."""
    return torch.eye(size, dtype=like.dtype, device=like.device)


@cache
def count_up(size: int, device: torch.device) -> torch.Tensor:
    """0 to `size - 1`. It is shared, so it must only be read."""
    with torch.inference_mode(False):
        return torch.arange(size, device=device)


def indices_by_row(mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """For each row of a boolean matrix, the indices of its true entries. The host waits for this."""
    return mask.nonzero()[:, 1].split(mask.sum(1).tolist())


def cholesky(matrix: torch.Tensor) -> torch.Tensor:
    """A factor that starts with NaN where there is none. Raising an error instead would make the host wait."""
    factor, failure = torch.linalg.cholesky_ex(matrix)
    factor[..., 0, 0].masked_fill_(failure.bool(), torch.nan)
    return factor
