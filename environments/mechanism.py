"""How a simulator's latents answer an experiment: the SCM, and whichever of a lab's flaws are switched on."""

import math
from collections.abc import Callable

import numpy as np

from biols.environments.base import Block, stream
from biols.environments.settings import Bend, EnvironmentSettings
from biols.errors import InputError
from biols.scm import SCM

CURVES: dict[Bend, Callable[[np.ndarray], np.ndarray]] = {
    "saturating": np.tanh,
    "threshold": lambda u: np.maximum(u, 0),
    "u_shaped": lambda u: np.hypot(u, 0.5) - 0.5,
}
"""Of a source in standard units. No slope is steeper than 1, so a bend cannot raise the gain of a loop."""
KNOCK_SIZES, RESPONDERS = (3.0, 6.0), (0.5, 0.9)
"""The ranges of how far a knock lowers its variable, in noise deviations, and of the share of rows in which it does."""


class Mechanism:
    def __init__(self, scm: SCM, settings: EnvironmentSettings, seed: int) -> None:
        d = len(scm.names)
        self.scm = scm
        self.settings = settings
        self.loadings = _hidden_causes(scm, settings, stream(seed, "confounder"))
        """`(causes, d)`: each hidden cause's effect on each variable, in units of its noise."""
        self.clamp_strength = _clamp_strengths(d, settings, stream(seed, "clamp strength"))
        self.loop = _sole_path_edge(scm, stream(seed, "feedback")) if settings.feedback else None
        """The edge whose target also acts on its source."""
        self.bystander = (np.arange(d) + stream(seed, "bystander").integers(1, d, d)) % d
        """The variable that each clamp also hits."""
        self.off_target = np.zeros(d)
        """The share of each variable's set value that its bystander gets."""
        stray_clamps = _some(np.arange(d), settings.off_target_share, stream(seed, "off target"))
        self.off_target[stray_clamps] = settings.off_target
        self.bends = _bends(scm, settings, stream(seed, "bends"))
        """The shape of each bent edge, by source and target."""
        self._mean, self._deviation = scm.moments()
        self.actions, self.is_log = np.full(d, "set"), np.zeros(d, dtype=bool)
        rng = stream(seed, "actions")
        self.gain = rng.uniform(0.5, 1.5, d) * rng.choice([-1, 1], d)
        """What a unit of each variable's dose adds."""
        self.knocked, self.responders = (
            self._mean - rng.uniform(*KNOCK_SIZES, d) * scm.noise,
            rng.uniform(*RESPONDERS, d),
        )
        """The level that a knock holds each variable at, and the share of the rows in which it works."""
        self._slope = settings.drift / 1000 * stream(seed, "drift").standard_normal(d)
        self._plate_slope = settings.plate_drift * stream(seed, "plate drift").standard_normal(d)

    @property
    def weights(self) -> np.ndarray:
        """The SCM's, and the reverse edge of the loop."""
        weights = self.scm.weights.copy()
        if self.loop:
            weights[self.loop[::-1]] = self.settings.feedback / weights[self.loop]
        return weights

    def latents(self, block: Block, noise_seed: int) -> np.ndarray:
        """`(n, d)`. Blocks with one `noise_seed` share their exogenous noise, row by row."""
        actuator = stream(block.seed, "actuator", block.index).standard_normal(block.values.shape)
        exogenous = self.scm.intercept + self.scm.noise * self._disturbance(block, noise_seed)
        values = np.log(block.values, out=block.values.copy(), where=self.is_log)
        is_knock, is_shift = self.actions == "knock", self.actions == "shift"
        if is_knock.any() or is_shift.any():
            exogenous += np.nan_to_num(values) * self.gain * is_shift
            works = (values == 1) & (
                stream(block.seed, "responders", block.index).random(values.shape) < self.responders
            )
            values = np.where(is_shift | (is_knock & ~works), np.nan, np.where(is_knock, self.knocked, values))
        applied = values + self.settings.actuator_noise * actuator
        if self.settings.off_target:
            np.add.at(exogenous.T, self.bystander, (self.off_target * np.nan_to_num(applied)).T)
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
        for loading in self.loadings:
            noise += loading * rng.standard_normal((n, 1))
        offset = self.settings.offsets * stream(block.seed, "offset").standard_normal(d)
        drift = (block.start + np.arange(n))[:, None] * self._slope + block.progress[:, None] * self._plate_slope
        return noise + offset + drift

    def _propagate(self, exogenous: np.ndarray, applied: np.ndarray) -> np.ndarray:
        return self.scm.propagate(exogenous, applied, clamp_strength=self.clamp_strength, response=self._response)

    def _response(self, z: np.ndarray, source: int, children: np.ndarray) -> np.ndarray:
        share, scale = self.settings.nonlinearity, self.scm.noise[source]
        usual = (1 - share) * z + share * scale * np.tanh(z / scale) if share else z
        bends = [self.bends.get((source, child)) for child in children.tolist()]
        if not any(bends):
            return usual
        mean, deviation = self._mean[source], self._deviation[source]
        return np.array([mean + deviation * CURVES[bend]((z - mean) / deviation) if bend else usual for bend in bends])


def _some(candidates: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """This share of the candidates in random order, and at least one unless the share is 0."""
    return rng.permutation(candidates)[: max(round(share * len(candidates)), share > 0)]


def _clamp_strengths(d: int, settings: EnvironmentSettings, rng: np.random.Generator) -> np.ndarray:
    strength = settings.clamp_strength
    return rng.uniform(*strength, d) if isinstance(strength, tuple) else np.full(d, strength)


def _bends(scm: SCM, settings: EnvironmentSettings, rng: np.random.Generator) -> dict[tuple[int, int], Bend]:
    """The shapes take turns, from a random one."""
    edges, shapes = _some(np.argwhere(scm.adjacency), settings.bent_edges, rng).tolist(), settings.bends
    turns = enumerate(edges, start=int(rng.integers(len(shapes))))
    return {(source, target): shapes[turn % len(shapes)] for turn, (source, target) in turns}


def _hidden_causes(scm: SCM, settings: EnvironmentSettings, rng: np.random.Generator) -> np.ndarray:
    """Each moves two unjoined variables, and any further ones whether joined or not.

    All causes move a variable the same way, up or down, so that two of them cannot cancel in a pair's correlation.
    """
    d, size = len(scm.names), settings.confounder_size
    if not settings.confounder:
        return np.zeros((0, d))
    if size > d:
        raise InputError(f"environment.confounder_size is {size}, but there are only {d} variables.")
    pairs = [list(_unjoined_pair(scm, rng)) for _ in range(settings.confounder_count)]
    effect = settings.confounder * rng.choice([-1, 1], d)
    effect[pairs[0]] = settings.confounder
    loadings = np.zeros((len(pairs), d))
    for loading, pair in zip(loadings, pairs, strict=True):
        moved = [*pair, *rng.choice(np.delete(np.arange(d), pair), size - 2, replace=False)]
        loading[moved] = effect[moved]
    return loadings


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
