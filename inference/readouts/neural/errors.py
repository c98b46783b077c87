"""How far off a neural reading may be.

A decoder bends to its training rows, and their latents bend with it, so these rows look several times more exact than
they are. Only the held-out rows tell the truth: in them, a set value is a test of the reading.
"""

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.readouts.neural.compression import SAMPLE_ROWS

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


def systematic_variance(stated: Tensor, gaps: Tensor, variance: Tensor, noisiness: Tensor, unseen: Tensor) -> Tensor:
    """`(d,)`, from the Laplace variance `stated` for the latents left alone.

    `gaps`, `(n, d)`, holds reading minus set value, and `variance` what Laplace expects of its square.
    """
    optimism = (noisiness[unseen].mean() / noisiness[~unseen].mean()).clamp(min=1)
    overconfidence = (gaps.square() / variance)[unseen].nanmean().nan_to_num(1.0).clamp(min=1)
    return SYSTEMATIC_SHARE * stated * (optimism * overconfidence - EXPLAINED)


def sag_variance(z: Tensor, values: Tensor, ranged: Tensor) -> Tensor:
    """`(d,)`: the error that no set value can reveal, where a curved readout was only ever set to a few levels."""
    levels = values.T.nan_to_num(torch.inf).sort().values.contiguous()
    sample, is_free = evenly(z, SAMPLE_ROWS).T.contiguous(), evenly(values, SAMPLE_ROWS).T.isnan()
    above = torch.searchsorted(levels, sample).clamp(max=len(values) - 1)
    low, high = levels.gather(1, (above - 1).clamp(min=0)), levels.gather(1, above)
    distance = (sample - low).minimum(high - sample).where((above > 0) & high.isfinite(), 0.0)
    between_levels = (distance.square() * is_free).sum(1) / is_free.sum(1).clamp(min=1)
    return SAG**2 * between_levels.where(ranged, z.var(0))


def attenuation(noise_variance: Tensor, values: Tensor) -> Tensor:
    """`(d,)` the share by which noise in a set variable's reading flattens the slopes on it."""
    span = (values - values.nanmean(0)).square().nanmean(0)
    return (noise_variance / (noise_variance + span)).where(span > 0, 0.0)


def scale_error(error: Tensor, z: Tensor, values: Tensor) -> Tensor:
    """`(d,)` relative error in the scale of each latent where it is left alone, which only its set values fix."""
    centre = values.nanmean(0)
    span = (values - centre).square().nanmean(0).sqrt()
    distance = (z - centre).where(values.isnan(), torch.nan).square().nanmean(0).sqrt()
    share = TILT * error / span * (1 + (distance / (REACH * span)).square()).sqrt()
    return share.nan_to_num(0.0, posinf=0.0).clamp(max=0.5)
