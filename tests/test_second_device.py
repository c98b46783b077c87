"""Every readout, engine and acquisition on a stand-in for a GPU, which refuses tensors that were left on the CPU."""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pyro.infer import Predictive

from biols.acquisition import choose, make_acquisition
from biols.acquisition.registry import BUILTINS
from biols.dataset import Dataset
from biols.design import DesignSpace, Experiment, Limits
from biols.environments import EnvironmentSettings, make_environment
from biols.environments.sampling import random_experiments
from biols.inference import Posterior, fit
from biols.inference.readouts.encoder import readout as encoder
from biols.inference.readouts.kernel import readout as kernel
from biols.inference.readouts.neural import fitting
from biols.inference.stand_in import CPU, STAND_IN, StandInGpu
from biols.settings import PosteriorSettings, PriorSettings

PLUGIN = """
from biols.inference import Readout

class Scaled(Readout):
    def learn(self, x, done):
        self.size = x.std(0)

    def encode(self, x):
        return x / self.size

    def decode(self, features):
        return features * self.size
"""
SYSTEM_FLAWS = {"confounder": 2, "clamp_strength": 0.7, "off_target": 0.5, "feedback": 0.4, "bent_edges": 0.4}
PLATE_FLAWS = {"plate_drift": 2, "plate_offsets": 0.3, "plate_gain": 0.2, "offsets": 0.5, "tail_degrees": 4}
OPTIONS = {"effect": {"source": "z0", "target": "z2"}, "reach": {"values": {"z2": 1.0}}}


def rows_of(kind="linear", *, nodes=3, sets=8, rows=20, **settings):
    settings |= {"identity": {}, "chemistry": {"readout_size": 8}}.get(kind, {"readout_size": 12})
    world = make_environment(EnvironmentSettings(kind=kind, nodes=nodes, **settings), seed=0, base_dir=".")
    return random_experiments(world, sets=sets, rows=rows, deviation=4, seed=0, max_targets=2)


def quickly(data, device=STAND_IN, *, previous=None, earlier=None, prior=None, **settings):
    settings = PosteriorSettings(
        **{"readout": "identity" if data.columns else "linear", "chains": 4, "tolerance": 0.5} | settings
    )
    return fit(
        data, settings=settings, prior=PriorSettings(**prior or {}), previous=previous, earlier=earlier, device=device
    )


def devices_in(part):
    if isinstance(part, torch.Tensor):
        return {part.device}
    if isinstance(part, torch.nn.Module):
        return {tensor.device for tensor in part.state_dict().values()}
    return {
        device
        for field in (fields(part) if is_dataclass(part) else ())
        for device in devices_in(getattr(part, field.name))
    }


def assert_answers_there(posterior, data):
    assert devices_in(posterior) == {STAND_IN}
    posterior.weight_intervals(), posterior.total_effects(), posterior.hidden_causes(), posterior.curves()
    posterior.graph(), posterior.graphs(), posterior.mean_weights(), posterior.expected_errors()
    assert posterior.predict(data.values[:5]).shape == data.x[:5].shape
    assert posterior.decode(posterior.latents(data.x[:5])).shape == data.x[:5].shape
    stored = posterior.to_bytes()
    assert devices_in(Posterior.from_bytes(stored, STAND_IN)) == {STAND_IN}
    assert Posterior.from_bytes(stored).to_bytes() == stored


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    """Placement shows in the first steps of training as well as in the last."""
    monkeypatch.setattr(fitting, "_cold_steps", lambda *_: 4)
    monkeypatch.setattr(fitting, "STRAIGHT_STEPS", 4)
    monkeypatch.setattr(kernel, "STEPS", 2)
    for name in ("MOST_STEPS", "WARM_STEPS", "DECODER_STEPS"):
        monkeypatch.setattr(encoder, name, 4)
    with StandInGpu():
        yield


@pytest.mark.parametrize(
    ("world", "readout", "kind"),
    [
        ("identity", "identity", "identity"),
        ("linear", "auto", "linear"),
        ("mlp", "mlp", "mlp"),
        ("chemistry", "conv", "conv"),
        ("mlp", "gp", "gp"),
        ("chemistry", "encoder", "encoder"),
        ("linear", "scaled.py:Scaled", "plugin"),
    ],
)
def test_a_readout_is_fitted_there_and_taken_over_by_the_cpu_and_back(tmp_path, monkeypatch, world, readout, kind):
    monkeypatch.chdir(tmp_path)
    Path("scaled.py").write_text(PLUGIN)
    data = rows_of(world)
    first = quickly(data.take(slice(-10)), readout=readout)
    on_cpu = quickly(data.take(slice(-5)), CPU, readout=readout, previous=first)
    last = quickly(data, readout=readout, previous=on_cpu)
    assert [devices_in(first), devices_in(on_cpu)] == [{STAND_IN}, {CPU}] and last.readout.kind == kind
    assert_answers_there(last, data)


@pytest.mark.parametrize(
    ("world", "flaws", "found"),
    [
        (
            "identity",
            SYSTEM_FLAWS | {"readout_noise": 1.0},
            {"hidden cause", "leaky clamp", "off-target effect", "bent edge", "feedback loop"},
        ),
        ("linear", SYSTEM_FLAWS, {"leaky clamp", "off-target effect", "bent edge"}),
        ("linear", PLATE_FLAWS, {"plate gain", "heavy tails"}),
    ],
)
def test_flaws_are_fitted_there(world, flaws, found):
    data = rows_of(world, nodes=4, sets=12, rows=60, **flaws)
    posterior = quickly(data)
    assert {finding.kind.value for finding in posterior.findings} >= found
    assert_answers_there(posterior, data)
    model, samples = posterior.pyro_model()
    design = {"experiment": [0, 0, 1], "covariates": np.ones((3, 1)), "limits": (-1.0, 1.0)}
    drawn = Predictive(model, {site: draws[:1] for site, draws in samples.items()})(data.values[:3], **design)
    assert {site.device for site in drawn.values()} == {STAND_IN}


