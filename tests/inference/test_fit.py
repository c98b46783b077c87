"""The default posterior, from data to answers."""

import dataclasses
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

from biols.dataset import Dataset
from biols.environments.sampling import random_experiments
from biols.errors import InputError
from biols.files import read_data
from biols.inference import Posterior, fit, resolve_device
from biols.metrics import expected_shd, mcc, shd
from biols.settings import PosteriorSettings

SHARED = Path(__file__).parents[3] / "shared" / "data"
LINEAR = PosteriorSettings(readout="linear")


def each_once(d, rows=100, deviation=5):
    return [([j], rows, deviation) for j in range(d)]


def errors(posterior, environment):
    return shd(posterior.edge_probabilities() > 0.5, environment.truth.adjacency)


def failed(posterior):
    return {check.name for check in posterior.checks if not check.passed}


@pytest.mark.parametrize(
    "settings", [{}, {"kind": "rotation"}, {"kind": "identity"}, {"nuisance": 3}, {"readout_size": 600}]
)
def test_graph_weights_noise_and_latents_are_recovered(world, play, settings):
    environment = world(nodes=6, degree=2, **settings)
    posterior = fit(play(environment, each_once(6, 200)))
    truth = environment.truth
    assert errors(posterior, environment) == 0 and not failed(posterior)
    assert set(posterior.graph().edges) == {(f"z{i}", f"z{j}") for i, j in np.argwhere(truth.adjacency)}
    assert posterior.mean_weights() == pytest.approx(truth.weights, abs=0.25)
    assert posterior.noise.mean(0).numpy() == pytest.approx(truth.noise, rel=0.1)
    x, z = environment.observe(np.full((200, 6), np.nan), 7)
    assert np.abs((posterior.latents(x) - z) / z.std(0)).mean() < 0.05


@pytest.mark.parametrize("spare_columns", [2, 40])
def test_a_variable_with_one_sensor_of_its_own_is_found(spare_columns):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((400, 3)) < 0.3, 3 * rng.standard_normal((400, 3)), np.nan)
    z = np.where(np.isnan(values), rng.standard_normal((400, 3)), values)
    x = np.column_stack([z[:, :2] @ rng.standard_normal((2, 6)), z[:, 2], np.zeros((400, spare_columns))])
    posterior = fit(Dataset.of(x + 0.05 * rng.standard_normal(x.shape), values), settings=LINEAR)
    assert all(verdict.identified and verdict.readout_error < 0.2 for verdict in posterior.verdicts)


def test_a_hub_with_more_parents_than_candidates_is_recovered():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((1500, 21))
    z[:, 0] += z[:, 1:].sum(1)
    probabilities = fit(Dataset.of(z, z * np.nan), settings=PosteriorSettings(readout="identity")).edge_probabilities()
    assert (probabilities[1:, 0] > 0.9).all() and (probabilities > 0.5).sum() == 20


def test_a_weak_edge_is_found_given_enough_rows():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.standard_normal(50_000), np.full(50_000, np.nan)])
    x = np.column_stack([values[:, 0], 0.04 * values[:, 0] + rng.standard_normal(50_000)])
    assert fit(Dataset.of(x, values, columns=("z0", "z1"))).edge_probabilities()[0, 1] > 0.99


def test_observation_alone_leaves_a_direction_open():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((2000, 2)) @ [[1.0, 5.0], [0.0, 1.0]]
    probabilities = fit(Dataset.of(z, z * np.nan, columns=("z0", "z1"))).edge_probabilities()
    assert [probabilities[0, 1], probabilities[1, 0]] == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_readout_error_does_not_become_false_edges(world, play, seed):
    environment = world(seed, nodes=10, degree=2)
    data = play(environment, [*each_once(10, 20, 8), ([0, 1, 2], 3000, 20), ([], 3000, 0)])
    probabilities, truth = fit(data, seed=1).edge_probabilities(), environment.truth.adjacency
    assert probabilities[~truth].max() < 0.7
    assert expected_shd(probabilities, truth) < 1.5


