"""The simulators whose readouts are vectors."""

import itertools
import math

import numpy as np

from biols.environments.instrument import multiply
from biols.environments.simulator import Simulator


class Identity(Simulator):
    """The variables are observed directly."""

    default_readout_noise = 0.0

    def build(self, rng: np.random.Generator) -> None:
        self.columns = self.names

    def project(self, z: np.ndarray) -> np.ndarray:
        return z


class Linear(Simulator):
    """`x = z A`, with entries of `A` from U(-5, 5)."""

    def build(self, rng: np.random.Generator) -> None:
        self.matrix = rng.uniform(-5, 5, (len(self.names), self.settings.readout_size or 100))

    def project(self, z: np.ndarray) -> np.ndarray:
        return multiply(z, self.matrix)


class Rotation(Linear):
    """`x = z exp(S)`, with `S` skew-symmetric and its entries from N(0, 0.05^2)."""

    def build(self, rng: np.random.Generator) -> None:
        from scipy.linalg import expm  # scipy is slow to import, and actors only project

        lower = np.tril(rng.normal(0, 0.05, (len(self.names),) * 2), -1)
        self.matrix = expm(lower - lower.T)


class Mlp(Simulator):
    """A random ReLU network, d-100-100-D, with weights from N(0, 1 / fan-in) cut off at two deviations."""

    def build(self, rng: np.random.Generator) -> None:
        from scipy.special import ndtr, ndtri

        width = max(100, 2 * len(self.names))  # half the units are off, and those left must still tell latents apart
        sizes = (len(self.names), width, width, self.settings.readout_size or 100)
        self.layers = [
            ndtri(rng.uniform(ndtr(-2), ndtr(2), shape)) / math.sqrt(shape[0]) for shape in itertools.pairwise(sizes)
        ]

    def project(self, z: np.ndarray) -> np.ndarray:
        for layer in self.layers[:-1]:
            z = np.maximum(multiply(z, layer), 0)
        return multiply(z, self.layers[-1])
