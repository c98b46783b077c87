"""The sampler's moves, against enumeration and Monte Carlo."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from biols.dataset import Dataset
from biols.inference.data.problem import Problem
from biols.inference.data.rows import Rows
from biols.inference.data.statistics import Moments, Statistics
from biols.inference.engines.collapsed import graphs, unmixing
from biols.inference.engines.collapsed.graphs import Graph, GraphTerms, Sizes, redraw_graph
from biols.inference.engines.collapsed.sampler import Sampler
from biols.inference.engines.collapsed.shears import EdgePriors
from biols.inference.mechanisms.nonlocal_prior import gain_with_dip, log_acceptance, log_normaliser
from biols.inference.mechanisms.scores import Regression, Scores
from biols.inference.model.graphs import GraphPrior
from biols.inference.model.orders import redraw_order
from biols.inference.randomness import Randomness
from biols.inference.readouts.choice import read
from biols.inference.readouts.contract import ReadoutData
from biols.prior_knowledge import check_prior
from biols.settings import PriorSettings

CPU = torch.device("cpu")
TOLERANCE = 0.015


def small_scores(seed, d=4, density=1.0):
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.uniform(-0.8, 0.8, (d, d)) * (rng.random((d, d)) < density), 1)
    z = rng.standard_normal((40, d)) @ np.linalg.inv(np.eye(d) - weights)
    free = rng.random((40, d)) < 0.8
    scatter = torch.tensor(np.stack([np.cov(z[mask].T) * (mask.sum() - 1) for mask in free.T]))
    ones = torch.ones(1, d).double()
    return Scores(
        scatter, torch.eye(d).double()[None], scatter, torch.tensor(free.sum(0) - 1.0), ones, ones[0].bool(), ones
    )


def repeated(scores, chains):
    ones = scores.ridge.expand(chains, -1)
    return replace(scores, unmixing=scores.unmixing.expand(chains, -1, -1), ridge=ones, power=ones)


def family_evidence(scores, width, random):
    """Every child's log evidence for every parent set, with the slab's dip averaged over drawn weights."""
    evidence = {}
    for subset in itertools.product([False, True], repeat=4):
        parents = torch.tensor(subset) & ~torch.eye(4).bool()
        regression = Regression(repeated(scores, 4000), parents.expand(4000, -1, -1))
        weights, noise = regression.draw(random)
        kept = log_acceptance((weights / noise[..., None]) ** 2, 0.0, width) - log_normaliser(width)
        total = regression.score()[0] + (kept * parents).sum(-1).exp().mean(0).log()
        evidence |= {(child, tuple(parents[child].tolist())): total[child].item() for child in range(4)}
    return evidence


def visited(scores, terms, width, random):
    """`[source, target]`: how often chains from the empty graph have each edge."""
    chains, d, _ = terms.log_odds.shape
    scores, width = repeated(scores, chains), torch.full((chains, 1, 1), width)
    graph, kept = Graph.of(torch.arange(d).expand(chains, -1), torch.zeros(chains, d, d).bool()), []
    for _ in range(50):
        gain = gain_with_dip(Regression(scores, graph.parents).edges(), width)
        graph = redraw_graph(graph, Sizes.of(graph.parents, scores.seen), scores, gain, width, terms, random)
        kept.append(graph.parents)
    return torch.cat(kept[15:]).double().mean(0).T.numpy()


@pytest.mark.parametrize(("seed", "width"), [(0, 1e-6), (1, 0.2)])
def test_chains_match_enumeration_of_all_dags(ordered_graphs, seed, width):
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

    rate = torch.tensor(rate.T)
    terms = GraphTerms(rate.logit().expand(500, -1, -1), (-rate).log1p(), torch.tensor(heaviness))
    assert np.abs(visited(scores, terms, width.item(), random) - exact).max() < TOLERANCE


def summed_over_orders(scores, rate):
    """Exact edge probabilities, by dynamic programming over the set of variables that precede each child."""
    d = len(scores.rows)
    sets, bits = np.arange(2**d), 1 << np.arange(d)
    members = sets[:, None] & bits > 0
    parents = torch.tensor(members)[:, None] & ~torch.eye(d).bool()
    log_families = Regression(repeated(scores, 2**d), parents).score().numpy()
    families = np.exp(log_families - log_families.max(0)) * (rate / (1 - rate)) ** members.sum(1)[:, None] * ~members
    includes = (sets[:, None] & sets == sets).astype(float)
    allowed, head, tail = includes @ families, np.ones(2**d), np.ones(2**d)
    for first, last in zip(sets[1:], sets[-2::-1], strict=True):
        head[first] = (head[first ^ bits] * allowed[first ^ bits, range(d)]) @ members[first]
        tail[last] = (tail[last | bits] * allowed[last]) @ ~members[last]
    around = head[:, None] * tail[sets[:, None] | bits] * ~members
    return members.T @ (families * (includes.T @ around)) / head[-1]


def errors_among(d, chains):
    scores, rate = small_scores(0, d, density=0.4), torch.full((d, d), 0.3).double()
    terms = GraphTerms(rate.logit().expand(chains, -1, -1), (-rate).log1p(), None)
    return np.abs(visited(scores, terms, 1e-6, Randomness(0, CPU)) - summed_over_orders(scores, 0.3))


@pytest.fixture(scope="module")
def truncated_errors():
    return errors_among(graphs.FEWEST_CANDIDATES + 4, 100)


def test_chains_are_exact_while_every_source_is_a_candidate():
    assert errors_among(graphs.FEWEST_CANDIDATES + 1, 400).max() < TOLERANCE


def test_the_bias_of_truncated_candidates_does_not_grow(truncated_errors):
    assert truncated_errors.mean() < 0.025  # it is 0.019 in long runs, and 0.16 for the worst edge


@pytest.mark.xfail(strict=True, reason="candidates depend on the state, and the other edges count as independent")
def test_with_truncated_candidates_every_edge_is_right(truncated_errors):
    assert truncated_errors.max() < TOLERANCE


@pytest.mark.parametrize("with_edge", [False, True])
def test_encoder_draws_match_importance_sampling(monkeypatch, with_edge):
    """Two variables: the density of the 2 x 2 unmixing and the edge's weight is known, determinant included."""
    monkeypatch.setattr(unmixing, "REDRAW_AT", 1e-9)
    monkeypatch.setattr(unmixing, "SHEAR_AT", 1e-9)
    rng = np.random.default_rng(0)
    values = np.full((40, 2), np.nan)
    values[:10, 0], values[10:20, 1] = 3 * rng.standard_normal((2, 10))
    z = np.where(np.isnan(values), rng.standard_normal((40, 2)), values + 0.7 * rng.standard_normal((40, 2)))
    data = Dataset.of(z @ [[1.0, 0.5], [-0.3, 2.0]], values)
    problem = Problem.of(data, read(ReadoutData(data, 0, CPU), "linear", None, settled=False), None, CPU)
    chains, scatter = 3000, problem.statistics.free.scatter(torch.zeros(2).double())
    learned = unmixing.LearnedUnmixing(problem.statistics, problem.found, chains, Randomness(0, CPU))
    weights, ones = torch.zeros(chains, 2, 2).double(), torch.ones(chains, 2).double()
    log_odds = weights - torch.inf
    log_odds[:, 1, 0] = torch.inf if with_edge else -torch.inf
    prior = EdgePriors(log_odds, weights + 1, ones[:, :1, None])
    for _ in range(40):
        learned.redraw(learned.plan(weights != 0, weights, ones, 1.0), scatter, weights, ones, prior, 1.0)
    drawn = torch.cat([learned.matrix.flatten(1), weights[:, 1, :1]], dim=1)[:, : 4 + with_edge].numpy()

    proposal = stats.multivariate_t(drawn.mean(0), 2 * np.cov(drawn.T), df=6, seed=0)
    points = proposal.rvs(60_000)
    matrices, weight = points[:, :4].reshape(-1, 2, 2), points[:, 4:].sum(1)
    latents = problem.rows.features.numpy() @ matrices
    residuals = latents[..., 0], latents[..., 1] - weight[:, None] * latents[..., 0]
    log_density = 40 * np.log(np.abs(np.linalg.det(matrices))) - weight**2 / 2
    for j, is_free in enumerate(np.isnan(values).T):
        squares = 10 * (latents[:, ~is_free, j] - values[~is_free, j]).var(1)
        log_density -= 30 * residuals[j][:, is_free].var(1) / 2 + 5 * np.log(squares + learned.finest[j].item())
    log_weights = log_density - proposal.logpdf(points)
    shares = np.exp(log_weights - log_weights.max())
    mean = np.average(points, axis=0, weights=shares)
    deviation = np.average((points - mean) ** 2, axis=0, weights=shares) ** 0.5
    assert np.abs((drawn.mean(0) - mean) / deviation).max() < 0.15
    assert drawn.std(0) == pytest.approx(deviation, rel=0.08)


