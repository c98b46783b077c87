"""How a drawn graph meets the data: through the decoder, or on latents that are observed or read beforehand.

Everything here is in standard units. `rows` are indices, `(p, m)` for each draw its own or `(1, m)` for all alike.
"""

from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from biols.inference.algebra import eye
from biols.inference.engines.variational.ancestral import sample_ancestrally
from biols.inference.engines.variational.gaussian import DiagonalGaussian
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.model.scm import IntervenedSCM, draw_readout
from biols.inference.readouts.thesis_decoder import ThesisNetwork
from biols.interventions import Interventions

THESIS_COLUMNS = 100
"""The thesis leaves the likelihood's variance open. A narrower readout weighs as much as one of its usual width: blind
latents explain so little of a row that the horseshoe would otherwise erase true edges."""
HIDDEN = 16
EDGE_PARAMETERS = 2
"""What a parent adds to a network's effective size. A point estimate has no Occam factor, so BIC's stands in."""
NUMBERS_FOR_FLIPS = 2**22
LEAST_NOISE = 1e-3
"""As a share of the variable's spread."""
PRIOR_ROWS = 1e-3
"""The prior on a linear mechanism's noise is worth this many rows, each with a residual of the variable's spread."""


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
    settling = False
    """Training sets this for its second half."""

    def guide(self, edges: Tensor) -> None:
        """Sample whatever has a posterior besides the graph."""

    def model(self, order: Tensor, edges: Tensor, rows: Tensor) -> None:
        raise NotImplementedError

    def estimate(self, probabilities: Tensor) -> Estimate:
        raise NotImplementedError


class LinearLikelihood(Likelihood):
    """Only a weight whose edge is drawn counts in the ELBO: given no edge, its posterior is its prior."""

    def __init__(self, weights: DiagonalGaussian) -> None:
        super().__init__()
        self.weights = weights

    def guide(self, edges: Tensor) -> None:
        with poutine.scale(scale=edges):
            self.weights.guide(len(edges))

    def drawn_weights(self, edges: Tensor) -> Tensor:
        with poutine.scale(scale=edges):
            return self.weights.model()


class Decoded(LinearLikelihood):
    """The thesis's equation 5.3: latents are drawn from the SCM, without a look at the readout, and decoded."""

    def __init__(
        self, weights: DiagonalGaussian, network: ThesisNetwork, x: Tensor, done: Interventions[Tensor]
    ) -> None:
        super().__init__(weights)
        zeros = done.value.new_zeros(done.value.shape[1])
        self.log_noise = DiagonalGaussian("log_noise", dist.Normal(zeros, 1.0), zeros)
        self.network, self.x = network, x
        self.done = Interventions(done.action, done.value.float(), done.known)
        self.actuator = done.unknown.float()  # a value that was not recorded is a standard Gaussian
        self.count, self.width = x.shape

    def guide(self, edges: Tensor) -> None:
        super().guide(edges)
        self.log_noise.guide(len(edges))

    def model(self, order: Tensor, edges: Tensor, rows: Tensor) -> None:
        weights, noise = (edges * self.drawn_weights(edges)).float(), self.log_noise.model().exp().float()
        scm = IntervenedSCM(Mechanisms(weights, torch.zeros_like(noise), noise), self.done[rows], self.actuator[rows])
        z = sample_ancestrally(scm, order)  # its posterior is its prior, so it cancels from the ELBO and needs no site
        with poutine.scale(scale=self.count / rows.shape[1] * max(THESIS_COLUMNS / self.width, 1)):
            draw_readout(self.network(z), self.network.deviation(), self.x[rows])

    def estimate(self, probabilities: Tensor) -> Estimate:
        return Estimate(*self.weights.moments(), *self.log_noise.moments())


