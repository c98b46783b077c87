import itertools

import numpy as np
import pytest

from biols.agent.report.geometry import PAGE_WIDTH, PHONE_WIDTH, place, trace


@pytest.mark.parametrize("room", [PAGE_WIDTH, PHONE_WIDTH])
@pytest.mark.parametrize("seed", range(12))
def test_boxes_stay_apart_and_edges_join_their_own_ends_around_the_rest(seed, room):
    rng = np.random.default_rng(seed)
    count = (1, 5, 20, 50)[seed % 4]
    pairs = [pair for pair in itertools.combinations(range(count), 2) if rng.random() < 3 / count]
    pairs = [pair[::-1] if rng.random() < 0.2 else pair for pair in pairs]  # likely edges can form cycles
    pairs += [pair[:: rng.choice([-1, 1])] for pair in pairs if rng.random() < 0.2]  # loops and off-target effects
    sizes = np.c_[rng.uniform(30, rng.choice([40, 150]), count), rng.choice([22, 31], count)]
    geometry = place(pairs, sizes, room)
    centres, halves = geometry.centres, geometry.sizes / 2

    overlapping = (np.abs(centres[:, None] - centres) < halves[:, None] + halves).all(2)
    assert overlapping.sum() == count
    for pair, curve in zip(pairs, geometry.curves, strict=True):
        assert (np.abs(curve[[0, -1]] - centres[list(pair)]) <= halves[list(pair)] + 1.01).all()
        assert not (np.abs(trace(curve)[:, None] - centres) < halves).all(2).any()


def test_a_chain_runs_one_way():
    centres = place([(2, 0), (0, 1)], np.full((3, 2), 30.0)).centres
    assert centres[2, 0] < centres[0, 0] < centres[1, 0]


@pytest.mark.parametrize("room", [PAGE_WIDTH, PHONE_WIDTH])
def test_arrows_between_the_same_two_boxes_never_touch(room):
    curves = place([(0, 1), (1, 0), (0, 1)], np.full((2, 2), (150, 22)), room).curves
    for first, second in itertools.combinations(map(trace, curves), 2):
        assert np.linalg.norm(first[:, None] - second, axis=2).min() > 5
