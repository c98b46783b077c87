"""Reading every row through a trained decoder."""

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.readouts.contract import Reading
from biols.inference.readouts.neural.censoring import Censored
from biols.inference.readouts.neural.compression import NUMBERS_AT_ONCE
from biols.inference.readouts.neural.dense_scm import fit_mechanisms, free_scatters
from biols.inference.readouts.neural.errors import attenuation, sag_variance, scale_error, systematic_variance
from biols.inference.readouts.neural.fitting import held_out
from biols.inference.readouts.neural.guidance import ROWS_AT_ONCE, counted, read_guided
from biols.inference.readouts.neural.inversion import first_guess
from biols.inference.readouts.neural.readouts import MlpReadout
from biols.inference.readouts.neural.saturation import find_limits
from biols.inference.readouts.neural.training import Trainer

MARGIN = 2.5
"""In reading errors."""
IMPUTED_SHARE = 1 / 16
"""The share of the imputed latents' variance that is taken to be systematic."""


def take_reading(readout: MlpReadout, trainer: Trainer, x: Tensor) -> Reading:
    """Completes `readout` with what it needs to read new rows."""
    values, earlier, is_guided = trainer.values, readout.known, bool(readout.guided)
    readout.known, readout.actuator = first_guess(readout.decoder, trainer.codes, trainer.z), trainer.actuator
    z, variance, noisiness = read_guided(trainer) if is_guided else _read_alone(readout, trainer.codes)
    counts, unseen = counted(values) | (not is_guided), held_out(len(x), x.device)
    is_free = values.isnan() & counts[:, None]
    stated = (variance * is_free).sum(0) / is_free.sum(0).clamp(min=1)
    systematic = systematic_variance(stated, *(each[counts] for each in (z - values, variance, noisiness, unseen)))
    if readout.curved:
        systematic += sag_variance(z, values, readout.ranged)

    z, imputed = _fill_in_saturated(readout, trainer, z, earlier)
    features = readout.centre + readout.unit * z
    if not len(earlier):
        most = max(64, NUMBERS_AT_ONCE // x[0].numel())
        readout.noise = (evenly(x, most) - readout.decode(evenly(features, most))).square().mean(0).sqrt()

    error = (systematic + IMPUTED_SHARE * imputed).sqrt()
    # A guided draw errs as the SCM's own noise would, which fakes no edge and flattens no slope.
    noise = stated * (not is_guided)
    bend = scale_error(systematic.sqrt(), z, values) * readout.curved
    return Reading(
        readout,
        features,
        weights=counts.double() if is_guided else None,
        noise=torch.diag(noise * readout.unit.square()),
        # The sampler gives a variable whose scale is unknown a deviation of one.
        error=torch.where(readout.ranged, readout.unit * error, error / z.std(0)),
        scale_error=bend.hypot(attenuation(noise, values)).double(),
        visible_low=readout.centre + readout.unit * readout.low,
        visible_high=readout.centre + readout.unit * readout.high,
    )


def _read_alone(readout: MlpReadout, codes: Tensor) -> tuple[Tensor, ...]:
    """As `read_guided`, but without the set values, so that reading those back tests the readout and the clamps."""
    parts = map(readout.locate, codes.split(ROWS_AT_ONCE), readout.known.split(ROWS_AT_ONCE))
    return tuple(map(torch.cat, zip(*((part.mode, part.variance(), part.noisiness) for part in parts), strict=True)))


def _fill_in_saturated(readout: MlpReadout, trainer: Trainer, z: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
    """Find the readout's limits, and draw the latents beyond them. Returns `z`, and `(d,)` the draws' variance."""
    is_free = trainer.values.isnan()
    read_back = (z - trainer.values).square().nanmean(0).sqrt()
    readout.low, readout.high = find_limits(z, is_free, read_back)
    readout.margin = MARGIN * read_back.nan_to_num()
    censored = Censored(z, readout.low + readout.margin, readout.high - readout.margin, trainer.values)
    order, variance = trainer.order, torch.zeros_like(z[0])
    if censored.hidden:
        censored.resume(earlier)
        # EM creeps where a latent is mostly hidden.
        most_hidden = float((censored.side.abs().sum(0) / is_free.sum(0).clamp(min=1)).max())
        order = censored.impute(order, 2 if len(earlier) else 30 + int(600 * most_hidden), trainer.random)
        before = censored.z.clone()
        censored.impute(order, 3, trainer.random)
        variance = (censored.z - before).square().sum(0) / 2 / is_free.sum(0).clamp(min=1)
    weights, intercept, noise = fit_mechanisms(free_scatters(censored.z, is_free), order)
    readout.known, readout.resting = censored.z, torch.cat([weights, intercept[None], noise[None]])
    return censored.z, variance
