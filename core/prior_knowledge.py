"""The `[prior]` table as arrays, checked for unknown names and contradictions."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from biols.dataset import variable_index
from biols.errors import InputError
from biols.settings import PriorSettings


@dataclass(frozen=True)
class Knowledge:
    probability: np.ndarray
    """`(d, d)` marginal edge probabilities; NaN where none is stated."""
    precedes: np.ndarray
    """`(d, d)` booleans: the source certainly comes before the target in the causal order."""
    order_weights: np.ndarray
    """`(d,)` Plackett-Luce weights."""


def check_prior(prior: PriorSettings, names: Sequence[str]) -> Knowledge:
    d = len(names)

    def locate(name: str, key: str) -> int:
        return variable_index(name, names, f"prior.{key}")

    probability = np.full((d, d), np.nan)
    for edge in prior.edges:
        pair = locate(edge.source, "edges"), locate(edge.target, "edges")
        if not np.isnan(probability[pair]) and probability[pair] != edge.probability:
            raise InputError(
                f"prior.edges gives {edge.source} -> {edge.target} both {probability[pair]:g} and {edge.probability:g}."
            )
        probability[pair] = edge.probability

    order_weights = np.ones(d)
    for name, weight in prior.order.items():
        order_weights[locate(name, "order")] = weight

    fixed = [locate(name, "fixed_order") for name in prior.fixed_order]
    chance_of_preceding = np.nan_to_num(probability)
    for pair in itertools.pairwise(fixed):
        chance_of_preceding[pair] = 1.0
    _refuse_cycles(chance_of_preceding, names)

    precedes = chance_of_preceding == 1
    for via in np.flatnonzero(precedes.any(0)):
        precedes |= precedes[:, via, None] & precedes[via]
    return Knowledge(probability, precedes, order_weights)


def _refuse_cycles(chance: np.ndarray, names: Sequence[str]) -> None:
    """Every graph lacks some edge of a cycle, so the chances of lacking each must add up to at least 1."""
    if not chance.any():
        return
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_weighted_edges_from(
        (source, target, 1 - chance[source, target]) for source, target in np.argwhere(chance)
    )
    for start in graph:
        slack, paths = nx.single_source_dijkstra(graph, start)
        for end in graph.predecessors(start):
            if end in slack and slack[end] + graph[end][start]["weight"] < 1 - 1e-9:
                cycle = " -> ".join(names[node] for node in [*paths[end], start])
                raise InputError(
                    f"The prior contradicts itself: its edges and fixed order form the cycle {cycle}, "
                    "and no distribution over acyclic graphs has these probabilities."
                )
