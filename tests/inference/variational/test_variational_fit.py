from pathlib import Path

import numpy as np
import pytest
import torch

from biols.acquisition.registry import BUILTINS
from biols.agent import Campaign
from biols.dataset import Dataset
from biols.environments.sampling import random_experiments
from biols.errors import InputError
from biols.inference import Posterior, fit
from biols.inference.engines.variational.adabelief import AdaBelief
from biols.metrics import shd
from biols.settings import PosteriorSettings, PriorSettings

REFERENCE = Path(__file__).parents[4] / "shared/data/reference/linear_d5_er1_seed0.npz"
NAMES = ("a", "b", "c")


def variational(data, prior=None, earlier=None, seed=0, **settings):
    posterior = PosteriorSettings(kind="variational", variational=settings)
    return fit(data, settings=posterior, prior=PriorSettings(**prior or {}), earlier=earlier, seed=seed)


def observed(rows, link=lambda a: 1.5 * a, seed=0):
    """a -> b, and c apart; b is set in a third of the rows."""
    rng = np.random.default_rng(seed)
    z, values = rng.normal(size=(rows, 3)), np.full((rows, 3), np.nan)
    z[:, 1] += 40 + link(z[:, 0])
    z[: rows // 3, 1] = values[: rows // 3, 1] = rng.normal(40, 2, rows // 3)
    return Dataset.of(z, values, names=NAMES, columns=NAMES)


@pytest.mark.skipif(not REFERENCE.exists(), reason="the thesis author's data is not here")
def test_the_order_is_learned_on_the_authors_data():
    data, truth = np.load(REFERENCE), np.load(REFERENCE.with_suffix(".truth.npz"))
    posterior = variational(Dataset.of(data["x"], data["values"]))
    assert shd(posterior.edge_probabilities() > 0.5, truth["weights"]) <= 1


def test_algorithm_4_finds_the_graph_predicts_and_admits_its_lost_noise(world):
    environment = world(nodes=3, degree=0.4, noise=(1, 1.5), readout_size=12)
    truth, data = environment.truth, random_experiments(environment, sets=20, rows=50, deviation=3, seed=0)
    posterior = variational(data, {"fixed_order": [truth.names[i] for i in truth.order]}, steps=500, draws=2)
    assert 0 < truth.adjacency.sum() < 3
    np.testing.assert_array_equal(posterior.edge_probabilities() > 0.5, truth.adjacency)
    np.testing.assert_allclose(posterior.mean_weights(), truth.weights, atol=0.25)
    assert posterior.weights[posterior.weights != 0].abs().min() > 0.3
    assert [check.passed for check in posterior.checks] == [False]

    values = np.full((400, 3), np.nan)
    values[:, truth.order[0]] = 2.5
    real = environment.query(values, 1).mean(0)
    assert np.linalg.norm(posterior.predict(values).mean(0) - real) < 0.25 * np.linalg.norm(real)

    restored = Posterior.from_bytes(posterior.to_bytes())
    assert restored.to_bytes() == posterior.to_bytes()
    np.testing.assert_array_equal(restored.predict(values), posterior.predict(values))
    x, z = environment.observe(values, 2)
    np.testing.assert_allclose(restored.latents(x), z, atol=0.2)


@pytest.mark.parametrize(
    ("settings", "prior"),
    [({"method": "dpm_dag"}, {}), ({"method": "dp_dag"}, {}), ({"method": "algorithm4"}, {"fixed_order": NAMES})],
)
def test_observed_variables_get_their_least_squares_fit(settings, prior):
    data = observed(900)
    posterior = variational(data, prior, steps=300, **settings)
    assert set(posterior.graph().edges) == {("a", "b")}
    slope, intercept = np.polyfit(data.x[300:, 0], data.x[300:, 1], 1)
    assert posterior.edges.weight_mean[0, 1].item() == pytest.approx(slope, abs=0.02)
    assert posterior.edges.weight_deviation[0, 1].item() == pytest.approx(600**-0.5, rel=0.3)
    assert posterior.intercept[:, 1].median().item() == pytest.approx(intercept, abs=0.05)
    np.testing.assert_allclose(posterior.scale, 1, atol=0.1)


def test_mlp_mechanisms_find_an_edge_without_correlation():
    posterior = variational(observed(900, link=lambda a: 2 * np.abs(a)), mechanisms="mlp", steps=400)
    assert set(posterior.graph().edges) == {("a", "b")}


def test_priors_and_an_earlier_posterior_decide_what_the_data_cannot():
    few = observed(900).take(np.arange(2))
    stated = variational(few, {"edges": [{"source": "c", "target": "b", "probability": 0.9}]}, steps=400)
    assert stated.edge_probabilities()[2, 1] == pytest.approx(0.9, abs=0.06)

    earlier = variational(observed(900, seed=1), steps=300)
    later = variational(few, earlier=Posterior.from_bytes(earlier.to_bytes()), steps=300)
    np.testing.assert_allclose(later.edge_probabilities()[:, 1], earlier.edge_probabilities()[:, 1], atol=0.08)
    assert later.edge_probabilities()[0, 1] > 0.9


def test_a_fit_depends_on_its_seed_and_leaves_the_global_generator_alone(world):
    data = random_experiments(world(nodes=3, readout_size=6), sets=6, rows=20, deviation=2, seed=0)
    state = torch.get_rng_state()
    first, again, other = (variational(data, latents="sampled", steps=3, seed=seed).to_bytes() for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_an_epoch_in_lots_has_the_gradient_of_a_whole_one(monkeypatch):
    """Every variable is set, so the decoder's gradient involves no draw."""
    rng, gradients = np.random.default_rng(0), []
    data = Dataset.of(rng.normal(size=(100, 5)), rng.normal(size=(100, 3)), names=NAMES)
    monkeypatch.setattr(AdaBelief, "step", lambda self, found, pace: gradients.append(found))
    for rows_at_once in (100, 30):
        monkeypatch.setattr("biols.inference.engines.variational.training.NUMBERS_AT_ONCE", rows_at_once * 2 * 64)
        variational(data, {"fixed_order": NAMES}, schedule="thesis", steps=1, draws=2)
    whole, lots = ([part for part in found if part.dtype == torch.float32] for found in gradients)
    assert len(whole) == 11
    torch.testing.assert_close(lots, whole, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"latents": "sampled"}, {"mechanisms": "mlp"}])
