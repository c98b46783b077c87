"""A linear-Gaussian structural causal model: `z = z W + intercept + noise`."""

import graphlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from biols.errors import InputError


@dataclass(frozen=True, eq=False)
class SCM:
    names: tuple[str, ...]
    weights: np.ndarray
    """`(d, d)`, `[source, target]`; zero where there is no edge."""
    noise: np.ndarray
    """`(d,)` standard deviations."""
    intercept: np.ndarray
    order: tuple[int, ...] = field(init=False)
    """The variables, each after its parents."""

    def __post_init__(self) -> None:
        d = len(self.names)
        object.__setattr__(self, "names", tuple(self.names))
        for key, shape in (("weights", (d, d)), ("noise", (d,)), ("intercept", (d,))):
            array = np.asarray(getattr(self, key), dtype=np.float64)
            if array.shape != shape:
                raise InputError(f"With {d} variables, {key} must have shape {shape}, not {array.shape}.")
            if not np.isfinite(array).all():
                raise InputError(f"The network's {key} must be finite.")
            object.__setattr__(self, key, array)
        parents = {node: np.flatnonzero(column).tolist() for node, column in enumerate(self.weights.T)}
        try:
            object.__setattr__(self, "order", tuple(graphlib.TopologicalSorter(parents).static_order()))
        except graphlib.CycleError as error:
            cycle = " -> ".join(self.names[node] for node in error.args[1])
            raise InputError(f"The network has a cycle: {cycle}.") from None

    @property
    def adjacency(self) -> np.ndarray:
        return self.weights != 0

    def sample(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`(n, d)` draws, with each variable clamped to its entry of `values` unless that is NaN."""
        return self.propagate(self.intercept + self.noise * rng.standard_normal(values.shape), values)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each variable's mean and standard deviation when nothing is set."""
        sources = np.vstack([self.intercept, np.diag(self.noise)])
        effects = self.propagate(sources, np.full(sources.shape, np.nan))
        return effects[0], np.sqrt((effects[1:] ** 2).sum(axis=0))

    def propagate(
        self,
        exogenous: np.ndarray,
        values: np.ndarray,
        *,
        clamp_strength: float | np.ndarray = 1.0,
        response: Callable[[np.ndarray, int, np.ndarray], np.ndarray] = lambda z, source, children: z,
    ) -> np.ndarray:
        """Solve `z_j = sum_i f_ij(z_i) W_ij + exogenous_j` in causal order; the arrays are `(n, d)`.

        `response` gives `f` for one source: `(n,)` for all its children, or a row for each. A clamped entry moves the
        share `clamp_strength`, one number or `(d,)`, of the way from there to its value.
        """
        z = np.array(exogenous.T, dtype=np.float64, order="C")
        strength = np.broadcast_to(clamp_strength, len(z))
        for node in self.order:
            clamped = strength[node] * values[:, node] + (1 - strength[node]) * z[node]
            z[node] = np.where(np.isnan(values[:, node]), z[node], clamped)
            children = np.flatnonzero(self.weights[node])
            z[children] += self.weights[node, children, None] * response(z[node], node, children)
        return np.ascontiguousarray(z.T)
