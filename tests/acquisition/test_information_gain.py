import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from biols.acquisition import Design, choose, make_acquisition
from biols.design import Experiment, Limits
from biols.inference.posterior.parts import Edges


def ask(posterior, space, pending=(), seed=0):
    acquisition = make_acquisition("information_gain")
    return choose(acquisition, posterior, space, pending=pending, rng=np.random.default_rng(seed))


def readout(*, shape=(15,), curved=False):
    return SimpleNamespace(direct=False, reach=0.2, kind="linear", curved=curved, deviation=lambda: torch.ones(shape))


def batch(posterior, space, count):
    pending = []
    for number in range(count):
        values = space.draw(ask(posterior, space, pending, number), np.random.default_rng(number))
        pending.append(Experiment(str(number), space.names, values))
    return ["".join(experiment.targets) for experiment in pending]


def doubting(posterior, **edges):
    """The posterior, certain of all but these edges, each given as "ab=0.3"."""
    probabilities, deviation = posterior.probabilities.round(), posterior.edges.weight_deviation.clone()
    for edge, probability in edges.items():
        index = tuple(map(posterior.names.index, edge))
        probabilities[index], deviation[index] = probability, 0.1
    return dataclasses.replace(posterior, edges=Edges(probabilities, posterior.edges.weight_mean, deviation))


def test_a_first_batch_sets_every_variable_strongly(prior, space):
    assert set("".join(batch(prior, space, 3))) == set("abcde")
    first = ask(prior, space)
    assert first.deviation[first.targets] == pytest.approx([8, 8], rel=0.01)


def test_a_long_first_batch_goes_round_again(prior, space):
    assert sorted("".join(batch(prior, space, 5))) == sorted("abcde" * 2)


@pytest.mark.parametrize("kind", ["information_gain", "edge_entropy", "cover"])
def test_a_curved_readout_gets_values_from_inside_the_range(posterior, space, kind):
    def share_at_the_ends(curved):
        state = dataclasses.replace(posterior, readout=readout(curved=curved))
        design = choose(make_acquisition(kind), state, space, rng=np.random.default_rng(0))
        values = dataclasses.replace(space, samples=1000).draw(design, np.random.default_rng(0))[:, design.targets]
        assert not curved or values.std(0).min() > 1.5
        return (np.abs(values) == 8).mean()

    assert share_at_the_ends(curved=True) < (0.07 if kind == "cover" else 0.35)
    assert share_at_the_ends(curved=False) > 0.4


def test_pins_down_the_variable_that_is_missing_and_says_so(lab, space):
    design = ask(lab.posterior(lab.run([lab.setting(name) for name in "abce"])), space)
    assert design.targets[3] and design.deviation[3] > 4
    assert design.reason.endswith("readout shows d.")


def test_gives_up_on_a_variable_that_the_readout_does_not_show(posterior, space, altered):
    verdicts = (*posterior.verdicts[:4], dataclasses.replace(posterior.verdicts[4], identified=False))

    def after(rows):
        clamped_rows = torch.tensor([20.0, 20, 20, 20, rows]).double()
        return ask(altered(posterior, verdicts=verdicts, clamped_rows=clamped_rows), space).reason

    assert "readout shows e" in after(20)
    assert "readout" not in after(60)


def test_knock_outs_are_made_one_at_a_time(prior, space):
    knock_outs = dataclasses.replace(space, limits=(Limits(0, 0, levels=(0,)),) * 5)
    assert sorted(batch(prior, knock_outs, 5)) == list("abcde")


def test_drives_the_source_of_the_doubtful_edge_and_leaves_its_target_alone(posterior, space):
    design = ask(doubting(posterior, ed=0.4), space)
    assert design.targets[4] and not design.targets[3]
    assert np.abs(space.draw(design, np.random.default_rng(0))[:, 4]).min() > 7.9
    assert design.reason == "It should confirm or rule out e -> d."


def test_a_batch_moves_on_to_what_pending_experiments_leave_open(posterior, space):
    single = dataclasses.replace(space, max_targets=1)
    assert set(batch(doubting(posterior, ed=0.4, da=0.3), single, 3)) == {"d", "e"}


def test_settles_a_direction_that_watching_cannot(lab, space):
    watched = lab.posterior(lab.run([lab.setting("")] * 20, observed=True))
    design = ask(watched, dataclasses.replace(space, max_targets=1))
    assert design.targets[:2].any()
    assert "direction of a -- b" in design.reason or "direction of b -- a" in design.reason


def test_ranks_by_gain_per_cost_and_may_leave_everything_alone(posterior, space):
    def with_costs(*costs):
        limits = tuple(Limits(-8, 8, cost=cost) for cost in costs)
        return ask(doubting(posterior, ed=0.4, da=0.2), dataclasses.replace(space, limits=limits, max_targets=1))

    assert with_costs(0, 0, 0, 0, 0).targets[4]
    assert with_costs(0, 0, 0, 0, 5).targets[3]
    assert not with_costs(*[1000] * 5).targets.any()


@pytest.mark.parametrize("warning", ["b was cut off", "d was cut off", "pixels"])
def test_keeps_other_variables_out_of_saturation(posterior, scm, space, warning):
    edge = torch.tensor([8 if warning == f"{name} was cut off" else torch.inf for name in space.names]).double()
    evidence = dataclasses.replace(posterior.evidence, visible_low=-edge, visible_high=edge)
    warned = {"evidence": evidence, "readout": readout(shape=(5, 3, 1) if warning == "pixels" else (15,))}

    def saturated_share(**fields):
        state = dataclasses.replace(doubting(posterior, ae=0.4), **fields)
        design, rng = ask(state, dataclasses.replace(space, max_targets=1)), np.random.default_rng(0)
        assert design.targets[0]
        return (np.abs(scm.sample(dataclasses.replace(space, samples=1000).draw(design, rng), rng)[:, 1]) > 8).mean()

    assert saturated_share() > 0.9
    assert saturated_share(**warned) < 0.3


@pytest.mark.parametrize("kind", ["information_gain", "effect"])
def test_chooses_when_no_row_is_free_and_none_would_count(lab, space, kind):
    all_set = lab.posterior(lab.run([lab.setting("abcde")] * 2))
    evidence = dataclasses.replace(all_set.evidence, visible_low=torch.full((5,), 1e3).double())
    state = dataclasses.replace(all_set, evidence=evidence)
    acquisition = make_acquisition(kind, {"target": "c"} if kind == "effect" else {})
    assert choose(acquisition, state, space, rng=np.random.default_rng(0)).reason


def test_the_choice_does_not_depend_on_units(lab, opening_data, space):
    unit, origin = np.array([1e-4, 1, 1e5, 3, 1]), np.array([0, 1e6, 0, -40, 0])
    rescaled = dataclasses.replace(opening_data, values=opening_data.values * unit + origin)
    limits = tuple(Limits(*ends) for ends in zip(origin - 8 * unit, origin + 8 * unit, strict=True))
    plain = ask(lab.posterior(opening_data), space)
    scaled = ask(lab.posterior(rescaled), dataclasses.replace(space, limits=limits))
    back = Design(scaled.targets, (scaled.mean - origin) / unit, scaled.deviation / unit)
    drawn = [space.draw(design, np.random.default_rng(0)) for design in (plain, back)]
    assert drawn[1] == pytest.approx(drawn[0], abs=0.5, nan_ok=True)
