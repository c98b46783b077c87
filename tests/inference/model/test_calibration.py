"""Simulation-based calibration (Talts and others 2018): the default posterior, in worlds drawn from the Pyro model."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pyro import poutine

from biols.dataset import Dataset
from biols.inference import fit
from biols.inference.posterior.effects import total_effects
from biols.inference.randomness import seeded
from biols.settings import PosteriorSettings

D, SPREAD = 5, 2.0
ERRORS = 3.0
"""How many standard errors a frequency may be off."""


def world(model_of, given, rows, seed):
    """Each variable is set in one experiment. Odd worlds are behind a linear readout.

    The engine takes the prior's scale from the data, so rows that spread far more widely are drawn again. A condition
    on the data alone leaves every posterior as it is.
    """
    rng, is_mixed = np.random.default_rng(seed), seed % 2
    mixing, experiment = rng.standard_normal((D, 12)) if is_mixed else np.eye(D), np.arange(D + 1).repeat(rows)
    values = np.where(experiment[:, None] == np.arange(D), rng.normal(0, 3, (len(experiment), D)), np.nan)
    model = model_of(D, spread=SPREAD, mixing=mixing, noise=0.02 * is_mixed)
    traced = poutine.trace(poutine.condition(model, given | {"intercept": model.centre}))
    with seeded(seed, torch.device("cpu")):
        while True:
            nodes = traced.get_trace(values, experiment=experiment).nodes
            x = nodes["x"]["value"].numpy()
            is_possible = all(nodes[factor]["fn"].log_factor == 0 for factor in ("equilibrium", "covariance"))
            if is_possible and ((x @ np.linalg.pinv(mixing)).std(0) < 4 * SPREAD).all():
                break
    settings = PosteriorSettings(readout="linear" if is_mixed else "identity")
    posterior = fit(Dataset.of(x, values, experiment=experiment), settings=settings, seed=seed)
    weights = nodes["weights"]["value"]
    return SimpleNamespace(
        posterior=posterior,
        weights=weights.numpy(),
        edges=(weights.bool() | nodes["bends"]["value"].any(2)).numpy(),
        effects=total_effects(weights).numpy(),
        noise=nodes["variance"]["value"].sqrt().numpy(),
    )


@pytest.fixture(scope="module", params=["without flaws", "with flaws"])
def worlds(request, model_of, flawless):
    if request.param == "without flaws":
        return [world(model_of, flawless, 16, seed) for seed in range(36)]
    # A bent edge's slope is relative to the engine's own curves, and the noise to the plates' mean gain.
    given = {site: flawless[site] for site in ("has_bends", "gain_size")}
    return [world(model_of, given, 40, seed) for seed in range(24)]


def standard_errors(events, chances):
    """How far these events, world by world, are from happening at their chances. Those of one world are dependent."""
    chances = [np.broadcast_to(chance, event.shape) for event, chance in zip(events, chances, strict=True)]
    excess = np.array([(event - chance).sum() for event, chance in zip(events, chances, strict=True)])
    independent = sum((chance * (1 - chance)).sum() for chance in chances)
    return abs(excess.sum()) / max(independent, len(excess) * excess.var(), 1.0) ** 0.5


def rank_errors(ranks):
    bands = [(0.0, 0.5), (0.25, 0.75), (0.05, 0.95)]
    return max(
        standard_errors([(low <= rank) & (rank < high) for rank in ranks], [high - low] * len(ranks))
        for low, high in bands
    )


def noise_ranks(world):
    return (world.posterior.noise.numpy() < world.noise).mean(0)


def weight_ranks(world, stretch=1.0):
    """Of each true edge, among the draws that have it."""
    drawn = np.ma.masked_equal(world.posterior.weights.numpy()[:, world.edges], 0.0)
    drawn = drawn.mean(0) + stretch * (drawn - drawn.mean(0))
    return (drawn < world.weights[world.edges]).mean(0)[drawn.count(0) >= 20].compressed()


def edge_errors(worlds, power=1.0):
    def in_bin(world, low, high):
        stated = world.posterior.edge_probabilities()
        stated = stated**power / (stated**power + (1 - stated.clip(max=1)) ** power)
        is_in = (low <= stated) & (stated < high) & ~np.eye(D, dtype=bool)
        return world.edges[is_in], stated[is_in]

    bins = [(0.0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, np.inf)]
    return max(standard_errors(*zip(*(in_bin(world, *ends) for world in worlds), strict=True)) for ends in bins)


def coverage_of_weights(world):
    _, low, high = world.posterior.weight_intervals()
    return ((low <= world.weights) & (world.weights <= high))[world.edges & np.isfinite(low)]


def coverage_of_effects(world):
    """An interval around 0 holds that whole spike, and so more than 90%. The data alone says which those are."""
    _, low, high = world.posterior.total_effects()
    return ((low <= world.effects) & (world.effects <= high))[(low > 1e-9) | (high < -1e-9)]


@pytest.mark.parametrize("ranks", [noise_ranks, weight_ranks])
def test_ranks_are_uniform(worlds, ranks):
    assert rank_errors([ranks(world) for world in worlds]) < ERRORS


@pytest.mark.parametrize("coverage", [coverage_of_weights, coverage_of_effects])
def test_90_percent_intervals_cover_90_percent(worlds, coverage):
    covered = [coverage(world) for world in worlds]
    assert sum(map(len, covered)) > 2 * len(worlds)
    assert standard_errors(covered, [0.9] * len(worlds)) < ERRORS


def test_edges_are_real_as_often_as_stated(worlds):
    assert edge_errors(worlds) < ERRORS


def test_a_posterior_that_is_too_sure_or_too_vague_would_fail(worlds):
    for stretch in (0.5, 3.0):
        assert rank_errors([weight_ranks(world, stretch) for world in worlds]) > ERRORS
    assert edge_errors(worlds, power=1 / 3) > ERRORS