def test_a_flaw_in_the_latest_rows_is_found_among_many_sound_ones(world, play):
    sound = play(world(nodes=4, degree=1.5), each_once(4, 1500, 4))
    first = fit(sound)
    assert all(check.passed for check in first.checks)
    for flaw, passes in [({}, True), ({"drift": 30}, False)]:
        more = play(world(nodes=4, degree=1.5, **flaw), each_once(4, 150, 4), seed=1)
        posterior = fit(Dataset.concatenate([sound, more]), previous=first)
        assert any(finding.kind == "drift" for finding in posterior.findings) != passes
        after = fit(
            Dataset.concatenate([sound, more]), previous=posterior, settings=PosteriorSettings(readout="linear")
        )
        assert torch.equal(after.readout.mean, first.readout.mean) == passes  # refitted once a flaw has shown
    failing = play(world(nodes=4, degree=1.5, clamp_strength=0.3), each_once(4, 60, 4), seed=1)
    left_out = fit(Dataset.concatenate([sound, failing]), previous=first).left_out
    assert len(left_out) > 120 and min(left_out) >= len(sound)


def test_units_offsets_and_column_order_change_nothing(world, play):
    data = play(world(nodes=5, degree=1.5, weights=(0.1, 1)), each_once(5, 25, 3))
    rng = np.random.default_rng(0)
    units, order = np.array([1e-4, 1.0, 50.0, 1e5, -2.0]), rng.permutation(5)
    x = (data.x * 10.0 ** rng.uniform(-6, 6, 100))[:, rng.permutation(100)]
    x = np.column_stack([x + 100 * x.std(0), x[:, :20], np.full(len(x), 3.0)])
    changed = Dataset.of(x, ((data.values + 1000) * units)[:, order], experiment=data.experiment)
    settings = PosteriorSettings(readout="linear", tolerance=0.015)
    plain, other = fit(data, settings=settings), fit(changed, settings=settings, seed=1)
    back = np.ix_(order.argsort(), order.argsort())
    assert other.edge_probabilities()[back] == pytest.approx(plain.edge_probabilities(), abs=0.07)
    assert other.mean_weights()[back] * units[:, None] / units == pytest.approx(plain.mean_weights(), abs=0.05)


def test_unidentified_variables_are_named_and_stay_near_the_prior(world, play):
    environment = world(nodes=6, degree=1)
    data = play(environment, [*each_once(4, 200), ([4], 5, 5)])
    posterior = fit(data, settings=LINEAR)
    assert [verdict.identified for verdict in posterior.verdicts] == [True] * 4 + [False] * 2
    assert "too few rows: 5 of the 10" in posterior.verdicts[4].reason and posterior.verdicts[5].reason == "never set"
    probabilities = posterior.edge_probabilities()
    touching = np.concatenate([probabilities[4:, :4].ravel(), probabilities[:4, 4:].ravel()])
    assert touching.min() > 0.02 and touching.max() < 0.6 and probabilities.max() < 0.95
    assert np.isnan(posterior.weight_intervals()[0][4:]).all() and np.isnan(posterior.latents(data.x)[:, 4:]).all()
    assert "all identified" in failed(posterior)


def test_a_variable_seen_only_through_its_effects_is_not_identified(world, play):
    environment = world(nodes=5, degree=1.5)
    values = play(environment, each_once(5, 200, 10)).values
    hidden, rng = environment.truth.adjacency.sum(1).argmax(), np.random.default_rng(0)
    x = np.delete(environment.observe(values, 0)[1], hidden, 1) @ rng.standard_normal((4, 30))
    posterior = fit(Dataset.of(x + 0.05 * rng.standard_normal(x.shape), values), settings=LINEAR)
    assert {v.name: v.reason for v in posterior.verdicts if not v.identified} == {
        f"z{hidden}": "not visible in the readout"
    }


@pytest.mark.parametrize("values_known", [True, False])
def test_knock_outs_are_recovered_up_to_sign_and_scale(world, play, values_known):
    environment = world(nodes=5, degree=1.5)
    data = play(environment, [*each_once(5, 200, 0), ([], 300, 0)])
    posterior = fit(data if values_known else dataclasses.replace(data, values=data.values * np.nan))
    assert errors(posterior, environment) == 0
    assert all(v.identified and not v.scale_known and "up to sign and scale" in v.reason for v in posterior.verdicts)
    assert np.isnan(posterior.weight_intervals()[0]).all()
    x, z = environment.observe(np.full((200, 5), np.nan), 7)
    assert mcc(posterior.latents(x), z) > 0.99


