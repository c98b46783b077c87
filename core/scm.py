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

    def propagate(
        self,
        exogenous: np.ndarray,
        values: np.ndarray,
        *,
        clamp_strength: float = 1.0,
        response: Callable[[np.ndarray, int], np.ndarray] = lambda z, node: z,
    ) -> np.ndarray:
        """Solve `z_j = sum_i response(z_i, i) W_ij + exogenous_j` in causal order; the arrays are `(n, d)`.

        A clamped entry moves the share `clamp_strength` of the way from there to its value.
        """
        z = np.array(exogenous.T, dtype=np.float64, order="C")
        for node in self.order:
            clamped = clamp_strength * values[:, node] + (1 - clamp_strength) * z[node]
            z[node] = np.where(np.isnan(values[:, node]), z[node], clamped)
            children = np.flatnonzero(self.weights[node])
            z[children] += self.weights[node, children, None] * response(z[node], node)
        return np.ascontiguousarray(z.T)
