"""Readouts that hardly determine the latents alone, such as 100 columns of a network with 50 inputs.

Each row then has a few directions in which the latents can move unseen. Set values pin those down, so such a readout is
read with them and under the SCM, and only the rows that set many variables count.
"""

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.readouts.neural.regression import mean_where
from biols.inference.readouts.neural.state import INVERSION_STEPS, NeuralReadout
from biols.inference.readouts.neural.training import Trainer
from biols.interventions import Interventions

BLURRED = 0.25
"""A share of a variable's variance: beyond it, a reading's own variance is too much."""
ROWS_AT_ONCE = 4096
ROUGH_STEPS = 2


def needs_guidance(readout: NeuralReadout, trainer: Trainer, core: Tensor) -> bool:
    """Whether set values cannot be read back, and knowing them would sharpen the other latents by as much."""
    rows = evenly(core, 256)
    done, z = trainer.done[rows], trainer.z[rows]
    alone = readout.locate(trainer.codes[rows], z).variance()
    blur = (alone * done.known).sum(0) / done.value.square().sum(0)
    if not blur[readout.ranged & done.known.any(0)].nanmedian() > BLURRED:
        return False
    return bool((trainer.settle(rows, 1).variance() / alone)[done.free].nanmedian() < BLURRED)


def counted(done: Interventions[Tensor]) -> Tensor:
    """`(n,)` the rows that set at least half as many variables as any. Chosen by design, they bias nothing."""
    targets = done.targets.sum(1)
    return 2 * targets >= targets.max()


def read_guided(trainer: Trainer) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's latents, their variance, and its noisiness. They are draws: modes would understate the noise."""
    is_counted, is_free = counted(trainer.done), trainer.done.free
    z, variance, noisiness = torch.empty_like(trainer.z), torch.empty_like(trainer.z), torch.empty_like(trainer.z[:, 0])
    for chosen, steps in ((is_counted, INVERSION_STEPS), (~is_counted, ROUGH_STEPS)):
        for rows in chosen.nonzero()[:, 0].split(ROWS_AT_ONCE):
            found = trainer.settle(rows, steps)
            z[rows] = found.displaced(trainer.random.normal(*found.mode.shape).float())
            variance[rows], noisiness[rows] = found.variance(), found.noisiness
    # A latent that the readout does not show must not seem to be read back, just because its values were given.
    unread = mean_where(variance, is_free & is_counted[:, None]) / trainer.mechanisms.noise.square()
    return z.where(is_free | ~(unread > 2 * BLURRED), 0.0), variance, noisiness
