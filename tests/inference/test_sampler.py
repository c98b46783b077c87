"""The sampler's moves, against enumeration and Monte Carlo."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from biols.dataset import Dataset
from biols.inference import graphs
from biols.inference.encoders import LearnedEncoders
from biols.inference.graphs import GraphTerms, redraw_graph
from biols.inference.linear import read_linear
from biols.inference.moments import Moments, Rows
from biols.inference.problem import Problem
from biols.inference.randomness import Randomness
from biols.inference.scores import Regression, Scores
from biols.inference.shears import EdgePriors
from biols.inference.slab import log_acceptance, with_dip

CPU = torch.device("cpu")


def small_scores(seed):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((40, 4)) @ np.linalg.inv(np.eye(4) - np.triu(rng.uniform(-0.8, 0.8, (4, 4)), 1))
    free = rng.random((40, 4)) < 0.8
    scatter = torch.tensor(np.stack([np.cov(z[mask].T) * (mask.sum() - 1) for mask in free.T]))
    ones = torch.ones(1, 4).double()
    return Scores(
        scatter, torch.eye(4).double()[None], scatter, torch.tensor(free.sum(0) - 1.0), ones, ones[0].bool(), ones
    )


def repeated(scores, chains):
    ones = torch.ones(chains, 4).double()
    return replace(scores, encoder=scores.encoder.expand(chains, -1, -1), ridge=ones, temper=ones)


def family_evidence(scores, width, random):
    """Every child's log evidence for every parent set, with the slab's dip averaged over drawn weights."""
    evidence = {}
    for subset in itertools.product([False, True], repeat=4):
        parents = torch.tensor(subset) & ~torch.eye(4).bool()
        regression = Regression(repeated(scores, 4000), parents.expand(4000, -1, -1))
        weights, noise = regression.draw(random)
        kept = log_acceptance((weights / noise[..., None]) ** 2, 0.0, width) - log_acceptance(0.0, 1.0, width)
        total = regression.score()[0] + (kept * parents).sum(-1).exp().mean(0).log()
        evidence |= {(child, tuple(parents[child].tolist())): total[child].item() for child in range(4)}
    return evidence


@pytest.mark.parametrize(
    ("seed", "width", "candidates", "tolerance"), [(0, 1e-6, 8, 0.015), (1, 0.2, 8, 0.015), (2, 0.2, 2, 0.06)]
)
def test_chains_match_enumeration_of_all_dags(ordered_graphs, monkeypatch, seed, width, candidates, tolerance):
    monkeypatch.setattr(graphs, "MOST_CANDIDATES", candidates)
    monkeypatch.setattr(graphs, "OPEN_CANDIDATES", 1)
    scores, random, width = small_scores(seed), Randomness(seed, CPU), torch.tensor(width, dtype=torch.float64)
    rate, heaviness = np.random.default_rng(seed).uniform(0.2, 0.6, (4, 4)), np.array([3.0, 1.0, 0.5, 2.0])
    evidence = family_evidence(scores, width, random)
    weights, dags = [], []
    for order, graph in ordered_graphs(4):
        lined = heaviness[list(order)]
        prior = np.prod(lined / lined[::-1].cumsum()[::-1])
        prior *= np.prod([rate[pair] if graph[pair] else 1 - rate[pair] for pair in itertools.combinations(order, 2)])
        weights.append(np.log(prior) + sum(evidence[child, tuple(graph[:, child].tolist())] for child in range(4)))
        dags.append(graph)
    assert len({dag.tobytes() for dag in dags}) == 543
    exact = np.average(dags, axis=0, weights=np.exp(np.array(weights) - max(weights)))

    chains, rate = 500, torch.tensor(rate.T)
    scores = repeated(scores, chains)
    terms = GraphTerms(rate.logit().expand(chains, -1, -1), (-rate).log1p(), torch.tensor(heaviness))
    order, parents, kept = torch.arange(4).expand(chains, -1), torch.zeros(chains, 4, 4).bool(), []
    for _ in range(50):
        edges = with_dip(Regression(scores, parents).edges(), width.expand(chains))
        order, parents = redraw_graph(order, parents, scores, edges, terms, random, sweeps=1)
        kept.append(parents)
    assert np.abs(torch.cat(kept[15:]).double().mean(0).T.numpy() - exact).max() < tolerance


def test_encoder_draws_match_importance_sampling():
    """Two variables with no edge: the density of the 2 x 2 encoder is known, determinant included."""
    rng = np.random.default_rng(0)
    values = np.full((40, 2), np.nan)
    values[:10, 0], values[10:20, 1] = 3 * rng.standard_normal((2, 10))
    z = np.where(np.isnan(values), rng.standard_normal((40, 2)), values + 0.7 * rng.standard_normal((40, 2)))
    data = Dataset.of(z @ [[1.0, 0.5], [-0.3, 2.0]], values)
    problem = Problem.of(data, read_linear(torch.tensor(data.x), torch.tensor(values)), None, CPU)
    chains, scatter = 4000, problem.summary.free.scatter(torch.zeros(2).double())
    encoders = LearnedEncoders(problem.summary, problem.found, chains, Randomness(0, CPU))
    zeros, ones = torch.zeros(chains, 2, 2).double(), torch.ones(chains, 2).double()
    for _ in range(20):
        encoders.redraw(scatter, zeros, ones, EdgePriors(zeros - torch.inf, zeros + 1, ones[:, 0]), 1.0)
    drawn = encoders.matrix.flatten(1).numpy()

    proposal = stats.multivariate_t(drawn.mean(0), 2 * np.cov(drawn.T), df=6, seed=0)
    points = proposal.rvs(60_000)
    latents = problem.rows.features.numpy() @ points.reshape(-1, 2, 2)
    log_density = 40 * np.log(np.abs(np.linalg.det(points.reshape(-1, 2, 2))))
    for j, is_free in enumerate(np.isnan(values).T):
        squares = 10 * (latents[:, ~is_free, j] - values[~is_free, j]).var(1)
        log_density -= 30 * latents[:, is_free, j].var(1) / 2 + 5 * np.log(squares + encoders.finest[j].item())
    log_weights = log_density - proposal.logpdf(points)
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(points, axis=0, weights=weights)
    deviation = np.average((points - mean) ** 2, axis=0, weights=weights) ** 0.5
    assert np.abs((drawn.mean(0) - mean) / deviation).max() < 0.15
    assert drawn.std(0) == pytest.approx(deviation, rel=0.08)


def test_offsets_integrate_out_as_generalised_least_squares():
    rng = np.random.default_rng(0)
    features, experiment = rng.standard_normal((12, 3)), np.repeat([0, 1, 2], [2, 4, 6])
    data = Dataset.of(features, np.full((12, 1), np.nan), experiment=experiment)
    moments = Moments.of(Rows.of(data, torch.tensor(features), None), torch.ones(12, 1).bool())
    covariance = np.eye(12) + 0.7 * (experiment[:, None] == experiment) + 1e7
    expected = features.T @ np.linalg.solve(covariance, features)
    assert moments.scatter(torch.tensor([0.7]).double())[0].numpy() == pytest.approx(expected, abs=1e-4)
