"""Readouts that users write, in a fit and in the checker."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from biols.dataset import Dataset, origins
from biols.errors import InputError
from biols.inference import Posterior, Readout, check_readout, fit
from biols.inference.readouts.plugins import calling
from biols.metrics import shd
from biols.settings import PosteriorSettings

SOURCE = """
import torch
from biols.inference import Readout

class Logged(Readout):
    def encode(self, x):
        return x.log()

class Reversible(Logged):
    def decode(self, features):
        return features.exp()

class Redundant(Logged):
    def encode(self, x):
        logs = x.log_()
        return torch.cat([logs, logs, logs @ logs.new_ones(logs.shape[1], 600), (1e4 * logs).sin()], dim=1).float()

class Trained(Readout):
    curved, reach = True, 0.5

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.LazyLinear(12, dtype=torch.float64)

    def learn(self, x, done):
        self.centre, d = x.log().mean(0), done.value.shape[1]
        self.encode(x)
        optimiser = torch.optim.Adam(self.parameters(), 0.05)
        for _ in range(5):
            optimiser.zero_grad()
            ((self.encode(x)[:, :d] - done.value) * done.known).square().mean().backward()
            optimiser.step()

    def encode(self, x):
        return self.layer(x.log() - self.centre)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


@pytest.fixture
def environment(world):
    return world(nodes=4, degree=1.5, readout_size=20, noise=(0.6, 1.4))


@pytest.fixture
def data(environment, play):
    linear = play(environment, [([j], 100, 4) for j in range(4)])
    return replace(linear, x=np.exp(linear.x / 50))


def fitted(data, name, **keywords):
    return fit(data, settings=PosteriorSettings(readout=name), **keywords)


@pytest.mark.parametrize("name", ["Logged", "Redundant", "Trained"])
def test_a_plugin_gives_the_graph_and_the_latents_and_survives_storage(file, environment, data, name):
    before, generator = data.x.copy(), torch.get_rng_state()
    posterior = fitted(data, f"{file}:{name}")
    assert shd(posterior.edge_probabilities() > 0.5, environment.truth.adjacency) == 0
    x, z = environment.observe(np.full((50, 4), np.nan), 7)
    restored = Posterior.from_bytes(posterior.to_bytes())
    assert np.abs(restored.latents(np.exp(x / 50)) - z).mean() < 0.1
    assert np.array_equal(restored.latents(data.x), posterior.latents(data.x))
    warm = {fitted(data, f"{file}:{name}", previous=start).to_bytes() for start in (posterior, restored)}
    assert len(warm) == 1 and np.array_equal(data.x, before) and torch.equal(torch.get_rng_state(), generator)
    assert (restored.readout.curved, restored.readout.reach) == ((True, 0.5) if name == "Trained" else (False, 0.2))


def test_a_plugin_that_decodes_predicts_and_one_that_does_not_says_so(file, environment, data):
    values = np.tile([3.0, np.nan, np.nan, np.nan], (2000, 1))
    real, drawn = np.exp(environment.query(values, 3) / 50), fitted(data, f"{file}:Reversible").predict(values)
    assert np.abs((drawn.mean(0) - real.mean(0)) / real.std(0)).max() < 0.3
    posterior = fitted(data, f"{file}:Logged")
    for predict in (posterior.predict, posterior.decode):
        with pytest.raises(InputError, match=r"Logged has no method decode\(self, features\)"):
            predict(values)
    assert posterior.sample_latents(values)[:, 0].mean() == pytest.approx(3, abs=0.1)


def test_pictures_reach_a_plugin_as_floats_a_few_at_a_time(file, environment, data, monkeypatch):
    monkeypatch.setattr(calling, "NUMBERS_AT_ONCE", 500)
    pictures = (2000 * data.x).round().astype(np.uint16).reshape(-1, 4, 5, 1)
    posterior = fitted(replace(data, x=pictures), f"{file}:Reversible")
    assert shd(posterior.edge_probabilities() > 0.5, environment.truth.adjacency) == 0
    np.testing.assert_allclose(posterior.decode(posterior.latents(pictures)), pictures, rtol=0.02)


