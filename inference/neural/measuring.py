"""Reading every row through a trained decoder, and measuring how far off the result may be."""

import torch
from torch import Tensor

from biols.inference.neural.censoring import Censored
from biols.inference.neural.compression import NUMBERS_AT_ONCE, evenly
from biols.inference.neural.dense_scm import fit_mechanisms, free_scatters
from biols.inference.neural.fitting import held_out
from biols.inference.neural.inversion import first_guess
from biols.inference.neural.readouts import MlpReadout
from biols.inference.neural.saturation import find_limits
from biols.inference.neural.training import Trainer
from biols.inference.readout import Reading

ROWS_AT_ONCE = 4096
MARGIN = 2.5
"""In reading errors."""


def take_reading(readout: MlpReadout, trainer: Trainer, x: Tensor) -> Reading:
    """Completes `readout` with what it needs to read new rows."""
    values, earlier = trainer.values, readout.known
    is_free, unseen = values.isnan(), held_out(len(x), x.device)
    start = first_guess(readout.decoder, trainer.codes, trainer.z)
    readout.known, readout.actuator = start, trainer.actuator
    parts = (
        readout.locate(*part) for part in zip(trainer.codes.split(ROWS_AT_ONCE), start.split(ROWS_AT_ONCE), strict=True)
    )
    z, variance, noisiness = map(
        torch.cat, zip(*((part.mode, part.variance(), part.noisiness) for part in parts), strict=True)
    )

    gaps = (z - values).square()
    read_back = gaps.nanmean(0).sqrt()
    readout.low, readout.high = find_limits(z, is_free, read_back)
    readout.margin = MARGIN * read_back.nan_to_num()
    censored = Censored(z, readout.low + readout.margin, readout.high - readout.margin, values)
    order, spread = trainer.order, torch.zeros_like(z[0])
    if censored.hidden:
        censored.resume(earlier)
        order = censored.impute(order, 20 if len(earlier) else 100, trainer.random)
        before = censored.z.clone()
        censored.impute(order, 3, trainer.random)
        spread = (censored.z - before).square().sum(0) / 2 / is_free.sum(0).clamp(min=1)
    readout.known = censored.z
    weights, intercept, noise = fit_mechanisms(free_scatters(censored.z, is_free), order)
    readout.resting = torch.cat([weights, intercept[None], noise[None]])
    features = readout.centre + readout.unit * censored.z
    most = max(64, NUMBERS_AT_ONCE // x[0].numel())
    readout.noise = (evenly(x, most) - readout.decode(evenly(features, most))).square().mean(0).sqrt()

    optimism = (noisiness[unseen].mean() / noisiness[~unseen].mean()).clamp(min=1)
    stated = (variance * is_free).sum(0) / is_free.sum(0).clamp(min=1)
    ratio = (gaps / variance)[unseen].nanmean().nan_to_num(1.0)
    readout.debug = dict(
        optimism=optimism,
        stated=stated,
        ratio=ratio,
        spread=spread,
        variance=variance,
        noisiness=noisiness,
        gaps=gaps,
        train_ratio=(gaps / variance)[~unseen].nanmean(),
    )
    return Reading(
        readout,
        features,
        noise=torch.diag(stated * readout.unit.square()),
        error=readout.unit * (stated * (optimism * ratio.clamp(min=1) - 0.75) / 4 + spread / 16).sqrt(),
        visible_low=readout.centre + readout.unit * readout.low,
        visible_high=readout.centre + readout.unit * readout.high,
    )
