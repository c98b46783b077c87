"""The likelihood of the weights behind a trained readout, against autograd, enumeration and Monte Carlo."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from biols.inference.randomness import Randomness
from biols.inference.readouts.doubt.dense_fit import DenseFit
from biols.inference.readouts.doubt.evidence import WeightEvidence
from biols.inference.readouts.doubt.ordering import best_order
from biols.inference.readouts.doubt.testing import held_out, held_out_error, unlearned, untested_variance
from biols.inference.readouts.doubt.warp import fit_warp, scale_error
from biols.inference.readouts.neural.dense_scm import fit_mechanisms, free_scatters
from biols.interventions import Interventions

CHAIN = torch.tensor([[0, 0.9, 0], [0, 0, -0.8], [0, 0, 0]], dtype=torch.float64)


def rows_of(weights, rows, seed=0, *, levels=False):
    """Each row sets one variable, or none."""
    random, d = Randomness(seed, torch.device("cpu")), len(weights)
    is_set = (torch.arange(rows) % (d + 1))[:, None] == torch.arange(d)
    values = 2 * (random.normal(rows, d).sign() if levels else random.normal(rows, d))
    noise, z = random.normal(rows, d), torch.zeros(rows, d).double()
    for _ in range(d):
        z = values.where(is_set, z @ weights + noise)
    return z, Interventions(is_set.to(torch.int8), values * is_set, is_set), random


def test_the_dense_fits_derivatives_are_autograds():
    z, done, random = rows_of(CHAIN, 40)
    z = z + 0.1 * random.normal(40, 3)
    scm = DenseFit(z, done, torch.full((3,), 0.2).double())

    def log_density(z, parameters):
        weights, intercept, log_noise = parameters[:3], parameters[3], parameters[4]
        residuals = ((z - z @ weights - intercept) / log_noise.exp()).where(done.free, (z - done.value) / 0.2)
        volume = torch.logdet(torch.eye(3) - weights * done.free[:, None]).sum()
        return volume - (residuals.square() / 2 + log_noise * done.free).sum()

    at = z, torch.cat([scm.weights, scm.intercept[None], scm.noise.log()[None]])
    pull, score = torch.autograd.functional.jacobian(log_density, at)
    (own, cross), (_, information) = torch.autograd.functional.hessian(log_density, at)
    torch.testing.assert_close(scm.pull(), pull)
    torch.testing.assert_close(scm.row_precisions(), -own.diagonal(dim1=0, dim2=2).permute(2, 0, 1))
    torch.testing.assert_close(scm.cross(), -cross.flatten(2))
    ridge = {"atol": 0.1, "rtol": 0}
    torch.testing.assert_close(scm._derivatives(), (-information.reshape(15, 15), score.flatten()), **ridge)


def test_biases_and_a_factor_widen_the_gaussian_as_they_should():
    random = Randomness(0, torch.device("cpu"))
    root, biases, estimate = random.normal(4, 4), random.normal(4, 2), random.normal(4)
    curvature = root @ root.T
    evidence, covariance = WeightEvidence(curvature, curvature @ estimate, biases), 3 * torch.linalg.inv(curvature)
    found, slope, gain = evidence.tempered(3.0)
    torch.testing.assert_close(torch.linalg.inv(found), covariance + biases @ biases.T)
    torch.testing.assert_close(torch.linalg.solve(found, slope), estimate)
    wide, narrow = (stats.multivariate_normal(cov=c).logpdf(estimate) for c in (torch.linalg.inv(found), covariance))
    assert gain == pytest.approx(wide - narrow)
    marginal = evidence.without(torch.tensor([True, False, False, True]), 0.0)
    torch.testing.assert_close(torch.linalg.inv(marginal.curvature), torch.linalg.inv(curvature)[1:3, 1:3])
    torch.testing.assert_close(torch.linalg.solve(marginal.curvature, marginal.slope), estimate[1:3])


@pytest.mark.parametrize("seed", range(4))
def test_the_order_is_as_good_as_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    shuffle = rng.permutation(5)
    weights = np.triu(rng.uniform(0.5, 2, (5, 5)) * (rng.random((5, 5)) < 0.7), 1)[shuffle][:, shuffle]
    z, done, _ = rows_of(torch.tensor(weights), 600, seed)
    scatter = free_scatters(z, done.free)

    def level(order):
        return -float(fit_mechanisms(scatter, torch.as_tensor(order)).noise.log() @ done.free.sum(0).float())

    assert level(best_order(scatter, z, done)) > max(map(level, itertools.permutations(range(5)))) - 3


def test_a_warp_undoes_a_curve_that_would_pass_for_an_edge():
    z, done, random = rows_of(CHAIN, 3000)
    read = torch.stack([z[:, 0], 3 * torch.tanh(z[:, 1] / 3), z[:, 2]], dim=1) + 0.02 * random.normal(3000, 3)
    warp, evidence = fit_warp(read, done, torch.full((3,), 0.05).double(), random)
    assert (warp(read) - z).std(0).max() < 0.1 < (read - z).std(0).max()
    forward = torch.tensor([1, 2, 5])
    curvature, slope, _ = evidence.take(forward).tempered(1.0)
    torch.testing.assert_close(torch.linalg.solve(curvature, slope), CHAIN.flatten()[forward], atol=0.05, rtol=0)


def test_a_straight_readings_weights_have_the_stated_error_despite_its_noise():
    forward, surprises = torch.tensor([1, 2, 5]), []
    for seed in range(40):
        z, done, random = rows_of(CHAIN, 400, seed)
        noise = torch.full((3,), 0.04).double()
        _, evidence = fit_warp(z + 0.2 * random.normal(400, 3), done, 0 * noise, random, noise=noise)
        curvature, slope, _ = evidence.take(forward).tempered(1.0)
        miss = torch.linalg.solve(curvature, slope) - CHAIN.flatten()[forward]
        surprises.append(float(miss @ curvature @ miss) / 3)
    assert 0.6 < np.mean(surprises) < 1.4


def test_the_error_is_that_of_the_held_out_rows():
    z, done, random = rows_of(CHAIN, 4000)
    is_unseen, sizes = held_out(4000, z.device, 7), torch.tensor([0.1, 0.5, 3.0]).double()
    error = held_out_error(z + sizes * random.normal(4000, 3) * is_unseen[:, None], done, is_unseen)
    torch.testing.assert_close(error[1:], sizes[1:], rtol=0.2, atol=0)
    assert unlearned(error, done).tolist() == [False, False, True]


def test_what_no_set_value_tests_is_in_doubt():
    (spread, ranged, _), (few, two, _) = rows_of(CHAIN, 1000), rows_of(CHAIN, 1000, levels=True)
    assert (untested_variance(few, two) > 20 * untested_variance(spread, ranged)).all()
    error = torch.zeros(3).double()
    near, far = (scale_error(spread.where(ranged.known, factor * spread), ranged, error) for factor in (0.5, 5))
    assert near.max() < 0.01 and far.min() > 0.2
