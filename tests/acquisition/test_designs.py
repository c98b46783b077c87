import numpy as np
import pytest
import torch

from biols.acquisition import Design, Designs, DesignSpace
from biols.acquisition.search.snapping import Snapping
from biols.design import Experiment, Limits

LIMITS = (
    Limits(-8, 8),
    Limits(1e9, 1e9 + 1),
    Limits(0, 1e-6),
    Limits(0, 10, step=3),
    Limits(0, 255, step=1),
    Limits(0, 60, levels=(50, 0, 10), cost=2),
    Limits(4, 4),
)
SPACE = DesignSpace(tuple("abcdefg"), LIMITS, max_targets=7, samples=40_000)


@pytest.mark.parametrize(("at", "spread"), [(0.3, 0), (0.5, 0.2), (0.9, 0.5), (-0.2, 0.4), (3000, 1e4)])
def test_scores_see_the_moments_of_the_values_that_are_drawn(at, spread):
    width = SPACE.high - SPACE.low
    design = Design(np.ones(7, bool), SPACE.low + at * width, spread * width)
    seen = Snapping(SPACE, torch.device("cpu")).of_design(design)
    values = SPACE.draw(design, np.random.default_rng(0))
    assert (np.abs(seen.mean[0].numpy() - values.mean(0)) <= 0.01 * width + 1e-12).all()
    assert (np.abs(seen.deviation[0].numpy() - values.std(0)) <= 0.01 * width + 1e-12).all()
    assert seen.cost.item() == SPACE.cost(~np.isnan(values))


def test_pending_experiments_become_designs():
    values = np.full((2, 7), np.nan)
    values[:, 5] = 0, 10
    pending = Designs.of_experiments([Experiment("one", SPACE.names, values)], SPACE, torch.device("cpu"))
    assert pending.targets.nonzero().tolist() == [[0, 5]]
    assert (pending.mean.sum(), pending.deviation.sum(), pending.rows, pending.cost) == (5, 5, 2, 6)
