import itertools

import pytest

from biols.agent.results.hidden_causes import grouped


def clique(members):
    return dict.fromkeys(itertools.combinations(members, 2), 1.0)


@pytest.mark.parametrize(
    "groups",
    [[], [(0, 1), (1, 2)], [(0, 1, 2), (2, 3, 4)], [(0, 1, 2), (1, 2, 3)], [(0, 1, 2, 3), (3, 4), (5, 6)]],
    ids=["none", "a chain", "a shared variable", "a shared pair", "sizes"],
)
def test_cliques_merge_and_nothing_else_does(groups):
    pairs = {pair: 1.0 for group in groups for pair in clique(group)}
    assert [cause.members for cause in grouped(pairs)] == groups


def test_a_few_missed_pairs_do_not_split_a_large_group():
    pairs = {pair: 1.0 for pair in clique(range(12)) if pair not in [(0, 1), (2, 7), (3, 11), (4, 5)]}
    assert [cause.members for cause in grouped(pairs)] == [tuple(range(12))]


def test_a_group_is_as_sure_as_its_least_certain_member():
    assert grouped({(0, 1): 1.0, (0, 2): 0.6, (1, 2): 0.7}) == [((0, 1, 2), 0.7)]
