import dataclasses

import numpy as np
import pytest
import torch
from scipy import special, stats

from biols.acquisition import Designs, choose, make_acquisition
from biols.acquisition.search.snapping import Snapping
from biols.design import Experiment
from biols.errors import InputError
from biols.scm import SCM

CPU = torch.device("cpu")


def ask(kind, posterior, space, pending=(), seed=0, **options):
    return choose(make_acquisition(kind, options), posterior, space, pending=pending, rng=np.random.default_rng(seed))


def test_baseline_strengths(prior, space):
    wide, rng = dataclasses.replace(space, samples=2000), np.random.default_rng(0)
    ends = ask("random", prior, wide)
    assert set(wide.draw(ends, rng)[:, ends.targets].ravel()) == {-8, 8}
    assert ends.targets.sum() == 2
    gentle = ask("cover", prior, wide, strength=0.25, targets=1)
    assert np.nanstd(wide.draw(gentle, rng)) == pytest.approx(2, rel=0.1)
    assert gentle.targets.sum() == 1


def test_cover_sets_all_variables_equally_often(prior, space):
    pending = []
    for seed in range(5):
        values = space.draw(ask("cover", prior, space, pending, seed), np.random.default_rng(seed))
        pending.append(Experiment(str(seed), space.names, values))
    assert sorted(name for experiment in pending for name in experiment.targets) == sorted("abcde" * 2)


def test_edge_entropy_tests_the_doubtful_edge(posterior, space, altered):
    probabilities = posterior.probabilities.round()
    probabilities[4, 3], probabilities[0, 1] = 0.5, np.nextafter(1, 2)
    design = ask("edge_entropy", altered(posterior, probabilities=probabilities), space)
    assert design.targets[4] and not design.targets[3]
    assert design.reason == "It tests e -> d."


def test_bald_matches_a_plain_nested_estimate(posterior, space, lab, altered):
    draws = {field: getattr(posterior, field)[::32][:4] for field in ("weights", "noise", "intercept", "order")}
    weights, noise, intercept, _ = (tensor.numpy() for tensor in draws.values())
    copies = altered(posterior, **{key: torch.cat([value] * 40) for key, value in draws.items()})
    small, design, rng = dataclasses.replace(space, samples=8), lab.setting("a", 2.0), np.random.default_rng(0)
    terms = []
    for a in np.arange(1000) % 4:
        z = SCM(space.names, weights[a], noise[a], intercept[a]).sample(small.draw(design, rng), rng)
        fits = stats.norm.logpdf(z, z @ weights + intercept[:, None], noise[:, None])[..., 1:].sum((1, 2))
        terms.append(fits[a] - special.logsumexp(fits, b=1 / 4))

    bald = make_acquisition("bald", {"draws": 160})
    bald.pending, bald.rng, estimates = Designs.of_experiments([], space, CPU), rng, []
    for _ in range(6):
        bald.prepare(copies, small)
        estimates.append(8 * bald.score(copies, Snapping(small, CPU).of_design(design)).item())
    assert 0.2 < np.mean(terms) < 1.2
    assert np.mean(estimates) == pytest.approx(np.mean(terms), abs=0.08)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("information_gain", {}), ("bald", {}), ("effect", {"target": "c"}), ("reach", {"values": {"c": 1}})],
)
def test_neither_a_variation_nor_small_batches_change_a_score(posterior, space, lab, monkeypatch, kind, options):
    acquisition, seen = make_acquisition(kind, options), []
    score = acquisition.score
    acquisition.score = lambda state, designs: seen.append((state, designs)) or score(state, designs)
    pending = Experiment("one", space.names, space.draw(lab.setting("bd"), np.random.default_rng(0))[:7])
    wider = dataclasses.replace(space, max_targets=3)
    choose(acquisition, posterior, wider, pending=[pending], rng=np.random.default_rng(0))
    varied = [(state, designs) for state, designs in seen if designs.variation]
    plain = torch.cat([score(state, dataclasses.replace(designs, variation=None)) for state, designs in varied])
    monkeypatch.setattr("biols.inference.forecasts.designs.CPU_NUMBERS_AT_ONCE", 100)
    assert torch.cat([score(*call) for call in varied]).numpy() == pytest.approx(plain.numpy(), rel=1e-8)


@pytest.mark.parametrize(("source", "target", "driven"), [("A", "b", 0), ("d", "c", 3), (None, "b", 0)])
def test_effect_drives_the_cause_and_leaves_the_target_alone(posterior, space, source, target, driven):
    design = ask("effect", posterior, space, source=source, target=target)
    assert design.targets[driven] and not design.targets[space.names.index(target)]
    assert f"on {target}" in design.reason


def test_effect_still_chooses_where_no_path_is_known(posterior, space):
    design = ask("effect", posterior, space, source="e", target="c")
    assert design.targets[4] and not design.targets[2]


def test_reach_brings_variables_to_their_values_without_setting_them(posterior, scm, space):
    design, rng = ask("reach", posterior, space, values={"b": 5.5, "c": -2}), np.random.default_rng(0)
    assert np.flatnonzero(design.targets).tolist() == [0, 3]
    z = scm.sample(dataclasses.replace(space, samples=5000).draw(design, rng), rng)
    assert z.mean(0)[1:3] == pytest.approx([5.5, -2], abs=0.5)
    assert design.reason.startswith("It should bring b to 5.")


@pytest.mark.parametrize(("kind", "options"), [("bald", {}), ("reach", {"values": {"c": 1}})])
def test_the_others_identify_the_variables_first(prior, space, kind, options):
    assert "pin down" in ask(kind, prior, space, **options).reason


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("informaton_gain", {}, "Did you mean 'information_gain'"),
        ("random", {"strenght": 1}, "no option 'strenght'. Did you mean 'strength'"),
        ("information_gain", {"draws": 1}, "It takes none"),
        ("cover", {"strength": -1}, "options.strength is -1: input should be greater than 0"),
        ("cover", {"strength": float("nan")}, "options.strength is nan"),
        ("effect", {}, "missing a required .*argument: 'target'"),
        ("effect", {"target": "a", "source": "A"}, "name two variables"),
        ("effect", {"target": "cc"}, "names 'cc', which is not a variable. Did you mean 'c'"),
        ("reach", {"values": {}}, "options.values is {}"),
        ("reach", {"values": {"f": 1}}, "names 'f'"),
    ],
)
def test_bad_options_are_refused_by_name(prior, space, kind, options, message):
    with pytest.raises(InputError, match=message):
        ask(kind, prior, space, **options)
