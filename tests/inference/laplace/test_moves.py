"""The moves between sets of terms and between graphs, against enumeration."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from biols.inference.engines.laplace.flips import Flips, Start
from biols.inference.engines.laplace.observed import Observed
from biols.inference.engines.laplace.quadratic import Quadratic
from biols.inference.engines.laplace.search import Search
from biols.inference.engines.laplace.slabs import Setting
from biols.inference.engines.laplace.turning import covered, turn_covered
from biols.inference.model.graphs import GraphPrior
from biols.inference.randomness import Randomness
from biols.interventions import Interventions
from biols.prior_knowledge import check_prior
from biols.scm import SCM
from biols.settings import PriorSettings

CPU, NAMES = torch.device("cpu"), tuple("abc")


@pytest.fixture
def small():
    """Seven terms in doubt. `gaussian` gives a set's evidence and moments from the textbook linear model."""
    rng, weights = np.random.default_rng(0), np.array([[0, 0.4, 0.2], [0, 0, -0.3], [0, 0, 0]])
    experiment = np.arange(4).repeat(10)
    values = np.where(experiment[:, None] == np.arange(3), rng.standard_normal((40, 3)), np.nan)
    z = torch.tensor(SCM(NAMES, weights, np.ones(3), np.zeros(3)).sample(values + rng.normal(0, 0.3, (40, 3)), rng))
    done, ones, random = Interventions.of(values).map(torch.from_numpy), torch.ones(40).double(), Randomness(0, CPU)
    observed = Observed.of(
        z, done, ones, torch.tensor(experiment), z[:, :0], torch.zeros(3, 3).double(), is_mixed=False
    )
    prior, weights = GraphPrior(check_prior(PriorSettings(), NAMES), PriorSettings(), random), torch.tensor(weights)
    setting = Setting(prior.edge_odds(torch.arange(3), weights != 0), 0 * ones[:3], ones[:3])
    search = Search(observed, weights, setting, random)
    now, slabs, place = search.now, search.slabs, search.layout.split(torch.arange(search.layout.size))
    cells = {"weights": [(0, 1), (0, 2), (1, 2), (1, 0)], "hidden": [(0, 2)], "off_target": [(0, 2)], "leak": [1]}
    optional = torch.stack([place[name][cell] for name in cells for cell in cells[name]])
    certain = slabs.certain.nonzero()[:, 0]
    slabs.dip.zero_()

    terms = torch.cat([optional, certain])
    error = np.linalg.inv(now.information(terms).numpy())
    estimate = now.chart.position[terms].numpy() + error @ now.score[terms].numpy()

    def gaussian(present):
        is_there = np.append(present, [True] * len(certain))
        mean, variance = slabs.mean[terms].numpy() * is_there, slabs.deviation[terms].numpy() ** 2 * is_there
        total = error + np.diag(variance)
        pull = np.linalg.solve(total, estimate - mean)
        evidence = -((estimate - mean) @ pull + np.linalg.slogdet(total)[1]) / 2
        return evidence, mean + variance * pull, variance * np.linalg.solve(total, error).diagonal()

    def quadratic():
        return Quadratic(now, slabs, certain, optional)

    return SimpleNamespace(quadratic=quadratic, gaussian=gaussian, slabs=slabs, terms=terms)


def test_flips_match_enumeration(small):
    log_odds, states = torch.linspace(-0.5, 1.5, 7).double(), np.array(list(itertools.product([False, True], repeat=7)))
    levels = np.array([small.gaussian(state)[0] for state in states]) + states @ log_odds.numpy()
    exact = special.softmax(levels) @ states
    assert ((exact > 0.1) & (exact < 0.9)).sum() >= 4

    flips = Flips(small.quadratic(), lambda present: (log_odds, None), [Start(torch.tensor(states[0]))], 400)
    random = Randomness(0, CPU)
    visits = [flips.step(random) for _ in range(120)][20:]
    present, level, log_stay = (
        torch.cat([getattr(visit, name) for visit in visits]).numpy() for name in ("present", "level", "log_stay")
    )
    assert level == pytest.approx((levels - levels[0])[present @ 2 ** np.arange(7)[::-1]], abs=1e-4)
    assert special.softmax(log_stay) @ present == pytest.approx(exact, abs=0.015)


