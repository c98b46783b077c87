"""How a drawn graph meets the data: through the decoder, or on latents that are observed or read beforehand.

Everything here is in standard units. `rows` are indices, `(p, m)` for each draw its own or `(1, m)` for all alike.
"""

from typing import NamedTuple

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from biols.inference.model import IntervenedSCM, Mechanisms, draw_readout
from biols.inference.variational.ancestral import sample_ancestrally
from biols.inference.variational.decoder import Decoder
from biols.inference.variational.gaussian import GaussianParameters

HIDDEN = 16
LEAST_NOISE = 1e-3


class Estimate(NamedTuple):
    """Gaussians over the `(d, d)` weights, given their edges, and over the `(d,)` log noise."""

    weight_mean: Tensor
    weight_deviation: Tensor
    log_noise_mean: Tensor
    log_noise_deviation: Tensor


class Likelihood(nn.Module):
    count = 0
    """The number of rows to draw batches from; 0 where none are needed."""
    width = 1
    """The numbers that a row takes in the widest layer."""

    def guide(self, edges: Tensor) -> None:
        """Sample whatever has a posterior besides the graph."""

    def model(self, order: Tensor, edges: Tensor, rows: Tensor) -> None:
        raise NotImplementedError

    def estimate(self, probabilities: Tensor) -> Estimate:
        raise NotImplementedError


class LinearLikelihood(Likelihood):
    def __init__(self, gaussian: GaussianParameters) -> None:
        super().__init__()
        self.gaussian = gaussian

    def guide(self, edges: Tensor) -> None:
        self.gaussian.guide(edges)

    def estimate(self, probabilities: Tensor) -> Estimate:
        mean, deviation = self.gaussian.mean, self.gaussian.log_deviation.exp()
        return Estimate(mean[:-1], deviation[:-1], mean[-1], deviation[-1])


class Decoded(LinearLikelihood):
    """The thesis's equation 5.3: latents are drawn from the SCM, without a look at the readout, and decoded."""

    def __init__(self, gaussian: GaussianParameters, network: Decoder, x: Tensor, values: Tensor, targets: Tensor):
        super().__init__(gaussian)
        self.network, self.x = network, x
        self.values = values.nan_to_num().where(targets, torch.nan).float()
        self.actuator = (targets & values.isnan()).float()  # a value that was not recorded is a standard Gaussian
        self.count, self.width = x.shape

    def model(self, order: Tensor, edges: Tensor, rows: Tensor) -> None:
        weights, noise = self.gaussian.model(edges)
        noise = noise.float()
        mechanisms = Mechanisms((edges * weights).float(), torch.zeros_like(noise), noise)
        # The posterior of z is its prior, so it cancels from the ELBO and needs no site.
        z = sample_ancestrally(IntervenedSCM(mechanisms, self.values[rows], self.actuator[rows]), order)
        with poutine.scale(scale=self.count / rows.shape[1]):
            draw_readout(self.network(z), self.network.deviation(), self.x[rows])


class Regressed(LinearLikelihood):
    """Known latents, through each child's `(d, d)` scatter over the rows where it was left alone."""

    def __init__(self, gaussian: GaussianParameters, scatter: Tensor, freedom: Tensor) -> None:
        super().__init__(gaussian)
        self.scatter, self.freedom = scatter, freedom

    def model(self, order: Tensor, edges: Tensor, rows: Tensor) -> None:
        weights, noise = self.gaussian.model(edges)
        residuals = (torch.eye(noise.shape[1]).to(edges) - edges * weights).permute(2, 0, 1)
        squares = ((residuals @ self.scatter) * residuals).sum(-1).T
        # This is zero, as an edge equals its square. It makes the straight-through gradient the exact effect of a flip.
        flips = ((edges - edges.square()) * weights.square() * self.scatter.diagonal(dim1=1, dim2=2).T).sum(1)
        pyro.factor("z", -(self.freedom * noise.log() + (squares + flips) / (2 * noise.square())).sum())


class Perceptrons(Likelihood):
    """Known latents, each a small network of its parents plus noise. As on the slides, these are point estimates."""

    def __init__(self, z: Tensor, shares: Tensor) -> None:
        """`shares`, `(n, d)`: how much each row counts for each child; zero where it was set."""
        super().__init__()
        self.z, self.shares = z.float(), shares.float()
        self.count, d = z.shape
        self.width = d * HIDDEN
        self.first = nn.Parameter(torch.randn(d, d, HIDDEN, device=z.device) / d**0.5)
        """`[source, child, unit]`."""
        self.first_bias = nn.Parameter(torch.randn(d, HIDDEN, device=z.device))
        self.second = nn.Parameter(self.z.new_zeros(d, HIDDEN))
        self.second_bias = nn.Parameter(self.z.new_zeros(d))
        self.log_noise = nn.Parameter(self.z.new_zeros(d))

    def model(self, order: Tensor, edges: Tensor, rows: Tensor) -> None:
        z, noise = self.z[rows], self.log_noise.exp() + LEAST_NOISE
        expected = (self._hidden(z, edges) * self.second).sum(-1) + self.second_bias
        log_density = -noise.log() - ((z - expected) / noise).square() / 2
        pyro.factor("z", (self.shares[rows] * log_density).sum() * self.count / rows.shape[1])

    def estimate(self, probabilities: Tensor) -> Estimate:
        """An edge's weight is its average slope, with the deviation that a linear fit would give it."""
        rows = self.shares.sum(0)
        parts = zip(self.z.split(1024), self.shares.split(1024), strict=True)
        steepness = sum(((1 - self._hidden(z, probabilities) ** 2) * shares[..., None]).sum(0) for z, shares in parts)
        slopes = (self.first * self.second * steepness).sum(-1) / rows.clamp(min=1)
        noise = self.log_noise.exp() + LEAST_NOISE
        deviation = noise / (1 + self.z.square().T @ self.shares).sqrt()
        return Estimate(slopes.double(), deviation.double(), noise.log().double(), (1 + 2 * rows).rsqrt().double())

    def _hidden(self, z: Tensor, edges: Tensor) -> Tensor:
        masked = (edges.float()[..., None] * self.first).flatten(-2)
        return ((z @ masked).unflatten(-1, self.first_bias.shape) + self.first_bias).tanh()
