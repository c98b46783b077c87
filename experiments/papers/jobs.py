"""Running one cell and scoring it, on whichever machine it lands."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cells import Cell
from estimate import Estimate
from methods import METHODS
from posteriors import Trial
from scipy.optimize import linear_sum_assignment

from biols import metrics
from biols.environments.simulator import Simulator
from biols.inference import Posterior, resolve_device
from biols.inference.randomness import seeded

UNSEEN_VALUE = 4.0
"""Pictures are trained on values from N(0, 1)."""
PICTURE_ROWS = 256

Result = dict[str, Any]
"""`scores` by name, and for pictures `true` and `predicted` ones as nested lists."""


@dataclass(frozen=True)
class Job:
    cell: Cell
    device: str

    def __call__(self) -> Result:
        cell, device = self.cell, resolve_device(self.device)
        world = cell.world()
        data, latents = cell.data(world)
        started = time.process_time()
        with seeded(cell.seed, device):
            estimate = METHODS[cell.method].run(Trial(cell, data, world.truth, latents, device))
        seconds = time.process_time() - started
        scores = score(estimate, world.truth.weights, latents) | {"minutes": seconds / 60} | estimate.figures
        if cell.kind != "chemistry" or estimate.posterior is None:
            return {"scores": scores}
        true, predicted, error = unseen_pictures(estimate.posterior, world, cell.seed)
        return {"scores": scores | {"picture_error": error}, "true": true, "predicted": predicted}


def score(estimate: Estimate, true_weights: np.ndarray, true_latents: np.ndarray) -> dict[str, float]:
    """An edge is in `shd` if it is more probable than not. `mcc` is given for methods with unnamed variables."""
    scores = {}
    if estimate.latents is not None:
        scores["mcc"] = metrics.mcc(estimate.latents, true_latents)
        estimate = _matched(estimate, true_latents)
    if estimate.weights is not None:
        scores["weight_mse"] = metrics.weight_mse(estimate.weights, true_weights)
    ranking = estimate.probabilities if estimate.ranking is None else estimate.ranking
    return scores | {
        "eshd": metrics.expected_shd(estimate.probabilities, true_weights),
        "shd": metrics.shd(estimate.probabilities > 0.5, true_weights),
        "auroc": metrics.auroc(ranking, true_weights),
        "auprc": metrics.auprc(ranking, true_weights),
    }


def unseen_pictures(posterior: Posterior, world: Simulator, seed: int) -> tuple[list, list, float]:
    """The true and predicted mean pictures with each variable set in turn, and the error as a share of the change."""
    d = len(world.names)
    designs = [np.tile(row, (PICTURE_ROWS, 1)) for row in np.where(np.eye(d + 1, d), UNSEEN_VALUE, np.nan)]
    *true, untouched = (world.query(values, seed).mean(0) for values in designs)
    predicted = np.array([posterior.predict(values, seed).mean(0) for values in designs[:d]])
    error = np.linalg.norm(predicted - true) / np.linalg.norm(true - untouched)
    return np.rint(true).astype(int).tolist(), np.rint(predicted).astype(int).tolist(), float(error)


def _matched(estimate: Estimate, true_latents: np.ndarray) -> Estimate:
    """Each true variable takes the learned one that follows it best, which is the most that a baseline can ask."""
    d = true_latents.shape[1]
    correlation = np.nan_to_num(np.corrcoef(true_latents.T, estimate.latents.T)[:d, d:])
    order = linear_sum_assignment(np.abs(correlation), maximize=True)[1]
    block = np.ix_(order, order)
    ranking = None if estimate.ranking is None else estimate.ranking[block]
    return replace(estimate, probabilities=estimate.probabilities[block], ranking=ranking)
