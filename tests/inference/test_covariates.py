import numpy as np
import pytest
import torch

from biols.inference.data.covariates import without_effects
from biols.interventions import Interventions

ROWS = 600


@pytest.fixture
def rows():
    """A readout that follows a dose in half of the rows, and a covariate that goes with that dose."""
    rng = np.random.default_rng(0)
    values = np.where(np.arange(ROWS) % 2, rng.uniform(0, 4, ROWS), np.nan)[:, None]
    dose = np.nan_to_num(values)
    clean = dose * rng.normal(size=12) + 0.1 * rng.normal(size=(ROWS, 12))
    covariates = np.c_[dose + rng.normal(size=(ROWS, 1)), np.arange(ROWS) < 12]
    return clean, covariates, values, (covariates - covariates.mean(0)) @ (rng.normal(size=(2, 12)) * [[1], [20]])


def adjust(x, covariates, values):
    return without_effects(
        torch.tensor(x), torch.tensor(covariates), Interventions.of(values).map(torch.tensor)
    ).numpy()


def test_it_agrees_with_a_joint_regression(rows):
    clean, covariates, values, effects = rows
    centred = covariates - covariates.mean(0)
    design = np.c_[centred, np.ones(ROWS), np.nan_to_num(values), np.isnan(values)]
    expected = clean + effects - centred @ np.linalg.lstsq(design, clean + effects)[0][:2]
    np.testing.assert_allclose(adjust(clean + effects, covariates, values), expected, atol=0.01)


def test_strays_and_collinear_covariates_do_no_harm(rows):
    clean, covariates, values, effects = rows
    x = clean + effects
    covariates = np.c_[covariates, 2 * covariates[:, 0], np.nan_to_num(values), np.ones(ROWS)]
    x[-1], x[-2, 3], values[-3], covariates[-4, 0] = 9999, -999, 51, 9999
    assert np.std((adjust(x, covariates, values) - clean)[:-4], axis=0).max() < 0.03


def test_a_covariate_that_does_nothing_changes_little(rows):
    clean, _, values, _ = rows
    levels = np.random.default_rng(1).integers(40, size=(ROWS, 1)) == np.arange(1, 40)
    assert np.std(adjust(clean, levels, values) - clean) < 0.01  # least squares would move it by 0.025


def test_pictures_keep_their_dtype(rows):
    clean, covariates, values, effects = rows
    pictures = (30_000 + 100 * (clean + effects)).round().astype(np.uint16).reshape(ROWS, 3, 4, 1)
    found = adjust(pictures, covariates, values)
    assert (found.dtype, found.shape) == (pictures.dtype, pictures.shape)
    assert np.std((found.reshape(ROWS, 12) - 30_000.0) / 100 - clean) < 0.03


def test_a_covariate_that_acts_through_a_variable_is_not_taken_out_where_that_is_set(rows):
    _, covariates, values, _ = rows
    rng, covariate = np.random.default_rng(2), covariates[:, :1] - np.nan_to_num(values)
    loadings, is_set = rng.normal(size=12), ~np.isnan(values[:, 0])
    z = np.where(np.isnan(values), 2 * covariate + rng.normal(size=(ROWS, 1)), values)
    read = (
        adjust(z * loadings + 0.01 * rng.normal(size=(ROWS, 12)), covariate, values) @ loadings / (loadings @ loadings)
    )
    assert np.abs(read - values[:, 0])[is_set].max() < 0.05
    assert abs(np.corrcoef(read[~is_set], covariate[~is_set, 0])[0, 1]) < 0.05