def test_draws_of_the_terms_have_the_gaussians_moments(small):
    present = torch.tensor([True, False, True, False, True, False, True])
    _, mean, variance = small.gaussian(present.numpy())
    quadratic = small.quadratic()
    assert quadratic.solve(present[None])[0, small.terms].numpy() == pytest.approx(mean, abs=1e-5)
    drawn = quadratic.solve(present.expand(20_000, -1), Randomness(0, CPU))[:, small.terms].numpy()
    assert drawn.var(0) == pytest.approx(variance, rel=0.04)


def test_the_dip_of_a_lone_term_agrees_with_quadrature(small):
    lone = np.eye(7, dtype=bool)[0]
    (absent, _, _), (evidence, mean, variance) = small.gaussian(lone & False), small.gaussian(lone)
    small.slabs.dip[small.terms[0]], scale = 0.3, small.slabs.deviation[small.terms[0]].item()

    def kept(mean, deviation):
        def integrand(size):
            return stats.norm.pdf(size, mean, deviation) * -np.expm1(-((size / scale / 0.3) ** 2) / 2)

        return integrate.quad(integrand, mean - 10 * deviation, mean + 10 * deviation)[0]

    expected = evidence - absent + np.log(kept(mean[0], variance[0] ** 0.5) / kept(0.0, scale))
    for present in (lone, lone & False):
        flips = Flips(small.quadratic(), lambda present: (0.0, None), [Start(torch.tensor(present))], 1)
        assert flips.look().log_odds[0, 0].item() == pytest.approx(expected, abs=1e-4)


def test_an_edge_is_covered_if_its_ends_share_their_other_parents(ordered_graphs):
    graphs = np.array([graph for _, graph in ordered_graphs(4)])
    expected = np.zeros_like(graphs)
    for index, i, j in np.argwhere(graphs):
        expected[index, i, j] = {*np.flatnonzero(graphs[index, :, i]), i} == {*np.flatnonzero(graphs[index, :, j])}
    assert np.array_equal(covered(torch.tensor(graphs)).numpy(), expected)


def test_turning_keeps_the_covariance_and_spares_the_other_edges():
    rng = np.random.default_rng(0)
    weights = torch.tensor(np.triu(rng.normal(size=(200, 5, 5)) * (rng.random((200, 5, 5)) < 0.6), 1))
    variance, may_turn = torch.tensor(rng.uniform(0.5, 2, (200, 5))), torch.ones(5, 5).bool()
    may_turn[0, 1] = False

    def covariance():
        total = torch.linalg.inv(torch.eye(5) - weights)
        return total.mT @ (variance[..., None] * total)

    expected, before = covariance(), weights != 0
    turn_covered(weights, variance, may_turn, torch.zeros(5, 5), Randomness(0, CPU))
    after = weights != 0
    assert (before != after).any()
    assert torch.allclose(covariance(), expected)
    assert torch.equal(after | after.mT, before | before.mT) and torch.equal(after[:, 0, 1], before[:, 0, 1])


@pytest.mark.parametrize(("edges", "lean"), [([(0, 1)], 1.0), ([(0, 1), (1, 2)], 0.0)])
def test_turning_visits_graphs_by_their_prior_odds(ordered_graphs, edges, lean):
    start, log_odds = np.zeros((3, 3), dtype=bool), np.zeros((3, 3))
    start[tuple(np.transpose(edges))], log_odds[1, 0] = True, lean
    graphs = np.array([graph for _, graph in ordered_graphs(3)])  # the prior counts a graph once for each order
    alike = graphs[[np.array_equal(graph | graph.T, start | start.T) and graph.sum(0).max() < 2 for graph in graphs]]
    exact = np.average(alike, axis=0, weights=np.exp((alike * log_odds).sum((1, 2))))
    weights, variance = torch.tensor(start).double().repeat(20_000, 1, 1), torch.ones(20_000, 3).double()
    turn_covered(weights, variance, torch.ones(3, 3).bool(), torch.tensor(log_odds), Randomness(0, CPU))
    assert (weights != 0).double().mean(0).numpy() == pytest.approx(exact, abs=0.015)
