"""The collapsed scores, against each other and against quadrature. ../model holds them to the Pyro model."""

import itertools
import math

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.infer import Trace_ELBO
from scipy import integrate, stats

from biols.inference.data.identification import chance_of_fit
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.mechanisms.nonlocal_prior import gain_with_dip, weight_moments
from biols.inference.mechanisms.scores import EdgeEvidence, Regression, Scores
from biols.inference.mechanisms.subsets import Subsets
from biols.inference.mechanisms.tables import ParentTable
from biols.inference.model.scm import IntervenedSCM, negative_elbo
from biols.inference.randomness import Randomness
from biols.interventions import Interventions
from biols.scm import SCM

RIDGE = torch.tensor([0.5, 2.0, 1.0, 3.0], dtype=torch.float64)


def rows(seed, n=14, d=4):
    rng = np.random.default_rng(seed)
    z = torch.tensor(rng.standard_normal((n, d)) @ rng.standard_normal((d, d)))
    return z, torch.tensor(rng.random((n, d)) < 0.75)


def scores_of(z, free, chains=1):
    """The latents are handed over as mixed features, with the unmixing that unmixes them."""
    scatter = torch.stack([z[mask].T.cov() * (mask.sum() - 1) for mask in free.T])
    mixing = torch.tensor(np.random.default_rng(0).standard_normal((4, 6)))
    unmixing, ridge = mixing.pinverse().expand(chains, -1, -1), RIDGE.expand(chains, -1)
    freedom, visible = free.sum(0).double() - 1, torch.ones(4, dtype=torch.bool)
    return Scores(mixing.T @ scatter @ mixing, unmixing, scatter, freedom, ridge, visible, torch.ones_like(ridge))


def test_graphs_that_observation_cannot_tell_apart_score_alike():
    z, _ = rows(0)
    scores = scores_of(z, torch.ones_like(z, dtype=torch.bool))

    def score(*edges):
        parents = torch.zeros(1, 4, 4, dtype=torch.bool)
        for source, child in edges:
            parents[0, child, source] = True
        return Regression(scores, parents).score().sum().item()

    assert score((0, 1), (1, 2)) == pytest.approx(score((2, 1), (1, 0)))
    assert score((0, 1), (1, 2)) != pytest.approx(score((0, 1), (2, 1)))


@pytest.mark.parametrize("seed", range(3))
def test_single_edge_gains_and_tables_agree_with_refitting(seed):
    scores = scores_of(*rows(seed))
    others = torch.tensor([[j for j in range(4) if j != child] for child in range(4)])[None]
    held = torch.zeros(1, 4, 4, dtype=torch.bool).scatter(2, others[..., 2:], True)
    log_odds = torch.tensor(np.random.default_rng(seed).standard_normal((1, 4, 4)))
    table = ParentTable(scores, Subsets(held), others[..., :2], log_odds, dip_width=torch.tensor([[[1e-9]]]))
    subsets = [held | ((table.bits & subset) != 0) for subset in range(4)]
    refitted = torch.stack([Regression(scores, parents).score() + (log_odds * parents).sum(-1) for parents in subsets])
    refitted = refitted - refitted.amax(0)
    assert torch.allclose(table.scores.double(), refitted, atol=1e-5)
    assert torch.allclose(table.summed()[3].double(), refitted.logsumexp(0), atol=1e-5)

    gains = Regression(scores, held).edges().gain
    for child, source in itertools.permutations(range(4), 2):
        present, absent = held.clone(), held.clone()
        present[0, child, source], absent[0, child, source] = True, False
        difference = Regression(scores, present).score() - Regression(scores, absent).score()
        assert gains[0, child, source].item() == pytest.approx(difference[0, child].item(), abs=1e-5)


