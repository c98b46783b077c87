"""Checks of a readout against its contract; each failure is an `InputError` that names the likely cause."""

import numpy as np
import torch
from torch import Tensor

from biols.dataset import Dataset, default_names
from biols.errors import InputError, listed
from biols.inference.data.problem import Problem
from biols.inference.readouts.contract import Reading, Readout, ReadoutData
from biols.inference.readouts.plugins import calling
from biols.inference.readouts.plugins.loading import valid_class
from biols.inference.readouts.plugins.readout import PluginReadout
from biols.inference.readouts.plugins.state import state_of
from biols.inference.stand_in import STAND_IN, StandInGpu
from biols.scm import SCM

CPU = torch.device("cpu")
EXAMPLE_VARIABLES, EXAMPLE_ROWS, EXAMPLE_COLUMNS = 3, 60, 20


@torch.no_grad()
def check_readout(readout: Readout | type[Readout], data: Dataset | None = None) -> None:
    """Fit a readout, or its class, as a campaign would; then again, and as on a GPU. Raises on the first fault.

    Without `data`, the rows are a made-up table of positive numbers. With rows of your own, it also checks that the
    features show the variables that were set.
    """
    plugin = valid_class(readout if isinstance(readout, type) else type(readout))
    if data is not None and not (len(data) and np.isfinite(data.x).all()):
        raise InputError("check_readout needs at least one row, and rows without gaps.")
    rows = ReadoutData(_example_data() if data is None else data, 0, CPU)
    reading, instance = _fitted(plugin, rows)
    features = _check_encoding_changes_nothing(instance, rows.x)
    if not calling.agree(calling.encode(_fitted(plugin, rows)[1], rows.x), features):
        raise InputError(
            f"{plugin.__name__} learned two things from the same rows and seed, so a resumed campaign would differ. "
            "Draw random numbers from torch, which is seeded, and keep nothing outside the readout."
        )
    _check_rows_stand_alone(instance, rows.x, features)
    if not reading.features.shape[1]:
        raise InputError(f"{plugin.__name__}.encode gives every row the same features.")
    if instance.decodes:
        _check_decoding(instance, rows, features)
    if data is not None:
        _check_variables_show(plugin, data, reading)
    _check_on_a_gpu(plugin, rows.rows)


def _fitted(plugin: type[Readout], rows: ReadoutData) -> tuple[Reading, Readout]:
    reading = PluginReadout.fit(rows, plugin, plugin.__name__)
    assert isinstance(reading.readout, PluginReadout)
    return reading, reading.readout.plugin


def _check_encoding_changes_nothing(plugin: Readout, x: Tensor) -> Tensor:
    """Returns the features."""
    before, features = state_of(plugin), calling.encode(plugin, x)
    after, again = state_of(plugin), calling.encode(plugin, x)
    is_same = before.keys() == after.keys() and all(calling.agree(after[name], before[name]) for name in before)
    if not is_same or not calling.agree(again, features):
        raise InputError(f"{type(plugin).__name__}.encode changes the readout. Only learn may do that.")
    return features


def _check_rows_stand_alone(plugin: Readout, x: Tensor, features: Tensor) -> None:
    """Rows are encoded a few at a time, and new ones later."""
    parts = (x[:1], x[1 : len(x) // 2], x[max(len(x) // 2, 1) :])
    if not calling.agree(torch.cat([calling.encode(plugin, part) for part in parts if len(part)]), features):
        raise InputError(
            f"{type(plugin).__name__}.encode gives a row features that depend on the other rows. Is it centred or "
            "scaled over rows? Find such numbers in learn."
        )


def _check_decoding(plugin: Readout, rows: ReadoutData, features: Tensor) -> None:
    x = rows.x.double()
    decoded = calling.decode(plugin, features.double(), rows.shape)
    if not (decoded - x).square().sum() < (x - x.mean(0)).square().sum():
        raise InputError(
            f"{type(plugin).__name__}.decode does not undo encode: the mean row is closer to the rows than what it "
            "makes of their features."
        )


def _check_variables_show(plugin: type[Readout], data: Dataset, reading: Reading) -> None:
    reasons = Problem.of(data, reading, None, CPU).found.reasons
    if unseen := [name for name, reason in zip(data.names, reasons, strict=True) if reason.startswith("not visible")]:
        raise InputError(
            f"The features of {plugin.__name__} do not show {listed(unseen)}: no linear mixture of them follows what "
            "was set."
        )


def _check_on_a_gpu(plugin: type[Readout], data: Dataset) -> None:
    """The same fit has passed on the CPU, so whatever fails here is a matter of devices."""
    with StandInGpu():
        try:
            _fitted(plugin, ReadoutData(data, 0, STAND_IN))
        except InputError as error:
            raise InputError(f"{plugin.__name__} would fail on a GPU. {error}") from error


def _example_data() -> Dataset:
    """A chain behind a table of positive numbers, with nothing set and then each variable in turn."""
    rng, d = np.random.default_rng(0), EXAMPLE_VARIABLES
    experiment = np.repeat(np.arange(d + 1), EXAMPLE_ROWS)
    values = np.where(experiment[:, None] == np.arange(1, d + 1), rng.uniform(-3, 3, (len(experiment), d)), np.nan)
    z = SCM(default_names(d), 0.7 * np.eye(d, k=1), np.ones(d), np.zeros(d)).sample(values, rng)
    logs = 3 + 0.2 * z @ rng.standard_normal((d, EXAMPLE_COLUMNS))
    return Dataset.of(np.exp(logs + 0.01 * rng.standard_normal(logs.shape)), values, experiment=experiment)
