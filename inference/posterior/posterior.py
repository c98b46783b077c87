"""The posterior over a latent causal model, and what can be asked of it. All of it is in the user's units."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from biols.errors import InputError
from biols.findings import Check, Finding, Verdict
from biols.frames import readout_by_name, values_by_name
from biols.inference.algebra import affine, eye
from biols.inference.readouts.contract import Readout

if TYPE_CHECKING:
    import networkx as nx

INTERVAL = (0.05, 0.95)
NORMAL_QUANTILE = 1.6448536269514722


@dataclass(frozen=True)
class Evidence:
    """What the rows so far have shown, for an acquisition to add an imagined experiment to.

    Rows and columns of unidentified variables are zero in the scatters.
    """

    free_rows: Tensor
    """`(d,)` rows where each variable was left alone."""
    free_scatter: Tensor
    """`(d, d, d)`: for each child, the centred scatter of the latents over those rows."""
    clamped_scatter: Tensor
    """`(d, d, d)`: the same over the rows where it was set, which is what pins its readout."""
    ridge: Tensor
    """`(d,)`: the prior on a weight is `N(0, noise[target]^2 / ridge[source])`."""
    actuator: Tensor
    """`(d,)` deviation of a set variable around its value, readout error included."""
    offsets: Tensor
    """`(d,)` variance of the per-experiment offsets, as a share of the noise variance."""
    trust: Tensor
    """`(d,)` the share of each child's evidence that counts, given the readout's error."""
    low: Tensor
    high: Tensor
    """`(d,)` the extremes of the latents seen so far."""
    visible_low: Tensor
    visible_high: Tensor
    """`(d,)` where the readout saturates; infinite where it has not been seen to."""
    rows_to_identify: int


@dataclass(frozen=True)
class LatentMap:
    """Affine maps between a readout's `k` features and the latents; the last row of each is its constant."""

    to_latents: Tensor
    """`(k + 1, d)`."""
    to_features: Tensor
    """`(d + 1, k)`."""
    nuisance: Tensor
    """`(k, k)`: times white noise, the variation of the features that the latents do not account for."""


