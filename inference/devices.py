"""Where inference runs."""

import torch

from biols.errors import InputError


def resolve_device(name: str) -> torch.device:
    """`auto` takes a GPU where there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError('device is "cuda", but torch finds no CUDA device here. Use "cpu" or "auto".')
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def eye(size: int, like: torch.Tensor) -> torch.Tensor:
    """An identity matrix made where `like` is: one copied from the host would make a GPU wait."""
    return torch.eye(size, dtype=like.dtype, device=like.device)