def test_free_variables_turn_round_at_most_sweeps():
    order, random = torch.rand(500, 10, generator=torch.Generator().manual_seed(0)).argsort(), Randomness(0, CPU)
    before, after = (
        each.argsort() for each in (order, redraw_order(order, torch.zeros(10, 10).double(), None, random))
    )
    assert ((before[:, 0] < before[:, 1]) != (after[:, 0] < after[:, 1])).double().mean() > 0.6


def test_a_child_of_nearly_all_others_has_each_as_a_candidate_or_held_once():
    parents = torch.ones(3, 9, 9).tril(-1).bool()
    graph = Graph.of(torch.arange(9).expand(3, -1), parents)
    candidates, held, _ = graphs._choose_candidates(graph, Sizes(8, 8, 5), torch.zeros(3, 9, 9), Randomness(0, CPU))
    listed = held.long().scatter_add(2, candidates, torch.ones_like(candidates))
    assert (listed[parents] == 1).all() and not listed.diagonal(dim1=1, dim2=2).any()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("prior", [{}, {"sparsity": "scale_free", "order": {"z0": 5.0}}])
def test_a_step_never_makes_the_host_wait_for_the_device(world, play, no_waiting, device, prior):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    plan = [([0], 100, 0), *(([j], 20, 8) for j in range(1, 12)), ([], 3000, 0)]
    data, device, settings = play(world(nodes=12, degree=3), plan), torch.device(device), PriorSettings(**prior)
    reading = read(ReadoutData(data, 0, device), "linear", None, settled=False)
    problem, random = Problem.of(data, reading, None, device), Randomness(0, device)
    learned = unmixing.LearnedUnmixing(problem.statistics, problem.found, 8, random)
    graph_prior = GraphPrior(check_prior(settings, data.names), settings, random)
    sampler = Sampler(problem.statistics, learned, graph_prior, problem.spread, None)
    for power in (0.01, 0.03, 0.1):
        sampler.step(sampler.plan(power))
    plan = sampler.plan()
    assert plan.moves.columns and plan.moves.shears and plan.sizes.parents > plan.sizes.candidates - 2
    with no_waiting(device.type):
        sampler.step(plan)
    with no_waiting(), pytest.raises(AssertionError):
        sampler.plan()


