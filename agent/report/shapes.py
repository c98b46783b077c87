"""How the graph and its legend draw an arrow, a box and a bend. Lengths are in points, and y points down."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path

from biols.agent.report import style
from biols.agent.report.labels import ems

FONT, SMALL_FONT, BADGE_RADIUS = 10.0, 7.5, 8.0
_ARROW, _ONE_LINE, _TWO_LINES = 7.0, 22.0, 31.0

Dashes = tuple[float, ...] | None


class Stroke(NamedTuple):
    colour: str
    dashes: Dashes = None
    strength: float = 1.0
    """From 0 to 1: a weaker stroke is thinner and fainter."""
    two_heads: bool = False
    hollow: bool = False
    looped: bool = False

    @property
    def opacity(self) -> float:
        return 0.25 + 0.7 * self.strength

    def faded(self, probability: float) -> "Stroke":
        return self._replace(strength=self.strength * probability**2)


class Box(NamedTuple):
    label: str
    colour: str = style.INK
    fill: str = "#f1f4f8"
    dashes: Dashes = None
    rounding: float = 6.0
    note: str = ""
    """A second line, which says how well a clamp holds."""

    @property
    def size(self) -> tuple[float, float]:
        width = max(FONT * ems(self.label) + 14, SMALL_FONT * ems(self.note) + 4, 30)
        return width, _TWO_LINES if self.note else _ONE_LINE


DOUBTFUL = (3.5, 2.5)
HIDDEN_STROKE = Stroke(style.HIDDEN, dashes=(1.2, 1.6), strength=0.8)
OFF_TARGET_STROKE = Stroke(style.OFF_TARGET, dashes=(6, 1.6, 1.2, 1.6), strength=0.9, hollow=True)
HIDDEN_BOX = Box("hidden", style.HIDDEN, "#faf5fd", dashes=(3.5, 2), rounding=11)
UNIDENTIFIED_BOX = Box("", style.MUTED, "white", dashes=(1.5, 2))
LEAKY_BOX = Box("", fill="#fdf0cf")


def draw_arrow(axes: Axes, stroke: Stroke, curve: np.ndarray, name: str, scale: float = 1.0) -> None:
    """`curve` has Bezier control points. The parts' ids start with `name`."""
    opacity, curve = stroke.opacity, curve.copy()
    codes = [Path.MOVETO] + [Path.CURVE4] * (len(curve) - 1)
    if stroke.looped:
        glow = PathPatch(Path(curve.copy(), codes), fill=False, edgecolor=style.LOOP, linewidth=8 * scale, zorder=0.5)
        axes.add_artist(glow).set_gid(f"{name}-loop")
    for end, inner in [(-1, -2), (0, 1)] if stroke.two_heads else [(-1, -2)]:
        back = (curve[inner] - curve[end]) / np.linalg.norm(curve[inner] - curve[end]) * _ARROW * scale
        wing = np.array([-back[1], back[0]]) * 0.4
        head = Polygon(
            np.array([curve[end], curve[end] + back + wing, curve[end] + back - wing]),
            facecolor="white" if stroke.hollow else stroke.colour,
            edgecolor=stroke.colour,
            linewidth=scale * stroke.hollow,
            alpha=opacity,
            zorder=2,
        )
        axes.add_artist(head).set_gid(f"{name}-head{end + 1}")
        curve[end] += 0.9 * back
    line = PathPatch(
        Path(curve, codes),
        fill=False,
        edgecolor=stroke.colour,
        alpha=opacity,
        linewidth=(0.7 + 0.8 * stroke.strength) * scale,
        linestyle=(0, stroke.dashes) if stroke.dashes else "solid",
    )
    axes.add_artist(line).set_gid(f"{name}-line")


def draw_box(axes: Axes, box: Box, centre: np.ndarray, size: np.ndarray, name: str, scale: float = 1.0) -> None:
    (x, y), (width, height) = centre, size
    frame = FancyBboxPatch(
        (x - width / 2, y - height / 2),
        width,
        height,
        f"round,pad=0,rounding_size={min(box.rounding * scale, height / 2)}",
        facecolor=box.fill,
        edgecolor=box.colour,
        linewidth=0.9 * scale,
        linestyle=(0, box.dashes) if box.dashes else "solid",
        zorder=4,
    )
    axes.add_artist(frame).set_gid(name)
    lines = [(box.label, -5 if box.note else 0, FONT, box.colour), (box.note, 7.5, SMALL_FONT, style.LEAK)]
    for text, below, font, colour in lines:
        if text:
            axes.text(x, y + below, text, ha="center", va="center_baseline", size=font, color=colour, zorder=5)


def draw_bend(
    axes: Axes, effect: np.ndarray, centre: np.ndarray, stroke: Stroke, name: str, scale: float = 1.0
) -> None:
    """A badge with the shape of the curve, whose `effect` is given at even steps."""
    radius, colour = BADGE_RADIUS * scale, (stroke.colour, stroke.opacity)
    badge = Circle(tuple(centre), radius, facecolor="white", edgecolor=colour, linewidth=0.6 * scale, zorder=3)
    axes.add_artist(badge).set_gid(f"{name}-bend")
    heights = (effect.max() + effect.min() - 2 * effect) / (np.ptp(effect) or 1)
    points = centre + radius * np.stack([np.linspace(-0.6, 0.6, len(effect)), 0.45 * heights], axis=1)
    shape = PathPatch(Path(points), fill=False, edgecolor=colour, linewidth=1.2 * scale, capstyle="round", zorder=3)
    axes.add_artist(shape).set_gid(f"{name}-shape")
