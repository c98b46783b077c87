"""The simulator whose readouts are pictures."""

import math

import numpy as np

from biols.environments.simulator import Simulator
from biols.errors import InputError

CLIP = 8.0
MAX_SIDE = 512


class Chemistry(Simulator):
    """Grey pictures with one block a variable, of intensity `255 (z / 16 + 0.5)` on black; z is clipped to +-8."""

    default_noise = (1.0, 2.0)
    default_readout_noise = 0.05

    def build(self, rng: np.random.Generator) -> None:
        d, side = len(self.names), self.settings.readout_size or 50
        grid = math.ceil(math.sqrt(d))
        if not 3 * grid <= side <= MAX_SIDE:
            raise InputError(
                f"Pictures of {d} blocks need an environment.readout_size of {3 * grid} to {MAX_SIDE}, not {side}."
            )
        cell = side // grid
        size = max(1, min(side // 5, cell - 2))
        margin = (side - grid * cell + cell - size) // 2
        self.owner = np.full((side, side, 1), d)
        """Each pixel's variable; `d` for the background."""
        for node, position in enumerate(np.linspace(0, grid**2 - 1, d).round().astype(int)):
            top, left = (margin + cell * step for step in divmod(position, grid))
            self.owner[top : top + size, left : left + size] = node

    def project(self, z: np.ndarray) -> np.ndarray:
        intensity = np.clip(z, -CLIP, CLIP) / (2 * CLIP) + 0.5
        return np.take(np.pad(intensity, ((0, 0), (0, 1))), self.owner, axis=1)

    def record(self, signal: np.ndarray) -> np.ndarray:
        return (255 * signal).astype(np.float32)

    def draw_noise(self, low: float, high: float, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.exp(rng.uniform(math.log(low), math.log(high), count))

    def safe_range(self, largest_noise: float) -> tuple[float, float]:
        return -CLIP, CLIP

    def nuisance_pattern(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return uneven_lighting(shape, rng)


def uneven_lighting(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """A slow wave across a picture."""
    rows, columns, _ = np.indices(shape) / shape[0]
    down, across, phase = rng.uniform(-math.pi, math.pi, 3)
    return np.cos(down * rows + across * columns + phase)