def test_the_thesiss_decoder_can_stand_on_a_plugin(file, data):
    variational = {"steps": 5, "latents": "sampled"}
    posterior = fit(
        data, settings=PosteriorSettings(readout=f"{file}:Logged", kind="variational", variational=variational)
    )
    assert np.array_equal(Posterior.from_bytes(posterior.to_bytes()).latents(data.x), posterior.latents(data.x))
    assert posterior.predict(data.values).shape == data.x.shape


def test_a_row_without_features_is_named_in_a_fit_and_is_nan_later(file, data):
    x = data.x.copy()
    x[:, 3] -= np.sort(x[:, 3])[0]
    row = int(x[:, 3].argmin())
    with pytest.raises(InputError, match=rf"Logged.encode .* NaN.* row {row % 100} of the experiment {row // 100} "):
        fitted(replace(data, x=x), f"{file}:Logged")
    with pytest.raises(InputError, match=rf"plate.csv, row {row + 2}, whose readout runs from 0 to"):
        fitted(replace(data, x=x, origin=origins("plate.csv", np.arange(400) + 2)), f"{file}:Logged")
    assert np.flatnonzero(np.isnan(fitted(data, f"{file}:Logged").latents(x)).all(1)).tolist() == [row]


def test_a_stored_posterior_runs_no_code_until_it_reads_and_then_only_the_same(file, data):
    posterior = fitted(data, f"{file}:Logged")
    file.write_text(f"{SOURCE}\nraise SystemExit")
    restored = Posterior.from_bytes(posterior.to_bytes())
    assert np.array_equal(restored.edge_probabilities(), posterior.edge_probabilities())
    assert fit(Dataset.empty(data.names), earlier=restored).edge_probabilities().max() > 0.9
    with pytest.raises(InputError, match=r"Logged of .*mine.py, and that file has changed"):
        restored.latents(data.x)
    file.unlink()
    with pytest.raises(InputError, match="that file has gone"):
        restored.latents(data.x)


