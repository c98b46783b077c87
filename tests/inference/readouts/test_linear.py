"""The linear readout's features, with and without offsets between plates."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from biols.inference.readouts.choice import read
from biols.inference.readouts.contract import ReadoutData
from biols.inference.readouts.storage import describe_readout, restore_readout

CPU = torch.device("cpu")


def read_linearly(data):
    return read(ReadoutData(data, 0, CPU), "linear", None, settled=False)


def unspanned(world, reading):
    """The largest share of a variable's pattern in the sensors that the loadings miss."""
    loadings, mixing = reading.readout.loadings.numpy(), world.mixing
    missed = mixing - mixing @ np.linalg.pinv(loadings) @ loadings
    return (np.linalg.norm(missed, axis=1) / np.linalg.norm(mixing, axis=1)).max()


def without_labels(data):
    return replace(data, experiment=np.full(len(data), "one"))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"count": 2, "wells": 100},
        {"count": 60, "wells": 4},
        {"columns": 600, "noise": 0.01},
        {"doses": True},
        {"doses": True, "count": 5},
        {"noise": 0.0},
        {"offsets": 0.0},
        {"offsets": np.arange(9)[:, None] == 3, "gain": 0.0},
    ],
)
def test_the_features_span_the_variables_and_not_the_plates(plates, settings):
    world = plates(**{"offsets": 0.5, "gain": 0.15, **settings})
    reading = read_linearly(world.data)
    assert reading.features.shape[1] == 4 < read_linearly(without_labels(world.data)).features.shape[1]
    assert unspanned(world, reading) < 0.05
    torch.testing.assert_close(reading.features.T.cov(correction=0), torch.eye(4).double())


@pytest.mark.parametrize("offsets", [0.0, 0.5])
@pytest.mark.parametrize("columns", [12, 40])
def test_the_stated_noise_is_the_error_from_row_to_row(plates, offsets, columns):
    world = plates(offsets=offsets, columns=columns, wells=400, noise=np.linspace(0.03, 0.08, columns))
    reading = read_linearly(world.data)
    actual = (torch.tensor(world.errors) @ reading.readout.projection).T.cov()
    ratios = torch.linalg.eigvals(torch.linalg.solve(actual, reading.noise)).real
    assert ratios.tolist() == pytest.approx([1] * 4, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_nuisance_factor_adds_one_feature(plates, seed):
    data, rng = plates(seed).data, np.random.default_rng(seed + 10)
    lighting = np.outer(rng.standard_normal(len(data)), rng.standard_normal(40) / 6)
    assert read_linearly(replace(data, x=data.x + lighting)).features.shape[1] == 5


def test_columns_with_large_offsets_count_less(plates):
    world = plates(offsets=np.where(np.arange(40) < 30, 2.0, 0.02), count=13)
    readout = read_linearly(world.data).readout
    to_latents = np.linalg.inv(world.mixing @ readout.projection.numpy())
    weighed, plain = world.shifts @ readout.projection.numpy() @ to_latents, world.shifts @ np.linalg.pinv(world.mixing)
    assert weighed.std() < 0.2 * plain.std()
    assert readout.deviation()[:30].median() == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"wells": 1, "count": 200, "offsets": 0.1},
        {"wells": 3},
        {"noise": 0.7},
        {"noise": 0.0},
        {"columns": 600},
        {"doses": True},
        {"doses": True, "natural": np.array([1, 1, 1e-3, 1e-3])},
        {"doses": True, "natural": np.array([1, 1, 0.05, 1]), "count": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_experiments_without_offsets_are_read_as_one(plates, settings, seed):
    data = plates(seed, **settings).data
    labelled, unlabelled = read_linearly(data).features, read_linearly(without_labels(data)).features
    torch.testing.assert_close(labelled.abs(), unlabelled.abs(), atol=1e-6, rtol=0)


def test_a_variable_that_only_moves_between_plates_is_kept_beside_their_offsets(plates):
    world = plates(offsets=0.05, count=25, doses=True, natural=np.array([1, 1, 1, 1e-3]))
    reading = read_linearly(world.data)
    assert reading.features.shape[1] <= 5 and unspanned(world, reading) < 0.15


def test_a_lone_sensor_and_copied_or_constant_columns_survive_offsets(plates):
    world = plates(offsets=0.5)
    own = world.z[:, 3] + world.shifts[:, 0] + world.errors[:, 0]
    x = (world.data.x - np.outer(world.z[:, 3], world.mixing[3]))[:, 1:]
    reading = read_linearly(replace(world.data, x=np.c_[x, own, x[:, :3], np.ones(len(x)), world.shifts[:, 5]]))
    design = np.c_[reading.features.numpy(), np.eye(9).repeat(40, axis=0)]
    assert reading.features.shape[1] <= 5
    assert (world.z - design @ np.linalg.lstsq(design, world.z)[0]).std(0).max() < 0.1


def test_a_stored_readout_states_the_same_noise(plates):
    data = plates(offsets=0.5).data
    first = read_linearly(data)
    restored = restore_readout(describe_readout(first.readout), first.readout.state_dict(), CPU)
    again = read(ReadoutData(data, 0, CPU), "linear", restored, settled=True)
    assert again.readout is restored and torch.equal(again.noise, first.noise)
