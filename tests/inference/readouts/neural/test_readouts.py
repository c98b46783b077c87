"""Whole fits through the neural readouts, on worlds small enough to train in seconds."""

import contextlib
import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from biols.agent import Campaign
from biols.dataset import Dataset, evenly, numbered
from biols.environments import EnvironmentSettings, make_environment
from biols.environments.sampling import random_experiments
from biols.errors import InputError
from biols.inference import Posterior, fit
from biols.inference.data.rows import interventions_of
from biols.inference.randomness import Randomness
from biols.inference.readouts.choice import read
from biols.inference.readouts.contract import ReadoutData
from biols.inference.readouts.neural import fitting, measuring
from biols.inference.readouts.neural.curvature import CURVED, assess, curvature
from biols.inference.readouts.neural.supervision import Supervision
from biols.metrics import expected_shd, mcc, shd
from biols.settings import PosteriorSettings

CPU = torch.device("cpu")


def simulate(kind, *, seed=0, sets=12, rows=25, deviation=2, **settings):
    environment = make_environment(EnvironmentSettings(kind=kind, **{"nodes": 3, **settings}), seed=seed, base_dir=".")
    return environment, random_experiments(environment, sets=sets, rows=rows, deviation=deviation, seed=seed)


def fresh_rows(environment, values=np.nan):
    return environment.observe(np.broadcast_to(values, (400, len(environment.names))).astype(float), 99)


def errors(posterior, environment):
    return expected_shd(posterior.edge_probabilities(), environment.truth.adjacency)


def needs(data):
    linear = read(ReadoutData(data, 0, CPU), "linear", None, settled=False)
    return assess(linear, interventions_of(data, CPU), torch.tensor(numbered(data.experiment)), expects_curves=False)


@pytest.fixture(scope="module")
def vectors():
    """A curved readout with a nuisance factor, whose columns have every scale, and include constants and copies."""
    environment, data = simulate("mlp", nodes=4, seed=2, rows=75, nuisance=1, readout_size=40)

    def export(x):
        return np.c_[x * np.logspace(-6, 6, 40) + 1e3, x[:, :3], np.ones(len(x))]

    data = replace(data, x=export(data.x))
    earlier = fit(data.take(slice(-25)))
    return SimpleNamespace(environment=environment, data=data, export=export, earlier=earlier)


@pytest.fixture(scope="module")
def pictures():
    """Colour pictures of an odd shape, in 8 bits, in which one variable often saturates."""
    environment, data = simulate("chemistry", seed=0, rows=50, readout_size=21, weights=(1.8, 2))

    def export(x):
        return (50 + x[:, :, 2:] * [0.6, 0.3, 0.1]).round().astype(np.uint8)

    return SimpleNamespace(environment=environment, export=export, posterior=fit(replace(data, x=export(data.x))))


def test_a_curved_readout_gives_the_graph_and_the_latents_of_new_rows(vectors):
    posterior, truth = vectors.earlier, vectors.environment.truth
    x, z = fresh_rows(vectors.environment)
    assert posterior.readout.kind == "mlp" and posterior.readout.curved and not posterior.readout.guided
    assert errors(posterior, vectors.environment) < 0.5
    assert mcc(posterior.latents(vectors.export(x)), z) > 0.97
    np.testing.assert_allclose(posterior.mean_weights(), truth.weights, atol=0.25)


def test_the_readouts_error_lowers_trust_and_widens_intervals(vectors, monkeypatch):
    honest = fit(vectors.data, previous=vectors.earlier)
    monkeypatch.setattr(measuring, "held_out_error", lambda z, *_: 0.3 * z.std(0))
    monkeypatch.setattr(measuring, "unlearned", lambda error, _: error < 0)  # so large an error would drop them
    vague = fit(vectors.data, previous=vectors.earlier)
    wide, narrow = (high - low for _, low, high in (vague.weight_intervals(), honest.weight_intervals()))
    assert vague.evidence.trust.mean() < honest.evidence.trust.mean() < 1
    widening = (wide / narrow)[vectors.environment.truth.adjacency]
    assert widening.min() > 1 and widening.mean() > 1.5  # set values pin some weights, whatever the error


def test_a_warm_round_takes_few_steps_and_is_the_same_after_reloading(vectors, monkeypatch):
    schedules, train = [], fitting.Trainer.train
    monkeypatch.setattr(fitting.Trainer, "train", lambda *given: schedules.append(given[2]) or train(*given))
    stored, global_state = vectors.earlier.to_bytes(), torch.get_rng_state()
    warm, resumed = (fit(vectors.data, previous=each) for each in (vectors.earlier, Posterior.from_bytes(stored)))
    assert [schedule.steps < 30 and not schedule.cold for schedule in schedules] == [True, True]
    assert warm.to_bytes() == resumed.to_bytes()
    assert vectors.earlier.to_bytes() == stored and torch.equal(torch.get_rng_state(), global_state)
    assert errors(warm, vectors.environment) < 0.5


