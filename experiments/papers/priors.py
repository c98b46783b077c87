"""The knowledge that the slides' studies hand to a method. It is made from the true graph, as theirs is."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from biols.scm import SCM
from biols.settings import EdgePrior, PriorSettings

ORDER_RATIO = 2.0
"""Between the Plackett-Luce weights of neighbours in an order."""


def edge_prior(truth: SCM, seed: int, *, strength: float) -> PriorSettings:
    """For a random half of the pairs, the true one of their three states gets the probability `strength`.

    With every pair stated, the prior alone would rank the edges perfectly at any strength.
    """
    pairs = np.random.default_rng(seed).permutation(list(itertools.combinations(range(len(truth.names)), 2)))
    chances = np.where(truth.adjacency, strength, (1 - strength) / 2)
    edges = [
        EdgePrior(source=truth.names[source], target=truth.names[target], probability=chances[source, target])
        for pair in pairs[: len(pairs) // 2]
        for source, target in (pair, pair[::-1])
    ]
    return PriorSettings(edges=tuple(edges))


def order_prior(truth: SCM, seed: int, *, ratio: float) -> PriorSettings:
    """Each variable is `ratio` times as heavy as the next in a true order."""
    return PriorSettings(order={truth.names[node]: ratio**-place for place, node in enumerate(truth.order)})


PRIORS: dict[str, Callable[[SCM, int], PriorSettings]] = {
    "none": lambda truth, seed: PriorSettings(),
    **{f"edges {strength}": partial(edge_prior, strength=strength) for strength in (0.7, 0.9, 0.99)},
    "favourable order": partial(order_prior, ratio=ORDER_RATIO),
    "adverse order": partial(order_prior, ratio=1 / ORDER_RATIO),
}
