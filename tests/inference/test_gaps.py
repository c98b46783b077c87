"""The draws and the means of gaps, against answers that are worked out another way."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from biols.inference.gaps import completed, fill
from biols.inference.gaps.departures import Departures, log_evidence
from biols.inference.gaps.orders import improved_order
from biols.inference.gaps.truncated import draw_excess, excess_moments, slice_angles
from biols.inference.randomness import Randomness
from biols.interventions import Interventions

WEIGHTS = np.array([[0, 0, 0, 0], [0, 0, 0, 0.9], [1.0, -0.8, 0, 0], [0, 0, 0, 0]])
"""2 -> 0, and 2 -> 1 -> 3."""
CPU = torch.device("cpu")


def system(rows=400, hidden_cause=0.0, seed=0):
    """An experiment that sets nothing, and one for each variable."""
    rng, experiment = np.random.default_rng(seed), np.repeat(np.arange(5), rows)
    values = np.where(experiment[:, None] == np.arange(1, 5), rng.uniform(-4, 4, (5 * rows, 4)), np.nan)
    noise = rng.normal(size=values.shape) + hidden_cause * rng.normal(size=(5 * rows, 1)) * [0, 0, 1, 1]
    z = noise
    for _ in range(4):
        z = np.where(np.isnan(values), noise + z @ WEIGHTS, values)
    return z, values, experiment


def holed(x, kind):
    if kind == "missing":
        return np.where(np.random.default_rng(1).random(x.shape) < 0.2, np.nan, x)
    low, high = np.quantile(x, [0.15, 0.95], axis=0)
    return np.where(x < low, -np.inf, np.where(x > high, np.inf, x))


def with_draws(x, values, experiment, direct, seed=0):
    done, columns = Interventions.of(values).map(torch.tensor), list(range(values.shape[1])) if direct else None
    found = completed(torch.tensor(x), done, torch.tensor(experiment), columns=columns, seed=seed)
    assert found.x.isfinite().all() and (found.x.numpy() == x)[np.isfinite(x)].all()
    assert (found.weights > 0).all() and (found.weights <= 1).all()
    return found.x.numpy(), found.weights.numpy()


def sensors(z, count, noise=0.05):
    rng = np.random.default_rng(2)
    mixing = np.linalg.qr(rng.normal(size=(count, 4)))[0].T * count**0.5 / 2
    return z @ mixing + noise * rng.normal(size=(len(z), count))


@pytest.mark.parametrize("cut", [-3.0, 0.5, 8.0, 50.0])
def test_a_truncated_gaussian(cut):
    truth, cuts = stats.truncnorm(cut, np.inf), torch.full((5000,), cut, dtype=torch.float64)
    assert stats.kstest(cut + draw_excess(cuts, Randomness(0, CPU)).numpy(), truth.cdf).pvalue > 0.01
    np.testing.assert_allclose([part[0] for part in excess_moments(cuts)], [truth.mean() - cut, truth.var()], rtol=0.01)


def test_slice_steps_reach_a_gaussian_that_is_cut_off_sharply():
    random, rows = Randomness(0, CPU), torch.arange(4000)
    u = torch.full((4000,), 4.0, dtype=torch.float64)
    for _ in range(30):
        other = random.normal(4000)
        angle = slice_angles(*(1000 * (1.5 - point) for point in (0 * u, u, other)), rows, 4000, random)
        u = u * angle.cos() + other * angle.sin()
    assert stats.kstest(u, stats.truncnorm(1.5, np.inf).cdf).pvalue > 0.01


def test_the_evidence_for_departures_is_a_product_of_student_predictions():
    rng, k, strengths = np.random.default_rng(0), 2, np.array([0.5, 3.0, 2.0, 4.0])
    design, residuals = np.c_[np.ones(9), rng.normal(size=(9, 2))], rng.normal(1, 2, (9, k))
    gram, slopes, scale, freedom, expected = np.diag(strengths[:3]), np.zeros((3, k)), 4 * np.eye(k), 4 + k + 1, 0
    for row, residual in zip(design, residuals, strict=True):
        gain, miss = np.linalg.solve(gram, row), residual - row @ slopes
        spread, tails = 1 + row @ gain, freedom - k + 1
        expected += stats.multivariate_t(shape=scale * spread / tails, df=tails).logpdf(miss)
        slopes, scale = slopes + np.outer(gain, miss) / spread, scale + np.outer(miss, miss) / spread
        gram, freedom = gram + np.outer(row, row), freedom + 1
    both = torch.tensor(np.c_[design, residuals])
    scatters = (both.T @ both)[None]
    assert float(log_evidence(scatters, torch.tensor(strengths)[None], k)) == pytest.approx(expected)

    drawn = Departures.draw(scatters.expand(20_000, -1, -1), torch.tensor(strengths), k, Randomness(0, CPU))
    np.testing.assert_allclose((drawn.root @ drawn.root.mT).mean(0), freedom * np.linalg.inv(scale), atol=0.01)
    np.testing.assert_allclose(drawn.slopes.mean(0), slopes, atol=0.02)
    covariance = np.kron(np.linalg.inv(gram), scale / (freedom - k - 1))
    np.testing.assert_allclose(drawn.slopes.flatten(1).T.cov(), covariance, atol=0.02)


@pytest.mark.parametrize("start", [[0, 1, 2, 3], [3, 1, 0, 2]])
def test_the_order_is_the_likeliest_of_all(start):
    z, values, _ = system(rows=30)
    free = [z[np.isnan(column)] - z[np.isnan(column)].mean(0) for column in values.T]

    def cost(order):
        fits = (np.linalg.qr(free[child][:, order[: place + 1]])[1][-1, -1] for place, child in enumerate(order))
        return sum(len(free[child]) * np.log(abs(fit)) for child, fit in zip(order, fits, strict=True))

    scatters, rows = torch.tensor(np.stack([part.T @ part for part in free])), torch.tensor(list(map(len, free)))
    order = improved_order(scatters, rows, improved_order(scatters, rows, start))
    assert cost(order) == pytest.approx(min(cost(list(order)) for order in itertools.permutations(range(4))))


def test_a_draw_follows_the_true_conditional_under_each_intervention():
    z, values, experiment = system()
    x = z.copy()
    x[::4, 2] = np.nan
    drawn, _ = with_draws(x, values, experiment, direct=True)
    for label in range(5):
        rows = np.isnan(x[:, 2]) & (experiment == label)
        is_free = np.isnan(values[rows][0])
        if not is_free[2]:
            np.testing.assert_allclose(drawn[rows, 2], values[rows, 2], atol=0.01)
            continue
        to_children = WEIGHTS[2] * is_free
        precision = 1 + to_children @ to_children
        scores = (drawn[rows, 2] - z[rows] @ to_children / precision) * precision**0.5
        assert stats.kstest(scores, "norm").pvalue > 0.001


@pytest.mark.parametrize("kind", ["missing", "censored"])
@pytest.mark.parametrize("count", [None, 4, 20], ids=["direct", "square", "redundant"])
def test_each_experiment_keeps_its_moments_even_with_a_hidden_cause(count, kind):
    z, values, experiment = system(hidden_cause=1.5)
    whole = z if count is None else sensors(z, count)
    drawn, weights = with_draws(holed(whole, kind), values, experiment, direct=count is None)
    found = drawn @ np.linalg.lstsq(whole, z)[0]
    for label in range(5):
        ours, theirs = (np.cov(part[experiment == label].T) for part in (found, z))
        size = np.sqrt(np.outer(theirs.diagonal(), theirs.diagonal()))
        assert np.abs((ours - theirs) / size).max() < 0.25
        assert np.ptp(weights[experiment == label]) == 0
    assert weights.min() > 0.95 if count == 20 else weights.max() < 0.9


@pytest.mark.parametrize("direct", [True, False])
def test_strays_move_neither_the_limit_nor_the_model(direct):
    z, values, experiment = system(rows=100)
    whole = z if direct else sensors(z, 20)
    x = holed(whole, "censored")
    is_below, is_above, limit = np.isneginf(x), np.isposinf(x), np.where(np.isfinite(x), x, np.inf).min(0)
    strays = np.flatnonzero(np.isfinite(x).all(1))[:3]
    x[strays[0]], x[strays[1], 1], x[strays[2], 0] = 9999, -999, -12
    drawn, _ = with_draws(x, values, experiment, direct)
    assert (drawn <= limit + 0.1)[is_below].all()
    assert np.sqrt(np.square(drawn - whole)[is_below | is_above].mean()) < (0.8 if direct else 0.2)


def test_a_variable_that_is_seldom_measured_lowers_every_weight():
    z, values, experiment = system(rows=60)
    z[experiment == 1, 3] = np.nan
    weights = with_draws(z, values, experiment, direct=True)[1]
    assert weights[experiment == 1].max() < weights[experiment != 1].min()
    z[experiment > 0, 3] = np.nan
    assert with_draws(z, values, experiment, direct=True)[1].mean() < 0.25


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("rows", [1, 3, 18, 100])
def test_few_rows_and_empty_columns(rows, direct):
    z, values, experiment = (part[:: 100 // rows][:rows] for part in system(rows=20))
    x = holed(np.c_[z, sensors(z, 8)], "missing")
    x[:, 1], x[:, 5] = np.nan, -np.inf
    drawn, _ = with_draws(x, values, experiment, direct)
    assert not np.ptp(drawn[:, [1, 5]], axis=0).any()
    np.testing.assert_array_equal(drawn, with_draws(x, values, experiment, direct)[0])


def test_rows_outside_the_fitted_sample_are_drawn_too(monkeypatch):
    monkeypatch.setattr("biols.inference.gaps.completion.FITTED_ROWS", 150)
    z, values, experiment = system(rows=100)
    whole = sensors(z, 600)
    x = holed(whole, "censored") + holed(np.zeros_like(whole), "missing")
    assert np.std((with_draws(x, values, experiment, direct=False)[0] - whole)[~np.isfinite(x)]) < 0.09


@pytest.mark.parametrize("noise", [0.0, 0.4])
def test_fill_is_the_mean_of_draws_that_agree_with_the_row(noise):
    rng = np.random.default_rng(0)
    mean, loadings = rng.normal(size=4), rng.normal(size=(4, 4))
    covariance = loadings.T @ loadings + noise**2 * np.eye(4)
    low, high = mean - 0.5, mean + 1
    x = np.array(
        [low, high, [np.nan, *high[1:]], [low[0], np.nan, np.nan, -np.inf], [high[0], np.inf, -np.inf, np.nan]]
    )
    found = fill(*map(torch.tensor, (x, mean, loadings, np.full(4, noise)))).numpy()
    np.testing.assert_array_equal(found[:2], x[:2])
    for row, filled in zip(x[2:], found[2:], strict=True):
        seen = np.isfinite(row)
        draws = rng.multivariate_normal(mean, covariance, 400_000)
        draws += (row - draws)[:, seen] @ np.linalg.solve(covariance[seen][:, seen], covariance[seen])
        agrees = ((draws < low) | ~np.isneginf(row)).all(1) & ((draws > high) | ~np.isposinf(row)).all(1)
        np.testing.assert_allclose(filled, draws[agrees].mean(0), atol=0.03)
