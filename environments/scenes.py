"""The simulators whose variables move things: discs and sprites in colour pictures, and the peaks of a spectrum."""

import math
from abc import abstractmethod

import numpy as np

from biols.environments.chemistry import MAX_SIDE, uneven_lighting
from biols.environments.simulator import Simulator
from biols.errors import InputError

FRAME = 2.5
"""How many of a variable's observational deviations the instrument is set up for, besides its safe range."""


class Scene(Simulator):
    """Each variable turns one dial, smoothly and less and less towards the dial's two ends."""

    default_noise = (1.0, 2.0)

    def project(self, z: np.ndarray) -> np.ndarray:
        (mean, deviation), limits = self.truth.moments(), self.limits[0]
        return self.render(np.tanh((z - mean) / np.hypot((limits.high - limits.low) / 2, FRAME * deviation)))

    @abstractmethod
    def render(self, dials: np.ndarray) -> np.ndarray:
        """The noiseless readouts of `(n, d)` dials, each from -1 to 1."""


class Spectrometer(Scene):
    """The light that a sample lets through. Each variable deepens and shifts two broad peaks, which overlap others'."""

    default_readout_noise = 0.002

    def build(self, rng: np.random.Generator) -> None:
        d = len(self.names)
        self.wavelengths = np.linspace(0, 1, self.settings.readout_size or 100)
        self.places = (rng.permutation(2 * d).reshape(2, d, 1) + rng.uniform(0.25, 0.75, (2, d, 1))) / (2 * d)
        self.widths = rng.uniform(0.25, 0.5, (2, d, 1)) / d
        self.shifts = self.widths * rng.uniform(2, 4, (2, d, 1)) * rng.choice([-1, 1], (2, d, 1))
        self.depths = rng.uniform(0.2, 0.5, (2, d, 1))

    def render(self, dials: np.ndarray) -> np.ndarray:
        dials = dials[:, None, :, None]
        distance = (self.wavelengths - self.places - self.shifts * dials) / self.widths
        return np.exp(-(self.depths * np.exp(dials / 2 - distance**2 / 2)).sum((1, 2)))


class Picture(Scene):
    """Colour pictures in 8 bits, on a dark ground."""

    default_readout_noise = 0.02
    ground = 0.1

    def frame(self, least_side: int) -> None:
        self.side = self.settings.readout_size or max(32, least_side)
        if not least_side <= self.side <= MAX_SIDE:
            raise InputError(
                f"Pictures of {len(self.names)} variables need an environment.readout_size of {least_side} to "
                f"{MAX_SIDE}, not {self.side}."
            )
        self.down, self.across = (np.indices((self.side, self.side), dtype=np.float32) + 0.5) / self.side

    def grouped(self, dials: np.ndarray, size: int) -> np.ndarray:
        """`(things, size, n, 1, 1)`; the last thing's spare dials rest in the middle."""
        padded = np.pad(dials, ((0, 0), (0, -dials.shape[1] % size))).astype(np.float32)
        return padded.T.reshape(-1, size, len(dials), 1, 1)

    def painted(self, picture: np.ndarray | float, outside: np.ndarray, colour: np.ndarray) -> np.ndarray:
        """With a shape laid over it, given each pixel's distance `outside` the shape. The edge is one pixel wide."""
        return picture + np.clip(0.5 - outside * self.side, 0, 1)[..., None] * (colour - picture)

    def record(self, signal: np.ndarray) -> np.ndarray:
        return (255 * signal).round().clip(0, 255).astype(np.uint8)

    def nuisance_pattern(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return uneven_lighting(shape, rng)


class Discs(Picture):
    """Small discs of different colours, which may cover each other. Two variables give each disc's place."""

    radius, travel = 0.07, 0.42

    def build(self, rng: np.random.Generator) -> None:
        self.frame(16)
        count = math.ceil(len(self.names) / 2)
        self.colours = hue_colour(rng.uniform() + np.arange(count) / count)

    def render(self, dials: np.ndarray) -> np.ndarray:
        picture: np.ndarray | float = self.ground
        for (right, low), colour in zip(0.5 + self.travel * self.grouped(dials, 2), self.colours, strict=True):
            picture = self.painted(picture, np.hypot(self.across - right, self.down - low) - self.radius, colour)
        return np.asarray(picture)


class Sprite(Picture):
    """An ellipse whose six variables are its place across and down, size, hue, angle and stretch.

    Each further six make another, in a tile of its own.
    """

    def build(self, rng: np.random.Generator) -> None:
        self.grid = math.ceil(math.sqrt(len(self.names) / 6))
        self.frame(24 * self.grid)
        self.hue, self.angle = rng.uniform(), rng.uniform(0, math.pi)

    def render(self, dials: np.ndarray) -> np.ndarray:
        picture: np.ndarray | float = self.ground
        for tile, (right, low, size, hue, angle, stretch) in enumerate(self.grouped(dials, 6)):
            row, column = divmod(tile, self.grid)
            x = self.across * self.grid - column - 0.5 - 0.22 * right
            y = self.down * self.grid - row - 0.5 - 0.22 * low
            turn, radius, long = self.angle + 1.3 * angle, 0.13 * np.exp(0.35 * size), 1.45 + 0.3 * stretch
            along, aside = (x * np.cos(turn) + y * np.sin(turn)) / long, (y * np.cos(turn) - x * np.sin(turn)) * long
            outside = (np.hypot(along, aside) - radius) / self.grid
            picture = self.painted(picture, outside, hue_colour(self.hue + 0.4 * hue))
        return np.asarray(picture)


def hue_colour(hue: np.ndarray) -> np.ndarray:
    """`(..., 3)`: red, green and blue round a colour wheel that turns once from 0 to 1."""
    return (0.55 + 0.4 * np.cos(2 * math.pi * (hue[..., None] - np.arange(3) / 3))).astype(np.float32)
