import math
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from biols.environments import EnvironmentSettings, check_environment
from biols.environments.sampling import random_experiments, random_experiments_with_latents
from biols.errors import InputError

SHAPES = {"identity": (10,), "rotation": (10,), "linear": (100,), "mlp": (100,), "chemistry": (50, 50, 1)}
SHAPES |= {"spectrometer": (100,), "discs": (32, 32, 3), "sprite": (48, 48, 3)}


@pytest.mark.parametrize("kind", SHAPES)
def test_each_kind_keeps_the_contract_and_its_seed_fixes_the_world(world, unset, kind):
    check_environment(world(kind=kind, nuisance=2, saturation=2, drift=1, offsets=1, feedback=0.5))
    x = world(kind=kind).query(unset(3), 5)
    assert x.shape == (3, *SHAPES[kind])
    assert np.array_equal(x, world(kind=kind).query(unset(3), 5))
    assert not np.array_equal(x, world(seed=1, kind=kind).query(unset(3), 5))


@pytest.mark.parametrize("kind", SHAPES)
def test_all_flaws_combine_and_keep_the_contract(world, kind):
    mechanism = {"confounder": 1, "confounder_count": 2, "confounder_size": 3, "feedback": 0.5, "bent_edges": 0.5}
    clamps = {"clamp_strength": (0.5, 0.9), "off_target": 0.5, "off_target_share": 0.3}
    plates = {"plate_drift": 1, "plate_offsets": 1, "plate_gain": 0.2, "failed_wells": 0.2, "tail_degrees": 3}
    gaps = {} if len(SHAPES[kind]) == 3 else {"missing_cells": 0.1, "detection_limit": 1}
    environment = world(kind=kind, nonlinearity=0.5, **mechanism, **clamps, **plates, **gaps)
    check_environment(environment)
    x, z = environment.observe(np.where(np.eye(10), 4.0, np.nan), 0)
    assert np.isfinite(z).all() and np.isfinite(x).all() == (not gaps)


@pytest.mark.parametrize("graph", ["erdos_renyi", "scale_free"])
def test_random_graphs_have_the_stated_density_and_hide_their_order(world, graph):
    truths = [world(seed, kind="identity", nodes=40, degree=2, graph=graph).truth for seed in range(40)]
    weights = np.array([truth.weights for truth in truths])
    edges = weights[weights != 0]
    assert len(edges) / 40 == pytest.approx(80, rel=0.06)
    assert 0.5 <= np.abs(edges).min() < 0.51 and 1.99 < np.abs(edges).max() <= 2
    assert (edges > 0).mean() == pytest.approx(0.5, abs=0.04)
    assert np.count_nonzero(np.triu(weights)) / len(edges) == pytest.approx(0.5, abs=0.04)
    assert all(truth.noise.min() >= 1 and truth.noise.max() <= math.e**2 for truth in truths)
    largest_degree = np.mean([(truth.adjacency.sum(0) + truth.adjacency.sum(1)).max() for truth in truths])
    assert (largest_degree > 12) == (graph == "scale_free")


def test_the_safe_range_follows_the_settings_and_not_the_draw(world):
    assert {world(seed, nodes=2).limits[0].high for seed in range(10)} == {20}
    assert world(noise=(0.1, 0.2)).limits[0].high == 0.6
    assert world(kind="chemistry").limits[0].low == -8
    assert world(safe_range=(0, 3)).limits[9].high == 3


def test_linear_readouts_and_actuators_have_the_stated_noise(world, unset):
    values = unset(4000)
    values[:, 3] = 5
    for kind in ("linear", "rotation"):
        environment = world(kind=kind)
        x, z = environment.observe(values, 0)
        assert (z[:, 3].mean(), z[:, 3].std()) == pytest.approx((5, 0.1), abs=0.01)
        assert (x - z @ environment.matrix).std() == pytest.approx(0.1, rel=0.02)
    np.testing.assert_allclose(environment.matrix @ environment.matrix.T, np.eye(10), atol=1e-12)


def test_blocks_of_one_experiment_do_not_repeat_their_noise(world, unset):
    z = world(kind="identity").query(unset(600), 0)
    assert len(np.unique(z[:, 0])) == 600


@pytest.mark.parametrize(("nodes", "area"), [(5, 100), (10, 100), (30, 36)])
def test_each_variable_lights_its_own_block(world, nodes, area):
    environment = world(kind="chemistry", nodes=nodes, readout_noise=0, actuator_noise=0)
    pictures = environment.query(np.where(np.eye(nodes), 4.0, -20.0), 0).reshape(nodes, -1)
    assert set(np.unique(pictures)) == {0, 255 * 0.75}
    assert ((pictures > 0).sum(1) == area).all()
    assert (pictures > 0).sum(0).max() == 1


def test_the_thesis_data_is_half_observational_with_values_per_row(world):
    data = random_experiments(world(nodes=5), sets=200, rows=10, deviation=2, seed=0)
    assert len(data) == 4000
    assert not data.targets[:2000].any()
    assert set(data.targets[2000:].sum(1)) == {1, 2, 3, 4}
    assert len(set(data.experiment)) == 201
    assert np.nanstd(data.values) == pytest.approx(2, rel=0.04)


@pytest.mark.parametrize("paired", [False, True])
def test_only_pairs_share_their_exogenous_noise(world, paired):
    environment = world(nodes=5)
    data, z = random_experiments_with_latents(environment, sets=4, rows=20, deviation=2, seed=0, paired=paired)
    before, after = np.split(z - z @ environment.truth.weights, 2)
    alone = ~data.targets[80:]
    assert np.allclose(before[alone], after[alone]) == paired
    assert not np.allclose(*np.split(data.x - z @ environment.matrix, 2))
    assert len(set(data.pair)) == (80 if paired else 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"noise": (2, 1)}, r"noise must be \[low, high\]"),
        ({"options": {"nodes": 3}}, "options is for plug-ins"),
        ({"kind": "rotation", "readout_size": 50}, "readout_size does not apply"),
        ({"network": "a.json", "degree": 2}, "degree does not apply"),
        ({"clamp_strength": (0.9, 0.5)}, r"clamp_strength must be \[low, high\]"),
        ({"clamp_strength": (0.5, 2)}, "a share above 0 and at most 1"),
        ({"confounder_count": 2}, "confounder_count has no effect while confounder is 0"),
        ({"kind": "chemistry", "missing_cells": 0.1}, "missing_cells is for vectors"),
        ({"address": "auto"}, "host:port"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        EnvironmentSettings(**keys)


def test_values_of_the_wrong_shape_are_refused(world, unset):
    with pytest.raises(InputError, match=r"shape \(rows, 10\), not \(3, 4\)"):
        world().query(unset(3, 4), 0)


def test_running_in_process_imports_nothing_heavy():
    script = """
import sys, numpy as np
from biols.environments import *
settings = EnvironmentSettings(host="local")
with host(make_environment(settings, seed=0), settings) as local:
    local.query(np.zeros((1, 10)), 0)
print(sorted({"ray", "torch", "pandas", "scipy", "cloudpickle", "psutil"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("kind", ["spectrometer", "discs", "sprite"])
def test_each_variable_of_a_scene_changes_it_in_its_own_way(world, kind):
    scene = world(kind=kind, nodes=6)
    middle = scene.truth.moments()[0] + np.arange(6) - 2.5
    changes = (scene.project(middle + 0.1 * np.eye(6)) - scene.project(middle[None])).reshape(6, -1)
    assert np.linalg.svd(changes / np.linalg.norm(changes, axis=1, keepdims=True)).S.min() > 0.1
