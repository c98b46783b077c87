"""The Gaussian process's closed forms, against dense algebra and autograd."""

import pytest
import torch

from biols.inference.randomness import Randomness
from biols.inference.readouts.kernel.decoder import Kernel, KernelDecoder
from biols.inference.readouts.kernel.process import Process
from biols.inference.readouts.kernel.stretching import PIECES, stretched, unstretched

ROWS, LATENTS, CODES = 20, 2, 3


@pytest.fixture
def random():
    return Randomness(0, torch.device("cpu"))


def process_of(random):
    z, codes, logs = random.normal(ROWS, LATENTS), random.normal(ROWS, CODES), (random.normal(2, 2), random.normal(3))
    roots = random.normal(2, CODES, CODES)
    signal, noise = roots @ roots.mT + 0.1 * torch.eye(CODES)
    process = Process(codes, z, Kernel.of(z, z, *logs))
    process.assume(signal, noise)
    return process, logs, signal, noise


def covariance_of(z, logs, signal, noise):
    """Of the flattened codes, with a wide prior on the linear map."""
    identity, linear = torch.eye(CODES).double(), 1e6 * (z @ z.T + 1)
    parts = (Kernel.of(z, z, *logs).matrix(), signal), (torch.eye(ROWS).double(), noise), (linear, identity)
    return sum(torch.kron(rows.contiguous(), codes.contiguous()) for rows, codes in parts)


def test_the_slopes_are_those_of_the_marginal_likelihood(random):
    process, logs, signal, noise = process_of(random)

    def log_likelihood(z, *logs):
        covariance = covariance_of(z, logs, signal, noise)
        flat = process.codes.flatten()
        return -(flat @ torch.linalg.solve(covariance, flat) + torch.logdet(covariance)) / 2

    pull, along = process.derivatives(torch.zeros(ROWS, LATENTS, LATENTS).double())
    expected = torch.autograd.functional.jacobian(log_likelihood, (process.z, *logs))
    torch.testing.assert_close((pull, *process.kernel.gradients(along)), expected, atol=1e-3, rtol=1e-3)


def test_a_rows_residual_is_that_of_a_fit_without_it(random):
    process, logs, signal, noise = process_of(random)
    covariance, flat = covariance_of(process.z, logs, signal, noise), process.codes.flatten()
    predicted = covariance[:CODES, CODES:] @ torch.linalg.solve(covariance[CODES:, CODES:], flat[CODES:])
    expected = (flat[:CODES] - predicted) @ process.axes
    torch.testing.assert_close(process.residuals[0] / process.own[0], expected, atol=1e-3, rtol=1e-3)


def test_the_whole_curvature_agrees_with_its_products(random):
    process, steps = process_of(random)[0], random.normal(ROWS, LATENTS)
    lower = process.curvature().view(ROWS * LATENTS, -1).tril()
    torch.testing.assert_close((lower + lower.tril(-1).T) @ steps.flatten(), process.curvature_times(steps).flatten())


def test_the_kernels_bends_and_the_decoders_jacobian_are_autograds(random):
    decoder, z, along = KernelDecoder(LATENTS, 5, CODES), random.normal(4, LATENTS), random.normal(4, LATENTS, 5)
    for tensor in decoder.buffers():
        tensor.copy_(random.normal(*tensor.shape))
    decoder.whitener = decoder.whitener.double()
    expected = torch.autograd.functional.jacobian(lambda z: (decoder(z) @ decoder.whitener).sum(0), z)
    torch.testing.assert_close(decoder.jacobian(z), expected.permute(1, 2, 0))
    expected = torch.autograd.functional.jacobian(lambda z: (decoder._kernel(z).slopes() * along).sum(), z)
    torch.testing.assert_close(decoder._kernel(z).bends(along), expected)


def test_stretching_can_be_undone(random):
    u, log_slopes = 4 * random.normal(200, 3), random.normal(3, PIECES)
    torch.testing.assert_close(unstretched(stretched(u, log_slopes), log_slopes), u)
    torch.testing.assert_close(stretched(u, 0 * log_slopes), u)
