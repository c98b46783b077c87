"""A fitted neural readout's reading of its own rows, with the errors that it may hold."""

import torch

from biols.inference.readouts.contract import Reading
from biols.inference.readouts.neural.errors import attenuation, sag_variance, scale_error, systematic_variance
from biols.inference.readouts.neural.fitting import held_out
from biols.inference.readouts.neural.guidance import counted
from biols.inference.readouts.neural.locating import Located
from biols.inference.readouts.neural.regression import mean_where
from biols.inference.readouts.neural.state import NeuralReadout

IMPUTED_SHARE = 1 / 16
"""The share of the imputed latents' variance that is taken to be systematic."""


def take_reading(readout: NeuralReadout, rows: Located) -> Reading:
    done, z, is_guided = rows.done, readout.known, bool(readout.guided)
    counts, unseen = counted(done) | (not is_guided), held_out(len(z), z.device)
    stated = mean_where(rows.variance, done.free & counts[:, None])
    surprises = (rows.z - done.value).square() / rows.variance
    systematic = systematic_variance(
        stated, *(each[counts] for each in (surprises, done.known, rows.noisiness, unseen))
    )
    if readout.curved:
        systematic += sag_variance(rows.z, done, readout.ranged)

    error = (systematic + IMPUTED_SHARE * rows.imputed).sqrt()
    # A guided draw errs as the SCM's own noise would, which fakes no edge and flattens no slope.
    noise = stated * (not is_guided)
    bend = scale_error(systematic.sqrt(), z, done) * readout.curved
    return Reading(
        readout,
        readout.centre + readout.unit * z,
        weights=counts.double() if is_guided else None,
        noise=torch.diag(noise * readout.unit.square()),
        # The sampler gives a variable whose scale is unknown a deviation of one.
        error=torch.where(readout.ranged, readout.unit * error, error / z.std(0)),
        scale_error=bend.hypot(attenuation(noise, done)).double(),
        visible_low=readout.centre + readout.unit * readout.low,
        visible_high=readout.centre + readout.unit * readout.high,
    )
