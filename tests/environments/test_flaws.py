"""Each flaw is measured in the rows, against what its setting promises."""

import numpy as np
import pytest
from scipy import stats

from biols.environments import Host
from biols.errors import InputError


def residuals(environment, values, seed=0, **keywords):
    z = environment.observe(values, seed, **keywords)[1]
    return (z - z @ environment.truth.weights) / environment.truth.noise


def test_flaws_leave_the_world_as_it_was(world):
    clean, flawed = world(), world(confounder=1, feedback=0.5, drift=1, nuisance=2, saturation=1)
    assert np.array_equal(clean.truth.weights, flawed.truth.weights)
    assert np.array_equal(clean.matrix, flawed.matrix)


def test_a_seed_keeps_its_rows_so_that_stored_campaigns_resume(world, unset):
    mechanism = {"confounder": 1.3, "clamp_strength": 0.7, "off_target": 0.5, "feedback": -0.5, "nonlinearity": 0.5}
    noise = {"drift": 1, "offsets": 0.5, "tail_degrees": 3, "saturation": 2, "nuisance": 2}
    values = unset(300, 6)
    values[:, 1], values[:, 4] = 2, -1
    x = Host(world(nodes=6, degree=1.5, readout_size=3, **mechanism, **noise)).query(values, 3, start=50)
    assert x[-2] == pytest.approx([-1.2475519076954154, 31.224777290330785, -11.10582769799698])


def test_a_confounder_correlates_two_unjoined_variables(world, unset):
    environment = world(kind="identity", confounder=1)
    pair = np.flatnonzero(environment.mechanism.loadings[0])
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


def test_each_hidden_cause_adds_one_factor_over_its_variables(world, unset):
    clean = world(kind="identity")
    confounded = world(kind="identity", confounder=2, confounder_count=2, confounder_size=3)
    added = residuals(confounded, unset(10_000)) - residuals(clean, unset(10_000))
    loadings = confounded.mechanism.loadings
    assert np.sort(np.abs(loadings)).tolist() == [[0] * 7 + [2] * 3] * 2
    np.testing.assert_allclose(np.cov(added.T), loadings.T @ loadings, atol=0.25)
    with pytest.raises(InputError, match="confounder_size is 11, but there are only 10"):
        world(confounder=1, confounder_size=11)


def test_each_clamp_has_its_own_strength_from_the_range(world, unset):
    environment = world(kind="identity", nodes=60, clamp_strength=(0.5, 0.9), actuator_noise=0)
    low, high = (np.diag(environment.query(np.where(np.eye(60), value, np.nan), 0)) for value in (0, 1))
    assert stats.kstest(high - low, stats.uniform(0.5, 0.4).cdf).pvalue > 0.01


def test_plate_drift_runs_on_across_blocks_and_restarts_with_each_experiment(world, unset):
    clean, drifting = (world(kind="identity", nodes=200, plate_drift=drift) for drift in (0, 2))
    long, short = (
        residuals(drifting, unset(rows, 200), seed, start=start) - residuals(clean, unset(rows, 200), seed)
        for rows, seed, start in [(601, 0, 0), (11, 1, 601)]
    )
    np.testing.assert_allclose(long, np.arange(601)[:, None] / 600 * long[-1], atol=1e-9)
    np.testing.assert_allclose(short, long[::60], atol=1e-9)
    assert long[-1].std() == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize(
    ("bend", "expected"),
    [
        ("saturating", [-1, -0.7616, 0, 0.7616, 1]),
        ("threshold", [0, 0, 0, 1, 12]),
        ("u_shaped", [11.5104, 0.618, 0, 0.618, 11.5104]),
    ],
)
def test_a_bend_lies_within_the_natural_spread_of_its_source(world, unset, tmp_path, bend, expected):
    (tmp_path / "pair.json").write_text(
        """{"nodes": ["a", "b"], "arcs": [["a", "b"]], "cpds": {
        "a": {"coefficients": {"(Intercept)": [7]}, "variance": [4]},
        "b": {"coefficients": {"a": [-3]}, "variance": [1e-12]}}}"""
    )
    environment = world(kind="identity", network=f"{tmp_path}/pair.json", bent_edges=1, bends=[bend], actuator_noise=0)
    values = unset(5, 2)
    values[:, 0] = 7 + 2 * np.array([-12, -1, 0, 1, 12])
    assert environment.query(values, 0)[:, 1] == pytest.approx(-3 * (7 + 2 * np.array(expected)), abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_loop_settles_with_bends_and_leaks(world, unset, seed):
    keys = {"kind": "identity", "nodes": 4, "degree": 1.5, "bent_edges": 1, "clamp_strength": (0.1, 0.5)}
    looped, opened = world(seed, feedback=-0.95, actuator_noise=0, **keys), world(seed, actuator_noise=0, **keys)
    source, target = looped.mechanism.loop
    values = unset(20, 4)
    values[::2, target] = 30
    z = looped.query(values, 0)
    pushed_back = -0.95 / looped.truth.weights[source, target] * z[:, target]
    np.testing.assert_allclose(z[:, source] - pushed_back, opened.query(values, 0)[:, source], atol=1e-8)


def test_plate_offsets_shift_each_column_for_one_experiment_and_no_latent(world, unset):
    clean, shifted = world(), world(plate_offsets=0.5)
    shifts = np.array([shifted.query(unset(300), seed) - clean.query(unset(300), seed) for seed in range(20)])
    assert shifts.std(axis=1).max() < 1e-9
    assert (shifts[:, 0] / clean.query(unset(2000), 0).std(axis=0)).std() == pytest.approx(0.5, rel=0.1)
    assert np.linalg.matrix_rank(shifts[:, 0]) == 20
    assert np.array_equal(shifted.observe(unset(5), 0)[1], clean.observe(unset(5), 0)[1])


def test_plate_gain_is_one_log_normal_factor_for_an_experiment(world, unset):
    clean, scaled = (world(kind="identity", plate_gain=gain) for gain in (0, 0.2))
    gains = np.array([scaled.query(unset(300), seed) / clean.query(unset(300), seed) for seed in range(60)])
    assert gains.std(axis=(1, 2)).max() < 1e-9
    assert stats.kstest(np.log(gains[:, 0, 0]), stats.norm(0, 0.2).cdf).pvalue > 0.01


def test_a_failed_well_reads_wide_noise_whatever_was_set(world, unset):
    clean, failing = world().query(unset(3000), 0), world(failed_wells=0.1)
    x = failing.query(unset(3000), 0)
    failed = (x != clean).any(axis=1)
    assert failed.mean() == pytest.approx(0.1, abs=0.02)
    assert (x[failed] / clean.std(axis=0)).std() == pytest.approx(10, rel=0.1)
    assert np.array_equal(failing.query(np.ones((3000, 10)), 0)[failed], x[failed])


def test_cells_go_missing_at_random_or_fall_below_the_limit(world, unset):
    clean, x = world().query(unset(3000), 0), world(missing_cells=0.1, detection_limit=1).query(unset(3000), 0)
    missing, below, read = np.isnan(x), np.isneginf(x), np.isfinite(x)
    assert missing.mean() == pytest.approx(0.1, abs=0.005)
    assert below[~missing].mean() == pytest.approx(stats.norm.cdf(-1), abs=0.02)
    assert np.array_equal(x[read], clean[read])
    assert (clean.max(axis=0, where=below, initial=-np.inf) < clean.min(axis=0, where=read, initial=np.inf)).all()
