"""The baselines, on a cell's data."""

from collections.abc import Callable

import numpy as np
import torch
from baselines.graph_vae import GraphVae
from baselines.ilcm import Ilcm
from baselines.networks import leading_components
from estimate import Estimate
from posteriors import Trial
from torch import Tensor

from biols.inference.engines.variational.draws import THRESHOLD

VAE_STEPS = {"full": 20_000, "reduced": 600, "quick": 5}
ILCM_STEPS = {"full": 20_000, "reduced": 1500, "quick": 10}
NONLINEAR_EFFORT = 3
"""ILCM takes this many times the steps to undo a nonlinear projection."""


def autoencoder(trial: Trial, *, edges: bool) -> Estimate:
    """Neither kind has a use for targets or pairs. A VAE's latents are independent, so its graph is empty."""
    x = _features(trial)
    model = GraphVae(x.shape[1], trial.cell.nodes, edges=edges).fit(x, VAE_STEPS[trial.cell.size])
    return Estimate(model.edge_probabilities().cpu().numpy(), latents=model.encode(x)[0].detach().cpu().numpy())


def ilcm(trial: Trial, *, given_targets: bool) -> Estimate:
    """All variables are set with one spread, so direct effects are in the weights' units and take their threshold."""
    x = _features(trial)
    pairs = x.unflatten(0, (2, -1))  # the untouched halves of the pairs come first
    targets = torch.tensor(trial.data.targets[len(x) // 2 :], device=trial.device)
    steps = ILCM_STEPS[trial.cell.size] * (NONLINEAR_EFFORT if trial.cell.kind == "mlp" else 1)
    model = Ilcm(x.shape[1], trial.cell.nodes).fit(pairs, targets if given_targets else None, steps)
    noise = model.encoder(x)
    effects = model.solutions.direct_effects(noise[: len(x) // 2]).cpu().numpy()
    latents = model.solutions.solve(noise).cpu().numpy()
    return Estimate((effects > THRESHOLD).astype(float), ranking=effects, latents=latents)


def classical(trial: Trial, *, search: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Estimate:
    """An edge that is left open counts half in each direction."""
    graph = search(trial.data.x, trial.data.targets)
    return Estimate(graph / np.where(graph.T, 2, 1))


def _features(trial: Trial) -> Tensor:
    return leading_components(torch.tensor(trial.data.x, device=trial.device), trial.cell.nodes)
