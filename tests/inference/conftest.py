import itertools

import numpy as np
import pytest

from biols.dataset import Dataset
from biols.environments import EnvironmentSettings, make_environment


@pytest.fixture
def world():
    def make(seed=0, **settings):
        return make_environment(EnvironmentSettings(**{"kind": "linear", **settings}), seed=seed, base_dir=".")

    return make


@pytest.fixture
def play():
    """Run a plan of (targets, rows, deviation) experiments."""

    def run(environment, plan, seed=0):
        rng = np.random.default_rng(seed)
        blocks = []
        for targets, rows, deviation in plan:
            blocks.append(np.full((rows, len(environment.names)), np.nan))
            blocks[-1][:, targets] = deviation * rng.standard_normal((rows, len(targets)))
        values = np.concatenate(blocks)
        experiment = np.repeat(np.arange(len(plan)), [rows for _, rows, _ in plan])
        return Dataset.of(environment.query(values, seed), values, experiment=experiment, columns=environment.columns)

    return run


@pytest.fixture
def ordered_graphs():
    """Every (order, [source, target] adjacency) on d nodes."""

    def enumerate_all(d):
        for order in itertools.permutations(range(d)):
            forward = list(itertools.combinations(order, 2))
            for present in itertools.product([False, True], repeat=len(forward)):
                graph = np.zeros((d, d), dtype=bool)
                graph[tuple(np.transpose(forward))] = present
                yield order, graph

    return enumerate_all
