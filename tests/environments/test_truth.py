"""What the simulator calls true is found again from its rows alone."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from biols.agent.loop.scoring import Scorer
from biols.environments.truth import failed_rows, reading_noise, true_adjacency, true_findings, true_weights


def subjects(environment, kind):
    found = true_findings(environment)
    assert {known for known, _ in found} == {kind}
    return {subject for _, subject in found}


def named(matrix, joint):
    return {f"z{first}{joint}z{second}" for first, second in np.argwhere(matrix)}


def direct_effects(environment, level=1.0):
    """`[source, target]`: what setting the source to `level`, not 0, does while all but the target are held at 0."""
    d = len(environment.names)
    held = np.where(np.eye(d), np.nan, 0.0)
    before = np.diag(environment.query(held, 0))
    return np.array([np.diag(environment.query(held + level * step, 0)) - before for step in np.eye(d)])


@pytest.mark.parametrize("kind", ["identity", "linear", "chemistry"])
def test_a_flawless_world_has_no_finding(world, kind):
    environment = world(kind=kind)
    assert true_findings(environment) == set()
    assert np.array_equal(true_adjacency(environment), environment.truth.adjacency)


def test_a_loop_adds_its_reverse_edge(world):
    environment = world(kind="identity", feedback=0.5, actuator_noise=0)
    effects = direct_effects(environment)
    edges = np.abs(effects) > 1e-9
    np.testing.assert_allclose(true_weights(environment), effects, atol=1e-9)
    assert np.array_equal(true_adjacency(environment), edges)
    assert subjects(environment, "feedback loop") == named(np.triu(edges & edges.T), ", ")


def test_hidden_causes_name_the_pairs_whose_noise_is_correlated(world, unset):
    environment = world(kind="identity", confounder=1, confounder_count=3, confounder_size=3)
    z = environment.query(unset(5000), 0)
    correlation = np.corrcoef((z - z @ environment.truth.weights).T)
    assert subjects(environment, "hidden cause") == named(np.triu(np.abs(correlation) > 0.1, 1), ", ")


def test_only_some_clamps_are_off_target(world):
    environment = world(kind="identity", off_target=0.5, off_target_share=0.3, actuator_noise=0)
    extra = direct_effects(environment) - environment.truth.weights
    assert extra[np.abs(extra) > 1e-9] == pytest.approx([0.5] * 3)
    assert subjects(environment, "off-target effect") == named(np.abs(extra) > 1e-9, " -> ")


@pytest.mark.parametrize(("keys", "share"), [({"bent_edges": 0.5}, 0.5), ({"nonlinearity": 0.5}, 1)])
def test_bent_edges_are_those_without_one_slope(world, keys, share):
    environment = world(kind="identity", degree=2, actuator_noise=0, **keys)
    bent = np.abs(direct_effects(environment, 9) / 9 + direct_effects(environment, -1)) > 1e-9
    assert bent.sum() == round(share * environment.truth.adjacency.sum())
    assert subjects(environment, "bent edge") == named(bent, " -> ")


def test_the_reading_noise_is_that_of_least_squares(world, unset):
    environment = world(readout_size=12, readout_noise=3)
    x, z = environment.observe(unset(5000), 0)
    errors = (x @ np.linalg.pinv(environment.matrix) - z).std(axis=0) / environment.truth.noise
    np.testing.assert_allclose(reading_noise(environment), errors, rtol=0.05)
    noisy = subjects(environment, "noisy reading")
    assert 0 < len(noisy) < 10 and noisy == {f"z{index}" for index in np.flatnonzero(errors > 0.2)}


@pytest.mark.parametrize(
    ("keys", "kind", "expected"),
    [
        ({"clamp_strength": 0.9}, "leaky clamp", {"z0", "z1"}),
        ({"drift": 1}, "drift", {"experiments"}),
        ({"plate_drift": 1}, "drift", {"experiments"}),
        ({"offsets": 1}, "plate offsets", {"experiments"}),
        ({"plate_offsets": 1}, "plate offsets", {"experiments"}),
        ({"plate_gain": 0.1}, "plate gain", {"experiments"}),
        ({"tail_degrees": 3}, "heavy tails", {"rows"}),
    ],
)
def test_a_flaw_of_the_whole_world_is_a_finding(world, keys, kind, expected):
    assert subjects(world(nodes=2, **keys), kind) == expected


def test_the_failed_rows_are_those_that_differ(world, unset):
    failing = world(failed_wells=0.1)
    differs = (failing.query(unset(600), 4) != world().query(unset(600), 4)).any(axis=1)
    assert np.array_equal(failed_rows(failing, 600, 4), differs)


def test_a_campaign_is_scored_on_both_edges_of_a_loop_and_on_sound_wells(world, monkeypatch):
    environment = world(kind="identity", feedback=0.5, failed_wells=0.2, actuator_noise=0)

    def scores(weights):
        answers = {"edge_probabilities": lambda: 1.0 * (np.abs(weights) > 1e-9), "mean_weights": lambda: weights}
        return Scorer(environment, seed=0)(
            SimpleNamespace(readout="identity", screen=None, latents=lambda x: x, **answers)
        )

    cyclic = direct_effects(world(kind="identity", feedback=0.5, actuator_noise=0))
    assert scores(cyclic) == pytest.approx({"eshd": 0, "auroc": 1, "auprc": 1, "weight_mse": 0, "mcc": 1})
    acyclic = scores(environment.truth.weights)
    assert acyclic["eshd"] == 1 and acyclic["auroc"] < 1 and acyclic["auprc"] < 1
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert scores(environment.truth.weights) == acyclic | {"auroc": None, "auprc": None}
