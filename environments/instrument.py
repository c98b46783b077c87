"""How a simulator's readout is measured: its noise, and whichever of an instrument's flaws are switched on."""

import math
from collections.abc import Callable

import numpy as np

from biols.environments.base import Block, stream
from biols.environments.settings import EnvironmentSettings

FAILED_SPREAD = 10.0
"""The scatter of a failed well, in each column's observational deviations."""

Pattern = Callable[[tuple[int, ...], np.random.Generator], np.ndarray]


class Instrument:
    def __init__(self, settings: EnvironmentSettings, noise: float) -> None:
        self.settings, self.noise = settings, noise

    @property
    def needs_calibration(self) -> bool:
        settings = self.settings
        sized = (settings.nuisance, settings.saturation, settings.plate_offsets, settings.failed_wells)
        return any(sized) or settings.detection_limit is not None

    def calibrate(self, usual: np.ndarray, variables: int, pattern: Pattern, rng: np.random.Generator) -> None:
        """Size the flaws by `usual`, noiseless readouts with nothing set. `pattern` draws a nuisance factor's shape."""
        self._centre, variance = usual.mean(axis=0), usual.var(axis=0)
        size = self.settings.nuisance_strength * math.sqrt(variance.sum() / variables)
        self._nuisance = np.empty((self.settings.nuisance, *variance.shape))
        for factor in self._nuisance:
            factor[...] = pattern(variance.shape, rng)
            factor *= size / math.sqrt((factor**2).sum())
        self._deviation = np.sqrt(variance + (self._nuisance**2).sum(axis=0))

    def read(self, signal: np.ndarray, block: Block) -> np.ndarray:
        """What is measured of a block's noiseless readouts."""
        settings = self.settings
        x = self._on_plate(signal, block)
        x = x + self.noise * stream(block.seed, "readout", block.index).standard_normal(x.shape)
        if settings.failed_wells:
            failed = self.failed(block)
            scatter = stream(block.seed, "failed reading", block.index).standard_normal(x[failed].shape)
            x[failed] = self._centre + FAILED_SPREAD * self._deviation * scatter
        if settings.detection_limit is not None:
            x[x < self._centre - settings.detection_limit * self._deviation] = -np.inf
        if settings.missing_cells:
            x[stream(block.seed, "missing", block.index).random(x.shape) < settings.missing_cells] = np.nan
        return x

    def failed(self, block: Block) -> np.ndarray:
        """`(n,)` booleans: the block's failed wells."""
        return stream(block.seed, "failed", block.index).random(len(block.values)) < self.settings.failed_wells

    def _on_plate(self, signal: np.ndarray, block: Block) -> np.ndarray:
        settings = self.settings
        if settings.nuisance:
            factors = stream(block.seed, "nuisance", block.index).standard_normal((len(signal), settings.nuisance))
            signal = signal + multiply(factors, self._nuisance)
        if settings.saturation:
            ceiling = settings.saturation * np.where(self._deviation > 0, self._deviation, 1)
            signal = self._centre + ceiling * np.tanh((signal - self._centre) / ceiling)
        if settings.plate_gain:
            signal = signal * stream(block.seed, "plate gain").lognormal(0, settings.plate_gain)
        if settings.plate_offsets:
            shift = stream(block.seed, "plate offsets").standard_normal(signal.shape[1:])
            signal = signal + settings.plate_offsets * self._deviation * shift
        return signal


def multiply(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix` without BLAS, whose last bits can depend on the host's number of threads."""
    return np.einsum("ni,i...->n...", rows, matrix)
