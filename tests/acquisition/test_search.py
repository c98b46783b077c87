import dataclasses

import numpy as np
import pytest
import torch

from biols.acquisition import Acquisition, Design, Designs, choose, make_acquisition
from biols.acquisition.search.ascent import ascend
from biols.acquisition.search.greedy import Search
from biols.acquisition.search.snapping import Snapping
from biols.design import Experiment, Limits
from biols.errors import InputError


def chosen(score, posterior, space, seed=0, **keywords):
    plugin = type("Plugin", (Acquisition,), {"score": lambda self, posterior, designs: score(designs)})
    return choose(plugin(), posterior, space, rng=np.random.default_rng(seed), **keywords)


@pytest.mark.parametrize("returned", [lambda s: s, torch.Tensor.detach, lambda s: s.detach().numpy()])
def test_finds_an_interior_optimum_with_or_without_a_gradient(prior, space, returned):
    def score(designs):
        misses = (designs.mean[:, 1] - 2.7) ** 2 + (designs.deviation[:, 1] - 0.9) ** 2 + (designs.mean[:, 3] + 1) ** 2
        return returned(-misses - designs.deviation[:, 3] ** 2)

    design = chosen(score, prior, space)
    assert design.targets.tolist() == [False, True, False, True, False]
    assert design.mean[[1, 3]] == pytest.approx([2.7, -1], abs=0.05)
    assert design.deviation[[1, 3]] == pytest.approx([0.9, 0], abs=0.05)


@pytest.mark.parametrize("count", [0, 1, 3, 4])
def test_covers_every_number_of_targets_even_past_a_loss(prior, space, count):
    def score(designs):
        size = designs.targets.sum(1)
        return 10.0 * (size == count) - size

    assert chosen(score, prior, dataclasses.replace(space, max_targets=4)).targets.sum() == count


def test_an_exchange_undoes_a_greedy_first_pick(prior, space):
    def score(designs):
        a, b, c = designs.targets.double().T[:3]
        return 3 * a + 2 * b + 2 * c - 1.5 * a * (b + c)

    assert chosen(score, prior, space).targets.tolist() == [False, True, True, False, False]


def test_idle_targets_are_dropped_from_a_polished_design(prior, space):
    def score(designs):
        a, b = designs.mean.T[:2]
        misses = 30 * (a - 2 * b - 1) ** 2 + (a - 5) ** 2 + designs.deviation[:, :2].square().sum(1)
        return -(1 + misses) * (1 + 1e-4 * designs.targets.sum(1))

    design = chosen(score, prior, dataclasses.replace(space, max_targets=5))
    assert design.targets.tolist() == [True, True, False, False, False]


def test_finds_a_level_that_an_even_grid_would_miss(prior, space):
    uneven = dataclasses.replace(space, limits=(Limits(0, 1000, levels=(0, 1, 2, 1000)),) * 5)
    design = chosen(lambda designs: -(designs.mean[:, 0] - 1).abs() - designs.deviation[:, 0], prior, uneven)
    assert set(uneven.draw(design, np.random.default_rng(0))[:, 0]) == {1}


def test_ties_fall_on_every_variable(prior, space):
    single = dataclasses.replace(space, max_targets=1)
    picks = {chosen(lambda designs: designs.targets.sum(1), prior, single, seed).targets.argmax() for seed in range(25)}
    assert picks == set(range(5))


def test_keeps_to_the_budget(prior, space):
    dear = dataclasses.replace(space, limits=tuple(Limits(-8, 8, cost=cost) for cost in (9, 1, 2, 3, 4)))

    class Greedy(Acquisition):
        def propose(self, posterior, space):
            return Design(np.arange(5) < 2, np.zeros(5), np.ones(5))

    assert chosen(lambda designs: designs.cost, prior, dear, budget=80).targets @ dear.costs == 3
    trimmed = choose(Greedy(), prior, dear, rng=np.random.default_rng(0), budget=80)
    assert np.flatnonzero(trimmed.targets).tolist() == [1]
    assert "budget does not cover a" in trimmed.reason
    with pytest.raises(InputError, match="only 19 may still be spent"):
        chosen(lambda designs: designs.cost, prior, dear, budget=19)


def test_clamped_rows_count_pending_experiments(posterior, space, lab):
    seen = []

    class Looking(Acquisition):
        def propose(self, posterior, space):
            seen.append(posterior.clamped_rows.tolist())
            return lab.setting("")

    pending = Experiment("one", space.names, space.draw(lab.setting("bd"), np.random.default_rng(0)))
    choose(Looking(), posterior, space, pending=[pending, pending], rng=np.random.default_rng(0))
    assert seen == [[20, 60, 20, 60, 20]]
    assert posterior.clamped_rows.tolist() == [20] * 5


def test_ascent_follows_a_narrow_valley_to_the_wall_of_its_box():
    def height(points):
        x, y = points.T
        return -100 * (x - 2 * y) ** 2 - (x - 3) ** 2

    ones = torch.ones(2).double()
    assert ascend(height, -ones / 2, -ones, ones, 8).tolist() == pytest.approx([1, 0.5], abs=0.01)


@pytest.mark.parametrize(("kind", "options"), [("information_gain", {}), ("bald", {}), ("reach", {"values": {"c": 1}})])
def test_the_search_never_makes_the_host_wait_for_the_device(posterior, space, no_waiting, kind, options):
    limits = (Limits(0, 8, step=2), *space.limits[1:])
    space, cpu = dataclasses.replace(space, limits=limits, max_targets=3), torch.device("cpu")
    acquisition = make_acquisition(kind, options)
    acquisition.rng, acquisition.pending = np.random.default_rng(0), Designs.of_experiments([], space, cpu)
    acquisition.check(space)
    acquisition.prepare(posterior, space)

    def search(look):
        def score(designs):
            look(designs)
            return acquisition.score(posterior, designs)

        ready = Search(score, Snapping(space, cpu), acquisition.rng, 1000, acquisition.effort)
        with no_waiting():
            return ready.run()

    assert search(lambda designs: None)[0].any()
    for waiting in (lambda d: bool(d.cost[0]), lambda d: d.mean[d.targets], lambda d: d.cost.tolist()):
        with pytest.raises(AssertionError):
            search(waiting)
