"""Random graphs and their weights."""

import numpy as np

from biols.environments.settings import EnvironmentSettings


def random_weights(settings: EnvironmentSettings, rng: np.random.Generator) -> np.ndarray:
    """`(d, d)` weights of a random DAG, whose causal order says nothing about the variables' positions."""
    d = settings.nodes
    skeleton = (_erdos_renyi if settings.graph == "erdos_renyi" else _scale_free)(d, settings.degree, rng)
    rank = rng.permutation(d)
    edges = skeleton & (rank[:, None] < rank)
    return np.where(edges, rng.uniform(*settings.weights, (d, d)) * rng.choice([-1, 1], (d, d)), 0.0)


def _erdos_renyi(d: int, degree: float, rng: np.random.Generator) -> np.ndarray:
    upper = np.triu(rng.random((d, d)) < 2 * degree / (d - 1), 1)
    return upper | upper.T


def _scale_free(d: int, degree: float, rng: np.random.Generator) -> np.ndarray:
    """Preferential attachment: each new node joins `degree` earlier ones on average, favouring the well joined."""
    skeleton = np.zeros((d, d), dtype=bool)
    arrival = rng.permutation(d)
    for count, node in enumerate(arrival[1:], start=1):
        links = min(count, int(degree + rng.random()))
        appeal = np.maximum(skeleton[arrival[:count]].sum(axis=1), 1)
        chosen = rng.choice(arrival[:count], links, replace=False, p=appeal / appeal.sum())
        skeleton[node, chosen] = skeleton[chosen, node] = True
    return skeleton
