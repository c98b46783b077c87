"""What the built-in environments share: an SCM behind a noisy projection."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from biols.dataset import default_names
from biols.design import Limits
from biols.environments.base import Block, Environment, split, stream
from biols.environments.graphs import random_weights
from biols.environments.instrument import Instrument
from biols.environments.mechanism import Mechanism
from biols.environments.network import read_network
from biols.environments.settings import EnvironmentSettings
from biols.errors import InputError
from biols.interventions import Verb
from biols.scm import SCM


class Simulator(Environment):
    """A subclass draws its projection in `build` and applies it in `project`."""

    truth: SCM
    default_noise = (1.0, math.e**2)
    default_readout_noise = 0.1
    default_weights: tuple[float, float] | None = None
    default_action: Verb = "set"

    def __init__(self, settings: EnvironmentSettings, *, seed: int, base_dir: Path | str = ".") -> None:
        if self.default_weights and "weights" not in settings.model_fields_set and not settings.network:
            settings = settings.model_copy(update={"weights": self.default_weights})
        self.settings = settings
        self.truth, largest_noise = self._make_scm(seed, Path(base_dir))
        self.names = self.truth.names
        ends = settings.safe_range or self.safe_range(largest_noise)
        self.limits = (Limits(*ends, action=self.default_action),) * len(self.names)
        self.mechanism = Mechanism(self.truth, settings, seed)
        self.act(self.limits)
        self.readout_noise = self.default_readout_noise if settings.readout_noise is None else settings.readout_noise
        self.build(stream(seed, "projection"))
        self.instrument = Instrument(settings, self.readout_noise)
        if self.instrument.needs_calibration:
            rng = stream(seed, "calibration")
            self.instrument.calibrate(self._usual_signal(rng), len(self.names), self.nuisance_pattern, rng)

    @abstractmethod
    def build(self, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def project(self, z: np.ndarray) -> np.ndarray:
        """The noiseless readouts of `(n, d)` latents."""

    def act(self, limits: Sequence[Limits]) -> None:
        """Take each variable's action and scale from these."""
        self.mechanism.actions = np.array([each.action for each in limits])
        self.mechanism.is_log = np.array([each.scale == "log" for each in limits])

    def measure(self, z: np.ndarray, block: Block) -> np.ndarray:
        return self.record(self.instrument.read(self.project(z), block))

    def draw_noise(self, low: float, high: float, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(low, high, count)

    def safe_range(self, largest_noise: float) -> tuple[float, float]:
        """Three times the largest noise, to one significant digit."""
        reach = float(f"{3 * largest_noise:.0e}")
        return -reach, reach

    def nuisance_pattern(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(shape)

    def record(self, signal: np.ndarray) -> np.ndarray:
        """The readouts in the units and type in which the instrument saves them."""
        return signal

    def query(self, values: np.ndarray, seed: int) -> np.ndarray:
        return self.observe(values, seed)[0]

    def query_block(self, block: Block) -> np.ndarray:
        return self._run(block, block.seed)[0]

    def observe(
        self, values: np.ndarray, seed: int, *, start: int = 0, noise_seed: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`start` counts the rows run earlier. Calls with one `noise_seed` give pairs that share exogenous noise."""
        noise_seed = seed if noise_seed is None else noise_seed
        x, z = zip(*(self._run(block, noise_seed) for block in split(self, values, seed, start)), strict=True)
        return np.concatenate(x), np.concatenate(z)

    def _run(self, block: Block, noise_seed: int) -> tuple[np.ndarray, np.ndarray]:
        z = self.mechanism.latents(block, noise_seed)
        return self.measure(z, block), z

    def _make_scm(self, seed: int, base_dir: Path) -> tuple[SCM, float]:
        """The SCM, and the largest noise that the settings allow: the safe range must not reveal what was drawn."""
        settings = self.settings
        noise = intercept = None
        if settings.network:
            names, weights, noise, intercept = read_network(base_dir / Path(settings.network).expanduser())
            if settings.nodes != len(names) and "nodes" in settings.simulator_keys():
                raise InputError(f"environment.nodes is {settings.nodes}, but {settings.network} has {len(names)}.")
        else:
            names, weights = default_names(settings.nodes), random_weights(settings, stream(seed, "graph"))
        if noise is None or settings.noise:
            low, high = settings.noise or self.default_noise
            noise = self.draw_noise(low, high, len(names), stream(seed, "deviations"))
        else:
            high = float(noise.max())
        scm = SCM(
            names, weights, noise * settings.noise_scale, np.zeros(len(names)) if intercept is None else intercept
        )
        return scm, high * settings.noise_scale

    def _usual_signal(self, rng: np.random.Generator) -> np.ndarray:
        return self.project(self.truth.sample(np.full((256, len(self.names)), np.nan), rng))
