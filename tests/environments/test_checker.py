import threading

import numpy as np
import pytest

from biols.design import Limits
from biols.environments import Environment, Host, check_environment
from biols.errors import InputError
from biols.scm import SCM


class Sound(Environment):
    names = ("a", "b")
    limits = (Limits(-1, 1), Limits(0, 3, step=1))

    def query(self, values, seed):
        return np.where(np.isnan(values), np.random.default_rng(seed).normal(size=values.shape), values)


def altered(change):
    return {"query": lambda self, values, seed: change(Sound.query(self, values, seed), values)}


def test_a_sound_plug_in_passes_and_its_blocks_get_their_own_seeds(unset):
    check_environment(Sound())
    x = Host(Sound()).query(unset(600, 2), 3)
    assert np.array_equal(x[:256], Sound().query(unset(256, 2), 3))
    assert len(np.unique(x)) == 1200


def test_a_vector_may_have_cells_that_are_missing_or_beyond_a_limit(unset):
    gaps = altered(lambda x, values: np.select([x < -1, x > 1, abs(x) < 0.1], [-np.inf, np.inf, np.nan], x))
    environment = type("Gappy", (Sound,), gaps)()
    check_environment(environment)
    x = Host(environment).query(unset(100, 2), 0)
    assert np.isnan(x).any() and np.isneginf(x).any() and np.isposinf(x).any()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"names": "ab"}, "names must be a tuple"),
        ({"names": ("a", "A")}, "Duplicate variable names"),
        ({"limits": ((0, 1), (0, 1))}, "one biols.design.Limits"),
        ({"limits": (Limits(0, 1), Limits(2, 1))}, "gives 'b' the range 2 to 1"),
        ({"truth": SCM(("b", "a"), np.zeros((2, 2)), np.ones(2), np.zeros(2))}, "same order"),
        ({"block_rows": 0}, "positive integer"),
        ({"columns": ("a", "b", "c")}, "names 3 columns"),
        (altered(lambda x, values: x.T), "Rows come first"),
        (altered(lambda x, values: x.squeeze()), r"shape \(2,\) for 1 rows"),
        (altered(lambda x, values: None), "array of numbers, not NoneType"),
        (altered(lambda x, values: x + values), 'NaN or infinity with nothing set.*"left alone"'),
        (altered(lambda x, values: np.column_stack([x, values[:, 1]])), "NaN unless 'b' is set.*left alone"),
        (altered(lambda x, values: np.where(values == 3, np.inf, x)[:, None]), "with b = 3 set"),
        (altered(lambda x, values: x[:, np.isnan(values[0])]), "with 'a' set.*one shape"),
        (altered(lambda x, values: x + np.random.default_rng().normal()), "two answers"),
        (altered(lambda x, values: x[99]), r"IndexError.*test_checker.py, line \d+"),
        ({"query": lambda self, values, seed: Sound.query(self, values, 0)}, "same rows for two seeds"),
        ({"query": lambda self, values, seed: Sound.query(self, values * np.nan, seed)}, "Does it read values"),
        ({"observe": lambda self, values, seed: (values, np.zeros(3))}, "observe must return"),
        ({"lock": threading.Lock()}, "cannot be copied"),
        (
            {
                "__init__": lambda self: setattr(self, "gain", 2),
                "__getstate__": lambda self: {"gain": 1},
                "query": lambda self, values, seed: self.gain * Sound.query(self, values, seed),
            },
            "A copy of Broken answers differently",
        ),
    ],
)
def test_a_broken_plug_in_is_told_the_likely_cause(attributes, message):
    with pytest.raises(InputError, match=message):
        check_environment(type("Broken", (Sound,), attributes)())


def test_a_file_plug_in_gets_its_options_and_the_seed(world, tmp_path):
    file = tmp_path / "pair.py"
    file.write_text("""
from biols.design import Limits
from biols.environments import Environment
class Pair(Environment):
    names, limits = ("a", "b"), (Limits(0, 1),) * 2
    def __init__(self, seed, gain=1):
        self.given = seed, gain
    def query(self, values, seed): ...
""")
    assert world(7, kind=f"{file}:Pair", options={"gain": 2}).given == (7, 2)
    with pytest.raises(InputError, match="unexpected keyword argument 'gian'"):
        world(kind=f"{file}:Pair", options={"gian": 2})
    with pytest.raises(InputError, match="nodes is for built-in simulators"):
        world(kind=f"{file}:Pair", nodes=2)
    with pytest.raises(InputError, match="must subclass"):
        world(kind=f"{file}:Limits")
