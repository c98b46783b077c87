"""The last step of a fit: finding every row's latents, and with them what the readout needs to read new rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.readouts.neural.censoring import Censored
from biols.inference.readouts.neural.compression import NUMBERS_AT_ONCE
from biols.inference.readouts.neural.dense_scm import fit_mechanisms, free_scatters
from biols.inference.readouts.neural.guidance import ROWS_AT_ONCE, read_guided
from biols.inference.readouts.neural.inversion import first_guess
from biols.inference.readouts.neural.regression import mean_where
from biols.inference.readouts.neural.saturation import find_limits
from biols.inference.readouts.neural.state import NeuralReadout
from biols.inference.readouts.neural.training import Trainer
from biols.interventions import Interventions

MARGIN = 2.5
"""In reading errors."""


class Located(NamedTuple):
    """The rows that a readout was fitted to, in its own units."""

    done: Interventions[Tensor]
    z: Tensor
    """`(n, d)` as read, before those beyond a saturation limit are drawn."""
    variance: Tensor
    noisiness: Tensor
    imputed: Tensor
    """`(d,)` the variance of those draws."""


def finish(readout: NeuralReadout, trainer: Trainer, x: Tensor) -> tuple[NeuralReadout, Located]:
    earlier = readout.known
    readout.known, readout.actuator = first_guess(readout.decoder, trainer.codes, trainer.z), trainer.actuator
    z, variance, noisiness = read_guided(trainer) if readout.guided else _read_alone(readout, trainer.codes)
    imputed = _fill_in_saturated(readout, trainer, z, earlier)
    if not len(earlier):
        most = max(64, NUMBERS_AT_ONCE // x[0].numel())
        expected = readout.decode(readout.centre + readout.unit * evenly(readout.known, most))
        readout.noise = (evenly(x, most) - expected).square().mean(0).sqrt()
    return readout, Located(trainer.done, z, variance, noisiness, imputed)


def _read_alone(readout: NeuralReadout, codes: Tensor) -> tuple[Tensor, ...]:
    """As `read_guided`, but without the set values, so that reading those back tests the readout and the clamps."""
    parts = map(readout.locate, codes.split(ROWS_AT_ONCE), readout.known.split(ROWS_AT_ONCE))
    return tuple(map(torch.cat, zip(*((part.mode, part.variance(), part.noisiness) for part in parts), strict=True)))


def _fill_in_saturated(readout: NeuralReadout, trainer: Trainer, z: Tensor, earlier: Tensor) -> Tensor:
    """Find the readout's limits, and draw the latents beyond them. Returns `(d,)` the draws' variance."""
    done, is_free = trainer.done, trainer.done.free
    read_back = mean_where((z - done.value).square(), done.known).sqrt()
    readout.low, readout.high = find_limits(z, is_free & readout.labelled, read_back)
    readout.margin = MARGIN * read_back
    censored = Censored(z, readout.low + readout.margin, readout.high - readout.margin, done)
    variance = torch.zeros_like(z[0])
    if censored.hidden:
        censored.resume(earlier)
        # EM creeps where a latent is mostly hidden.
        most_hidden = float(mean_where(censored.side.abs(), is_free).max())
        censored.impute(2 if len(earlier) else 30 + int(600 * most_hidden), trainer.random)
        before = censored.z.clone()
        censored.impute(3, trainer.random)
        variance = mean_where((censored.z - before).square(), is_free) / 2
    weights, intercept, noise = fit_mechanisms(free_scatters(censored.z, is_free))
    readout.known, readout.resting = censored.z, torch.cat([weights, intercept[None], noise[None]])
    return variance
