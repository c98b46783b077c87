"""Where the graph's boxes and curves go, in points, with y pointing down."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib.bezier import BezierSegment

from biols.agent.report.layout import Layout, Pair, arrange, assign_layers

PAGE_WIDTH, PHONE_WIDTH = 800.0, 290.0
_LEAST_GAP, _ROOMY_GAP, _DOWNWARD_GAP = 52.0, 110.0, 46.0
_ROOMY_SHARE = 0.325
"""A slim graph is spread across its layers, towards this share of the room."""
_BOW = 12.0
_CLEAR = 1.6
"""A label is clear of a curve that is this many of its half sizes away."""
_LEEWAY = 7.0
"""How far an edge may drift sideways between the middle of a layer and its border."""


@dataclass(frozen=True)
class Geometry:
    centres: np.ndarray
    sizes: np.ndarray
    """`(d, 2)`, as `centres`."""
    curves: list[np.ndarray]
    """The Bezier control points of each edge."""


def place(pairs: Sequence[Pair], sizes: np.ndarray, room: float = PAGE_WIDTH) -> Geometry:
    """Left to right where that fits in `room`, or else top to bottom; variables without an edge go underneath.

    `sizes` are the boxes' widths and heights. Until the end, the first coordinate runs along the layers and the
    second across them.
    """
    sizes = sizes.astype(float)
    layer = assign_layers(pairs, sizes[:, 1] + 8, room=0.7 * room)
    lengths = _layer_lengths(layer, sizes)
    gap = min((room - lengths.sum()) / max(len(lengths) - 1, 1), _ROOMY_GAP)
    axes = [0, 1]
    if gap < _LEAST_GAP:
        axes, sizes, gap = [1, 0], sizes[:, ::-1], _DOWNWARD_GAP
        layer = assign_layers(pairs, sizes[:, 1], room=0.85 * room)
        lengths = _layer_lengths(layer, sizes)
    layout = arrange(pairs, layer, sizes[:, 1])

    offsets = [offset for route in layout.routes for _, offset in route] or [0.0]
    stretch = np.clip(_ROOMY_SHARE * room / max(np.ptp(offsets), 1), 1, 1.8)
    stations = (lengths + gap).cumsum() - lengths / 2
    centres = np.zeros_like(sizes)
    for node, (at, offset) in layout.nodes.items():
        centres[node], sizes[node, 0] = (stations[at], stretch * offset), lengths[at]
    routes = [np.array([(stations[at], stretch * offset) for at, offset in route]) for route in layout.routes]
    _fan_out(pairs, routes, sizes)
    curves = [_curve(route, crossed) for route, crossed in zip(routes, _crossed(layout, lengths), strict=True)]
    _bow_apart(pairs, curves)

    geometry = Geometry(centres[:, axes], sizes[:, axes], [curve[:, axes] for curve in curves])
    _place_underneath(geometry, [node for node in range(len(sizes)) if node not in layer], room)
    return geometry


class Spots:
    """Hands out places for labels on the curves: near mid-way, and clear of boxes, other curves and earlier labels."""

    def __init__(self, geometry: Geometry) -> None:
        from scipy.spatial import KDTree  # slow to import

        self._traces = [trace(curve) for curve in geometry.curves]
        self._owner = np.repeat(np.arange(len(self._traces)), list(map(len, self._traces)))
        self._tree = KDTree(np.concatenate([np.zeros((0, 2)), *self._traces]))
        self._centres, self._halves = geometry.centres, geometry.sizes / 2

    def take(self, curve: int, half: np.ndarray) -> tuple[np.ndarray, bool]:
        """The best centre for a label of this half size, and whether it covers no box or label there."""
        spots = self._traces[curve]
        near = np.unique(np.concatenate(self._tree.query_ball_point(spots, _CLEAR * half.max(), p=np.inf))).astype(int)
        others = self._tree.data[near[self._owner[near] != curve]]
        clearance = np.abs((spots[:, None] - others) / half).max(2).min(1, initial=_CLEAR)
        from_middle = np.abs(np.linspace(-0.5, 0.5, len(spots)))
        is_free = (np.abs(spots[:, None] - self._centres) > self._halves + half).any(2).all(1) & (from_middle < 0.35)
        if not is_free.any():
            return spots[len(spots) // 2], False
        centre = spots[np.where(is_free, clearance - from_middle, -np.inf).argmax()]
        self._centres, self._halves = np.vstack([self._centres, centre]), np.vstack([self._halves, half])
        return centre, True


def trace(curve: np.ndarray) -> np.ndarray:
    """`(k, 2)` points along a curve, about evenly spaced."""
    segments = [curve[start : start + 4] for start in range(0, len(curve) - 1, 3)]
    steps = [np.linspace(0, 1, 2 + int(np.linalg.norm(segment[-1] - segment[0]) / 4)) for segment in segments]
    return np.concatenate([BezierSegment(segment)(t) for segment, t in zip(segments, steps, strict=True)])


def _layer_lengths(layer: dict[int, int], sizes: np.ndarray) -> np.ndarray:
    lengths = np.zeros(max(layer.values(), default=-1) + 1)
    for node, at in layer.items():
        lengths[at] = max(lengths[at], sizes[node, 0])
    return lengths


def _crossed(layout: Layout, lengths: np.ndarray) -> list[np.ndarray]:
    return [lengths[[at for at, _ in route[1:-1]]] for route in layout.routes]


def _fan_out(pairs: Sequence[Pair], routes: list[np.ndarray], sizes: np.ndarray) -> None:
    """Move the routes' ends from the nodes' centres to their sides, spread so that arrowheads stay apart."""
    sides = defaultdict(list)
    for (source, target), route in zip(pairs, routes, strict=True):
        for node, end, neighbour in ((source, route[0], route[1]), (target, route[-1], route[-2])):
            sides[node, np.sign(neighbour[0] - end[0])].append((neighbour[1], end))
    for (node, side), ends in sides.items():
        spacing = min(7.0, (sizes[node, 1] - 2) / len(ends))
        for rank, (_, end) in enumerate(sorted(ends, key=lambda entry: entry[0])):
            end += (side * (sizes[node, 0] / 2 + 1), (rank - (len(ends) - 1) / 2) * spacing)


def _curve(route: np.ndarray, crossed: np.ndarray) -> np.ndarray:
    """Straight and nearly level through each layer that it crosses, so that it passes behind no node."""
    slopes = np.gradient(route[:, 1], route[:, 0])
    heading = np.sign(route[-1, 0] - route[0, 0])
    knots = [(route[0], 0.4 * slopes[0])]
    for point, slope, half in zip(route[1:-1], slopes[1:-1], crossed / 2, strict=True):
        slope = np.clip(slope, -_LEEWAY / half, _LEEWAY / half)
        knots += [(point + side * heading * half * np.array([1, slope]), slope) for side in (-1, 1)]
    knots.append((route[-1], 0.4 * slopes[-1]))
    controls = [route[0]]
    for (start, start_slope), (end, end_slope) in pairwise(knots):
        third = (end[0] - start[0]) / 3
        controls += [start + third * np.array([1, start_slope]), end - third * np.array([1, end_slope]), end]
    return np.array(controls)


def _bow_apart(pairs: Sequence[Pair], curves: list[np.ndarray]) -> None:
    """Arrows that join the same two boxes directly, as those of a loop do, each get room for a label."""
    twins = defaultdict(list)
    for pair, curve in zip(pairs, curves, strict=True):
        if len(curve) == 4:
            twins[frozenset(pair)].append(curve)
    for group in twins.values():
        for rank, curve in enumerate(group):
            curve[1:3, 1] += (rank - (len(group) - 1) / 2) * _BOW


def _place_underneath(geometry: Geometry, loose: list[int], room: float) -> None:
    if not loose:
        return
    height = geometry.sizes[:, 1].max()
    drawn = np.concatenate(geometry.curves) if geometry.curves else np.zeros((1, 2))
    middle, below = (drawn[:, 0].min() + drawn[:, 0].max()) / 2, drawn[:, 1].max() + 2.2 * height
    pitches = geometry.sizes[:, 0] + 14
    lines = min(np.ceil(pitches[loose].sum() / (0.85 * room)), len(loose))
    for line, nodes in enumerate(np.array_split(loose, lines)):
        geometry.centres[nodes, 0] = middle + pitches[nodes].cumsum() - pitches[nodes] / 2 - pitches[nodes].sum() / 2
        geometry.centres[nodes, 1] = below + line * (height + 12)
