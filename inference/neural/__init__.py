"""Neural readouts: `mlp` for vectors, `conv` for images, and `auto`, which uses one where a linear readout fails."""

from typing import Literal

import torch
from torch import Tensor

from biols.dataset import Dataset
from biols.errors import InputError
from biols.inference.identification import SPARE_ROWS
from biols.inference.neural.choice import assess
from biols.inference.neural.readouts import ConvReadout, MlpReadout
from biols.inference.randomness import Randomness
from biols.inference.readout import Reading, Readout

__all__ = ["READOUTS", "read"]

READOUTS: dict[str, type[MlpReadout]] = {"mlp": MlpReadout, "conv": ConvReadout}
FEWEST_ROWS = 64


def read(
    data: Dataset,
    x: Tensor,
    linear: Reading,
    *,
    kind: Literal["auto", "mlp", "conv"],
    previous: Readout | None,
    seed: int,
) -> Reading:
    """`x` is `data.x` on the device. `linear` is returned where `auto` finds it enough, or nothing can be learned yet."""
    if kind == "conv" and x.dim() != 4:
        raise InputError(
            f'posterior.readout = "conv" needs images, but each row holds {x[0].numel()} columns. Use "mlp".'
        )
    n, d = data.values.shape
    values = torch.tensor(data.values, device=x.device)
    is_set = ~values.isnan()
    has_spread = values.where(is_set, -torch.inf).amax(0) > values.where(is_set, torch.inf).amin(0)
    labelled = has_spread & (is_set.sum(0) >= d + SPARE_ROWS)
    rank = linear.features.shape[1]
    if n < max(FEWEST_ROWS, 4 * d) or rank < d or not labelled.any():
        return linear
    was_curved = isinstance(previous, MlpReadout) and previous.decoder.width > 0
    needs = assess(linear.features, values, was_curved)
    if kind == "auto" and not any(needs):
        return linear

    # These import Pyro, which a linear campaign never needs.
    from biols.inference.neural.fitting import train_afresh, train_further
    from biols.inference.neural.measuring import take_reading

    readout_type = ConvReadout if kind == "conv" or (kind == "auto" and x.dim() == 4) else MlpReadout
    random = Randomness(seed, x.device)
    if (
        isinstance(previous, MlpReadout)
        and (type(previous), previous.shape, was_curved) == (readout_type, list(x.shape[1:]), needs.curved)
        and previous.labelled.tolist() == labelled.tolist()
        and len(previous.known) <= n < 2 * previous.first_rows
    ):
        return take_reading(*train_further(previous, x, values, random), x)
    return take_reading(*train_afresh(readout_type, x, values, labelled, needs.curved, rank, random), x)
