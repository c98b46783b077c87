"""Layered drawing, after Sugiyama: causes come before their effects except in a loop, and edges go around nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

Pair = tuple[int, int]
Item = int | tuple[int, int]
"""A node, or the number and layer of an edge that passes through. Several edges may join one pair."""

_SWEEPS = 12
_NODE_GAP, _EDGE_GAP = 20.0, 8.0


@dataclass(frozen=True)
class Layout:
    """Places are `(layer, offset across the layer)`."""

    nodes: dict[int, tuple[int, float]]
    routes: list[list[tuple[int, float]]]
    """From an edge's source to its target, with a place in every layer on the way."""


def assign_layers(edges: Sequence[Pair], breadth: np.ndarray, *, room: float) -> dict[int, int]:
    """Layers of at most `room` across. Where `edges` form a cycle, the one listed last will point backwards."""
    dag = nx.DiGraph()
    dag.add_nodes_from(node for edge in edges for node in edge)
    for source, target in edges:
        dag.add_edge(*((target, source) if nx.has_path(dag, target, source) else (source, target)))
    order = [node for generation in nx.topological_generations(dag) for node in generation]
    layer: dict[int, int] = {}
    used = np.zeros(len(order) + 1)

    def place(node: int, candidates: range) -> None:
        layer[node] = next(at for at in candidates if not used[at] or used[at] + breadth[node] <= room)
        used[layer[node]] += breadth[node] + _NODE_GAP

    for node in order:
        place(node, range(max((layer[parent] + 1 for parent in dag.pred[node]), default=0), len(used)))
    for node in reversed(order):  # edges get shorter when a node with more children than parents moves up to them
        if dag.out_degree(node) > dag.in_degree(node):
            used[layer[node]] -= breadth[node] + _NODE_GAP
            place(node, range(min(layer[child] for child in dag.succ[node]) - 1, -1, -1))
    rank = {at: index for index, at in enumerate(sorted(set(layer.values())))}
    return {node: rank[at] for node, at in layer.items()}


def arrange(edges: Sequence[Pair], layer: Mapping[int, int], breadth: np.ndarray) -> Layout:
    """Order each layer to cut crossings, then move everything towards its neighbours."""
    from scipy.optimize import isotonic_regression  # slow to import

    links = nx.Graph()
    layers: list[list[Item]] = [[] for _ in range(max(layer.values(), default=-1) + 1)]
    paths: list[list[Item]] = []
    for number, (source, target) in enumerate(edges):
        step = 1 if layer[target] > layer[source] else -1
        between = range(layer[source] + step, layer[target], step)
        paths.append([source, *((number, at) for at in between), target])
        nx.add_path(links, paths[-1])
    for item in nx.dfs_preorder_nodes(links):  # keeps unconnected parts from interleaving
        layers[item[1] if isinstance(item, tuple) else layer[item]].append(item)
    depth = {item: at for at, items in enumerate(layers) for item in items}
    offset: dict[Item, float] = {}

    def settle(items: list[Item], wanted: list[float]) -> None:
        """The offsets nearest to `wanted` that keep the order and the gaps."""
        sizes = np.array([breadth[item] + _NODE_GAP if isinstance(item, int) else _EDGE_GAP for item in items])
        packed = sizes.cumsum() - sizes / 2
        offset.update(zip(items, isotonic_regression(wanted - packed).x + packed, strict=True))

    def pull(item: Item, sides: tuple[int, ...]) -> float:
        neighbours = [offset[other] for other in links[item] if depth[other] - depth[item] in sides]
        return sum(neighbours) / len(neighbours) if neighbours else offset[item]

    for items in layers:
        settle(items, [0.0] * len(items))
    for sweep in range(2 * _SWEEPS):
        forwards = sweep % 2 == 0
        sides = (-1, 1) if sweep >= _SWEEPS else (-1,) if forwards else (1,)
        for items in layers if forwards else reversed(layers):
            wanted = {item: pull(item, sides) for item in items}
            items.sort(key=wanted.__getitem__)
            settle(items, [wanted[item] for item in items])
    routes = [[(depth[item], offset[item]) for item in path] for path in paths]
    return Layout({node: (at, offset[node]) for node, at in layer.items()}, routes)
