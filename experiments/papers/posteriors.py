"""The methods that `biols.inference.fit` provides, set up as the papers run them."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from cells import Cell
from estimate import Estimate
from measuring import peak_megabytes
from priors import PRIORS

from biols.dataset import Dataset
from biols.inference import Posterior, fit
from biols.inference.engines.variational.draws import THRESHOLD
from biols.inference.engines.variational.training import THESIS_EPOCHS
from biols.scm import SCM
from biols.settings import PosteriorSettings, PriorSettings, VariationalSettings

QUICK_STEPS = 2
TIMED_EPOCHS = {"full": THESIS_EPOCHS, "reduced": 5, "quick": 1}
TIMED_DRAWS = 8


@dataclass(frozen=True)
class Trial:
    """All that a method may see. Of the truth, each takes only what its paper gives it."""

    cell: Cell
    data: Dataset
    truth: SCM
    latents: np.ndarray
    device: torch.device


def default(trial: Trial) -> Estimate:
    return _in_batches(trial, PosteriorSettings(readout="linear" if _skips_network(trial.cell) else "auto"))


def learned_order(trial: Trial, **settings: Any) -> Estimate:
    """DPM-DAG or DP-DAG."""
    variational = VariationalSettings(steps=QUICK_STEPS if trial.cell.size == "quick" else None, **settings)
    readout = "linear" if _skips_network(trial.cell) else "auto"
    return _in_batches(trial, PosteriorSettings(kind="variational", readout=readout, variational=variational))


def algorithm4(trial: Trial) -> Estimate:
    schedules = {"full": {"schedule": "thesis"}, "reduced": {}, "quick": {"steps": QUICK_STEPS}}
    return Estimate.of(_algorithm4(trial, **schedules[trial.cell.size]))


def timed_epochs(trial: Trial) -> Estimate:
    """Algorithm 4's cost for an epoch over all rows: what further epochs add to a fit of one."""
    epochs, ends = TIMED_EPOCHS[trial.cell.size], []
    for steps in (1, 1, 1 + epochs):  # the first fit pays for imports
        posterior = _algorithm4(trial, schedule="thesis", steps=steps, draws=TIMED_DRAWS)
        ends.append(time.process_time())
    short, long = np.diff(ends)
    seconds = (long - short) / epochs
    figures = {"epoch_seconds": seconds, "minutes": seconds * THESIS_EPOCHS / 60}
    figures["process_peak_megabytes"] = peak_megabytes()
    return Estimate(posterior.edge_probabilities(), figures=figures)


def blind_oracle(trial: Trial) -> Estimate:
    """Algorithm 4's signal with a perfect decoder: how the true latents' means follow the set values.

    Latents that are drawn without a look at the row can only predict its mean. This is that fit, by two-stage least
    squares in the true order, with the thesis's threshold. It is a diagnosis and no method: it reads the true latents.
    """
    order, means = list(trial.truth.order), np.nan_to_num(trial.data.values)
    weights = np.zeros((len(order), len(order)))
    for place, child in enumerate(order[1:], start=1):
        free, earlier = ~trial.data.targets[:, child], order[:place]
        weights[earlier, child] = np.linalg.lstsq(means[free][:, earlier], trial.latents[free, child])[0]
        means[free, child] = means[free] @ weights[:, child]
    kept = np.abs(weights) > THRESHOLD
    return Estimate(kept.astype(float), ranking=np.abs(weights), weights=weights * kept)


def _algorithm4(trial: Trial, **settings: Any) -> Posterior:
    """It is given the true order and the density. It has its own decoder, so no network need be trained beside it."""
    truth, cell = trial.truth, trial.cell
    prior = PriorSettings(fixed_order=tuple(truth.names[node] for node in truth.order), degree=cell.degree)
    variational = VariationalSettings(method="algorithm4", **settings)
    chosen = PosteriorSettings(kind="variational", readout="linear", variational=variational)
    return fit(trial.data, settings=chosen, prior=prior, seed=cell.seed, device=trial.device)


def _in_batches(trial: Trial, settings: PosteriorSettings) -> Estimate:
    cell, rows = trial.cell, np.arange(len(trial.data))
    batches = np.array_split(rows, cell.batches)
    parts = {"refit": [rows], "carried": batches, "latest": batches[-1:]}[cell.update]
    prior, posterior = PRIORS[cell.prior](trial.truth, cell.seed), None
    for part in parts:
        data = trial.data.take(part)
        posterior = fit(data, settings=settings, prior=prior, earlier=posterior, seed=cell.seed, device=trial.device)
    assert posterior is not None
    return Estimate.of(posterior)


def _skips_network(cell: Cell) -> bool:
    return cell.size == "quick" and cell.kind != "identity"
