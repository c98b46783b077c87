"""The simulator of a pooled screen."""

import numpy as np

from biols.environments.base import Block, stream
from biols.environments.simulator import Simulator
from biols.errors import InputError

USUAL_COUNT, DEPTH_SPREAD = 15.0, 0.4


class Screen(Simulator):
    """Counts. Each variable is the natural logarithm of one gene's expression, and further genes only vary."""

    default_noise, default_weights, default_action = (0.2, 0.4), (0.3, 0.9), "knock"
    default_readout_noise = 0.0

    def build(self, rng: np.random.Generator) -> None:
        d = len(self.names)
        genes = self.settings.readout_size or 3 * d
        if genes < d:
            raise InputError(f"A screen of {d} genes needs an environment.readout_size of {d} or more, not {genes}.")
        self.columns = (*self.names, *(f"gene{index}" for index in range(d, genes)))
        self.levels = USUAL_COUNT * rng.lognormal(0, 0.7, genes)

    def project(self, z: np.ndarray) -> np.ndarray:
        return self.levels * np.exp(np.pad(z - self.truth.moments()[0], ((0, 0), (0, len(self.levels) - z.shape[1]))))

    def measure(self, z: np.ndarray, block: Block) -> np.ndarray:
        rng, rates = (
            stream(block.seed, "counts", block.index),
            self.instrument.read(self.project(z.clip(-12, 12)), block),
        )
        rates[:, z.shape[1] :] *= rng.lognormal(0, self.truth.noise.mean(), rates[:, z.shape[1] :].shape)
        return rng.poisson(rng.lognormal(0, DEPTH_SPREAD, (len(z), 1)) * np.nan_to_num(rates).clip(0, 1e9)).astype(
            np.float32
        )
