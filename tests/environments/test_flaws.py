"""Each flaw is measured in the rows, against what its setting promises."""

import numpy as np
import pytest
from scipy import stats


def residuals(environment, values, seed=0, **keywords):
    z = environment.observe(values, seed, **keywords)[1]
    return (z - z @ environment.truth.weights) / environment.truth.noise


def test_flaws_leave_the_world_as_it_was(world):
    clean, flawed = world(), world(confounder=1, feedback=0.5, drift=1, nuisance=2, saturation=1)
    assert np.array_equal(clean.truth.weights, flawed.truth.weights)
    assert np.array_equal(clean.matrix, flawed.matrix)


def test_a_confounder_correlates_two_unjoined_variables(world, unset):
    environment = world(kind="identity", confounder=1)
    pair = list(environment.mechanism.confounded)
    expected = np.eye(10)
    expected[np.ix_(pair, pair)] += 1
    np.testing.assert_allclose(np.cov(residuals(environment, unset(20_000)).T), expected, atol=0.06)
    assert not environment.truth.adjacency[np.ix_(pair, pair)].any()


def test_a_partial_clamp_keeps_part_of_the_natural_value(world, unset):
    environment = world(kind="identity", clamp_strength=0.75, actuator_noise=0)
    values = unset(5)
    natural = environment.query(values, 0)
    values[:, 2] = 8
    np.testing.assert_allclose(environment.query(values, 0)[:, 2], 6 + natural[:, 2] / 4)


def test_an_off_target_clamp_pushes_one_other_variable(world, unset):
    environment = world(kind="identity", off_target=0.5, actuator_noise=0)
    values = unset(5)
    values[:, 2] = 8
    push = (residuals(environment, values) - residuals(environment, unset(5))) * environment.truth.noise
    expected = 4 * np.eye(10)[environment.mechanism.bystander[2]]
    assert expected[2] == 0
    np.testing.assert_allclose(np.delete(push - expected, 2, axis=1), 0, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_feedback_gives_the_equilibrium_of_the_cyclic_model(world, unset, seed):
    clean, looped = world(seed, kind="identity", degree=3), world(seed, kind="identity", degree=3, feedback=-0.9)
    source, target = looped.mechanism.loop
    cyclic = looped.truth.weights.copy()
    cyclic[target, source] = -0.9 / cyclic[source, target]
    exogenous = residuals(clean, unset(5)) * clean.truth.noise
    np.testing.assert_allclose(looped.query(unset(5), 0), exogenous @ np.linalg.inv(np.eye(10) - cyclic), atol=1e-7)


def test_drift_follows_the_rows_run_before(world, unset):
    clean, drifting = (world(kind="identity", nodes=200, drift=drift) for drift in (0, 2))
    shift = residuals(drifting, unset(501, 200), start=500) - residuals(clean, unset(501, 200))
    np.testing.assert_allclose(shift, np.arange(500, 1001)[:, None] / 1000 * shift[-1], atol=1e-9)
    assert shift[-1].std() == pytest.approx(2, rel=0.15)


def test_an_offset_is_shared_by_all_blocks_of_one_experiment_only(world, unset):
    clean, shifted = (world(kind="identity", offsets=offsets) for offsets in (0, 0.5))
    shifts = np.array([residuals(shifted, unset(300), s) - residuals(clean, unset(300), s) for s in range(50)])
    assert shifts.std(axis=1).max() < 1e-9
    assert shifts[:, 0].std(axis=0).mean() == pytest.approx(0.5, rel=0.1)


def test_heavy_tails_are_student_t_of_the_same_variance(world, unset):
    noise = residuals(world(kind="identity", tail_degrees=4), unset(2000)).ravel()
    assert stats.kstest(noise, stats.t(4, scale=0.5**0.5).cdf).pvalue > 0.01


def test_a_nonlinear_mechanism_levels_off(world, unset):
    environment = world(kind="identity", nodes=2, nonlinearity=1, actuator_noise=0)
    source, target = environment.truth.order
    effects = []
    for value in (0, 1e-4, 1e4):
        values = unset(1, 2)
        values[:, source] = value
        effects.append(environment.query(values, 0)[0, target] / environment.truth.weights[source, target])
    assert np.array(effects[1:]) - effects[0] == pytest.approx([1e-4, environment.truth.noise[source]])


def test_a_saturating_readout_stops_at_its_ceiling(world, unset):
    usual = world().query(unset(4000), 0).std(axis=0)
    ends = world(saturation=2, readout_noise=0).query(np.array([[1e6], [-1e6]]) * np.ones(10), 0)
    np.testing.assert_allclose(np.abs(ends[0] - ends[1]), 4 * usual, rtol=0.2)


@pytest.mark.parametrize("kind", ["linear", "chemistry"])
def test_nuisance_adds_factors_as_strong_as_a_variable(world, unset, kind):
    clean, noisy = (world(kind=kind, nuisance=k, readout_noise=0).query(unset(300), 0).reshape(300, -1) for k in (0, 3))
    added = noisy - clean
    assert np.linalg.matrix_rank(added[:20], rtol=1e-4) == 3
    assert added.var(0).sum() / clean.var(0).sum() == pytest.approx(0.3, rel=0.3)