@dataclass(frozen=True)
class Posterior:
    """Methods take rows as an array or a tensor, or else as a data frame or a mapping, which is matched by name."""

    names: tuple[str, ...]
    weights: Tensor
    """`(p, d, d)` draws; zero where a draw has no edge."""
    noise: Tensor
    intercept: Tensor
    order: Tensor
    """`(p, d)` variables, first cause first."""
    probabilities: Tensor
    weight_mean: Tensor
    weight_deviation: Tensor
    """`(d, d)`, given that the edge exists."""
    clamped_rows: Tensor
    scale: Tensor
    """`(d,)` each variable's typical noise."""
    centre: Tensor
    verdicts: tuple[Verdict, ...]
    checks: tuple[Check, ...]
    evidence: Evidence
    state: dict[str, Tensor]
    """Where inference stopped, for the next fit to start from."""
    findings: tuple[Finding, ...] = ()
    left_out: tuple[int, ...] = ()
    """The indices of the rows that were taken for outliers."""
    readout: Readout | None = None
    latent_map: LatentMap | None = None
    columns: tuple[str, ...] | None = None
    """The readout's column names, where it has any."""

    def edge_probabilities(self) -> np.ndarray:
        return self.probabilities.cpu().numpy().copy()

    def expected_errors(self) -> float:
        """The expected SHD between two draws; a reversed edge counts once."""
        forward, backward = self.probabilities, self.probabilities.T
        agreement = forward.square() + backward.square() + (1 - forward - backward).square()
        return float((1 - agreement).triu(1).sum())

    def mean_weights(self) -> np.ndarray:
        """The posterior mean, counting an absent edge as zero."""
        return (self.probabilities * self.weight_mean).cpu().numpy()

    def weight_intervals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each weight's mean and 90% interval given that its edge exists; NaN where a scale is unknown."""
        reach = NORMAL_QUANTILE * self.weight_deviation
        return self._where_scaled(self.weight_mean, self.weight_mean - reach, self.weight_mean + reach)

    def total_effects(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The change in each target per unit that the source is set higher, over all paths: mean and 90% interval."""
        identity = eye(len(self.names), self.weights)
        effects = (torch.linalg.inv(identity - self.weights) - identity).cpu()
        low, high = torch.from_numpy(np.quantile(effects.numpy(), INTERVAL, axis=0))
        return self._where_scaled(effects.mean(0), low, high)

    def graph(self, threshold: float = 0.5) -> "nx.DiGraph":
        """The edges more probable than `threshold`, with `probability` and, where the scale is known, `weight`."""
        probabilities, weights = self.edge_probabilities(), self.weight_intervals()[0]
        return self._network(probabilities > threshold, probability=probabilities, weight=weights)

    def graphs(self) -> list["nx.DiGraph"]:
        """One acyclic graph per draw."""
        return [self._network(weights != 0, weight=weights) for weights in self.weights.cpu().numpy()]

    @torch.no_grad()
    def latents(self, x: Any) -> np.ndarray:
        """`(n, d)` latents of new rows; NaN for a variable that is not identified."""
        readout, latent_map = self._fitted_readout()
        x = readout_by_name(x, self.columns or (self.names if readout.direct else None))
        rows = (x if isinstance(x, Tensor) else torch.tensor(np.ascontiguousarray(x))).to(self.weights.device)
        shape = readout.deviation().shape
        if rows.dim() < 2 or [size for size in rows.shape[1:] if size > 1] != [size for size in shape if size > 1]:
            raise InputError(f"x must have rows of shape {tuple(shape)}, not {tuple(rows.shape[1:])}.")
        z = affine(readout.encode(rows.reshape(-1, *shape)), latent_map.to_latents).cpu().numpy()
        return np.where([verdict.identified for verdict in self.verdicts], z, np.nan)

    @torch.no_grad()
    def decode(self, z: Any) -> np.ndarray:
        """The expected readout of `(n, d)` latents."""
        readout, latent_map = self._fitted_readout()
        latents = self._rows(z, "z")
        return (
            readout.decode(affine(latents.where(~latents.isnan(), self.centre), latent_map.to_features)).cpu().numpy()
        )

    def sample_latents(self, values: Any, seed: int = 0) -> np.ndarray:
        """Latents under `(n, d)` interventions, NaN where left alone. Each row comes from its own posterior draw."""
        from biols.inference.posterior.prediction import predict_latents

        return predict_latents(self, self._rows(values, "values"), seed).cpu().numpy()

    def predict(self, values: Any, seed: int = 0) -> np.ndarray:
        """Readouts drawn under `(n, d)` interventions, which need never have been run."""
        from biols.inference.posterior.prediction import predict_readouts

        return predict_readouts(self, *self._fitted_readout(), self._rows(values, "values"), seed).cpu().numpy()

    def to_bytes(self) -> bytes:
        from biols.inference.posterior.storage import dump

        return dump(self)

    @staticmethod
    def from_bytes(data: bytes, device: torch.device | str = "cpu") -> "Posterior":
        from biols.inference.posterior.storage import load

        return load(data, torch.device(device))

    def _fitted_readout(self) -> tuple[Readout, LatentMap]:
        if self.readout is None or self.latent_map is None:
            raise InputError("The readout is not known yet: tell the campaign some data first.")
        return self.readout, self.latent_map

    def _rows(self, given: Any, what: str) -> Tensor:
        array = values_by_name(given, self.names, what)
        array = array.detach().cpu().double().numpy() if isinstance(array, Tensor) else array
        rows = torch.tensor(np.array(array, dtype=np.float64, order="C"), device=self.weights.device)
        if rows.dim() != 2 or rows.shape[1] != len(self.names):
            raise InputError(f"{what} must have shape (rows, {len(self.names)}), not {tuple(rows.shape)}.")
        return rows

    def _where_scaled(self, mean: Tensor, low: Tensor, high: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        known = np.array([verdict.scale_known for verdict in self.verdicts])
        masked = [np.where(known & known[:, None], matrix.cpu().numpy(), np.nan) for matrix in (mean, low, high)]
        return masked[0], masked[1], masked[2]

    def _network(self, adjacency: np.ndarray, **attributes: np.ndarray) -> "nx.DiGraph":
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from((verdict.name, {"identified": verdict.identified}) for verdict in self.verdicts)
        for source, target in np.argwhere(adjacency):
            numbers = {key: float(matrix[source, target]) for key, matrix in attributes.items()}
            known = {key: number for key, number in numbers.items() if not math.isnan(number)}
            graph.add_edge(self.names[source], self.names[target], **known)
        return graph
