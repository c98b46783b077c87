import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from biols.acquisition import Acquisition, Design, check_acquisition, make_acquisition
from biols.acquisition.registry import BUILTINS
from biols.acquisition.search.greedy import QUICK
from biols.errors import InputError
from biols.inference.stand_in import STAND_IN, StandInGpu

OPTIONS = {"effect": {"target": "z2"}, "reach": {"values": {"z2": 3}}, "bald": {"draws": 6}}
FIRST, ZEROS = np.arange(5) == 0, np.zeros(5)


def scoring(score):
    members = {"score": lambda self, posterior, designs: score(posterior, designs), "effort": QUICK}
    return type("Broken", (Acquisition,), members)()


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
    (scoring(lambda p, d: ["high"] * len(d)), r"one real number for each design, not \['high'\]"),
    (scoring(lambda p, d: np.full(len(d), "1.5")), r"one real number for each design, not array"),
    (scoring(lambda p, d: [None] * len(d)), r"one real number for each design, not \[None\]"),
    (scoring(lambda p, d: d.cost * 1j), "one real number for each design, not tensor"),
    (scoring(lambda p, d: [[1.0], [1.0, 2.0]]), "one real number for each design: "),
    (proposing(lambda self: Design(FIRST, ["low"] * 5, ZEROS)), r"mean = \['low'"),
    (proposing(lambda self: Design(FIRST, ZEROS, [[1], 2, 3, 4, 5])), "deviation = .* a number for every variable"),
    (scoring(lambda p, d: sys.exit(0)), r"called sys.exit\(0\) \(test_checker.py, line"),
    (scoring(lambda p, d: d.cost.numpy()), r"GPU \(test_checker.py, line \d+\).*Call .cpu\(\)"),
    (scoring(lambda p, d: np.asarray(p.noise)[0, 0] * d.cost), "numpy cannot read"),
    (scoring(lambda p, d: np.asarray(d.targets) @ ZEROS), "fail on a GPU.*numpy"),
    (scoring(lambda p, d: (d.mean * torch.ones(5)).sum(1)), "mul is given tensors on the CPU and on the GPU"),
    (scoring(lambda p, d: d.mean @ torch.from_numpy(ZEROS)), "matmul is given tensors on the CPU"),
    (scoring(lambda p, d: d.cost.cpu() + d.cost), "add is given tensors on the CPU"),
    (scoring(lambda p, d: torch.arange(5.0)[d.slots[:, 0]]), "getitem is given tensors on the CPU"),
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


def through_a_module(posterior, designs):
    layer = torch.nn.Linear(5, 1, dtype=torch.float64).to(designs.mean.device)
    torch.nn.init.ones_(layer.weight), torch.nn.init.ones_(layer.bias)
    return layer(designs.mean)[:, 0]


PORTABLE = {
    "cpu().numpy()": lambda p, d: d.mean.detach().cpu().numpy() @ p.noise.to("cpu").numpy()[0],
    "force": lambda p, d: d.deviation.numpy(force=True).sum(1) * (1 + p.edge_probabilities().sum()),
    "is_cuda": lambda p, d: (d.cost.cpu() if d.cost.is_cuda else d.cost).numpy(),
    "moved": lambda p, d: d.mean @ torch.from_numpy(ZEROS).to(d.mean) + torch.ones(len(d), device=d.mean.device),
    "cpu numbers and indices": lambda p, d: d.mean[:, torch.tensor([0, 2])].sum(1) * torch.tensor(2.0),
    "list": lambda p, d: d.deviation.sum(1).tolist(),
    "vmap": lambda p, d: torch.vmap(lambda mean: mean @ p.noise[0])(d.mean) + d.cost,
    "module": through_a_module,
}


@pytest.mark.parametrize("name", PORTABLE)
def test_what_a_gpu_allows_passes(name):
    assert check_acquisition(scoring(PORTABLE[name])) is None


def test_the_stand_in_gpu_binds_no_other_thread_and_no_later_code():
    source = np.ones(2)
    with StandInGpu(), ThreadPoolExecutor() as pool:
        moved = torch.as_tensor(source, device=STAND_IN)
        assert moved.is_cuda and not torch.as_tensor(source).is_cuda
        assert pool.submit(lambda: moved.numpy().sum()).result() == 2
    assert moved.is_cpu and moved.numpy().sum() == 2