def test_offsets_integrate_out_as_generalised_least_squares():
    rng = np.random.default_rng(0)
    features, experiment = rng.standard_normal((12, 3)), np.repeat([0, 1, 2], [2, 4, 6])
    data = Dataset.of(features, np.full((12, 1), np.nan), experiment=experiment)
    moments = Moments.of(Rows.of(data, torch.tensor(features), None), torch.ones(12, 1).bool())
    covariance = np.eye(12) + 0.7 * (experiment[:, None] == experiment) + 1e7
    expected = features.T @ np.linalg.solve(covariance, features)
    assert moments.scatter(torch.tensor([0.7]).double())[0].numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_long_runs_and_scattered_rows_give_each_variable_its_own_moments(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([1, 3, 60, 5000], 12, p=[0.3, 0.2, 0.4, 0.1])
    kinds, experiment = (
        rng.integers(3, size=(12, 4)).repeat(lengths, 0),
        np.sort(rng.integers(5, size=12)).repeat(lengths),
    )
    features, weights = rng.standard_normal((len(kinds), 3)), rng.random(len(kinds))
    values = np.where(kinds == 1, 5 + rng.standard_normal(kinds.shape), np.nan)
    data = Dataset.of(features, values, targets=kinds > 0, experiment=experiment)
    statistics = Statistics.of(Rows.of(data, torch.tensor(features), torch.tensor(weights)))
    by_experiment = (experiment == np.unique(experiment)[:, None]) * weights
    for kind, moments in enumerate([statistics.free, statistics.known, statistics.unknown]):
        for j, chosen in enumerate(kind == kinds.T):
            value = values[:, j] - statistics.value_centre[j].item()
            columns = (np.column_stack([features, value]) if kind == 1 else features)[chosen]
            assert moments.products[j].numpy() == pytest.approx(columns.T * weights[chosen] @ columns, abs=1e-8)
            assert moments.sums[j].numpy() == pytest.approx(by_experiment[:, chosen] @ columns, abs=1e-8)
            assert moments.counts[j].numpy() == pytest.approx(by_experiment[:, chosen].sum(1), abs=1e-8)