def test_rows_that_share_their_noise_count_once(world, play):
    data = play(world(kind="identity", nodes=4), each_once(4, 50))
    twice = data.take(np.tile(np.arange(200), 2))
    paired = dataclasses.replace(twice, pair=np.tile(np.arange(200), 2).astype(str))
    assert torch.allclose(fit(paired).evidence.free_scatter, fit(data).evidence.free_scatter)
    assert torch.allclose(fit(twice).evidence.free_rows, 2 * fit(paired).evidence.free_rows)


def test_offsets_are_learned_where_experiments_shift_and_only_there(world):
    for size, (least, most) in {0.0: (0, 0.02), 1.0: (0.3, 3.2)}.items():
        environment = world(nodes=5, offsets=size)
        posterior = fit(random_experiments(environment, sets=20, rows=50, deviation=4, seed=0), settings=LINEAR)
        assert errors(posterior, environment) == 0
        assert least <= posterior.evidence.offsets.median() <= most


@pytest.mark.parametrize(
    ("flaw", "check"),
    [
        ({"confounder": 2}, "stable effects"),
        ({"clamp_strength": 0.7}, "clamps hold"),
        ({"off_target": 0.5}, "stable effects"),
        ({"feedback": 0.5}, "stable effects"),
        ({"drift": 1}, "no drift"),
        ({"tail_degrees": 3}, "Gaussian noise"),
        ({"nonlinearity": 1}, "linear mechanisms"),
        ({"saturation": 2}, "linear readout"),
    ],
)
def test_a_broken_assumption_is_named_and_leaves_no_certain_false_edge(world, flaw, check):
    environment = world(nodes=5, degree=1.2, **flaw)
    data = random_experiments(environment, sets=20, rows=100, deviation=4, seed=1, max_targets=2)
    posterior = fit(data, settings=PosteriorSettings(readout="linear", chains=16, tolerance=0.2))
    assert check in failed(posterior)
    unconnected = ~(environment.truth.adjacency | environment.truth.adjacency.T)
    assert posterior.edge_probabilities()[unconnected].max() < 0.95


def test_an_edge_that_vanishes_when_its_source_is_set_is_doubted(world):
    environment = world(19, nodes=8, degree=1.5, confounder=1)
    posterior = fit(random_experiments(environment, sets=20, rows=100, deviation=4, seed=19, max_targets=3))
    assert posterior.edge_probabilities()[~environment.truth.adjacency].max() < 0.5


def test_predictions_and_total_effects_match_the_world(world, play):
    environment = world(nodes=5, degree=1.5, nuisance=2)
    posterior = fit(play(environment, each_once(5, 2000)))
    values = np.tile([6.0, np.nan, -4.0, np.nan, np.nan], (3000, 1))
    real, drawn = environment.query(values, 9), posterior.predict(values, seed=1)
    assert np.abs((drawn.mean(0) - real.mean(0)) / real.std(0)).max() < 0.2
    assert drawn.std(0) == pytest.approx(real.std(0), rel=0.1)
    assert np.array_equal(drawn, posterior.predict(values, seed=1))

    effects = np.linalg.inv(np.eye(5) - environment.truth.weights) - np.eye(5)
    mean, low, high = posterior.total_effects()
    assert mean == pytest.approx(effects, abs=0.2)
    assert ((low <= effects) & (effects <= high))[np.abs(effects) > 1e-9].mean() > 0.6
    with pytest.raises(InputError, match=r"shape \(rows, 5\)"):
        posterior.predict(values[:, :3])


def test_a_fit_is_a_pure_function_and_survives_storage(world, play):
    data = play(world(nodes=5), each_once(5, 30))
    state = torch.get_rng_state()
    first = fit(data.take(np.arange(140)))
    reloaded = Posterior.from_bytes(first.to_bytes())
    assert fit(data, previous=first, seed=3).to_bytes() == fit(data, previous=reloaded, seed=3).to_bytes()
    assert np.array_equal(first.predict(data.values), reloaded.predict(data.values))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("seed", range(25))
