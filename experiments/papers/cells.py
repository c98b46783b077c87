"""A cell of a figure: one method on one world's data."""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from biols.dataset import Dataset
from biols.environments import EnvironmentSettings
from biols.environments.factory import BUILTINS
from biols.environments.sampling import random_experiments_with_latents
from biols.environments.simulator import Simulator

Size = Literal["full", "reduced", "quick"]
"""How long the methods train. reduced has all the data and minibatch schedules; quick only shows that a figure runs."""


@dataclass(frozen=True)
class Cell:
    """The defaults are those of the thesis's section 6.1."""

    method: str = "default"
    kind: str = "linear"
    nodes: int = 5
    degree: float = 1
    noise: tuple[float, float] | None = None
    """The range of the variables' noise, where it is not the simulator's default."""
    sets: int = 20
    """Of target variables; with none, `rows` observational rows are all the data."""
    rows: int = 100
    """Pairs in each set."""
    deviation: float = 2
    """Of the set values."""
    targets: Literal["multi", "single"] = "multi"
    prior: str = "none"
    """A name in `priors.PRIORS`."""
    update: Literal["refit", "carried", "latest"] = "refit"
    """Of `batches` equal parts: all at once, each with the last one's posterior as its prior, or only the last."""
    batches: int = 1
    seed: int = 0
    size: Size = "full"

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:16]

    def world(self) -> Simulator:
        settings = EnvironmentSettings(kind=self.kind, nodes=self.nodes, degree=self.degree, noise=self.noise)
        return BUILTINS[self.kind](settings, seed=self.seed)

    def data(self, world: Simulator) -> tuple[Dataset, np.ndarray]:
        """The rows, and their true latents."""
        if not self.sets:
            values = np.full((self.rows * self.batches, self.nodes), np.nan)
            x, z = world.observe(values, self.seed)
            return Dataset.of(x, values, columns=world.columns), z
        data, latents = random_experiments_with_latents(
            world,
            sets=self.sets,
            rows=self.rows,
            deviation=self.deviation,
            seed=self.seed,
            paired=self.kind != "identity",  # the libraries' searches would count a pair twice
            max_targets=1 if self.targets == "single" else self.nodes,
        )
        assert latents is not None
        return data, latents
