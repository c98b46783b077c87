"""Results depend on nothing that torch or Pyro keeps for the whole process."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import safetensors.torch
import torch

from biols.environments import EnvironmentSettings, make_environment
from biols.environments.sampling import random_experiments
from biols.inference import Posterior, fit
from biols.inference.devices import MANY_VARIABLES, threads_for
from biols.inference.readouts.neural import fitting
from biols.settings import PosteriorSettings

CASES = {
    "linear": ("linear", {"readout": "linear"}),
    "mlp": ("mlp", {"readout": "mlp"}),
    "conv": ("chemistry", {"readout": "conv"}),
    "regressed": ("linear", {"kind": "variational", "variational": {"steps": 20}}),
    "decoded": ("linear", {"kind": "variational", "variational": {"steps": 20, "latents": "sampled"}}),
    "perceptrons": ("linear", {"kind": "variational", "variational": {"steps": 20, "mechanisms": "mlp"}}),
}


def results(case):
    kind, keys = CASES[case]
    world = make_environment(EnvironmentSettings(kind=kind, nodes=3, readout_size=18), seed=2)
    data = random_experiments(world, sets=8, rows=20, deviation=2, seed=2)
    stored = fit(data, settings=PosteriorSettings(chains=4, tolerance=0.5, **keys)).to_bytes()
    posterior = Posterior.from_bytes(stored)
    predictions = [posterior.predict(data.values, seed).tobytes() for seed in range(10)]
    return posterior.readout.curved, stored, posterior.latents(data.x).tobytes(), predictions


@pytest.fixture(scope="module")
def alone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "_cold_steps", lambda *_: 30)
        yield {case: results(case) for case in CASES}


def test_every_readout_says_whether_it_is_curved(alone):
    assert {case: curved for case, (curved, *_) in alone.items()} == {case: case == "mlp" for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_the_default_dtype_changes_nothing_beyond_rounding(alone, case, request):
    request.addfinalizer(partial(torch.set_default_dtype, torch.get_default_dtype()))
    torch.set_default_dtype(torch.float64)
    found, expected = (safetensors.torch.load(stored) for _, stored, *_ in (results(case), alone[case]))
    texts = (tensors.pop("description").numpy().tobytes() for tensors in (found, expected))
    first, second = (json.loads(text, parse_float=lambda number: f"{float(number):.5g}") for text in texts)
    assert first == second
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


def test_fits_and_predictions_in_threads_equal_those_run_alone(alone):
    generator = torch.get_rng_state()
    with ThreadPoolExecutor(len(CASES)) as pool:
        together = dict(zip(CASES, pool.map(results, CASES), strict=True))
    assert [case for case in CASES if together[case] != alone[case]] == []
    assert torch.equal(torch.get_rng_state(), generator)


def test_two_threads_may_be_the_first_to_need_pyro():
    script = """
import importlib, biols.inference
from concurrent.futures import ThreadPoolExecutor
modules = [
    "biols.inference.readouts.neural.fitting",
    "biols.inference.engines.variational.engine",
    "biols.inference.posterior.prediction",
]
list(ThreadPoolExecutor(3).map(importlib.import_module, modules))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def test_a_small_fit_takes_no_threads_from_a_large_one_that_outlasts_it(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    has_started, may_end = threading.Event(), threading.Event()

    def large():
        with threads_for(MANY_VARIABLES):
            has_started.set()
            may_end.wait()
            return torch.get_num_threads()

    with ThreadPoolExecutor() as pool:
        with threads_for():
            outcome = pool.submit(large)
            has_started.wait()
            small = torch.get_num_threads()
        may_end.set()
    with ThreadPoolExecutor() as pool:
        later = pool.submit(torch.get_num_threads)
    assert (small, outcome.result(), later.result(), torch.get_num_threads()) == (1, 2, 2, 2)