def test_a_row_left_out_does_not_shift_the_rows_that_the_decoder_knows(vectors):
    x = vectors.data.x.copy()
    x[3] = 9999
    posterior = fit(replace(vectors.data, x=x), previous=vectors.earlier)
    assert 3 in posterior.left_out and posterior.readout.first_rows == vectors.earlier.readout.first_rows
    before = vectors.earlier.readout.known[4:]
    assert (posterior.readout.known[4:][: len(before)] - before).abs().median() < 0.05
    assert errors(posterior, vectors.environment) < 0.5


def test_few_new_rows_among_many_hardly_move_the_decoder(vectors, monkeypatch):
    descents = []
    monkeypatch.setattr(fitting.Trainer, "train", lambda trainer, pool, descent: descents.append(descent))
    for copies in (1, 6):
        data, readout = Dataset.concatenate([vectors.data] * copies), copy.deepcopy(vectors.earlier.readout)
        readout.known = readout.known.repeat(2 * copies, 1)[: len(data) - 120]
        supervision = Supervision.of(interventions_of(data, CPU))
        fitting.train_further(readout, torch.tensor(data.x), supervision, Randomness(0, CPU))
    few, many = descents
    assert many.rate < few.rate / 2 and many.decay < few.decay / 10


def test_reading_does_not_change_a_readout(vectors):
    supervision = Supervision.of(interventions_of(vectors.data, CPU))
    x = torch.tensor(vectors.data.x)
    readout, located = fitting.train_further(vectors.earlier.readout, x, supervision, Randomness(0, CPU))
    before = {name: tensor.clone() for name, tensor in readout.state_dict().items()}
    first, _, second = (
        measuring.take_reading(ReadoutData(vectors.data, 0, CPU), readout, located),
        readout.encode(x),
        measuring.take_reading(ReadoutData(vectors.data, 0, CPU), readout, located),
    )
    torch.testing.assert_close(dict(readout.state_dict()), before, rtol=0, atol=0)
    assert torch.equal(first.features, second.features) and torch.equal(first.error, second.error)


def test_saturating_pictures_give_the_graph_and_the_limits(pictures):
    posterior = pictures.posterior
    assert posterior.readout.kind == "conv" and not posterior.readout.curved
    assert errors(posterior, pictures.environment) < 0.3
    np.testing.assert_allclose(posterior.mean_weights(), pictures.environment.truth.weights, atol=0.2)
    limits = torch.cat([-posterior.evidence.visible_low, posterior.evidence.visible_high])
    assert float(limits.min()) == pytest.approx(8, abs=0.4)


def test_pictures_are_drawn_under_an_intervention_that_was_never_run(pictures):
    values = np.full((400, 3), np.nan)
    values[:, pictures.environment.truth.adjacency.sum(1).argmax()] = 2.5
    real, resting = (pictures.export(fresh_rows(pictures.environment, each)[0]) for each in (values, np.nan))
    drawn = Posterior.from_bytes(pictures.posterior.to_bytes()).predict(values)
    assert drawn.shape == real.shape
    assert np.abs(drawn.mean(0) - real.mean(0)).max() < 0.15 * np.abs(resting.mean(0) - real.mean(0)).max()
    assert np.median(drawn.std(0) / real.std(0)) == pytest.approx(1, abs=0.15)


def test_knock_outs_alone_recover_latents_up_to_sign_and_scale():
    environment, data = simulate("mlp", seed=2, deviation=0, readout_size=30)
    posterior = fit(data)
    x, z = fresh_rows(environment)
    assert [(verdict.identified, verdict.scale_known) for verdict in posterior.verdicts] == [(True, False)] * 3
    assert mcc(posterior.latents(x), z) > 0.9
    assert posterior.edge_probabilities()[~environment.truth.adjacency].max() < 0.9


@pytest.mark.parametrize("readout", ["gp", "mlp"])
def test_a_variable_that_was_never_set_stays_unidentified(readout):
    _, data = simulate("mlp", seed=2, rows=15, readout_size=30)
    posterior = fit(data.take(~data.targets[:, 1]), settings=PosteriorSettings(readout=readout))
    assert posterior.readout.kind == readout
    assert [verdict.identified for verdict in posterior.verdicts] == [True, False, True]
    assert max(posterior.probabilities[1].max(), posterior.probabilities[:, 1].max()) < 0.6


