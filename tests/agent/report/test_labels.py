import itertools

import pytest

from biols.agent.report.labels import distinct_labels


def test_a_short_name_stays_and_a_long_one_keeps_both_ends():
    assert distinct_labels(["a" * 22, "glucose_uptake_rate_at_noon"]) == ["a" * 22, "glucose_uptake…at_noon"]


def test_names_with_the_same_ends_show_where_they_differ():
    labels = distinct_labels([f"phosphorylated_{kinase}_in_the_nucleus" for kinase in ("ERK1", "ERK2", "AKT")])
    assert ["ERK1" in labels[0], "ERK2" in labels[1], "AKT" in labels[2]] == [True] * 3


@pytest.mark.parametrize(
    "names",
    [
        ["x" * length for length in range(20, 40)],
        [f"{'a' * 20}{one}{'b' * 30}{two}{'c' * 20}" for one, two in itertools.product("123", repeat=2)],
        ["a b", "a  b", "a\x01b", "a\tb", "a b #1"],
        ["glucose_uptake_rate_at_noon", "glucose_uptake…at_noon"],
    ],
)
def test_labels_are_short_and_distinct_even_where_spaces_collapse(names):
    labels = distinct_labels(names)
    assert len({" ".join(label.split()) for label in labels}) == len(names) and max(map(len, labels)) <= 22
