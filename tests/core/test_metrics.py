import itertools

import numpy as np
import pytest

from biols import metrics


def random_dag(rng, d=6):
    rank = rng.permutation(d)
    return (rng.random((d, d)) < 0.5) & (rank[:, None] < rank)


def test_each_reversal_addition_and_removal_costs_one():
    truth = np.array([[0, 1, 0], [0, 0, 1], [0, 0, 0]])
    assert metrics.shd(truth, truth) == 0
    assert metrics.shd(truth.T, truth) == 2
    assert metrics.shd(np.array([[0, 0, 1], [1, 0, 0], [0, 0, 0]]), truth) == 3


@pytest.mark.parametrize("seed", range(5))
def test_expected_shd_is_the_mean_over_graphs(seed):
    rng = np.random.default_rng(seed)
    truth, graphs = random_dag(rng), [random_dag(rng) for _ in range(30)]
    expected = np.mean([metrics.shd(graph, truth) for graph in graphs])
    assert metrics.expected_shd(np.mean(graphs, axis=0), truth) == pytest.approx(expected)


STATES = [np.array([[0, forward], [backward, 0]]) for forward in (0, 1) for backward in (0, 1)]


def test_a_pair_with_a_loop_is_right_or_wrong_as_a_whole():
    for found, truth in itertools.product(STATES, STATES):
        assert metrics.expected_shd(found, truth) == metrics.shd(found, truth) == (found is not truth)


@pytest.mark.parametrize("truth", STATES)
def test_expected_shd_is_exact_for_a_pair_that_is_surely_joined(truth):
    graphs = [STATES[1]] * 1 + [STATES[2]] * 2 + [STATES[3]] * 7
    expected = np.mean([metrics.shd(graph, truth) for graph in graphs])
    assert metrics.expected_shd(np.mean(graphs, axis=0), truth) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_ranking_scores_match_their_definitions_with_ties(seed):
    rng = np.random.default_rng(seed)
    truth, probabilities = random_dag(rng), rng.integers(0, 4, (6, 6)) / 3
    edges, others = probabilities[truth], probabilities[~truth & ~np.eye(6, dtype=bool)]
    wins = (edges[:, None] > others).mean() + (edges[:, None] == others).mean() / 2
    precision = [(edges >= cut).sum() / ((edges >= cut).sum() + (others >= cut).sum()) for cut in edges]
    assert metrics.auroc(probabilities, truth) == pytest.approx(wins)
    assert metrics.auprc(probabilities, truth) == pytest.approx(np.mean(precision))


def test_ranking_scores_are_undefined_without_an_edge_or_a_gap():
    assert np.isnan(metrics.auroc(np.ones((2, 2)), STATES[3]))
    assert np.isnan(metrics.auroc(np.ones((3, 3)), np.zeros((3, 3))))
    assert np.isnan(metrics.auprc(np.ones((3, 3)), np.zeros((3, 3))))


def test_weight_error_is_a_mean_over_ordered_pairs():
    assert metrics.weight_mse(np.array([[9, 1], [0, 9]]), np.array([[0, 3], [0, 0]])) == 2


def test_mcc_ignores_order_sign_and_scale_and_gives_nothing_for_an_unknown_latent():
    z = np.random.default_rng(0).standard_normal((500, 4))
    estimate = 5 - 3 * z[:, ::-1]
    assert metrics.mcc(estimate, z) == pytest.approx(1)
    estimate[:, 0], estimate[:, 1] = np.nan, 2
    assert metrics.mcc(estimate, z) == pytest.approx(0.5)
