"""Whole fits through the `gp` and `encoder` readouts, and what `auto` and the acquisition make of them."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from biols.acquisition import choose, make_acquisition
from biols.acquisition.gains.mapping import Mapping
from biols.design import DesignSpace, Experiment
from biols.environments import EnvironmentSettings, make_environment
from biols.environments.sampling import random_experiments
from biols.errors import InputError
from biols.inference import Posterior, fit
from biols.inference.forecasts.designs import Designs
from biols.inference.readouts.encoder import pretrained
from biols.inference.readouts.kernel import readout as kernel
from biols.metrics import expected_shd, mcc
from biols.settings import PosteriorSettings


def simulate(kind, nodes, *, sets=8, rows=20, seed=0, **settings):
    world = make_environment(EnvironmentSettings(kind=kind, nodes=nodes, **settings), seed=seed)
    return world, random_experiments(world, sets=sets, rows=rows, deviation=3, observational=0, seed=seed)


def assert_recovers(posterior, world, export=lambda x: x):
    x, z = world.observe(np.full((200, len(world.names)), np.nan), 99)
    assert expected_shd(posterior.edge_probabilities(), world.truth.adjacency) < 1
    assert mcc(Posterior.from_bytes(posterior.to_bytes()).latents(export(x)), z) > 0.95


@pytest.fixture(scope="module")
def spectra():
    world, data = simulate("spectrometer", 5, sets=9)
    return SimpleNamespace(world=world, data=data, posterior=fit(data))


@pytest.fixture(scope="module")
def discs():
    world, data = simulate("discs", 4, rows=50, readout_size=24)
    return SimpleNamespace(world=world, data=data, posterior=fit(data.take(slice(-20))))


def test_few_rows_of_a_spectrum_give_the_graph_and_predict_it(spectra):
    assert spectra.posterior.readout.kind == "gp"
    assert_recovers(spectra.posterior, spectra.world)
    assert_predicts(spectra.posterior, spectra.world)


def test_moving_discs_give_the_graph_and_are_drawn_where_they_are_sent(discs):
    assert discs.posterior.readout.kind == "encoder"
    assert_recovers(discs.posterior, discs.world)
    assert_predicts(discs.posterior, discs.world)


def assert_predicts(posterior, world):
    values = np.full((1500, len(world.names)), np.nan)
    resting = world.query(values, 1).mean(0)
    values[:, :2] = 2.5, -2.5
    real, drawn = world.query(values, 1).mean(0), Posterior.from_bytes(posterior.to_bytes()).predict(values).mean(0)
    assert np.linalg.norm(drawn - real) < 0.5 * np.linalg.norm(resting - real)


def test_a_warm_round_keeps_the_encoder_and_is_the_same_after_reloading(discs):
    stored = discs.posterior.to_bytes()
    warm, resumed = (fit(discs.data, previous=each) for each in (discs.posterior, Posterior.from_bytes(stored)))
    assert warm.readout.first_rows == len(discs.data) - 20
    assert warm.to_bytes() == resumed.to_bytes() and discs.posterior.to_bytes() == stored
    assert_recovers(warm, discs.world)


def test_rows_beyond_its_room_are_read_by_the_process_that_a_sample_teaches(monkeypatch):
    monkeypatch.setattr(kernel, "MOST_ROWS", 120)
    (world, data), settings = simulate("spectrometer", 4, rows=50), PosteriorSettings(readout="gp")
    earlier = fit(data.take(slice(-30)), settings=settings)
    posterior = fit(data, settings=settings, previous=earlier)
    assert len(posterior.readout.known) <= 120 and torch.equal(posterior.readout.known, earlier.readout.known)
    assert_recovers(posterior, world)


@pytest.mark.parametrize(("name", "readout"), [("spectra", "gp"), ("discs", "encoder")])
def test_a_variable_that_cannot_be_learned_is_reported_as_that(request, name, readout):
    data = request.getfixturevalue(name).data
    values = data.values.copy()
    values[data.targets[:, 0], 0] = np.random.default_rng(0).permutation(values[data.targets[:, 0], 0])
    first, *others = fit(replace(data, values=values), settings=PosteriorSettings(readout=readout)).verdicts
    assert not first.identified and first.reason.startswith("not learned by the readout")
    assert all(verdict.scale_known for verdict in others)


def test_a_curve_that_is_read_as_a_line_fails_a_check_and_settles_no_false_edge():
    world, data = simulate("spectrometer", 4, sets=12, rows=150)
    posterior = fit(data, settings=PosteriorSettings(readout="linear"))
    assert "linear readout" in [check.name for check in posterior.checks if not check.passed]
    assert posterior.edge_probabilities()[~world.truth.adjacency].max() < 0.9


def test_a_design_is_worth_more_where_the_readout_has_few_labels(spectra):
    world, evidence = spectra.world, spectra.posterior.evidence
    space, histograms = DesignSpace(world.names, world.limits, 2, 20), torch.ones_like(evidence.histograms)
    histograms[0, :, :6], apart = 100, torch.full_like(evidence.set_apart, 100).index_fill(1, torch.tensor([1]), 0)
    ends = {"low": evidence.low * 0 - 6, "high": evidence.high * 0 + 6, "trust": evidence.trust * 0 + 0.5}
    posterior = replace(spectra.posterior, evidence=replace(evidence, histograms=histograms, set_apart=apart, **ends))

    def designs(*settings):
        experiments = []
        for centre, partner in settings:
            values = np.full((20, 5), np.nan)
            values[:, [0, partner]] = np.linspace(-2, 2, 20)[:, None] + centre
            experiments.append(Experiment("", world.names, values))
        return Designs.of_experiments(experiments, space, torch.device("cpu"))

    stakes, tried = torch.ones(5, 5).double(), designs((-3, 2), (3, 2), (3, 1))
    (mapped, unmapped, _), (_, beside, together) = Mapping(posterior, stakes, designs()).gains(tried)[..., 0]
    assert unmapped > 20 * mapped and beside > 5 * together
    assert (Mapping(posterior, stakes, designs((3, 2))).gains(tried)[:, 1, 0] < torch.stack([unmapped, beside])).all()
    reason = choose(make_acquisition("information_gain"), posterior, space, rng=np.random.default_rng(0)).reason
    assert reason.startswith("It should")


def test_a_pretrained_model_from_a_folder_gives_the_features(discs, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"embedding_size": 16, "hidden_sizes": [16, 16], "depths": [1, 1], "layer_type": "basic"}
    transformers.ResNetModel(transformers.ResNetConfig(**sizes)).save_pretrained(tmp_path)
    monkeypatch.setattr(pretrained, "SIDE", 32)
    posterior = fit(discs.data, settings=PosteriorSettings(readout=f"pretrained:{tmp_path}"))
    x, z = discs.world.observe(np.full((200, 4), np.nan), 99)
    assert (
        posterior.readout.model == str(tmp_path) and mcc(Posterior.from_bytes(posterior.to_bytes()).latents(x), z) > 0.9
    )
    assert posterior.predict(discs.data.values[:3]).shape == discs.data.x[:3].shape
    with pytest.raises(InputError, match="cannot be used as a pretrained image model"):
        fit(discs.data, settings=PosteriorSettings(readout=f"pretrained:{tmp_path}/missing"))


def test_a_pretrained_model_says_what_to_install(discs, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"biols\[pretrained\]"):
        fit(discs.data, settings=PosteriorSettings(readout="pretrained:some/model"))


@pytest.mark.parametrize("readout", ["encoder", "pretrained:some/model"])
def test_a_picture_readout_refuses_vectors(spectra, readout):
    with pytest.raises(InputError, match="needs images"):
        fit(spectra.data, settings=PosteriorSettings(readout=readout))