class Regressed(LinearLikelihood):
    """Known latents, through each child's `(d, d)` scatter over the rows where it was left alone.

    The noise is integrated out, which leaves `-freedom / 2 * log(squared residuals)`. A noise that all drawn graphs
    shared would settle on the first order that it met, and hold the search there.
    """

    def __init__(self, weights: DiagonalGaussian, scatter: Tensor, freedom: Tensor) -> None:
        super().__init__(weights)
        self.scatter, self.freedom = scatter, freedom

    def model(self, order: Tensor, edges: Tensor, rows: Tensor) -> None:
        weights = self.drawn_weights(edges)
        squares = self._squares(edges * weights)
        if self.settling:
            # Where a weight fits, its straight-through edge has no gradient, so the order keeps wandering. That helps
            # at first. This term is zero, as an edge equals its square, but it gives the exact effect of a flip.
            own_scatter = self.scatter.diagonal(dim1=1, dim2=2).T
            squares = squares + ((edges - edges.square()) * weights.square() * own_scatter).sum(1)
        pyro.factor("z", -(self.freedom / 2 * squares.log()).sum())

    def estimate(self, probabilities: Tensor) -> Estimate:
        variance = self._squares((self.weights.mean * (probabilities > 0.5))[None])[0] / (self.freedom + PRIOR_ROWS)
        return Estimate(*self.weights.moments(), variance.log() / 2, (1 + 2 * self.freedom).rsqrt())

    def _squares(self, weights: Tensor) -> Tensor:
        """`(p, d)` sums of squared residuals."""
        residuals = (eye(len(self.freedom), weights) - weights).permute(2, 0, 1)
        return ((residuals @ self.scatter) * residuals).sum(-1).T + PRIOR_ROWS


class Perceptrons(Likelihood):
    """Known latents, each a small network of its parents plus noise. As on the slides, these are point estimates."""

    def __init__(self, z: Tensor, shares: Tensor) -> None:
        """`shares`, `(n, d)`: how much each row counts for each child; zero where it was set."""
        super().__init__()
        self.z, self.shares = z.float(), shares.float()
        self.count, d = z.shape
        self.width = d * HIDDEN
        self.first = nn.Parameter(self.z.new_empty(d, d, HIDDEN).normal_() / d**0.5)
        """`[source, child, unit]`."""
        self.first_bias = nn.Parameter(self.z.new_empty(d, HIDDEN).normal_())
        self.second = nn.Parameter(self.z.new_zeros(d, HIDDEN))
        self.second_bias = nn.Parameter(self.z.new_zeros(d))
        self.log_noise = nn.Parameter(self.z.new_zeros(d))

    def model(self, order: Tensor, edges: Tensor, rows: Tensor) -> None:
        inputs = self._inputs(self.z[rows], edges.detach() if self.settling else edges)
        log_density = self._log_density(inputs, self.z[rows], self.shares[rows]).mean(1).sum()
        if self.settling:  # as for linear mechanisms, an edge's gradient is now the exact effect of flipping it
            few = max(NUMBERS_FOR_FLIPS // (edges.numel() * HIDDEN), 1)
            gains = self._gains(inputs[:, :few], edges, rows[:, :few])
            log_density = log_density + ((edges - edges.detach()) * gains).sum()
        occam = EDGE_PARAMETERS / 2 * (edges * self.shares.sum(0).log1p()).sum() * self.settling
        pyro.factor("z", self.count * log_density - occam)

    def estimate(self, probabilities: Tensor) -> Estimate:
        """An edge's weight is its average slope, with the deviation that a linear fit would give it."""
        rows = self.shares.sum(0)
        parts = zip(self.z.split(1024), self.shares.split(1024), strict=True)
        steepness = sum(
            ((1 - self._inputs(z, probabilities).tanh() ** 2) * shares[..., None]).sum(0) for z, shares in parts
        )
        slopes = (self.first * self.second * steepness).sum(-1) / rows.clamp(min=1)
        noise = self.log_noise.exp() + LEAST_NOISE
        deviation = noise / (1 + self.z.square().T @ self.shares).sqrt()
        return Estimate(slopes.double(), deviation.double(), noise.log().double(), (1 + 2 * rows).rsqrt().double())

    def _inputs(self, z: Tensor, edges: Tensor) -> Tensor:
        """`(..., m, d, HIDDEN)`. Masking the first layer spares every row a masked copy for each child."""
        masked = (edges.float()[..., None] * self.first).flatten(-2)
        return (z @ masked).unflatten(-1, self.first_bias.shape) + self.first_bias

    def _log_density(self, inputs: Tensor, z: Tensor, shares: Tensor) -> Tensor:
        expected, noise = (inputs.tanh() * self.second).sum(-1) + self.second_bias, self.log_noise.exp() + LEAST_NOISE
        return -shares * (noise.log() + ((z - expected) / noise).square() / 2)

    @torch.no_grad()
    def _gains(self, inputs: Tensor, edges: Tensor, rows: Tensor) -> Tensor:
        """`(p, d, d)`: a row's mean log density with each edge, less that without it."""
        z, shares, direction = self.z[rows], self.shares[rows], (1 - 2 * edges).float()
        change = z[..., None, None] * (direction[..., None] * self.first)[:, None]
        flipped = self._log_density(inputs[:, :, None] + change, z[:, :, None], shares[:, :, None])
        return direction * (flipped - self._log_density(inputs, z, shares)[:, :, None]).mean(1)
