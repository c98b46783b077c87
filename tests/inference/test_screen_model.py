"""The screen model against known truths and independent answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from biols.acquisition.gains.screening import ScreenGain
from biols.acquisition.search.snapping import Snapping
from biols.dataset import Dataset
from biols.design import DesignSpace, Limits
from biols.inference import fit
from biols.inference.screens.regression import Measurements

KNOCK = Limits(1, 1, action="knock")


def knocks(targets, x, columns=None):
    names = [f"v{index}" for index in range(targets.shape[1])]
    return replace(Dataset.of(x, np.where(targets, 1.0, np.nan), names=names, columns=columns), action="knock")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_regression_is_least_squares(form):
    rng = np.random.default_rng(0)
    targets, x = rng.random((200, 3)) < 0.3, rng.normal(size=(200, 6))
    estimates = Measurements(knocks(targets, form(x))).regress(sparse.csr_array(targets * 1.0))
    design = np.c_[np.ones(200), targets]
    np.testing.assert_allclose(estimates.coefficients, np.linalg.lstsq(design, x)[0], atol=0.005)
    np.testing.assert_allclose(estimates.covariance, np.linalg.inv(design.T @ design), atol=1e-4)


@pytest.mark.parametrize("seed", range(2))
def test_responses_beat_mean_differences_and_their_intervals_cover(seed):
    rng, targets = np.random.default_rng(seed), np.eye(21, dtype=bool)[np.arange(630) % 21, :20]
    truth = rng.normal(0, 0.3, (20, 2)) @ rng.normal(size=(2, 100)) + rng.normal(0, 0.08, (20, 100))
    x = targets @ truth + rng.normal(size=(630, 100))
    mean, low, high = fit(knocks(targets, x), seed=seed).responses()
    plain = targets.T @ x / 30 - x[~targets.any(1)].mean(0)
    assert np.mean((mean - truth) ** 2) < 0.3 * np.mean((plain - truth) ** 2)
    assert 0.82 < np.mean((low < truth) & (truth < high)) < 0.97


def test_genes_that_vary_together_get_no_edge_from_labels_that_mean_nothing():
    rng, targets = np.random.default_rng(0), np.eye(9, dtype=bool)[np.arange(900) % 9, :8]
    x = rng.normal(size=(900, 1)) + 0.5 * rng.normal(size=(900, 8))
    data = knocks(targets, x, [f"v{index}" for index in range(8)])
    probabilities, prior = (fit(rows).edge_probabilities() for rows in (data, data.take(slice(0))))
    assert probabilities.max() < 0.6 and probabilities.mean() == pytest.approx(prior.mean(), abs=0.05)


def test_the_forecast_noise_is_that_of_the_regression_with_the_new_rows():
    rng, targets = np.random.default_rng(0), np.array([[1, 1, 0], [0, 0, 1], [0, 0, 0]] * 40, dtype=bool)
    posterior = fit(knocks(targets, rng.normal(size=(120, 10))))
    space = DesignSpace(posterior.names, (KNOCK,) * 3, 2, 50)
    wanted = torch.tensor([[True, False, True]])
    designs = Snapping(space, torch.device("cpu")).designs(wanted, wanted.double(), 0 * wanted.double())
    gain = ScreenGain(posterior, space, designs.take(slice(0)))
    responses, row = posterior.screen.responses, wanted[0].double()
    added = 50 / responses.scatter[wanted[0]].max().clamp(min=1) * row.outer(row)
    expected = torch.linalg.inv(torch.eye(3) + responses.information + added).diagonal()
    torch.testing.assert_close(gain._noise_after(designs)[0], expected)
