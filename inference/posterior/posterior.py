"""The posterior over a latent causal model, and what can be asked of it. All of it is in the user's units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from biols.errors import InputError
from biols.frames import readout_by_name, values_by_name
from biols.inference.algebra import affine, eye
from biols.inference.forecasts.designs import Designs
from biols.inference.forecasts.discrimination import Discrimination
from biols.inference.forecasts.precision import EdgePrecision
from biols.inference.forecasts.response import Response, spread_draws
from biols.inference.posterior import effects, frames, storage
from biols.inference.posterior.parts import Diagnostics, Draws, Edges, Evidence, Grounds, LatentMap, Scales, WarmStart
from biols.inference.posterior.prediction import predict_latents, predict_readouts, read_latents
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Readout
from biols.inference.screens.parts import NORMAL_QUANTILE, Responses, Screen
from biols.interventions import Interventions

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from biols.inference.model.story import BiolsModel

INTERVAL = (0.05, 0.95)


@dataclass(frozen=True)
class Posterior:
    """Methods take rows as an array or a tensor, or else as a data frame or a mapping, which is matched by name."""

    names: tuple[str, ...]
    draws: Draws
    edges: Edges
    evidence: Evidence
    diagnostics: Diagnostics
    readout: Readout | None = None
    latent_map: LatentMap | None = None
    columns: tuple[str, ...] | None = None
    """The readout's column names, where it has any."""
    warm_start: WarmStart | None = None
    """Where the engine stopped, for its next fit to start from."""
    screen: Screen | None = None
    """Where variables are knocked or dosed. Such a posterior has no `readout`."""
    scales: Scales | None = None

    # What users and plug-ins read most, without the part that holds it.
    weights, noise, intercept, order = (
        property(attrgetter(f"draws.{n}")) for n in ("weights", "noise", "intercept", "order")
    )
    probabilities = property(attrgetter("edges.probabilities"))
    clamped_rows, centre, scale = (property(attrgetter(f"evidence.{n}")) for n in ("clamped_rows", "centre", "scale"))
    verdicts, checks, findings, left_out = (
        property(attrgetter(f"diagnostics.{n}")) for n in ("verdicts", "checks", "findings", "left_out")
    )

    @property
    def identified(self) -> Tensor:
        """`(d,)` booleans: the data can speak of this variable's edges."""
        return torch.tensor([verdict.identified for verdict in self.verdicts], device=self.weights.device)

    def edge_probabilities(self) -> np.ndarray:
        return self.probabilities.cpu().numpy().copy()

    def expected_errors(self) -> float:
        """The expected SHD between two draws; a reversed edge counts once."""
        forward, both = self.edges.one_way, self.edges.both_ways
        agreement = forward.square() + forward.T.square() + both.square() + (1 - forward - forward.T - both).square()
        return float((1 - agreement).triu(1).sum())

    def mean_weights(self) -> np.ndarray:
        """The posterior mean, counting an absent edge as zero."""
        return (self.probabilities * self.edges.weight_mean).cpu().numpy()

    def weight_intervals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each weight's mean and 90% interval given that its edge exists; NaN where a scale is unknown."""
        reach = NORMAL_QUANTILE * self.edges.weight_deviation
        return self._where_scaled(
            self.edges.weight_mean, self.edges.weight_mean - reach, self.edges.weight_mean + reach
        )

    def total_effects(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The change in each target per unit that the source is set higher, over all paths: mean and 90% interval."""
        if self.screen is not None:
            return self._where_scaled(*self.screen.effects)
        drawn = (effects.total_effects(self.weights) - eye(len(self.names), self.weights)).cpu()
        low, high = torch.from_numpy(np.quantile(drawn.numpy(), INTERVAL, axis=0))
        return self._where_scaled(drawn.mean(0), low, high)

    def responses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A screen's `(d, D)` changes in each column, under a knock or per unit of a dose: mean and 90% interval."""
        mean, low, high = self._responses().intervals().cpu().numpy()
        return mean, low, high

    def edges_frame(self) -> "pd.DataFrame":
        """The rows of `edges.csv`."""
        numbers = {"probability": self.edge_probabilities(), **frames.with_ends("weight", self.weight_intervals())}
        return frames.by_pair(self.names, numbers)

    def effects_frame(self) -> "pd.DataFrame":
        """`total_effects`, with a row for each ordered pair."""
        return frames.by_pair(self.names, frames.with_ends("effect", self.total_effects()))

    def responses_frame(self) -> "pd.DataFrame":
        """The rows of a screen's `responses.csv`."""
        return frames.by_column(self.names, self.columns, self.responses())

    def hidden_causes(self) -> np.ndarray:
        """For each pair of variables, the probability that something unseen moves both."""
        flaws = self.draws.flaws
        return (
            np.zeros(self.probabilities.shape)
            if flaws is None
            else (flaws.correlation != 0).double().mean(0).cpu().numpy()
        )

    def curves(self) -> dict[tuple[str, str], np.ndarray]:
        """For each edge that is likely bent, four rows: source values, and its effect's mean and 90% interval there."""
        return {
            (self.names[i], self.names[j]): torch.cat(
                [z[None], drawn.mean(0, True), drawn.quantile(z.new_tensor(INTERVAL), 0)]
            )
            .cpu()
            .numpy()
            for (i, j), (_, z, drawn) in effects.bent_curves(self.draws, 0.5).items()
        }

    def graph(self, threshold: float = 0.5) -> "nx.DiGraph":
        """The edges more probable than `threshold`, with `probability` and, where the scale is known, `weight`."""
        probabilities, weights = self.edge_probabilities(), self.weight_intervals()[0]
        return self._network(probabilities > threshold, probability=probabilities, weight=weights)

    def graphs(self) -> list["nx.DiGraph"]:
        """One graph per draw."""
        pairs = zip(effects.has_edge(self.draws).cpu().numpy(), self.weights.cpu().numpy(), strict=True)
        return [self._network(edges, weight=weights) for edges, weights in pairs]

    @torch.no_grad()
    def latents(self, x: Any) -> np.ndarray:
        """`(n, d)` latents of new rows; NaN for a variable that is not identified."""
        readout, latent_map = self._fitted_readout()
        x = readout_by_name(x, self.columns or (self.names if readout.direct else None))
        rows = (x if isinstance(x, Tensor) else torch.tensor(np.ascontiguousarray(x))).to(self.weights.device)
        shape = readout.deviation().shape
        if rows.dim() < 2 or [size for size in rows.shape[1:] if size > 1] != [size for size in shape if size > 1]:
            raise InputError(f"x must have rows of shape {tuple(shape)}, not {tuple(rows.shape[1:])}.")
        z = (
            read_latents(readout, latent_map, self.evidence, self._columns(rows.reshape(-1, *shape), _log))
            .cpu()
            .numpy()
        )
        return np.where([verdict.identified for verdict in self.verdicts], z, np.nan)

    @torch.no_grad()
    def decode(self, z: Any) -> np.ndarray:
        """The expected readout of `(n, d)` latents."""
        readout, latent_map = self._fitted_readout()
        latents = self._rows(z, "z")
        x = readout.decode(affine(latents.where(~latents.isnan(), self.centre), latent_map.to_features))
        return self._columns(x, torch.exp).cpu().numpy()

    def sample_latents(self, values: Any, seed: int = 0) -> np.ndarray:
        """Latents under `(n, d)` interventions, NaN where left alone. Each row comes from its own posterior draw."""
        return self._simulate(values, Randomness(seed, self.weights.device))[0].cpu().numpy()

    @torch.no_grad()
    def predict(self, values: Any, seed: int = 0) -> np.ndarray:
        """Readouts drawn under `(n, d)` interventions, which need never have been run."""
        random = Randomness(seed, self.weights.device)
        if self.screen is None:
            x = predict_readouts(*self._fitted_readout(), self._simulate(values, random)[1], random)
        else:
            x = self._responses().predict(self._values(values, known=self._responses().has_term.any(0)), random)
        return self._columns(x, torch.exp).cpu().numpy()

    def pyro_model(self) -> tuple["BiolsModel", dict[str, Tensor]]:
        """The model and the draws, as `pyro.infer.Predictive` takes them."""
        from biols.inference.posterior.conditioning import model_and_samples  # imports Pyro

        return model_and_samples(self.names, self.draws, self.evidence, *self._fitted_readout())

    def response(self, contrasts: Tensor, draws: int) -> Response:
        """What designs would show: the moments of these `(d, m)` contrasts of the variables, under a few draws."""
        return Response(spread_draws(self.draws, draws), contrasts)

    def edge_precision(
        self, stakes: Tensor, pending: Designs, rng: np.random.Generator, paths: Tensor | None = None
    ) -> EdgePrecision:
        """What designs would teach about the weights of the edges that have a stake."""
        self._refuse_screen()
        reads_latents = self.readout is not None and not self.readout.direct
        grounds = Grounds(self.draws, self.edges, self.evidence, self.identified, reads_latents)
        return EdgePrecision(grounds, stakes, pending, rng, paths)

    def discrimination(self, draws: int) -> Discrimination:
        """How well designs would tell a few draws apart."""
        return Discrimination(spread_draws(self.draws, draws))

    def to_bytes(self) -> bytes:
        return storage.dump(vars(self))

    @staticmethod
    def from_bytes(data: bytes, device: torch.device | str = "cpu") -> "Posterior":
        return Posterior(**storage.load(data, torch.device(device)))

    def _simulate(self, values: Any, random: Randomness) -> tuple[Tensor, Tensor]:
        self._refuse_screen()
        on_host = Interventions.of(self._values(values).cpu().numpy())
        done = on_host.map(lambda part: torch.from_numpy(part).to(random.device))
        return predict_latents(self.draws, self.evidence.actuator, done, random)

    def _fitted_readout(self) -> tuple[Readout, LatentMap]:
        self._refuse_screen()
        if self.readout is None or self.latent_map is None:
            raise InputError("The readout is not known yet: tell the campaign some data first.")
        return self.readout, self.latent_map

    def _responses(self) -> Responses:
        if self.screen is None:
            raise InputError(
                "Only a screen's posterior holds responses. For others, `biols report` writes responses.csv."
            )
        if self.screen.responses is None:
            raise InputError("The responses are not known yet: tell the campaign some data first.")
        return self.screen.responses

    def _refuse_screen(self) -> None:
        if self.screen is not None:
            raise InputError("Knocks and doses fix responses, and not each row's variables. Use responses or predict.")

    def _values(self, given: Any, known: Tensor | None = None) -> Tensor:
        values = self._rows(given, "values")
        values = self.scales.values(values) if self.scales else values
        if known is not None and (untried := (~values.isnan()).any(0) & ~known).any():
            raise InputError(
                f"No row has perturbed {self.names[int(untried.int().argmax())]!r}, so nothing predicts that."
            )
        return values

    def _columns(self, x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        return self.scales.columns(x, change) if self.scales and len(self.scales.logged_columns) else x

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


def _log(cells: Tensor) -> Tensor:
    """A gap stays the gap that it is."""
    return cells.log().where(cells.isfinite(), cells)
