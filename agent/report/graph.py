"""The graph with its uncertainty: as a figure, and as GraphML."""

import io
import re
from collections.abc import Sequence

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Patch, PathPatch, Polygon
from matplotlib.path import Path

from biols.agent.report import style
from biols.agent.report.edges import Edge, open_edges
from biols.agent.report.geometry import PAGE_WIDTH, PHONE_WIDTH, Geometry, place, trace
from biols.agent.report.labels import distinct_labels, ems
from biols.inference import Posterior

# Lengths are in points.
_MARGIN, _FONT, _ARROW = 14.0, 10.0, 7.0
_LABELLED_UP_TO = 30
_COLOURS = {1: style.RAISES, -1: style.LOWERS, 0: style.UNSIGNED}
_DASHES = (0, (3.5, 2.5))
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def graph_png(posterior: Posterior) -> bytes:
    with style.house_style():
        return png_of(graph_figure(posterior))


def png_of(figure: Figure) -> bytes:
    picture = io.BytesIO()
    dpi = min(144, 5000 / max(figure.get_size_inches()))
    figure.savefig(picture, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return picture.getvalue()


def graphml(posterior: Posterior) -> bytes:
    """Every variable with its verdict, and the edges that are more likely than not."""
    graph = nx.relabel_nodes(posterior.graph(), lambda name: _NOT_XML.sub("\ufffd", name))
    document = io.BytesIO()
    nx.write_graphml(graph, document, named_key_ids=True)
    return document.getvalue()


def graph_figure(posterior: Posterior, *, narrow: bool = False) -> Figure:
    """Call under `house_style`. In SVG, a node's id is `node-I`, and an edge's parts start with `edge-I-J-`.

    A `narrow` figure is laid out for a phone. Its ids start with `narrow-`, so that a page can hold both.
    """
    labels = distinct_labels(posterior.names)
    widths = np.array([max(_FONT * ems(label) + 14, 30) for label in labels])
    edges = _worth_drawing(open_edges(posterior), len(labels))
    geometry = place([(edge.source, edge.target) for edge in edges], widths, PHONE_WIDTH if narrow else PAGE_WIDTH)

    half_sizes = geometry.sizes / 2
    points = np.concatenate([geometry.centres - half_sizes, geometry.centres + half_sizes, *geometry.curves])
    low, high = points.min(0) - _MARGIN, points.max(0) + _MARGIN
    legend_width, legend_height, legend_columns = (PHONE_WIDTH, 42, 3) if narrow else (540, 30, 5)
    spare = max(legend_width - (high[0] - low[0]), 0) / 2
    left, right, top, bottom = low[0] - spare, high[0] + spare, low[1], high[1] + legend_height
    figure = Figure(figsize=((right - left) / 72, (bottom - top) / 72))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()

    for edge, curve in zip(edges, geometry.curves, strict=True):
        _draw_edge(axes, edge, curve)
    if len(edges) <= _LABELLED_UP_TO:
        _label_edges(axes, edges, geometry)
    for index, (label, verdict) in enumerate(zip(labels, posterior.verdicts, strict=True)):
        (x, y), (width, height) = geometry.centres[index], geometry.sizes[index]
        look = _node_look(verdict.identified)
        box = FancyBboxPatch(
            (x - width / 2, y - height / 2), width, height, "round,pad=0,rounding_size=6", zorder=4, **look
        )
        axes.add_artist(box).set_gid(f"node-{index}")
        axes.text(x, y, label, ha="center", va="center_baseline", size=_FONT, color=look["edgecolor"], zorder=5)
    _draw_legend(axes, legend_columns)
    for artist in axes.get_children():
        if narrow and artist.get_gid():
            artist.set_gid(f"narrow-{artist.get_gid()}")
    return figure


def _worth_drawing(edges: Sequence[Edge], count: int) -> list[Edge]:
    """One edge a pair. Unlikely edges are drawn while they stay legible, and not where they only repeat the prior."""
    by_pair: dict[frozenset[int], Edge] = {}
    for edge in sorted(edges, key=lambda edge: -edge.probability):
        if edge.identified or edge.probability > 0.5:
            by_pair.setdefault(frozenset((edge.source, edge.target)), edge)
    likely = sum(edge.probability > 0.5 for edge in by_pair.values())
    return list(by_pair.values())[: likely + max(count, 15)]


def _draw_edge(axes: Axes, edge: Edge, curve: np.ndarray) -> None:
    colour, name = _COLOURS[edge.sign], f"edge-{edge.source}-{edge.target}"
    strength = min(edge.probability + edge.reverse, 1)
    opacity, curve = 0.25 + 0.7 * strength, curve.copy()
    for end, inner in [(-1, -2), (0, 1)] if edge.direction_open else [(-1, -2)]:
        back = (curve[inner] - curve[end]) / np.linalg.norm(curve[inner] - curve[end]) * _ARROW
        wing = np.array([-back[1], back[0]]) * 0.4
        corners = [curve[end], curve[end] + back + wing, curve[end] + back - wing]
        head = Polygon(np.array(corners), facecolor=colour, linewidth=0, alpha=opacity, zorder=2)
        axes.add_artist(head).set_gid(f"{name}-head{end + 1}")
        curve[end] += 0.9 * back
    line = PathPatch(
        Path(curve, [Path.MOVETO] + [Path.CURVE4] * (len(curve) - 1)),
        fill=False,
        edgecolor=colour,
        alpha=opacity,
        linewidth=0.7 + 0.8 * strength,
        linestyle="solid" if edge.settled else _DASHES,
    )
    axes.add_artist(line).set_gid(f"{name}-line")


def _label_edges(axes: Axes, edges: Sequence[Edge], geometry: Geometry) -> None:
    """A settled edge's weight or a doubtful one's probability, clear of other edges and near mid-way."""
    traces = [trace(curve) for curve in geometry.curves]
    centres, halves = geometry.centres, geometry.sizes / 2
    for index, (edge, spots) in enumerate(zip(edges, traces, strict=True)):
        text = style.rounded(edge.weight, 2) if edge.settled else f"{edge.probability:.0%}"
        half = np.array([2.5 * len(text) + 2, 5.0])
        others = np.concatenate([np.full((1, 2), np.inf), *traces[:index], *traces[index + 1 :]])
        clearance = np.abs((spots[:, None] - others) / half).max(2).min(1)
        from_middle = np.abs(np.linspace(-0.5, 0.5, len(spots)))
        is_free = (np.abs(spots[:, None] - centres) > halves + half).any(2).all(1) & (from_middle < 0.35)
        if not text or not is_free.any():
            continue
        x, y = spots[np.where(is_free, clearance.clip(max=1.6) - from_middle, -np.inf).argmax()]
        centres, halves = np.vstack([centres, (x, y)]), np.vstack([halves, half])
        backing = {"facecolor": "white", "linewidth": 0, "pad": 0.6}
        label = axes.text(x, y, text, size=7.5, ha="center", va="center", color=_COLOURS[edge.sign], bbox=backing)
        label.set_gid(f"edge-{edge.source}-{edge.target}-label")


def _node_look(identified: bool) -> dict:
    if identified:
        return {"facecolor": "#f1f4f8", "edgecolor": style.INK, "linewidth": 0.9}
    return {"facecolor": "white", "edgecolor": style.MUTED, "linewidth": 0.9, "linestyle": (0, (1.5, 2))}


def _draw_legend(axes: Axes, columns: int) -> None:
    entries = [
        Line2D([], [], color=style.RAISES, label="raises"),
        Line2D([], [], color=style.LOWERS, label="lowers"),
        Line2D([], [], color=style.UNSIGNED, label="sign unknown"),
        Line2D([], [], color=style.UNSIGNED, linestyle=_DASHES, alpha=0.6, label="doubtful"),
        Patch(label="not identified", **_node_look(identified=False)),
    ]
    axes.legend(handles=entries, loc="lower center", ncols=columns, fontsize=8.5, labelcolor=style.MUTED)