@pytest.mark.parametrize("world", ["identity", "linear"])
def test_gaps_covariates_and_outliers_are_handled_there(world):
    data = rows_of(world, missing_cells=0.05, detection_limit=2.0)
    data.x[3], data.values[-1] = 1e4, 100 * data.values[-1]
    data = data.adding_covariates({"batch": ["a", "b"] * (len(data) // 2), "age": np.arange(len(data)) % 7})
    posterior = quickly(data)
    assert np.isnan(data.x).any() and np.isinf(data.x).any() and 3 in posterior.left_out
    assert_answers_there(posterior, data)


def test_priors_knock_outs_and_unidentified_variables_are_handled_there():
    data = rows_of(nodes=4)
    knocked = replace(data, values=data.values * [np.nan, 1, 1, 1]).take(~data.targets[:, 3])
    edge = {"source": "z0", "target": "z1", "probability": 0.7}
    prior = {"sparsity": "scale_free", "order": {"z2": 3.0}, "fixed_order": ["z1", "z3"], "edges": [edge]}
    earlier = quickly(Dataset.empty(data.names), CPU)
    posterior = quickly(knocked, prior=prior, earlier=earlier)
    assert not posterior.verdicts[3].identified
    assert_answers_there(posterior, data)


@pytest.mark.parametrize(
    "variational",
    [
        {"method": "algorithm4"},
        {"method": "algorithm4", "latents": "read", "schedule": "thesis"},
        {"method": "dpm_dag"},
        {"method": "dpm_dag", "latents": "sampled"},
        {"method": "dp_dag", "mechanisms": "mlp"},
    ],
    ids=lambda settings: "-".join(settings.values()),
)
def test_a_variational_engine_trains_there(variational):
    data = rows_of(rows=3)  # too few to be searched for flaws, which other tests do
    prior = {"fixed_order": data.names} if variational["method"] == "algorithm4" else {}
    settings = {"kind": "variational", "variational": variational | {"steps": 2, "draws": 2}, "prior": prior}
    posterior = quickly(data, previous=quickly(data, CPU, **settings), **settings)
    assert posterior.identified.any()
    assert_answers_there(posterior, data)


def test_an_earlier_variational_posterior_may_be_on_the_other_device():
    data, settings = rows_of(rows=3), {"kind": "variational", "variational": {"steps": 2, "draws": 2}}
    assert devices_in(quickly(data, earlier=quickly(data, CPU, **settings), **settings)) == {STAND_IN}


@pytest.fixture(scope="module")
def stored():
    clean, flawed = quickly(rows_of(nodes=4), CPU), quickly(rows_of(nodes=4, sets=12, rows=60, **SYSTEM_FLAWS), CPU)
    assert clean.draws.flaws is None and flawed.draws.flaws.bends.any()
    return {
        "prior": quickly(Dataset.empty(clean.names), CPU).to_bytes(),
        "clean": clean.to_bytes(),
        "flawed": flawed.to_bytes(),
    }


@pytest.mark.parametrize("stage", ["prior", "clean", "flawed"])
@pytest.mark.parametrize("kind", BUILTINS)
def test_an_acquisition_chooses_there(stored, kind, stage):
    posterior = Posterior.from_bytes(stored[stage], STAND_IN)
    space = DesignSpace(
        posterior.names, (Limits(-8, 8),) * 3 + (Limits(0, 8, levels=(0, 1, 8)),), max_targets=2, samples=10
    )
    pending = [Experiment("pending", space.names, np.tile([1.0, np.nan, np.nan, np.nan], (10, 1)))]
    design = choose(
        make_acquisition(kind, OPTIONS.get(kind)), posterior, space, pending=pending, rng=np.random.default_rng(0)
    )
    assert design.targets.sum() <= 2 and design.reason


def test_a_tensor_left_on_the_cpu_is_caught(stored):
    posterior = Posterior.from_bytes(stored["flawed"], STAND_IN)
    flaws = replace(posterior.draws.flaws, knots=posterior.draws.flaws.knots.cpu())
    stray = replace(posterior, draws=replace(posterior.draws, flaws=flaws))
    assert devices_in(stray) == {CPU, STAND_IN}
    with pytest.raises(RuntimeError, match="on the CPU and on the GPU"):
        stray.sample_latents(np.ones((2, 4)))


def test_a_screen_is_fitted_and_asked_there():
    world = make_environment(EnvironmentSettings(kind="screen", nodes=3), seed=0)
    values = np.repeat(np.where(np.eye(4, 3), 1.0, np.nan), 40, axis=0)
    data = Dataset.of(world.query(values, 0), values, names=world.names, columns=world.columns)
    space = DesignSpace(world.names, (Limits(1, 1, action="knock"),) * 3, 2, 20)
    posterior = fit(data, limits=space.limits, device=STAND_IN)
    assert devices_in(posterior) == {STAND_IN} and posterior.identified.all()
    assert posterior.predict(values[:2]).shape == (2, 9) and posterior.responses()[0].shape == (3, 9)
    assert choose(make_acquisition("information_gain"), posterior, space, rng=np.random.default_rng(0)).reason