@pytest.mark.parametrize(
    ("kind", "settings", "curved"),
    [
        ("linear", {}, False),
        ("linear", {"nuisance": 5, "tail_degrees": 3}, False),
        ("linear", {"nuisance": 2, "nonlinearity": 1}, False),
        ("linear", {"readout_noise": 30}, False),
        ("linear", {"saturation": 1}, True),
        ("mlp", {}, True),
        ("mlp", {"nuisance": 3}, True),
        ("mlp", {"readout_size": 5}, True),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_held_out_rows_tell_curved_readouts_from_straight_ones(kind, settings, curved, seed):
    _, data = simulate(kind, seed=seed, nodes=5, sets=20, rows=100, **settings)
    assert needs(data) == (curved, False)


def test_curved_spare_sensors_leave_a_readout_linear():
    _, data = simulate("linear", nodes=4, sets=20, readout_size=6)
    data = replace(data, x=np.c_[data.x, np.abs(data.x[:, :3])])
    features = read(ReadoutData(data, 0, CPU), "linear", None, settled=False).features
    assert curvature(features, 4, torch.zeros(len(data), dtype=int)) > CURVED
    assert not any(needs(data))


@pytest.mark.parametrize(
    "flaws",
    [
        {"plate_offsets": 0.3, "plate_gain": 0.15},
        {"plate_offsets": 0.3, "nuisance": 3},
        {"clamp_strength": 0.6, "bent_edges": 0.6},
        {"readout_noise": 15, "bent_edges": 0.6},
        {"clamp_strength": 0.6, "readout_noise": 15, "plate_offsets": 0.3},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [18, 200])
@pytest.mark.parametrize("at_ends", [False, True])
def test_flawed_experiments_leave_a_readout_linear(flaws, rows, at_ends):
    for seed in range(3):
        environment, data = simulate("linear", seed=seed, nodes=5, rows=rows, degree=1.5, noise=(0.6, 1.4), **flaws)
        values = 4 * np.sign(data.values) if at_ends else data.values
        plates = numbered(data.experiment)
        x = np.concatenate([environment.query(values[plates == plate], plate) for plate in range(plates.max() + 1)])
        assert not any(needs(replace(data, x=x, values=values)))


def test_a_curve_in_each_variables_own_sensor_is_found_before_they_mix(plates):
    world = plates(wells=200)
    assert needs(replace(world.data, x=np.exp(world.z / 6) @ world.mixing + world.errors / 6)).curved


def test_auto_changes_its_mind_as_rows_are_added():
    _, data = simulate("mlp", seed=2, sets=8, rows=12, readout_size=30)
    few = fit(data.take(slice(None, None, 16)))
    some = fit(data.take(slice(None, None, 2)), previous=few)
    assert (few.readout.kind, some.readout.kind) == ("linear", "gp")


def test_mlp_can_be_asked_for_where_linear_would_do():
    environment, data = simulate("linear", readout_size=20)
    posterior = fit(data, settings=PosteriorSettings(readout="mlp"))
    assert posterior.readout.kind == "mlp"
    assert shd(posterior.edge_probabilities() > 0.5, environment.truth.adjacency) == 0


def test_conv_refuses_vectors():
    data = Dataset.of(np.eye(4), np.full((4, 2), np.nan))
    with pytest.raises(InputError, match="needs images, but each row holds 4 columns"):
        fit(data, settings=PosteriorSettings(readout="conv"))


@pytest.mark.parametrize(("kind", "size", "readout"), [("mlp", 30, "mlp"), ("chemistry", 15, "conv")])
def test_the_closed_loop(tmp_path, kind, size, readout):
    config = {
        "rounds": 4,
        "environment": {"kind": kind, "nodes": 3, "readout_size": size, "host": "local"},
        "design": {"samples": 80, "max_targets": 2},
        "posterior": {"readout": readout},
    }
    campaign = Campaign.create(tmp_path / "campaign", config, outputs=False)
    campaign.run()
    assert Campaign.open(tmp_path / "campaign").posterior.readout.kind == readout
    assert campaign.rounds[-1]["eshd"] < 1 and campaign.rounds[-1]["mcc"] > 0.95


def test_a_curved_readout_of_few_rows_does_not_outlast_a_third_more(vectors):
    readout = copy.deepcopy(vectors.earlier.readout)
    readout.known, readout.first_rows = readout.known[:360], 360
    more = [ReadoutData(vectors.data.take(evenly(np.arange(len(vectors.data)), rows)), 0, CPU) for rows in (400, 480)]
    assert [readout.refit(data, settled=False) is None for data in more] == [False, True]


def test_a_gradient_step_never_makes_the_host_wait_for_the_device(vectors, monkeypatch, no_waiting):
    step, watched = fitting.Trainer._step, []

    def watch(trainer, *arguments):
        is_first = not trainer.optimisers[0].bases  # it finds the optimiser's bases
        with contextlib.nullcontext() if is_first else no_waiting():
            step(trainer, *arguments)
        watched.append(not is_first)

    monkeypatch.setattr(fitting.Trainer, "_step", watch)
    fit(vectors.data, previous=vectors.earlier)
    assert sum(watched) > 5


def test_two_levels_far_apart_leave_a_curved_readouts_edges_in_doubt():
    environment, data = simulate("spectrometer", nodes=5, sets=5, rows=40)
    ends = np.sign(data.values) * environment.limits[0].high
    posterior = fit(replace(data, values=ends, x=environment.query(ends, 0)))
    assert posterior.readout.curved and posterior.evidence.trust.max() < 0.1
    assert errors(posterior, environment) < 2 * posterior.expected_errors()
