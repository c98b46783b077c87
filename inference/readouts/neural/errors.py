"""How far off a neural reading may be.

A decoder bends to its training rows, and their latents bend with it, so these rows look several times more exact than
they are. Only the held-out rows tell the truth: in them, a set value is a test of the reading.
"""

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.readouts.neural.compression import SAMPLE_ROWS
from biols.inference.readouts.neural.regression import mean_where
from biols.interventions import Interventions

SYSTEMATIC_SHARE = 0.5
"""The share of the unexplained error's variance that is taken to be smooth in the latents, and so to pass for edges."""
EXPLAINED = 0.75
"""The share of a row's Laplace variance that is taken to be the readout's own noise, which averages out."""
SAG = 0.1
"""How far a latent may be off between two set values, as a share of its distance to the nearer one."""
TILT = 0.05
"""The share of a systematic error that is a change of scale across the set values."""
REACH = 4.0
"""A scale holds out to about this many times the set values' spread, and is then lost in proportion."""


def systematic_variance(stated: Tensor, surprises: Tensor, is_set: Tensor, noisiness: Tensor, unseen: Tensor) -> Tensor:
    """`(d,)`, from the Laplace variance `stated` for the latents left alone.

    Where a variable `is_set`, `surprises`, `(n, d)`, holds its reading's squared error over what Laplace expects of it.
    """
    optimism = (noisiness[unseen].mean() / noisiness[~unseen].mean()).clamp(min=1)
    overconfidence = mean_where(surprises[unseen].flatten(), is_set[unseen].flatten()).clamp(min=1)
    return SYSTEMATIC_SHARE * stated * (optimism * overconfidence - EXPLAINED)


def sag_variance(z: Tensor, done: Interventions[Tensor], ranged: Tensor) -> Tensor:
    """`(d,)`: the error that no set value can reveal, where a curved readout was only ever set to a few levels."""
    levels = done.value.where(done.known, torch.inf).T.sort().values.contiguous()
    sample, is_free = evenly(z, SAMPLE_ROWS).T.contiguous(), evenly(done, SAMPLE_ROWS).free.T
    above = torch.searchsorted(levels, sample).clamp(max=len(done) - 1)
    low, high = levels.gather(1, (above - 1).clamp(min=0)), levels.gather(1, above)
    distance = (sample - low).minimum(high - sample).where((above > 0) & high.isfinite(), 0.0)
    between_levels = mean_where(distance.square().T, is_free.T)
    return SAG**2 * between_levels.where(ranged, z.var(0))


def attenuation(noise_variance: Tensor, done: Interventions[Tensor]) -> Tensor:
    """`(d,)` the share by which noise in a set variable's reading flattens the slopes on it."""
    span = done.deviation().square()
    return (noise_variance / (noise_variance + span)).where(span > 0, 0.0)


def scale_error(error: Tensor, z: Tensor, done: Interventions[Tensor]) -> Tensor:
    """`(d,)` relative error in the scale of each latent where it is left alone, which only its set values fix."""
    span, distance = done.deviation(), mean_where((z - done.mean()).square(), done.free).sqrt()
    share = TILT * error / span * (1 + (distance / (REACH * span)).square()).sqrt()
    return share.where((span > 0) & done.free.any(0), 0.0).clamp(max=0.5)
