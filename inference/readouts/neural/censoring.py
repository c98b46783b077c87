"""Latents beyond what the readout shows. Dropping their rows, or taking the limit for the value, makes false edges."""

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.randomness import Randomness
from biols.inference.readouts.neural.dense_scm import causal_order, fit_mechanisms, free_scatters
from biols.interventions import Interventions

SWEEPS_TO_EXPECT = 30


class Censored:
    """Readings `z`, of which those outside `low` to `high` say only that."""

    def __init__(self, z: Tensor, low: Tensor, high: Tensor, done: Interventions[Tensor]) -> None:
        self.is_free = done.free
        side = (z > high).to(z) - (z < low).to(z)
        self.z = torch.where((side != 0) & done.known, done.value, z)
        self.side = side * self.is_free
        self.bound = torch.where(side > 0, high, low)
        self.hidden = [(j, rows[:, 0]) for j, column in enumerate(self.side.T) if len(rows := column.nonzero())]

    def resume(self, earlier: Tensor) -> None:
        """Start from the first rows' earlier draws, where they still lie beyond the limit."""
        rows = slice(min(len(earlier), len(self.z)))
        still = (self.side[rows] != 0) & (self.side[rows] * (earlier[rows] - self.bound[rows]) > 0)
        self.z[rows] = torch.where(still, earlier[rows], self.z[rows])

    def expected(self, mechanisms: Mechanisms) -> Tensor:
        """The mean-field estimate of each hidden latent's mean."""
        for _ in range(SWEEPS_TO_EXPECT if self.hidden else 0):
            self.sweep(mechanisms, None)
        return self.z

    def impute(self, rounds: int, random: Randomness) -> None:
        """Stochastic EM: draw the hidden latents under the SCM, and refit the SCM to them."""
        for count in range(rounds):
            scatter = free_scatters(self.z, self.is_free)
            if count % 5 == 0:
                order = causal_order(scatter)
            mechanisms = fit_mechanisms(scatter, order)
            for _ in range(3):
                self.sweep(mechanisms, random)

    def sweep(self, mechanisms: Mechanisms, random: Randomness | None) -> None:
        """Redraw each hidden latent from its truncated Gaussian given the rest; without `random`, take its mean."""
        to_noise = (eye(self.z.shape[1], self.z) - mechanisms.weights) / mechanisms.noise
        for j, rows in self.hidden:
            z, side = self.z[rows], self.side[rows, j]
            slopes = to_noise[j] * self.is_free[rows]
            deviation = slopes.square().sum(1).rsqrt()
            exogenous = z @ to_noise - mechanisms.intercept / mechanisms.noise
            mean = z[:, j] - (exogenous * slopes).sum(1) * deviation.square()
            cut = (side * (self.bound[rows, j] - mean) / deviation).double()
            self.z[rows, j] = self.bound[rows, j] + side * deviation * _excess(cut, random).to(z)


def _excess(cut: Tensor, random: Randomness | None) -> Tensor:
    """By how much a standard Gaussian that is known to exceed `cut` does so."""
    cut = cut.clamp(max=30.0)
    if random is None:
        return (2 / torch.pi) ** 0.5 / torch.special.erfcx(cut / 2**0.5) - cut
    tail = torch.special.erfc(cut / 2**0.5) / 2
    return (-torch.special.ndtri(tail * random.uniform(len(cut)).clamp(min=1e-16)) - cut).clamp(min=0)
