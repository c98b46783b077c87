"""Finding where a readout stops following a latent: its readings pile up at the limit."""

import torch
from torch import Tensor

SHARPEST = 0.35
"""Only a reading error below this share of a latent's own variation can tell a pile from a cluster of rows."""
BEYOND_CHANCE = 3.5


def find_limits(z: Tensor, is_free: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
    """`(d,)` lowest and highest values that can be read, or infinities, from readings with this `(d,)` error."""
    centred = (z - z.mean(0)).double()
    covariance = centred.T @ centred / len(z)
    covariance.diagonal().mul_(1 + 1e-9).add_(1e-30)
    own_variation = torch.linalg.inv(covariance).diagonal().rsqrt()
    usable = is_free & (error < SHARPEST * own_variation)
    return -_pile(-z, usable, error), _pile(z, usable, error)


def _pile(z: Tensor, usable: Tensor, error: Tensor) -> Tensor:
    """A tail thins out towards its end. Under a limit, the last few errors' width holds more than the one before."""
    depth = (z.where(usable, -torch.inf).amax(0) - z).where(usable, torch.inf) / error
    limit = torch.full_like(z[0], torch.inf)
    for width in (7.0, 4.0):
        in_last = depth <= width
        last, before = in_last.sum(0), (depth <= 2 * width).sum(0) - in_last.sum(0)
        piled = last - before > BEYOND_CHANCE * (last + before).sqrt()
        if piled.any():
            limit = torch.where(piled, z.where(in_last, torch.nan).nanmedian(0).values, limit)
    return limit
