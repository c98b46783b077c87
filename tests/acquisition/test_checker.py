import itertools

import numpy as np
import pytest
import torch

from biols.acquisition import Acquisition, Design, check_acquisition, make_acquisition
from biols.acquisition.registry import BUILTINS
from biols.errors import InputError

OPTIONS = {"effect": {"target": "z2"}, "reach": {"values": {"z2": 3}}, "bald": {"draws": 6}}
FIRST, ZEROS = np.arange(5) == 0, np.zeros(5)


def scoring(score):
    return type("Broken", (Acquisition,), {"score": lambda self, posterior, designs: score(posterior, designs)})()


def proposing(propose):
    return type("Broken", (Acquisition,), {"propose": lambda self, posterior, space: propose(self)})()


class Counting(Acquisition):
    calls = 0

    def propose(self, posterior, space):
        self.calls += 1
        return Design(FIRST, ZEROS, ZEROS + self.calls)


unseeded = itertools.count()
BROKEN = [
    (Acquisition(), "must define score"),
    (Counting, "Expected an instance"),
    (scoring(lambda p, d: None), "return statement"),
    (scoring(lambda p, d: d.mean), r"shape \(1, 5\); expected \(1,\). Sum or average"),
    (scoring(lambda p, d: d.mean.sum(0)), "over designs instead of variables"),
    (scoring(lambda p, d: d.mean.sum()), "over designs too"),
    (scoring(lambda p, d: d.mean.sum(1) / d.targets.sum(1)), "NaN.*no targets"),
    (scoring(lambda p, d: (d.targets / p.clamped_rows).nansum(1)), "clamped_rows starts at 0"),
    (scoring(lambda p, d: torch.full((len(d),), -torch.inf)), "minus infinity to every design"),
    (scoring(lambda p, d: d.deviation.sum(1).softmax(0)), "depends on the others in its batch"),
    (scoring(lambda p, d: d.mean @ p.noise.mul_(1.01)[0]), "changed the posterior"),
    (proposing(lambda self: {"targets": FIRST}), "returned dict"),
    (proposing(lambda self: Design(np.array([0, 2]), ZEROS, ZEROS)), "one entry for every variable"),
    (proposing(lambda self: Design(np.arange(5), ZEROS, ZEROS)), "booleans, not indices"),
    (proposing(lambda self: Design(np.ones(5, bool), ZEROS, ZEROS)), "5 targets, and max_targets is 2"),
    (proposing(lambda self: Design(FIRST, ZEROS + 50, ZEROS + 1)), r"'z0' mean 50 .* outside its range \[-8, 8\]"),
    (proposing(lambda self: Design(FIRST, ZEROS * np.nan, ZEROS)), "not NaN"),
    (proposing(lambda self: Design(FIRST, ZEROS, ZEROS - 1)), "deviation at least 0"),
    (proposing(lambda self: Design(FIRST, ZEROS + next(unseeded) / 100, ZEROS)), "from self.rng"),
    (Counting(), "keep nothing between rounds"),
]


@pytest.mark.parametrize(("plugin", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_names_the_likely_cause(plugin, message):
    with pytest.raises(InputError, match=message):
        check_acquisition(plugin)


@pytest.mark.parametrize("kind", BUILTINS)
def test_built_ins_pass(kind):
    assert check_acquisition(make_acquisition(kind, OPTIONS.get(kind))) is None


def test_a_score_may_draw_from_its_generator():
    class Noisy(Acquisition):
        def score(self, posterior, designs):
            return self.rng.random(len(designs))

    assert check_acquisition(Noisy()) is None
