"""Testing a reading on set values. A readout bends to the rows that train it, so only the others tell the truth."""

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.data.identification import LEAST_EXPLAINED
from biols.inference.model.priors import SLOPE_CHANGE
from biols.inference.readouts.neural.regression import mean_where
from biols.interventions import Interventions

SAMPLE_ROWS = 1024


def held_out(rows: int, device: torch.device, every: int = 16) -> Tensor:
    """Rows that no round trains on."""
    return torch.arange(rows, device=device) % every == every // 2


def held_out_error(z: Tensor, done: Interventions[Tensor], is_unseen: Tensor) -> Tensor:
    """`(d,)` the root mean square gap between the readings and the set values of the unseen rows.

    A variable may have few of those, so the other variables' count as one more, in proportion to their spread.
    """
    squares, tested, spread = (z - done.value).square(), done.known & is_unseen[:, None], z.var(0) + 1e-300
    usual = spread * mean_where((squares / spread).flatten(), tested.flatten())
    own = ((squares * tested).sum(0) + usual) / (tested.sum(0) + 1)
    return own.maximum(mean_where(squares, done.known)).sqrt()


def unlearned(error: Tensor, done: Interventions[Tensor]) -> Tensor:
    """`(d,)` whether so large an `error` leaves too much of the set values unexplained."""
    spread = done.deviation()
    return (spread > 0) & (error.square() > (1 - LEAST_EXPLAINED) * spread.square())


def untested_variance(z: Tensor, done: Interventions[Tensor], *, beyond: bool = True) -> Tensor:
    """`(d,)`: what the prior on a readout's slope allows between the readings left alone and the nearest set values.

    Without `beyond`, only the gaps between set values count.
    """
    levels = done.value.where(done.known, torch.inf).T.sort().values.contiguous()
    sample, is_free = evenly(z, SAMPLE_ROWS).T.contiguous(), evenly(done, SAMPLE_ROWS).free
    above = torch.searchsorted(levels, sample).clamp(max=len(done) - 1)
    distance = (
        (sample - levels.gather(1, (above - 1).clamp(min=0))).abs().minimum((levels.gather(1, above) - sample).abs())
    )
    distance *= beyond | ((above > 0) & levels.gather(1, above).isfinite())
    return (SLOPE_CHANGE**2 * mean_where(distance.square().T, is_free)).where(done.deviation() > 0, 0.0)