@pytest.mark.parametrize("x", [np.ones((12, 4)), np.arange(4.0)[None], np.arange(48).reshape(12, 4) % 7])
def test_data_that_says_little_gives_finite_numbers(x, settings):
    targets = np.zeros((len(x), 3), dtype=bool)
    targets[::2, 0] = True
    posterior = variational(Dataset.of(x, np.full(targets.shape, np.nan), targets=targets), steps=3, **settings)
    assert all(value.isfinite().all() for value in vars(posterior).values() if isinstance(value, torch.Tensor))


@pytest.mark.parametrize(
    ("settings", "prior", "message"),
    [
        ({"method": "algorithm4"}, {"fixed_order": ("a", "b")}, "every variable in prior.fixed_order"),
        (
            {"method": "algorithm4"},
            {"fixed_order": NAMES, "edges": [{"source": "a", "target": "b", "probability": 0.5}]},
            "no place for prior.edges",
        ),
        ({"method": "dp_dag"}, {"order": {"a": 2}}, "no place for prior.order"),
        ({"mechanisms": "mlp", "latents": "sampled"}, {}, "mechanisms"),
        ({}, {"sparsity": "scale_free"}, "prior.sparsity"),
    ],
)
def test_a_prior_that_the_method_would_ignore_is_refused_before_any_data(settings, prior, message):
    with pytest.raises(InputError, match=message):
        variational(Dataset.empty(NAMES), prior, **settings)


@pytest.mark.parametrize("prior", [{}, {"fixed_order": ["z0", "z1", "z2"]}], ids=["dpm_dag", "algorithm4"])
@pytest.mark.parametrize("kind", BUILTINS)
def test_the_closed_loop_runs_with_every_acquisition(tmp_path, kind, prior):
    config = {
        "rounds": 3,
        "environment": {"nodes": 3, "host": "local", "readout_size": 6},
        "design": {"max_targets": 2, "samples": 20},
        "acquisition": {
            "kind": kind,
            "options": {"reach": {"values": {"z2": 3}}, "effect": {"target": "z2"}}.get(kind, {}),
        },
        "posterior": {"kind": "variational", "variational": {"steps": 4}},
        "prior": prior,
        "tracking": {"enabled": False},
    }
    campaign = Campaign.create(tmp_path, config, outputs=False)
    campaign.run()
    assert [row["samples"] for row in campaign.rounds] == [20, 40, 60]
    assert all(np.isfinite(row["eshd"]) for row in campaign.rounds)
    assert campaign.posterior.readout.kind == ("decoder" if prior else "linear")
