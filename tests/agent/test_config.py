import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from biols.agent.config.loading import load_config, parse_changes
from biols.agent.loop.space import allows, design_space, limits_seen
from biols.dataset import Dataset
from biols.design import Design, Limits
from biols.errors import InputError
from biols.prior_knowledge import check_prior

NAMES = ("a", "B")


def space_of(design, declared=None, binding=False):
    return design_space(load_config({"design": design}), NAMES, declared, binding=binding)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"round": 3}, "Unknown key 'round'. Did you mean 'rounds'"),
        ({"design": {"max_target": 3}}, "'design.max_target'. Did you mean 'max_targets'"),
        ({"design": {"variable": {"range": {"stepp": 1}}}}, "Did you mean 'step'"),
        ({"prior": {"edges": [{"source": "a", "target": "b", "probabilty": 1}]}}, "Did you mean 'probability'"),
        ({"prior": {"form": "x"}}, "Did you mean 'from'"),
        ({"environment": {"rounds": 3}}, "at the top of the file"),
        ({"samples": 3}, r"under \[design\]"),
        ({"rounds": -1}, "rounds = -1"),
        ({"device": "gpu"}, "'auto', 'cpu' or 'cuda'"),
        ({"design": {"range": [3, 1]}}, "low below high"),
        ({"design": {"range": [0, float("inf")]}}, "finite"),
        ({"design": {"variables": "a, b"}}, "design.variables must be a list"),
        ({"acquisition": "random"}, "acquisition must be a table"),
    ],
)
def test_a_bad_key_is_named(table, message):
    with pytest.raises(InputError, match=message):
        load_config(table)


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(tmp_path):
    (tmp_path / "c.toml").write_bytes('\ufeffseed = 3\r\n[design]\r\nvariables = ["µ", "b"]\r\n'.encode())
    assert load_config(tmp_path / "c.toml") == load_config({"seed": 3, "design": {"variables": ["µ", "b"]}})


@pytest.mark.parametrize(
    ("content", "message"), [(b"seed = ", "not valid TOML"), ("seed = 1".encode("utf-16"), "UTF-8")]
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"c.toml.*{message}"):
        load_config(tmp_path / "c.toml")


def test_paths_are_relative_to_the_file_and_those_in_set_to_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/c.toml").write_text('[environment]\nnetwork = "net.csv"\n')
    monkeypatch.chdir(tmp_path)
    config = load_config("files/c.toml", parse_changes(["acquisition.kind=mine.py:Mine"]))
    assert config.environment.network == str(tmp_path / "files/net.csv")
    assert config.acquisition.kind == f"{tmp_path / 'mine.py'}:Mine"


def test_set_takes_toml_bare_text_quoted_keys_and_none():
    base = {"stop": {"cost": 5}, "acquisition": {"kind": "random", "options": {"targets": 1}}}
    sets = ["stop.cost=none", "acquisition.kind = cover", 'design.variable."IL.6".levels=[0, 1]', "rounds=4"]
    assert load_config(base, parse_changes(sets)).written() == {
        "rounds": 4,
        "stop": {},
        "acquisition": {"kind": "cover"},
        "design": {"variable": {"IL.6": {"levels": [0, 1]}}},
    }


@pytest.mark.parametrize("assignment", ["rounds", "=3", "rounds=", "design.variables=[a,b]", "seed.x=1"])
def test_a_malformed_set_is_refused(assignment):
    with pytest.raises(InputError, match="set"):
        load_config({"seed": 1}, parse_changes([assignment]))


def test_a_whole_table_of_changes_keeps_the_other_keys():
    base = {"design": {"samples": 5, "variable": {"a": {"range": [0, 1]}}}}
    design = load_config(base, {"design": {"variable": {"b": {"cost": np.float64(2)}}}}).design
    assert (design.samples, design.variable["a"].range, design.variable["b"].cost) == (5, (0, 1), 2)


def test_defaults_follow_the_number_of_variables():
    space = space_of({"range": [0, 1]})
    assert (space.samples, space.max_targets) == (12, 1)
    assert space_of({"range": [0, 1], "max_targets": 3}).max_targets == 2


def test_names_match_in_any_case():
    space = space_of({"range": [0, 9], "variable": {"A": {"levels": [0, 50]}, "b": {"step": 1}, "B": {"cost": 2}}})
    assert space.limits == (Limits(0, 50, levels=(0, 50)), Limits(0, 9, step=1, cost=2))
    prior = check_prior(load_config({"prior": {"fixed_order": ["b", " A"], "order": {"b": 2}}}).prior, NAMES)
    assert (np.argwhere(prior.precedes).tolist(), prior.order_weights[1]) == ([[1, 0]], 2)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"step": 1, "levels": [0]}, "not both"),
        ({"step": 2}, "wider than its range"),
        ({"range": [0, 1], "levels": [0, 2]}, "levels has 2"),
    ],
)
def test_contradictory_limits_are_refused(own, message):
    with pytest.raises(InputError, match=message):
        space_of({"range": [0, 1], "variable": {"a": own}})


def test_a_lab_needs_a_range_for_each_variable():
    with pytest.raises(InputError, match="'B' has no range"):
        space_of({"variable": {"a": {"range": [0, 1]}}})


def test_a_safe_range_can_only_be_narrowed_and_keeps_its_grid():
    declared = (Limits(0, 255, step=5), Limits(0, 9, levels=(0, 3, 9)))
    narrowed = space_of({"range": [2, 100]}, declared, binding=True).limits
    assert narrowed == (Limits(5, 100, step=5), Limits(2, 9, levels=(3, 9)))
    with pytest.raises(InputError, match="safe range"):
        space_of({"variable": {"a": {"range": [0, 300]}}}, declared, binding=True)


def test_limits_from_data_are_those_that_were_set():
    values = np.array([[1, np.nan, np.nan], [4, np.nan, np.nan], [np.nan, 0, np.nan]])
    assert limits_seen([Dataset.of(np.ones((3, 2)), values)]) == (Limits(1, 4), Limits(0, 0), Limits(0, 4))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(low=st.floats(-1e6, 1e6), span=st.floats(1e-6, 1e6), seed=st.integers(0, 99))
def test_a_proposal_stays_allowed_when_its_range_widens_but_not_when_it_is_cut_off(low, span, seed):
    def within(high):
        return space_of({"range": [low, high], "max_targets": 2})

    design = Design(np.array([True, True]), np.full(2, low + span), np.full(2, span / 9))
    values = within(low + span).draw(design, np.random.default_rng(seed))
    assert allows(within(low + span), values)
    assert allows(within(low + 1000 * span), values)
    assert not allows(within(low + span / 2), values)
