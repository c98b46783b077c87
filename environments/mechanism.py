"""How a simulator's latents answer an experiment: the SCM, and whichever of a lab's flaws are switched on."""

import math

import numpy as np

from biols.environments.base import Block, stream
from biols.environments.settings import EnvironmentSettings
from biols.errors import InputError
from biols.scm import SCM


class Mechanism:
    def __init__(self, scm: SCM, settings: EnvironmentSettings, seed: int) -> None:
        d = len(scm.names)
        self.scm = scm
        self.settings = settings
        self.confounded = _unjoined_pair(scm, stream(seed, "confounder")) if settings.confounder else None
        """The two variables that share the hidden cause."""
        self.loop = _sole_path_edge(scm, stream(seed, "feedback")) if settings.feedback else None
        """The edge whose target also acts on its source."""
        self.bystander = (np.arange(d) + stream(seed, "bystander").integers(1, d, d)) % d
        """The variable that each clamp also hits."""
        self._slope = settings.drift / 1000 * stream(seed, "drift").standard_normal(d)

    def latents(self, block: Block, noise_seed: int) -> np.ndarray:
        """`(n, d)`. Blocks with one `noise_seed` share their exogenous noise, row by row."""
        actuator = stream(block.seed, "actuator", block.index).standard_normal(block.values.shape)
        applied = block.values + self.settings.actuator_noise * actuator
        exogenous = self.scm.intercept + self.scm.noise * self._disturbance(block, noise_seed)
        if self.settings.off_target:
            np.add.at(exogenous.T, self.bystander, self.settings.off_target * np.nan_to_num(applied).T)
        z = self._propagate(exogenous, applied)
        if self.loop:
            source, target = self.loop
            gain, own = self.settings.feedback, exogenous[:, source].copy()
            for _ in range(math.ceil(math.log(1e-12) / math.log(abs(gain)))):  # each pass cuts the error by the gain
                exogenous[:, source] = own + gain / self.scm.weights[source, target] * z[:, target]
                z = self._propagate(exogenous, applied)
        return z

    def _disturbance(self, block: Block, noise_seed: int) -> np.ndarray:
        """Everything that moves a variable from outside the graph, in units of its noise."""
        n, d = block.values.shape
        rng = stream(noise_seed, "noise", block.index)
        if degrees := self.settings.tail_degrees:
            noise = rng.standard_t(degrees, (n, d)) * math.sqrt(1 - 2 / degrees)
        else:
            noise = rng.standard_normal((n, d))
        if self.confounded:
            noise[:, list(self.confounded)] += self.settings.confounder * rng.standard_normal((n, 1))
        offset = self.settings.offsets * stream(block.seed, "offset").standard_normal(d)
        return noise + offset + (block.start + np.arange(n))[:, None] * self._slope

    def _propagate(self, exogenous: np.ndarray, applied: np.ndarray) -> np.ndarray:
        strength = self.settings.clamp_strength
        return self.scm.propagate(exogenous, applied, clamp_strength=strength, response=self._response)

    def _response(self, z: np.ndarray, node: int) -> np.ndarray:
        share, scale = self.settings.nonlinearity, self.scm.noise[node]
        return (1 - share) * z + share * scale * np.tanh(z / scale) if share else z


def _unjoined_pair(scm: SCM, rng: np.random.Generator) -> tuple[int, int]:
    """Two variables, without an edge between them if the graph has such a pair."""
    unjoined = np.triu(~(scm.adjacency | scm.adjacency.T), 1)
    first, second = rng.choice(np.argwhere(unjoined if unjoined.any() else scm.adjacency))
    return int(first), int(second)


def _sole_path_edge(scm: SCM, rng: np.random.Generator) -> tuple[int, int]:
    """An edge with no other path beside it, so that no clamp can raise the gain of a loop through it."""
    import networkx as nx  # slow to import, and only feedback needs it

    edges = sorted(nx.transitive_reduction(nx.DiGraph(scm.adjacency)).edges)
    if not edges:
        raise InputError("environment.feedback reverses an edge, and this graph has none. Raise environment.degree.")
    return edges[rng.integers(len(edges))]
