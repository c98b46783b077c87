"""The closed forms behind the scores, against simulation."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats

from biols.acquisition import Design, Designs
from biols.acquisition.gains.visibility import Visibility
from biols.acquisition.search.snapping import Snapping
from biols.acquisition.strategies.information_gain import overlap
from biols.dataset import Dataset
from biols.inference.forecasts.response import Response
from biols.scm import SCM

CPU = torch.device("cpu")


def test_response_matches_sampling_from_each_draw(prior, space, altered):
    rng = np.random.default_rng(0)
    places = np.stack([rng.permutation(5) for _ in range(2)])
    weights = np.stack([np.triu(rng.normal(size=(5, 5)), 1)[place][:, place] for place in places])
    noise, intercept = rng.uniform(0.5, 2, (2, 5)), rng.normal(size=(2, 5))
    draws = {"weights": weights, "noise": noise, "intercept": intercept, "order": places.argsort(1)}
    posterior = altered(prior, **{key: torch.tensor(value) for key, value in draws.items()})
    contrasts = rng.normal(size=(5, 3))
    targets = np.array([[0, 0, 0, 0, 0], [0, 1, 0, 0, 0], [1, 0, 1, 1, 0], [1, 1, 1, 1, 1]], bool)
    mean, deviation = rng.uniform(-6, 6, (4, 5)), rng.uniform(0, 5, (4, 5))
    snapping = Snapping(space, CPU)
    designs = snapping.designs(torch.tensor(targets), *snapping.moments(torch.tensor(mean), torch.tensor(deviation)))
    predicted = posterior.response(torch.tensor(contrasts), 2).moments(designs)
    for draw, candidate in np.ndindex(2, 4):
        design = Design(targets[candidate], mean[candidate], deviation[candidate])
        values = dataclasses.replace(space, samples=40_000).draw(design, rng)
        sampled = SCM(space.names, weights[draw], noise[draw], intercept[draw]).sample(values, rng) @ contrasts
        assert (np.abs(predicted[0][candidate, draw].numpy() - sampled.mean(0)) < 0.03 * sampled.std(0)).all()
        assert predicted[1][candidate, draw].numpy() == pytest.approx(sampled.var(0), rel=0.04)


@pytest.mark.parametrize("stage", ["prior", "posterior"])
def test_every_draw_has_the_effects_of_its_graph_without_the_edges_into_the_targets(request, space, lab, stage):
    state, design = request.getfixturevalue(stage), lab.setting("b")
    models = Response(state.draws, torch.eye(5).double())
    total = models.total(Snapping(space, CPU).of_design(design))[0]
    assert total.numpy() == pytest.approx(np.linalg.inv(np.eye(5) - state.weights.numpy() * ~design.targets), abs=1e-9)


@pytest.mark.parametrize(("sharpening", "z"), [(0.0, 2.0), (0.3, 0.0), (4.0, 2.5)])
def test_overlap_is_the_bhattacharyya_coefficient(sharpening, z):
    grid = np.linspace(-40, 40, 8001)
    with_edge = stats.norm.pdf(grid, z * sharpening**0.5, (1 + sharpening) ** 0.5)
    integral = np.trapezoid(np.sqrt(stats.norm.pdf(grid) * with_edge), grid)
    assert overlap(torch.tensor(sharpening), torch.tensor(z**2)).item() == pytest.approx(integral, rel=1e-5)


def test_predicted_precision_is_what_the_next_posterior_has(lab, posterior, opening_data, space):
    design = lab.setting("ad", deviation=8.0)
    after = lab.posterior(Dataset.concatenate([opening_data, lab.run([design] * 2, seed=1)]))
    stakes = torch.zeros(5, 5).double()
    stakes[0, 1], stakes[3, 2] = 1, 2  # the posterior's error of b -> c also holds its doubt about a -> c
    edges = posterior.edge_precision(stakes, Designs.of_experiments([], space, CPU), np.random.default_rng(0))
    sharpening = edges.sharpening(Snapping(dataclasses.replace(space, samples=40), CPU).of_design(design))[0]
    predicted = (edges.variance / (1 + sharpening)).sqrt()
    assert edges.by_edge(edges.stake).numpy() == pytest.approx(stakes.numpy(), abs=0.02)
    assert sharpening.min() > 1
    assert predicted.numpy() == pytest.approx(after.edges.weight_deviation[edges.source, edges.child].numpy(), rel=0.3)


def test_a_whole_effect_has_the_variance_of_that_sum_of_weights(lab, space):
    observed = lab.posterior(lab.run([lab.setting(name) for name in "abcde"], observed=True))
    paths, stakes = torch.eye(5).double(), torch.zeros(5, 5).double()
    paths[0, 1], paths[0, 3], stakes[0, 2] = 2.0, -3.0, 1.0
    edges = observed.edge_precision(stakes, Designs.of_experiments([], space, CPU), np.random.default_rng(0), paths)
    sums = 2 * observed.weights[:, 1, 2] - 3 * observed.weights[:, 3, 2]
    assert edges.variance.sqrt().numpy() == pytest.approx(sums.std().item(), rel=0.2)


@pytest.mark.parametrize(("deviation", "limit"), [(3.0, 5.0), (1e6, 7.0)])
def test_visible_share_matches_sampling(posterior, scm, space, lab, altered, deviation, limit):
    ceiling = torch.tensor([torch.inf, limit, torch.inf, torch.inf, torch.inf]).double()
    evidence = dataclasses.replace(posterior.evidence, visible_low=-ceiling, visible_high=ceiling)
    truth = {field: torch.tensor(getattr(scm, field))[None] for field in ("weights", "noise", "intercept")}
    saturating = altered(posterior, evidence=evidence, order=torch.tensor([[0, 1, 3, 2, 4]]), **truth)
    design, rng = lab.setting("a", deviation), np.random.default_rng(0)
    z = scm.sample(dataclasses.replace(space, samples=10_000).draw(design, rng), rng)
    snapping = Snapping(space, CPU)
    share = Visibility(saturating, snapping).share(snapping.of_design(design))
    # Once b is seen to saturate, the others are trusted within their ranges. Each variable is counted on its own.
    assert share.item() == pytest.approx((np.abs(z[:, 1:]) < [limit, 8, 8, 8]).mean(0).prod(), abs=0.04)
