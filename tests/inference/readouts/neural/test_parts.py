"""The maths of the neural readouts, each against an independent answer."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from biols.dataset import evenly
from biols.environments.sampling import random_experiments
from biols.inference.algebra import affine
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.model.scm import IntervenedSCM
from biols.inference.randomness import Randomness
from biols.inference.readouts.neural.censoring import Censored
from biols.inference.readouts.neural.compression import Compression, ConvolutionalCompression
from biols.inference.readouts.neural.decoder import Decoder
from biols.inference.readouts.neural.dense_scm import causal_order, fit_mechanisms, free_scatters
from biols.inference.readouts.neural.inversion import invert
from biols.inference.readouts.neural.regression import least_squares
from biols.inference.readouts.neural.saturation import find_limits
from biols.inference.readouts.neural.soap import Soap
from biols.inference.readouts.neural.supervision import Supervision, nothing_done
from biols.interventions import Interventions

CPU = torch.device("cpu")
NAN = torch.nan


@pytest.fixture(params=range(3))
def random(request):
    return Randomness(request.param, CPU)


def set_to(values):
    return Interventions.of(np.asarray(values)).map(torch.from_numpy)


def network(random, width=24, codes=12):
    decoder = Decoder(3, width, codes)
    decoder.randomise(random)
    decoder.last.mul_(10)
    decoder.whitener.add_(0.1 * random.normal(codes, codes))
    return decoder


def chain(random, rows=3000):
    """2 -> 0 -> 1, with each variable set in a quarter of the rows."""
    is_free = torch.arange(rows)[:, None] % 4 != torch.arange(3)
    z = random.normal(rows, 3).float() * torch.where(is_free, 1.0, 3.0)
    z[:, 0] += is_free[:, 0] * (1.5 * z[:, 2] + 2)
    z[:, 1] -= is_free[:, 1] * 0.8 * z[:, 0]
    return z, is_free


def test_the_jacobian_is_autograds(random):
    decoder, z = network(random), random.normal(6, 3).float()
    expected = torch.autograd.functional.jacobian(lambda rows: (decoder(rows) @ decoder.whitener).sum(0), z)
    torch.testing.assert_close(decoder.jacobian(z), expected.permute(1, 2, 0), atol=1e-4, rtol=1e-4)


def test_a_decoder_absorbs_a_change_of_axes(random):
    decoder, z, change = network(random), random.normal(20, 3).float(), random.normal(4, 3).float()
    expected = decoder(affine(z, change))
    decoder.absorb(change)
    torch.testing.assert_close(decoder(z), expected, atol=1e-4, rtol=1e-4)


def test_inversion_is_exact_for_a_straight_decoder(random):
    decoder, weights = network(random, width=0), torch.tensor([[0, 0.7, 0], [0, 0, -1.2], [0, 0, 0]])
    mechanisms = Mechanisms(weights, torch.zeros(3), torch.tensor([1.0, 0.5, 2.0]))
    codes = decoder(random.normal(1, 3).float()) + random.normal(1, 12).float()
    prior = IntervenedSCM(mechanisms, nothing_done(torch.zeros(1, 3)), 1.0)
    first = invert(decoder, codes, torch.zeros(1, 3), lambda rows: prior, 1)

    mixing = np.linalg.inv(np.eye(3) - weights.numpy()) * mechanisms.noise.numpy()[:, None]
    loadings = (decoder.last[:-1] @ decoder.whitener).numpy() / float(first.noisiness.sqrt())
    seen = ((codes - decoder.last[-1]) @ decoder.whitener).numpy() / float(first.noisiness.sqrt())
    covariance = np.linalg.inv(np.linalg.inv(mixing.T @ mixing) + loadings @ loadings.T)
    np.testing.assert_allclose(first.mode, seen @ loadings.T @ covariance, atol=2e-3)
    np.testing.assert_allclose(first.root[0] @ first.root[0].T, covariance, atol=2e-3)


def test_inversion_follows_a_curved_decoder(random):
    decoder, z = network(random, width=64, codes=60), random.normal(200, 3).float()
    decoder.whitener.mul_(100)
    vague, unset = Mechanisms(torch.zeros(3, 3), torch.zeros(3), torch.full((3,), 10.0)), nothing_done(z)
    start = z + 0.5 * random.normal(200, 3).float()
    found = invert(decoder, decoder(z), start, lambda rows: IntervenedSCM(vague, unset[rows], 1.0), 16)
    assert ((found.mode - z).abs().amax(1) < 1e-3).sum() >= 190  # a few rows stop at a kink


def test_the_dense_scm_is_least_squares_in_the_likeliest_order(random):
    z, is_free = chain(random)

    def regress(child, parents):
        rows = z[is_free[:, child]].numpy().astype(float)
        slopes, squares, *_ = np.linalg.lstsq(np.c_[rows[:, parents], np.ones(len(rows))], rows[:, child])
        return slopes, len(rows) * np.log(squares[0])

    orders = map(list, itertools.permutations(range(3)))
    best = min(orders, key=lambda order: sum(regress(j, order[:place])[1] for place, j in enumerate(order)))
    scatter = free_scatters(z, is_free)
    assert causal_order(scatter).tolist() == best == [2, 0, 1]
    weights, intercept, noise = fit_mechanisms(scatter)
    np.testing.assert_allclose([*weights[[2, 0], 1], intercept[1]], regress(1, [2, 0])[0], atol=1e-3)
    np.testing.assert_allclose(noise, 1, atol=0.06)


def test_the_causal_order_puts_parents_first_in_larger_graphs(world):
    backwards = edges = 0
    for seed in range(20):
        environment = world(seed, kind="identity", nodes=12, degree=2)
        data = random_experiments(environment, sets=30, rows=60, deviation=2, seed=seed)
        place = causal_order(free_scatters(torch.tensor(data.x), torch.tensor(~data.targets))).argsort().numpy()
        backwards += (environment.truth.adjacency & (place[:, None] > place)).sum()
        edges += environment.truth.adjacency.sum()
    assert backwards <= 0.03 * edges


def test_a_saturated_latent_follows_its_truncated_gaussian(random):
    mechanisms = Mechanisms(torch.tensor([[0, 2.0], [0, 0]]), torch.tensor([0, 1.0]), torch.tensor([1, 1.5]))
    z = torch.tensor([[1.0, 4.1]]).repeat(4000, 1)
    censored = Censored(z, torch.full((2,), -4.0), torch.full((2,), 4.0), nothing_done(z))
    exact = stats.truncnorm((4 - 3) / 1.5, np.inf, loc=3, scale=1.5)
    censored.sweep(mechanisms, random)
    assert stats.kstest(censored.z[:, 1], exact.cdf).pvalue > 1e-3
    np.testing.assert_allclose(censored.expected(mechanisms)[0], [1, exact.mean()], rtol=1e-5)


def test_imputing_undoes_the_bias_of_clipping(random):
    z, is_free = chain(random)
    limit = torch.tensor([3.0, torch.inf, torch.inf])
    clipped = z.clamp(-limit, limit)
    censored = Censored(clipped, 0.01 - limit, limit - 0.01, set_to(z.where(~is_free, NAN)))
    censored.impute(40, random)
    order = causal_order(free_scatters(censored.z, is_free))
    weights = fit_mechanisms(free_scatters(censored.z, is_free), order).weights
    assert abs(fit_mechanisms(free_scatters(clipped, is_free), order).weights[2, 1]) > 0.2
    np.testing.assert_allclose(weights, [[0, -0.8, 0], [0, 0, 0], [1.5, 0, 0]], atol=0.08)


def test_a_limit_is_found_only_where_readings_pile_up(random):
    z = 3 * random.normal(2000, 2)
    z[:, 0].clamp_(max=4)
    low, high = find_limits(z + 0.05 * random.normal(2000, 2), torch.ones(2000, 2, dtype=bool), torch.tensor(0.05))
    assert float(high[0]) == pytest.approx(4, abs=0.03)
    assert high[1].isinf() and low.isinf().all()


def test_least_squares_is_numpys_and_bears_a_repeated_column(random):
    inputs, outputs = random.normal(50, 3) + 2, random.normal(50, 2)
    expected = np.linalg.lstsq(np.c_[inputs, np.ones(50)], outputs)[0]
    np.testing.assert_allclose(least_squares(inputs, outputs), expected, atol=1e-4)
    twice = least_squares(inputs[:, [0, 0, 1, 2]], outputs)
    np.testing.assert_allclose(twice, np.r_[expected[:1] / 2, expected[:1] / 2, expected[1:]], atol=1e-4)


def test_soap_solves_badly_conditioned_least_squares(random):
    rotation = torch.linalg.qr(random.normal(6, 6)).Q
    inputs, answer = (random.normal(100, 6) * torch.logspace(-2, 0, 6)) @ rotation, random.normal(6, 4)
    soap = Soap(torch.zeros_like(answer))
    for step in range(200):
        soap.step(inputs.T @ inputs @ (soap.matrix - answer), 0.2 * (1 - step / 200), 0.0)
    torch.testing.assert_close(soap.matrix, answer, atol=0.02, rtol=0)


def test_compression_keeps_columns_of_any_scale_and_offset(random):
    x = random.normal(300, 3) @ random.normal(3, 9) * torch.logspace(-6, 2, 9) + 1e6
    x = torch.cat([x, x[:, :2], torch.ones(300, 1)], dim=1)
    compression = Compression([12], 5)
    compression.fit(x, torch.arange(300))
    assert ((compression.expand(compression.compress(x)) - x).abs() <= 1e-3 * x.std(0)).all()


@pytest.mark.parametrize("shape", [(5, 7, 1), (13, 25, 3), (1, 40, 2), (97, 64, 4)])
def test_compression_keeps_pictures_of_any_shape(shape):
    random = Randomness(0, CPU)
    down, across, colour = (random.uniform(3, side).cumsum(1) / side for side in shape)
    x = 128 + 20 * torch.einsum("nk,kh,kw,kc->nhwc", random.normal(60, 3), down, across, colour)
    compression = ConvolutionalCompression(list(shape), 8)
    compression.fit(x.to(torch.uint8), torch.arange(60))
    assert (compression.expand(compression.compress(x.to(torch.uint8))) - x).abs().mean() < 1


def test_an_even_sample_is_not_in_step_with_a_repeating_layout():
    sample = evenly(torch.arange(4000), 1000)
    assert len(sample.unique()) == 1000
    assert (sample % 4).bincount().min() > 200


def test_a_knock_out_names_a_latent_only_where_its_rivals_vary():
    values = np.full((90, 5), np.nan)
    values[:60, 0], values[:30, 1], values[:60, 2], values[:3, 3] = 0, 0, np.arange(60), np.arange(3)
    supervision = Supervision.of(set_to(values))
    assert supervision.usable.tolist() == [True, False, True, False, False]
    assert supervision.ranged.tolist() == [False, False, True, False, False]
