"""Each latent's own curve between the kernel's coordinates and the SCM's.

Instruments flatten towards their ends, and a stationary kernel would rather crowd the far latents together. With this
curve it may, while the set values and the straight mechanisms decide what the far values are.
"""

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.model.priors import SLOPE_CHANGE

KNOTS = (-5.0, -3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 5.0)
"""In deviations of the set values."""
PIECES = len(KNOTS) + 1


def lengths(u: Tensor, knots: Tensor) -> Tensor:
    """`(n, d, PIECES)`: how far each piece is crossed on the way from zero to `u`."""
    far = torch.full_like(knots[..., :1], torch.inf)
    low, high = torch.cat([-far, knots], dim=-1), torch.cat([knots, far], dim=-1)
    return u[..., None].clamp(low, high) - torch.zeros_like(low).clamp(low, high)


def stretched(u: Tensor, log_slopes: Tensor) -> Tensor:
    """`log_slopes` is `(d, PIECES)`."""
    return (lengths(u, u.new_tensor(KNOTS)) * log_slopes.exp()).sum(2)


def unstretched(z: Tensor, log_slopes: Tensor) -> Tensor:
    knots = stretched(z.new_tensor(KNOTS)[:, None], log_slopes).T
    return (lengths(z, knots) / log_slopes.exp()).sum(2)


class Stretching:
    """The curves at `u`, and their log prior and volume to second order. The `is_fixed` latents stay straight."""

    def __init__(self, u: Tensor, log_slopes: Tensor, is_fixed: Tensor) -> None:
        knots = u.new_tensor(KNOTS)
        piece = torch.bucketize(u.contiguous(), knots)
        self.basis = lengths(u, knots) * log_slopes.exp()
        """`(n, d, PIECES)`: how each latent moves with its log slopes."""
        self.z, self.slope = self.basis.sum(2), log_slopes.T.gather(0, piece).exp()
        identity = eye(PIECES, u)
        changes = torch.cat([identity.diff(dim=0), identity[None, PIECES // 2]]) / SLOPE_CHANGE
        prior = changes.T @ changes + 1e8 * is_fixed[:, None, None] * identity
        self.precision = torch.block_diag(*prior)
        self.score = identity[piece].sum(0).flatten() - self.precision @ log_slopes.flatten()

    def derivatives(self, pull: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Under a prior on the latents with this `(n, d)` slope and `(n, d, d)` curvature.

        Returns the log slopes' score, their curvature, and the `(n, d, d * PIECES)` curvature with the latents.
        """
        with_latents = (precisions[..., None] * self.basis[:, None]).flatten(2)
        curvature = torch.einsum("nak,nab->akb", self.basis, with_latents).flatten(0, 1) + self.precision
        return (self.basis * pull[..., None]).sum(0).flatten() + self.score, curvature, with_latents