def test_any_small_dataset_gives_a_proper_posterior(seed):
    rng = np.random.default_rng(seed)
    n, d, size = rng.choice([1, 2, 3, 12, 60]), rng.choice([1, 2, 4, 11]), rng.choice([1, 2, 4, 11, 30])
    values = np.where(rng.random((n, d)) < rng.choice([0, 0.5, 1]), rng.integers(0, rng.choice([1, 9]), (n, d)), np.nan)
    x = np.nan_to_num(values) @ rng.standard_normal((d, size)) + rng.choice([0, 0.1]) * rng.standard_normal((n, size))
    settings = PosteriorSettings(readout="identity" if size == d else "linear", chains=4, tolerance=0.5)
    posterior = fit(Dataset.of(x, values), settings=settings)
    probabilities = posterior.edge_probabilities()
    assert (probabilities >= 0).all() and (probabilities + probabilities.T <= 1 + 1e-9).all()
    assert all(nx.is_directed_acyclic_graph(graph) for graph in posterior.graphs())
    assert np.isfinite(posterior.predict(values)).all() and np.isfinite(posterior.expected_errors())


def test_expected_errors_is_the_distance_between_draws(world, play):
    posterior = fit(play(world(nodes=6, weights=(0.05, 1)), each_once(6, 12, 2)))
    drawn = (posterior.weights != 0).numpy()
    distances = [shd(drawn[i], drawn[i - shift]) for shift in (3, 7, 11) for i in range(len(drawn))]
    assert posterior.expected_errors() == pytest.approx(np.mean(distances), rel=0.15)


@pytest.mark.skipif(not SHARED.exists(), reason="the reference data is not part of the project")
def test_reference_data():
    probabilities = fit(read_data(SHARED / "reference/linear_d5_er1_seed0.npz")).edge_probabilities()
    assert shd(probabilities > 0.5, np.load(SHARED / "reference/linear_d5_er1_seed0.truth.npz")["weights"] != 0) == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_absent_cuda_is_named():
    with pytest.raises(InputError, match="no CUDA device"):
        resolve_device("cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("kind", ["identity", "linear"])
def test_cuda_agrees_with_the_cpu_and_takes_over_from_it(world, play, kind):
    data = play(world(kind=kind, nodes=10, degree=2), each_once(10, 30))
    settings = PosteriorSettings(chains=128, tolerance=0.01)
    on_cpu = fit(data, settings=settings)
    cold = fit(data, settings=settings, device="cuda")
    warm = fit(data, settings=settings, device="cuda", previous=Posterior.from_bytes(on_cpu.to_bytes(), "cuda"))
    assert cold.weights.is_cuda and np.isfinite(warm.predict(data.values)).all()
    assert cold.to_bytes() == fit(data, settings=settings, device="cuda").to_bytes()
    for posterior in (cold, warm):
        assert posterior.edge_probabilities() == pytest.approx(on_cpu.edge_probabilities(), abs=0.06)


@pytest.mark.parametrize("kind", ["identity", "linear"])
def test_every_tensor_is_made_on_the_fits_device(world, play, kind):
    """With another default device, a stray tensor fails here as a CPU tensor would on a GPU."""
    data = play(world(kind=kind, nodes=4), [*each_once(4, 30), ([], 2000, 0)])
    expected = fit(data, previous=fit(data))
    with torch.device("meta"):
        found = fit(data, previous=fit(data))
    assert found.to_bytes() == expected.to_bytes()


def test_a_small_fit_is_the_same_at_any_thread_count_and_leaves_it_as_it_was(world, play):
    data, before, results = play(world(nodes=4), each_once(4, 600)), torch.get_num_threads(), set()
    for threads in (2, 1):
        torch.set_num_threads(threads)
        results.add(fit(data).to_bytes())
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert len(results) == 1


def test_variables_that_were_never_left_alone_do_not_lower_the_edge_rate(world, play):
    environment = world(nodes=40, readout_size=60)
    prior = fit(Dataset.empty(environment.names)).edge_probabilities().sum()
    found = fit(play(environment, [(list(range(30)), 120, 10)])).edge_probabilities().sum()
    assert found > 0.6 * prior
