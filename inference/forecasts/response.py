"""What the latents will do under a design, in closed form."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from biols.acquisition.designs import Designs, Variation
from biols.inference.algebra import eye

if TYPE_CHECKING:
    from biols.inference import Posterior


def spread_draws(posterior: "Posterior", count: int) -> Tensor:
    """The indices of at most `count` draws, evenly spaced so that they come from many chains."""
    total = len(posterior.weights)
    return torch.linspace(0, total - 1, min(count, total), device=posterior.weights.device).round().long()


def total_effects(weights: Tensor) -> Tensor:
    """`(I - W)^-1`: how far each target moves per unit of each source."""
    return torch.linalg.inv_ex(eye(weights.shape[-1], weights) - weights).inverse


class ModelDraws:
    """`p` draws of the causal model, as designs leave them.

    The latents are `z = e T`. The inputs `e` are independent: a target's values, or else a variable's intercept and
    noise. `T` holds the total effects of the graph without the edges into the targets.
    """

    def __init__(self, posterior: "Posterior", draws: Tensor) -> None:
        self.noise, self.intercept = posterior.noise[draws], posterior.intercept[draws]
        self.order = posterior.order[draws]
        self.permutation = eye(len(posterior.names), self.noise)[self.order]
        """`(p, d, d)`: puts rows in causal order, where `I - W` is triangular."""
        self.place = self.order.argsort(1)[..., None].expand_as(self.permutation)
        self.triangle = -self.permutation @ posterior.weights[draws] @ self.permutation.mT

    def inputs(self, designs: Designs) -> tuple[Tensor, Tensor]:
        """The means and deviations of `e`, as `(c, p, 1, d)` rows."""
        targets, mean, deviation = (part[:, None] for part in (designs.targets, designs.mean, designs.deviation))
        return mean.where(targets, self.intercept)[:, :, None], deviation.where(targets, self.noise)[:, :, None]

    def total(self, designs: Designs) -> Tensor:
        """`(c, p, d, d)`: `T`."""
        in_order = self.solve(designs, self.permutation)
        return in_order.gather(2, self.place.expand_as(in_order))

    def solve(self, designs: Designs, columns: Tensor) -> Tensor:
        """`(c, p, d, m)`: `T r`. The rows of both `r` and the result are in causal order."""
        cut = self.triangle * (~designs.targets).double()[:, self.order[:, None]]
        return torch.linalg.solve_triangular(cut.mT, columns.mT, upper=False, left=False, unitriangular=True).mT


class Response:
    """The mean and variance of `m` contrasts `y = z r` under each of `p` draws; `contrasts` is `(p, d, m)` or `(d, m)`.

    A design costs `d^2 m` by itself, but only `m` as a variation of a base design. Setting `i` to `v` turns the base's
    `y` into `y + (v - z_i) g`, with `g = (T r)_i`, whether or not the base sets `i`.
    """

    def __init__(self, posterior: "Posterior", draws: Tensor, contrasts: Tensor) -> None:
        self.models = ModelDraws(posterior, draws)
        self.contrasts = contrasts.expand(len(draws), -1, -1).contiguous()
        self.contrasts_in_order = self.models.permutation @ contrasts

    def moments(self, designs: Designs) -> tuple[Tensor, Tensor]:
        """Two `(c, p, m)` tensors."""
        if designs.variation is not None:
            return self._of_variation(designs.variation)
        numbers_each = max(self.contrasts.numel(), self.models.triangle.numel())
        means, variances = zip(*map(self._of_any, designs.batches(numbers_each)), strict=True)
        return torch.cat(means), torch.cat(variances)

    def _of_any(self, designs: Designs) -> tuple[Tensor, Tensor]:
        loading = self.models.solve(designs, self.contrasts_in_order)
        order = self.models.order[:, None].expand(len(designs), -1, -1, -1)
        mean, deviation = (part.gather(3, order) for part in self.models.inputs(designs))
        return (mean @ loading).squeeze(2), (deviation.square() @ loading.square()).squeeze(2)

    def _of_variation(self, variation: Variation) -> tuple[Tensor, Tensor]:
        """The mean gains `g (E v - E z_i)`, and the variance `g (g (var v + var z_i) - 2 cov(z_i, y))`."""
        input_mean, input_deviation = (part[0] for part in self.models.inputs(variation.base))
        total = self.models.total(variation.base)[0]
        root = total.mT * input_deviation
        latent_mean, latent_covariance = input_mean.bmm(total), root.bmm(root.mT)
        loading, cross_covariance = total.bmm(self.contrasts), latent_covariance.bmm(self.contrasts)

        g = loading.index_select(1, variation.variable)
        shift = variation.mean - latent_mean.index_select(2, variation.variable)
        spread = variation.deviation.square() + latent_covariance.diagonal(0, 1, 2)[:, None, variation.variable]
        change = (g * spread.mT).sub_(cross_covariance.index_select(1, variation.variable), alpha=2)
        mean = latent_mean.bmm(self.contrasts).addcmul(g, shift.mT)
        variance = (cross_covariance * self.contrasts).sum(1, keepdim=True).addcmul(g, change).clamp_(min=0)
        return mean.transpose(0, 1), variance.transpose(0, 1)
