import numpy as np
import pytest
import torch
from scipy.special import exp1

from biols.inference.engines.variational.adabelief import AdaBelief
from biols.inference.engines.variational.ancestral import sample_ancestrally
from biols.inference.engines.variational.horseshoe import Horseshoe
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.model.scm import IntervenedSCM
from biols.inference.randomness import seeded
from biols.interventions import Interventions


@pytest.mark.parametrize("scale", [0.002, 1.0])
def test_the_horseshoe_matches_the_exponential_integral(scale):
    ratio = np.array([0.01, -0.3, 1.0, 5.0, -30.0])
    exact = ratio**2 / 2 + np.log(exp1(ratio**2 / 2) / np.sqrt(2 * np.pi**3) / scale)
    horseshoe = Horseshoe(torch.tensor(scale, dtype=torch.float64))
    np.testing.assert_allclose(horseshoe.log_prob(torch.tensor(scale * ratio)), exact, atol=1e-3)
    far = torch.tensor([3.0, 6.0], dtype=torch.float64) * 1000 * scale
    assert horseshoe.log_prob(far).diff().exp().item() == pytest.approx(1 / 4, rel=1e-3)


def test_adabelief_follows_the_papers_recursion():
    parameter, expected, mean, variance = torch.tensor([1.0, -2.0], dtype=torch.float64), np.array([1.0, -2.0]), 0, 0
    optimiser = AdaBelief([parameter], [0.05])
    for step in range(1, 40):
        optimiser.step([parameter**3])
        gradient = expected**3
        mean = 0.9 * mean + 0.1 * gradient
        variance = 0.999 * variance + 0.001 * (gradient - mean) ** 2 + 1e-8
        expected = expected - 0.05 * mean / (1 - 0.9**step) / (np.sqrt(variance / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(parameter, expected, rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_ancestral_sampling_equals_solving_each_rows_mutated_matrix(seed):
    rng, p, n, d = np.random.default_rng(seed), 3, 7, 6
    position = torch.tensor(rng.random((p, d)).argsort(1))
    forward = position[:, :, None] < position[:, None, :]
    weights = (torch.tensor(rng.normal(size=(p, d, d))) * forward).requires_grad_()
    noise = torch.tensor(rng.uniform(1, 2, (p, d)), requires_grad=True)
    values = torch.tensor(np.where(rng.random((1, n, d)) < 0.3, rng.normal(size=(n, d)), np.nan))
    done = Interventions.of(values.numpy()).map(torch.from_numpy)
    scm = IntervenedSCM(Mechanisms(weights, torch.zeros_like(noise), noise), done, torch.zeros(d))
    with seeded(seed, values.device):
        z = sample_ancestrally(scm, position.argsort(1))
    with seeded(seed, values.device):
        exogenous = torch.where(values.isnan(), noise[:, None] * torch.randn_like(scm.base), values.nan_to_num())
    mutated = weights[:, None] * values.isnan()[:, :, None, :]
    expected = (exogenous[:, :, None] @ torch.linalg.inv(torch.eye(d) - mutated))[:, :, 0]
    torch.testing.assert_close(z, expected)
    probe = torch.tensor(rng.normal(size=z.shape))
    torch.testing.assert_close(*(torch.autograd.grad((each * probe).sum(), (weights, noise)) for each in (z, expected)))