@pytest.mark.parametrize(("beta", "variance"), [(0.0, 1.0), (0.02, 1e-3), (0.3, 0.04), (-2.0, 0.01)])
def test_the_dip_agrees_with_quadrature(beta, variance):
    def moment(power, mean, spread):
        def integrand(b):
            return b**power * stats.norm.pdf(b, mean, spread) * -math.expm1(-(b**2) / (2 * 0.2**2))

        return integrate.quad(integrand, mean - 10 * spread, mean + 10 * spread)[0]

    terms = [torch.tensor([[[term]]], dtype=torch.float64) for term in (0.0, beta, variance, 1.0)]
    evidence, width = EdgeEvidence(*terms), torch.tensor(0.2, dtype=torch.float64)
    estimate, error = weight_moments(evidence, width)
    mass, first, second = (moment(power, beta, variance**0.5) for power in range(3))
    assert gain_with_dip(evidence, width).item() == pytest.approx(math.log(mass / moment(0, 0.0, 1.0)), abs=1e-6)
    assert estimate.item() == pytest.approx(beta)
    assert error.item() == pytest.approx((second - 2 * beta * first) / mass + beta**2, rel=1e-5)


def test_drawn_weights_have_the_conjugate_moments():
    z, free = rows(1, n=60)
    scores = scores_of(z, free, chains=20_000)
    parents = torch.ones(4, 4, dtype=torch.bool).tril(-1).expand(20_000, -1, -1)
    weights, noise = Regression(scores, parents).draw(Randomness(0, torch.device("cpu")))
    scatter = z[free[:, 3]].T.cov() * (free[:, 3].sum() - 1)
    inverse = torch.linalg.inv(scatter[:3, :3] + RIDGE[:3].diag())
    assert torch.allclose(weights[:, 3, :3].mean(0), inverse @ scatter[:3, 3], atol=0.01)
    assert torch.allclose(weights[:, 3, :3].var(0), noise[:, 3].square().mean() * inverse.diagonal(), rtol=0.05)


def test_the_models_latents_match_ancestral_sampling():
    weights = np.array([[0, 0, -1.5], [2.0, 0, 0.5], [0, 0, 0]])
    scm = SCM(("a", "b", "c"), weights, np.array([1.0, 2.0, 0.5]), np.array([1.0, -1.0, 3.0]))
    values = np.tile([4.0, np.nan, np.nan], (40_000, 1))
    values[::2, 0] = np.nan
    expected = scm.sample(values, np.random.default_rng(0))
    mechanisms = Mechanisms(*(torch.tensor(part) for part in (scm.weights, scm.intercept, scm.noise)))
    with poutine.seed(rng_seed=0):
        done = Interventions.of(values).map(torch.from_numpy)
        drawn = IntervenedSCM(mechanisms, done, torch.full((3,), 1e-6)).sample().numpy()
    assert drawn.mean(0) == pytest.approx(expected.mean(0), abs=0.1)
    assert np.cov(drawn.T) == pytest.approx(np.cov(expected.T), rel=0.05, abs=0.1)


@pytest.mark.parametrize("regressors", [1, 7, 100, 576])
def test_the_chance_of_a_fit_is_the_f_tests(regressors):
    rng = np.random.default_rng(0)
    unexplained, freedom = rng.uniform(0, 0.5, 200), np.round(10 ** rng.uniform(0, 4, 200))
    expected = stats.f(regressors, freedom).sf((1 / unexplained - 1) * freedom / regressors)
    found = chance_of_fit(torch.tensor(unexplained), torch.tensor(freedom), regressors)
    assert found.numpy() == pytest.approx(expected, rel=1e-6, abs=1e-100)


def test_the_elbo_and_its_gradient_are_pyros():
    x, mean = torch.tensor([0.3, 1.2]), torch.tensor([0.5, -1.0], requires_grad=True)

    def model():
        with poutine.scale(scale=3.0):
            pyro.sample("x", Normal(pyro.sample("z", Normal(0 * x, 2.0).to_event(1)), 0.7).to_event(1), obs=x)

    def guide():
        pyro.sample("z", Normal(mean, mean.exp()).to_event(1))

    ours, theirs = (poutine.seed(loss, 0)(model, guide) for loss in (negative_elbo, Trace_ELBO().differentiable_loss))
    assert ours.item() == pytest.approx(theirs.item())
    assert torch.allclose(torch.autograd.grad(ours, mean)[0], torch.autograd.grad(theirs, mean)[0])
