"""Choosing and fitting the readout."""

import math

import torch

from biols.dataset import Dataset, numbered
from biols.errors import InputError
from biols.inference.data.rows import as_tensor, interventions_of
from biols.inference.readouts import neural
from biols.inference.readouts.contract import Reading, Readout
from biols.inference.readouts.linear import LinearReadout, read_identity, read_linear
from biols.settings import ReadoutKind


def read(
    data: Dataset, kind: ReadoutKind, previous: Readout | None, seed: int, device: torch.device, *, settled: bool
) -> Reading:
    """`settled` says that `previous` passed the checks on nearly all of these rows, so that a linear one can stay."""
    x = as_tensor(data.x, device)
    if not x.is_floating_point() and x.dtype != torch.uint8:
        x = x.double()  # torch has few operations on the other integer types
    if (columns := observed_columns(data, kind)) is not None:
        return read_identity(x, columns)
    may_stay = settled and kind in ("auto", "linear")
    if may_stay and type(previous) is LinearReadout and previous.shape == list(x.shape[1:]):
        return previous.reading(previous.encode(x))
    if kind in ("auto", "mlp", "conv") and (resumed := neural.resume(data, x, kind=kind, previous=previous, seed=seed)):
        return resumed
    linear = read_linear(x, interventions_of(data, device), as_tensor(numbered(data.experiment), device))
    if kind == "linear" or kind == "identity":
        return linear
    return neural.read(data, x, linear, kind=kind, previous=previous, seed=seed)


def observed_columns(data: Dataset, kind: ReadoutKind) -> list[int] | None:
    """Each variable's own column, if the variables are to be read directly."""
    d, size, columns = len(data.names), math.prod(data.x.shape[1:]), data.observed_columns()
    if kind == "identity" and columns is None:
        if data.columns is not None or size != d:
            raise InputError(
                f'posterior.readout = "identity" needs one readout column for each of the {d} variables, under its '
                f"name where columns have names; the readout has {size} columns."
            )
        return list(range(d))
    return columns if kind in ("auto", "identity") else None
