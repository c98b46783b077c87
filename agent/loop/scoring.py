"""The one place where an environment's truth is read."""

import math
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from biols import metrics
from biols.design import Limits
from biols.environments import Environment
from biols.environments.replay import Replay
from biols.environments.simulator import Simulator
from biols.environments.truth import bent_edges, failed_rows, true_weights
from biols.plugins import refusing_exit

if TYPE_CHECKING:
    from biols.inference import Posterior
    from biols.inference.screens.testing import Yardstick

FRESH_ROWS = 500


class Scorer:
    def __init__(self, environment: Environment, seed: int, limits: Sequence[Limits] = ()) -> None:
        self._environment, self._seed, self._limits = environment, seed, limits

    def __call__(self, posterior: "Posterior") -> dict[str, float | None]:
        """The columns of `rounds.csv` that need the truth; None where a score is undefined."""
        scores, weights = {}, true_weights(self._environment)
        if weights is not None:
            probabilities = posterior.edge_probabilities()
            scores["eshd"] = metrics.expected_shd(probabilities, weights)
            can_rank = find_spec("sklearn") is not None  # it comes with MLflow, and the loop must run without that
            scores["auroc"] = metrics.auroc(probabilities, weights) if can_rank else math.nan
            scores["auprc"] = metrics.auprc(probabilities, weights) if can_rank else math.nan
            scores["weight_mse"] = self._weight_error(posterior.mean_weights(), weights)
        if posterior.screen is not None:
            if isinstance(self._environment, Replay) and (responses := posterior.screen.responses):
                scores["response_error"] = self._hidden_rows.error(responses)
        elif self._fresh_rows is not None:
            x, z = self._fresh_rows
            found = posterior.latents(x) if posterior.readout is not None else np.zeros_like(z)
            scores["mcc"] = metrics.mcc(np.where(np.isfinite(found), found, 0), z)  # an unidentified variable scores 0
        return {name: None if math.isnan(score) else score for name, score in scores.items()}

    def _weight_error(self, estimate: np.ndarray, weights: np.ndarray) -> float:
        """A bent edge has no one true slope, so it is left out. With no straight edge left, there is no score."""
        if not isinstance(self._environment, Simulator) or not (bent := bent_edges(self._environment)).any():
            return metrics.weight_mse(estimate, weights)
        scored = ~bent & ~np.eye(len(bent), dtype=bool)
        return float(np.mean((estimate - weights)[scored] ** 2)) if weights[scored].any() else math.nan

    @cached_property
    def _hidden_rows(self) -> "Yardstick":
        from biols.inference.data.scales import in_logs
        from biols.inference.screens.testing import Yardstick

        assert isinstance(self._environment, Replay)
        return Yardstick.of(in_logs(self._environment.hidden, self._limits), self._limits)

    @cached_property
    def _fresh_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        if type(self._environment).observe is Environment.observe:  # no latents to be had: spare it the query
            return None
        with refusing_exit():
            x, z = self._environment.observe(np.full((FRESH_ROWS, len(self._environment.names)), np.nan), self._seed)
        sound = ~failed_rows(self._environment, FRESH_ROWS, self._seed)
        return None if z is None else (np.asarray(x)[sound], np.asarray(z)[sound])
