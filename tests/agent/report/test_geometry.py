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
    geometry = place(pairs, rng.uniform(30, rng.choice([40, 150]), count), room)
    centres, halves = geometry.centres, geometry.sizes / 2

    overlapping = (np.abs(centres[:, None] - centres) < halves[:, None] + halves).all(2)
    assert overlapping.sum() == count
    for pair, curve in zip(pairs, geometry.curves, strict=True):
        assert (np.abs(curve[[0, -1]] - centres[list(pair)]) <= halves[list(pair)] + 1.01).all()
        assert not (np.abs(trace(curve)[:, None] - centres) < halves).all(2).any()


def test_a_chain_runs_one_way():
    centres = place([(2, 0), (0, 1)], np.full(3, 30.0)).centres
    assert centres[2, 0] < centres[0, 0] < centres[1, 0]
