"""The Pyro model as users meet it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from scipy import integrate, stats

from biols.environments.sampling import random_experiments
from biols.errors import InputError
from biols.inference import fit
from biols.inference.model import priors
from biols.inference.model.distributions import SpikeAndSlab, between, non_local
from biols.inference.randomness import seeded
from biols.inference.readouts.neural import fitting
from biols.settings import PosteriorSettings

CPU = torch.device("cpu")
PAGE = (Path(__file__).parents[3] / "docs/pyro.md").read_text(encoding="utf-8")
PLUGIN = """
from biols.inference import Readout

class Squashed(Readout):
    def encode(self, x):
        return (x / 20).asinh()

    def decode(self, features):
        return 20 * features.sinh()
"""
FLAWS = {
    "confounder": 2,
    "clamp_strength": 0.7,
    "off_target": 0.5,
    "feedback": 0.4,
    "bent_edges": 0.4,
    "tail_degrees": 4,
}


def traced(model, given, values, **design):
    with seeded(0, CPU):
        return poutine.trace(poutine.condition(model, given)).get_trace(values, **design)


def assert_predicts_alike(posterior):
    """By Kolmogorov-Smirnov tests of single columns and of their mixtures, under two designs."""
    rng, d = np.random.default_rng(0), len(posterior.names)
    posterior = replace(posterior, draws=posterior.draws.take(torch.arange(4)))
    values = np.full((1600, d), np.nan)
    values[800:, 1] = 5.0
    model, samples = posterior.pyro_model()
    with seeded(0, CPU):
        drawn = Predictive(model, samples)(values)
    for site, expected in {"z": posterior.sample_latents, "x": posterior.predict}.items():
        for rows in (slice(800), slice(800, None)):
            theirs = expected(values[rows].repeat(4, 0))
            ours = drawn[site][:, rows].flatten(0, 1).numpy()
            assert ours.shape == theirs.shape
            ours, theirs = ours.reshape(len(ours), -1), theirs.reshape(len(ours), -1)
            axes = np.linalg.svd(np.cov(theirs[::4].T))[0]
            probes = np.column_stack([axes[:, :d], axes[:, -1], np.eye(len(axes))[:, rng.permutation(len(axes))[:d]]])
            assert stats.ks_2samp(ours @ probes, theirs @ probes, method="asymp").pvalue.min() > 1e-5


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("identity", {"readout": "identity"}),
        ("linear", {"readout": "linear"}),
        ("mlp", {"readout": "mlp"}),
        ("chemistry", {"readout": "conv"}),
        ("linear", {"readout": "squashed.py:Squashed"}),
        ("linear", {"readout": "linear", "kind": "variational", "variational": {"latents": "sampled", "steps": 3}}),
    ],
)
def test_predictive_agrees_with_the_posterior(world, tmp_path, monkeypatch, kind, settings):
    monkeypatch.chdir(tmp_path)
    Path("squashed.py").write_text(PLUGIN)
    monkeypatch.setattr(fitting, "_cold_steps", lambda *_: 5)
    monkeypatch.setattr(fitting, "STRAIGHT_STEPS", 5)
    sizes = {"identity": {}, "chemistry": {"readout_size": 8}}.get(kind, {"readout_size": 12, "nuisance": 1})
    data = random_experiments(world(kind=kind, nodes=3, **sizes), sets=8, rows=20, deviation=3, seed=0)
    posterior = fit(data, settings=PosteriorSettings(chains=4, tolerance=0.5, **settings))
    wanted = "decoder" if "kind" in settings else "plugin" if ":" in settings["readout"] else settings["readout"]
    assert posterior.readout.kind == wanted
    assert_predicts_alike(posterior)


@pytest.mark.parametrize("kind", ["identity", "linear"])
def test_predictive_agrees_with_a_posterior_that_has_flaws(world, kind):
    sizes = {"readout_noise": 1.0} if kind == "identity" else {"readout_size": 12}
    data = random_experiments(world(kind=kind, nodes=4, **FLAWS, **sizes), sets=12, rows=60, deviation=4, seed=0)
    posterior = fit(data, settings=PosteriorSettings(readout=kind, chains=4, tolerance=0.5))
    flaws = posterior.draws.flaws
    assert flaws.leak.any() and flaws.off_target.any() and flaws.bends.any() and flaws.tails.max() < 100
    assert_predicts_alike(posterior)


def test_the_page_runs_and_lists_every_site(model_of):
    names = {}
    with seeded(0, CPU):
        exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert names["readouts"].shape[1:] == (3, 12)
    assert names["latents"][..., 0].mean(0).tolist() == pytest.approx([-2, 0, 2], abs=0.2)

    table = PAGE.partition("## Sites")[2].partition("## Limits")[0]
    assert set(re.findall(r"\*\*`(\w+)`\*\*", table)) == set(names["samples"])
    trace = traced(model_of(3, prior={"sparsity": "scale_free"}), {}, np.ones((2, 3)), covariates=np.ones((2, 1)))
    listed = set(re.findall(r"`(\w+)`", table))
    listed |= {pattern.replace("KIND", kind) for pattern in ("has_KIND", "KIND_rate") for kind in listed}
    assert {name for name, node in trace.nodes.items() if node["type"] == "sample"} <= listed


def test_gaps_are_drawn_beyond_the_limits_and_scored_as_such(model_of, flawless):
    model, values = model_of(2, noise=0.5), np.tile([0.0, 1.0], (4000, 1))
    given = flawless | {"actuator": torch.full((2,), 1e-9).double()}
    x = traced(model, given, values, limits=(-0.3, [np.inf, 1.2])).nodes["x"]["value"]
    assert x.isneginf().double().mean(0).tolist() == pytest.approx(stats.norm.cdf(-0.3, [0, 1], 0.5), abs=0.03)
    assert x.isposinf().double().mean(0).tolist() == pytest.approx([0, stats.norm.sf(1.2, 1, 0.5)], abs=0.03)

    seen = [[0.2, np.nan], [-np.inf, np.inf]]
    trace = traced(model, given, values[:2], limits=(-0.3, 1.2), x=seen)
    expected = stats.norm.logpdf(0.2, 0, 0.5) + stats.norm.logcdf(-0.3, 0, 0.5) + stats.norm.logsf(1.2, 1, 0.5)
    assert trace.log_prob_sum(lambda name, _: name == "x").item() == pytest.approx(expected)


def test_a_covariate_moves_the_readout_and_no_variable(model_of, flawless):
    covariate, effects = np.linspace(-1, 1, 5)[:, None], torch.tensor([[0.5, -2.0]]).double()
    given = {"covariate_effects": effects, "response0_size": torch.tensor(0)}
    given["covariate_size"] = torch.tensor(1 + priors.CONTRAST_VARIANCES.index(100.0))
    nodes = traced(model_of(2), flawless | given, np.full((5, 2), np.nan), covariates=covariate).nodes
    assert (nodes["x"]["value"] - nodes["z"]["value"]).numpy() == pytest.approx(10 * covariate * effects.numpy())


def test_drift_starts_again_with_each_experiment_and_has_its_stated_variance(model_of, flawless):
    zeros = torch.zeros(2, 2).double()
    quiet = {"weights": zeros, "intercept": zeros[0], "variance": zeros[0] + 1, "shocks": zeros[0].expand(3, 400, 2)}
    for degree in range(1 + priors.TRENDS):
        drift = {f"trend{degree}_size": torch.tensor(1 + priors.CONTRAST_VARIANCES.index(10.0))}
        drift[f"trend{degree}"] = torch.tensor([[1.0], [-2.0]]).double().expand(3, 2, 2)
        trace = traced(model_of(2), flawless | quiet | drift, np.full((400, 2), np.nan), experiment=["a", "b"] * 200)
        first, second = trace.nodes["z"]["value"][:, 0].view(200, 2).T
        assert first.square().mean().item() == pytest.approx(10, rel=1e-3) and torch.allclose(second, -2 * first)


@pytest.mark.parametrize(
    ("factor", "site", "cells"),
    [
        ("equilibrium", "weights", [[0, 2, 0], [1, 0, 0], [0, 0, 0]]),
        ("covariance", "hidden", [[0, 1, 1], [0, 0, -1], [0, 0, 0]]),
    ],
)
def test_a_system_without_a_distribution_has_no_density(model_of, flawless, factor, site, cells):
    for scale, expected in [(0.3, 0.0), (0.9, -np.inf)]:
        trace = traced(model_of(3), flawless | {site: scale * torch.tensor(cells).double()}, np.ones((1, 3)))
        assert trace.nodes[factor]["fn"].log_factor.item() == expected


@pytest.mark.parametrize(
    "arguments",
    [{"values": np.ones((4, 2))}, {"experiment": [0, 1]}, {"covariates": np.ones(4)}, {"values": {"z9": 1}}],
)
def test_rows_that_do_not_fit_are_refused(model_of, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        model_of(3)(**{"values": np.ones((4, 3))} | arguments)


@pytest.mark.parametrize(
    ("slab", "ends"),
    [
        (lambda unit: non_local(unit, 0.3), (-12, 12)),
        (lambda unit: between((0.03, 1.0), unit, power=0.5), (0.06, 2.0)),
        (lambda unit: between((0.1, 1.4), unit, power=0.0), (0.2, 2.8)),
    ],
)
def test_spikes_and_slabs_are_drawn_by_their_density(slab, ends):
    distribution = SpikeAndSlab(torch.tensor(0.7).double(), slab(torch.tensor(2.0).double()))
    with seeded(0, CPU):
        drawn = distribution.sample((4000,)).numpy()
    grid = np.linspace(ends[0] + 1e-9, ends[1] - 1e-9, 4000)
    mass = integrate.cumulative_trapezoid(distribution.log_prob(torch.tensor(grid)).exp(), grid, initial=0)
    assert [distribution.log_prob(torch.tensor(0.0).double()).exp(), mass[-1]] == pytest.approx([0.3, 0.7], abs=1e-4)
    assert stats.binomtest(np.count_nonzero(drawn), len(drawn), 0.7).pvalue > 1e-4
    assert stats.kstest(drawn[drawn != 0], lambda size: np.interp(size, grid, mass / 0.7)).pvalue > 1e-4
