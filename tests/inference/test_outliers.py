"""Stray rows, mistyped values and columns that measure nothing."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats

from biols.dataset import Dataset
from biols.environments.sampling import random_experiments
from biols.inference import fit
from biols.inference.outliers.groups import group_medians
from biols.inference.outliers.mixture import log_student, outlier_probabilities
from biols.metrics import expected_shd


@pytest.fixture
def plates(world, play):
    def make(seed=0, **settings):
        environment = world(seed, nodes=5, degree=1.4, noise=(0.6, 1.4), weights=(0.4, 1.1), **settings)
        data = play(environment, [([], 40, 0), *(([j], 40, 3) for j in range(5))], seed)
        return data, lambda posterior: expected_shd(posterior.edge_probabilities(), environment.truth.adjacency)

    return make


def slipped(data, slip):
    x, values = data.x.copy(), data.values.copy()
    rows = {"well": [7], "cell": [90], "missing": [3, 50, 51, 170], "typo": [], "sign": []}[slip]
    if slip == "well":
        x[rows] = 9999
    elif rows:
        x[rows, 2] = x[:, 2].mean() + 30 * x[:, 2].std() if slip == "cell" else -999
    else:
        rows = [80 + np.abs(values[80:120, 1]).argmax()]
        values[rows, 1] *= 10 if slip == "typo" else -1
    return dataclasses.replace(data, x=x, values=values), rows


@pytest.mark.parametrize("kind", ["linear", "rotation", "identity"])
@pytest.mark.parametrize("slip", ["well", "cell", "missing", "typo", "sign"])
def test_a_slip_is_named_and_changes_nothing(plates, kind, slip):
    data, errors = plates(kind=kind)
    bad, rows = slipped(data, slip)
    clean, posterior = fit(data), fit(bad)
    assert not clean.findings and list(posterior.left_out) == rows
    assert [finding.subject for finding in posterior.findings] == [f"{row // 40}, row {row % 40}" for row in rows]
    assert errors(posterior) < errors(clean) + 0.25
    assert all(verdict.scale_known for verdict in posterior.verdicts)


@pytest.mark.parametrize(("kind", "stray"), [("mlp", 9999), ("chemistry", 255)])
def test_a_neural_readout_is_not_trained_on_slips(world, kind, stray):
    environment = world(1, kind=kind, nodes=3, readout_size=24)
    data = random_experiments(environment, sets=6, rows=40, deviation=2, seed=0)
    x, values = data.x.copy(), data.values.copy()
    row, variable = np.argwhere(np.abs(values) > 2)[3]
    x[5], values[row, variable] = stray, 10 * values[row, variable]
    posterior = fit(dataclasses.replace(data, x=x, values=values))
    assert posterior.left_out == (5, row)
    assert expected_shd(posterior.edge_probabilities(), environment.truth.adjacency) < 0.5


@pytest.mark.parametrize("jitter", [0, 0.03])
def test_a_column_that_only_tells_experiments_apart_is_left_out(plates, jitter):
    (data, errors), rng = plates(), np.random.default_rng(0)
    bath = 37 + rng.standard_normal(6).repeat(40) + jitter * rng.standard_normal(240)
    posterior = fit(dataclasses.replace(data, x=np.column_stack([data.x, bath])))
    assert [(finding.kind, finding.subject) for finding in posterior.findings] == [("column left out", "x[100]")]
    assert errors(posterior) < errors(fit(data)) + 0.1


def test_a_steady_sensor_of_a_variable_that_was_held_far_away_is_kept(plates):
    data, errors = plates()
    held = np.where(np.isnan(data.values[:, 0]), 0.0, 50.0) + np.random.default_rng(0).standard_normal(240)
    posterior = fit(dataclasses.replace(data, x=np.column_stack([data.x, held])))
    assert not posterior.findings and errors(posterior) < errors(fit(data)) + 0.1


def test_zeros_under_which_a_variable_varies_mean_left_alone(plates):
    data, errors = plates()
    zeros = dataclasses.replace(data, values=np.nan_to_num(data.values), targets=np.ones_like(data.targets))
    posterior = fit(zeros)
    assert {finding.subject for finding in posterior.findings if "left alone" in finding.detail} == set(data.names)
    assert errors(posterior) < errors(fit(data)) + 0.1
    too_few = fit(zeros.take(slice(35, 45)))
    assert any('0 was typed for "left alone"' in check.message and not check.passed for check in too_few.checks)


@pytest.mark.parametrize("kind", ["linear", "identity"])
def test_the_habit_of_typing_zeros_decides_for_variables_that_cannot_show_it(world, play, kind):
    """One is set to a single value, one in too few rows and one never, and the readings are noisy."""
    environment = world(kind=kind, nodes=5, noise=(0.6, 1.4), actuator_noise=0.4)
    data = play(environment, [([], 60, 0), ([0], 60, 3), ([1], 60, 3), ([3], 5, 3)])
    held = np.where(np.arange(5) == 2, np.full((60, 1), 3.0), np.nan)
    data = Dataset.concatenate([data, Dataset.of(environment.query(held, 1), held, columns=data.columns)])
    zeros = dataclasses.replace(data, values=np.nan_to_num(data.values), targets=np.ones_like(data.targets))
    assert fit(zeros).clamped_rows.tolist() == [60, 60, 60, 5, 0]


def test_a_real_zero_stays_a_clamp(world, play):
    environment = world(nodes=4)
    plan = [([j], 40, deviation) for j in range(4) for deviation in (0, 5)]
    posterior = fit(play(environment, plan))
    assert not posterior.findings and all(check.passed for check in posterior.checks)


def test_a_row_that_an_earlier_fit_left_out_comes_back_once_it_is_corrected(plates):
    data, _ = plates()
    assert fit(data, previous=fit(slipped(data, "typo")[0])).left_out == ()


@pytest.mark.parametrize("tails", [3, 1e6])
def test_noise_is_told_from_outliers_whatever_its_tails(tails):
    residuals = torch.tensor(np.random.default_rng(0).standard_t(tails, (2000, 4)))
    residuals[:5, 1] = 300
    ones = torch.ones(4, dtype=torch.float64)
    found = outlier_probabilities(residuals, 3 * ones, ones) > 0.5
    assert found[:5, 1].all() and found.sum() <= 7


def test_the_densities_and_medians_agree_with_scipy_and_numpy():
    rng = np.random.default_rng(0)
    r, group = rng.standard_normal((60, 2)), rng.integers(0, 3, 60)
    found = log_student(torch.tensor(r**2), *torch.tensor([4.0, 5.0], dtype=torch.float64))
    assert found.numpy() == pytest.approx(stats.t.logpdf(r, 5, scale=2))
    r[::7, 0] = np.nan
    expected = np.array([np.nanquantile(r[group == each], 0.5, axis=0, method="higher") for each in group])
    assert group_medians(torch.tensor(r), torch.tensor(group)).numpy() == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["linear", "identity"])
def test_a_typo_is_found_after_many_sound_rows(world, play, kind):
    environment = world(kind=kind, nodes=3)
    sound, more = play(environment, [([j], 400, 3) for j in range(3)]), play(environment, [([0], 20, 3)], seed=1)
    first, values = fit(sound), more.values.copy()
    assert first.warm_start.sound_rows > 1000
    values[5, 0] = 510.0
    posterior = fit(Dataset.concatenate([sound, dataclasses.replace(more, values=values)]), previous=first)
    assert posterior.left_out == (len(sound) + 5,) and all(check.passed for check in posterior.checks)
