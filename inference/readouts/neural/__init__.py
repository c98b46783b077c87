"""Neural readouts: `mlp` for vectors, `conv` for images, and `auto`, which uses one where a linear readout fails.

A fit tries `resume` first, and otherwise `read`. In both, `x` is `data.x` on the device. Training needs Pyro, which a
linear campaign should not wait for, so it is imported where it is used.
"""

from typing import Literal

import torch
from torch import Tensor

from biols.dataset import Dataset, numbered
from biols.errors import InputError
from biols.inference.data.rows import as_tensor
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Reading, Readout
from biols.inference.readouts.neural.choice import assess
from biols.inference.readouts.neural.labels import Labels
from biols.inference.readouts.neural.readouts import ConvReadout, MlpReadout

__all__ = ["READOUTS", "read", "resume"]

READOUTS: dict[str, type[MlpReadout]] = {"mlp": MlpReadout, "conv": ConvReadout}
FEWEST_ROWS = 64
GROWTH = 2
"""Once the rows have grown by this factor, the readout is chosen and trained afresh, and so forgets early mistakes."""
SCARCE_ROWS, SCARCE_GROWTH = 500, 1.25
"""A curved decoder that began on few rows has the worst mistakes, and a few more steps do not undo them."""
KEPT_ROWS = 0.9
"""Leaving a few outliers out is no reason to train afresh."""

Kind = Literal["auto", "mlp", "conv"]


def resume(data: Dataset, x: Tensor, *, kind: Kind, previous: Readout | None, seed: int) -> Reading | None:
    """Train the last round's readout a little further; None where it is not neural, or too much has changed."""
    if not isinstance(previous, MlpReadout):
        return None
    labels = Labels.of(data, x.device)
    growth = SCARCE_GROWTH if previous.curved and previous.first_rows < SCARCE_ROWS else GROWTH
    if (
        (type(previous), previous.shape) != (_readout_type(kind, x), list(x.shape[1:]))
        or not labels.name_the_same(previous)
        or not KEPT_ROWS * len(previous.known) <= len(x) < growth * previous.first_rows
    ):
        return None
    from biols.inference.readouts.neural.fitting import train_further
    from biols.inference.readouts.neural.measuring import take_reading

    return take_reading(*train_further(previous, x, labels, Randomness(seed, x.device)), x)


def read(data: Dataset, x: Tensor, linear: Reading, *, kind: Kind, previous: Readout | None, seed: int) -> Reading:
    """Train from nothing. `linear` is returned where `auto` finds it enough, or nothing can be learned yet."""
    readout_type, labels = _readout_type(kind, x), Labels.of(data, x.device)
    (n, rank), d = linear.features.shape, len(data.names)
    if n < max(FEWEST_ROWS, 4 * d) or rank < d or not labels.usable.any():
        return linear
    expects_curves = kind != "auto" or (isinstance(previous, MlpReadout) and previous.curved)
    experiment = as_tensor(numbered(data.experiment), x.device)
    needs = assess(linear, labels.values.where(labels.ranged, torch.nan), experiment, expects_curves)
    if kind == "auto" and not any(needs):
        return linear
    from biols.inference.readouts.neural.fitting import train_afresh
    from biols.inference.readouts.neural.measuring import take_reading

    return take_reading(*train_afresh(readout_type, x, labels, needs.curved, rank, Randomness(seed, x.device)), x)


def _readout_type(kind: Kind, x: Tensor) -> type[MlpReadout]:
    if kind == "conv" and x.dim() != 4:
        raise InputError(
            f'posterior.readout = "conv" needs images, but each row holds {x[0].numel()} columns. Use "mlp".'
        )
    return ConvReadout if kind != "mlp" and x.dim() == 4 else MlpReadout