def test_an_entry_point_is_found_and_a_slip_is_not(file, data, monkeypatch):
    (info := file.parent / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[biols.readouts]\nlogged = mine:Logged\n")
    monkeypatch.syspath_prepend(file.parent)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    assert np.isfinite(Posterior.from_bytes(fitted(data, "logged").to_bytes()).latents(data.x)).all()
    del sys.modules["mine"]
    for slip, meant in {"loged": "logged", "linaer": "linear"}.items():
        with pytest.raises(InputError, match=f"Unknown readout '{slip}'. Did you mean '{meant}'"):
            fitted(data, slip)


def test_sound_plugins_pass_the_checker(data):
    classes = {}
    exec(SOURCE, classes)
    for name in ("Logged", "Reversible", "Redundant", "Trained"):
        assert check_readout(classes[name]) is check_readout(classes[name](), data) is None


def with_default(self):
    Readout.__init__(self)
    self.centre = 0.0


def with_counter(self):
    Readout.__init__(self)
    self.seen = torch.zeros(())


def counting(self, x):
    self.seen += len(x)
    return x.log()


def keeping(name, make):
    return lambda self, x, done: setattr(self, name, make(x))


BROKEN = {
    "needs a method encode": {"encode": Readout.encode},
    "fit would never be called": {"fit": lambda self, x: None},
    "is made with no arguments": {"__init__": lambda self, size: None},
    r"must call super\(\).__init__": {"__init__": lambda self: None},
    r"encode failed \(test_plugins.py, line \d+\): ZeroDivisionError": {"encode": lambda self, x: 1 / 0},
    "learn failed .* IndexError": {"learn": lambda self, x, done: x[10**6]},
    r"called sys.exit\(3\)": {"encode": lambda self, x: sys.exit(3)},
    "must return a torch tensor of real numbers, not ndarray": {"encode": lambda self, x: x.numpy()},
    "not a tensor of torch.complex128": {"encode": lambda self, x: torch.fft.fft(x)},
    "Rows come first": {"encode": lambda self, x: x.T},
    "returned no features": {"encode": lambda self, x: x[:, :0]},
    "NaN, infinite or huge for row": {"encode": lambda self, x: (x - 20).log()},
    "every row the same features": {"encode": lambda self, x: 0 * x},
    "draw no random numbers": {"encode": lambda self, x: x + torch.from_numpy(np.random.default_rng().random(x.shape))},
    "all that learn keeps must be tensors": {
        "__init__": with_default,
        "learn": keeping("centre", lambda x: float(x.mean())),
        "encode": lambda self, x: x - self.centre,
    },
    "gives other features once it has been stored": {
        "learn": keeping("centre", lambda x: x.mean(0).tolist()),
        "encode": lambda self, x: x - x.new_tensor(self.centre),
    },
    "makes its module layer while learning": {
        "learn": keeping("layer", lambda x: torch.nn.Linear(x.shape[1], 4).double()),
        "encode": lambda self, x: self.layer(x),
    },
    "encode changes the readout": {"__init__": with_counter, "encode": counting},
    "learned two things from the same rows": {
        "learn": keeping("scale", lambda x: torch.from_numpy(np.random.default_rng().random(x.shape[1]))),
        "encode": lambda self, x: x * self.scale,
    },
    "depend on the other rows": {"encode": lambda self, x: x - x.mean(0)},
    "reach must be a finite number": {"reach": "far"},
    r"decode must return rows of the shape \(20,\), not \(3,\)": {"decode": lambda self, features: features[:, :3]},
    "decode gives numbers that are not finite": {"decode": lambda self, features: (-features).sqrt()},
    "decode does not undo encode": {"decode": lambda self, features: features},
    "would fail on a GPU.*numpy": {"encode": lambda self, x: torch.from_numpy(np.log(x.numpy()))},
    "would fail on a GPU.*on the CPU and on the GPU": {"encode": lambda self, x: x.log() * torch.ones(20)},
}


def broken(**members):
    return type("Broken", (Readout,), {"encode": lambda self, x: x.log(), **members})


@pytest.mark.parametrize("cause", BROKEN)
def test_the_checker_names_each_fault(cause):
    with pytest.raises(InputError, match=cause):
        check_readout(broken(**BROKEN[cause]))


def test_the_checker_refuses_what_is_no_readout_and_features_that_miss_a_variable(data):
    with pytest.raises(InputError, match=r"must be a subclass of biols\.inference\.Readout"):
        check_readout(Path)
    with pytest.raises(InputError, match="needs at least one row"):
        check_readout(broken(), data.take(slice(0)))
    with pytest.raises(InputError, match="The features of Broken do not show z"):
        check_readout(broken(encode=lambda self, x: x[:, :2].log()), data)


def test_features_that_change_their_shape_or_are_too_many_are_refused(monkeypatch):
    monkeypatch.setattr(calling, "NUMBERS_AT_ONCE", 2000)
    with pytest.raises(InputError, match=r"shape \(10,\) for some rows and \(4,\) for others"):
        check_readout(broken(encode=lambda self, x: x[:, : max(len(x) // 10, 1)]))
    monkeypatch.setattr(calling, "MAX_NUMBERS", 1000)
    with pytest.raises(InputError, match="20 features a row: over 1,000 in all"):
        check_readout(broken())


def test_gaps_in_positive_columns_are_not_filled_with_negative_values(file, data):
    x = np.where(np.random.default_rng(0).random(data.x.shape) < 0.05, np.nan, data.x**3)
    assert fitted(replace(data, x=x), f"{file}:Logged").identified.all()
