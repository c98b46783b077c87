"""What the latents will do under a design, in closed form."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from biols.acquisition.designs import Designs
from biols.inference.devices import eye

if TYPE_CHECKING:
    from biols.inference import Posterior


def spread_draws(posterior: "Posterior", count: int) -> Tensor:
    """The indices of at most `count` draws, evenly spaced so that they come from many chains."""
    total = len(posterior.weights)
    return torch.linspace(0, total - 1, min(count, total), device=posterior.weights.device).round().long()


def total_effects(weights: Tensor) -> Tensor:
    """`(I - W)^-1`: how far each target moves per unit of each source."""
    return torch.linalg.inv_ex(eye(weights.shape[-1], weights) - weights).inverse


class Response:
    """The mean and variance of `m` contrasts `z @ r` under each of `p` draws; `contrasts` is `(p, d, m)` or `(d, m)`.

    Left alone, `z = e T` with `T` the total effects. Setting the variables `I` to `v` is the same as choosing their
    `e` so that they land on `v`, which makes the contrast `z r + (v - z[I]) g` with `g = T[I, I]^-1 (T r)[I]`. So a
    design with `k` targets costs `k^2 m`, however many variables there are.
    """

    def __init__(self, posterior: "Posterior", draws: Tensor, contrasts: Tensor) -> None:
        self.total = total_effects(posterior.weights[draws])
        weighted = (self.total * posterior.noise[draws, :, None] ** 2).mT
        self.latent_mean = (posterior.intercept[draws, None] @ self.total)[:, 0]
        self.latent_covariance = weighted @ self.total
        self.loading = self.total @ contrasts
        self.cross_covariance = weighted @ self.loading
        self.mean = self.latent_mean[:, None] @ contrasts
        self.variance = (self.cross_covariance * contrasts).sum(1, keepdim=True)

    def moments(self, designs: Designs) -> tuple[Tensor, Tensor]:
        """Two `(p, c, m)` tensors."""
        index, used = designs.slots, designs.used
        rows, columns = index[:, :, None], index[:, None, :]
        both_used = used[:, :, None] * used[:, None, :]
        among_targets = self.total[:, rows, columns] * both_used + torch.diag_embed(1 - used)
        g = (torch.linalg.inv_ex(among_targets).inverse * both_used) @ self.loading[:, index]
        shift = designs.mean.gather(1, index) - self.latent_mean[:, index]
        spread = self.latent_covariance[:, rows, columns] + torch.diag_embed(designs.deviation.gather(1, index) ** 2)
        change = (g * (spread @ g).sub_(self.cross_covariance[:, index], alpha=2)).sum(2)
        return self.mean + (shift[:, :, None] @ g)[:, :, 0], (self.variance + change).clamp(min=0)
