"""The thesis's diagonal Gaussian over weights and log noise, with each variable in its own `unit`."""

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

FIRST_LOG_DEVIATION = -3.0
LOG_NOISE_DEVIATION = 1.0


class GaussianParameters(nn.Module):
    """Only a weight whose edge is drawn counts in the ELBO: given no edge, its posterior is its prior."""

    def __init__(self, weight_prior: dist.Distribution, unit: Tensor) -> None:
        super().__init__()
        d = len(unit)
        self.weight_prior, self.noise_prior = weight_prior, dist.Normal(torch.zeros_like(unit), LOG_NOISE_DEVIATION)
        self.mean = nn.Parameter(unit.new_zeros(d + 1, d))
        """The last row is the log noise."""
        self.log_deviation = nn.Parameter(unit.new_full((d + 1, d), FIRST_LOG_DEVIATION))

    def guide(self, edges: Tensor) -> tuple[Tensor, Tensor]:
        mean, deviation = self.mean.expand(len(edges), -1, -1), self.log_deviation.exp()
        return self._sample(edges, dist.Normal(mean[:, :-1], deviation[:-1]), dist.Normal(mean[:, -1], deviation[-1]))

    def model(self, edges: Tensor) -> tuple[Tensor, Tensor]:
        return self._sample(edges, self.weight_prior, self.noise_prior)

    def _sample(self, edges: Tensor, weights: dist.Distribution, log_noise: dist.Distribution) -> tuple[Tensor, Tensor]:
        """`(p, d, d)` weights, not yet masked, and `(p, d)` noise deviations."""
        with poutine.scale(scale=edges):
            drawn = pyro.sample("weights", weights)
        return drawn, pyro.sample("log_noise", log_noise).exp()
