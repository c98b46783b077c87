"""The graph's legend, which explains only the marks that occur."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from biols.agent.report import shapes, style
from biols.agent.report.labels import ems
from biols.agent.report.scene import Scene
from biols.agent.report.shapes import Box, Stroke

_FONT, _SAMPLE, _PAD, _GAP, LINE_HEIGHT = 8.5, 24.0, 5.0, 9.0, 19.0
_SIGNS = {
    "raises": style.RAISES,
    "lowers": style.LOWERS,
    "raises and lowers": style.TURNS,
    "sign unknown": style.UNSIGNED,
}


class Entry(NamedTuple):
    label: str
    sample: Stroke | Box | np.ndarray
    """An array is a bend."""

    @property
    def width(self) -> float:
        return _SAMPLE + _PAD + 0.9 * _FONT * ems(self.label) + _GAP


def legend_lines(scene: Scene, room: float) -> list[list[Entry]]:
    lines: list[list[Entry]] = []
    for entry in _entries(scene):
        if not lines or _width(lines[-1]) + entry.width > room:
            lines.append([])
        lines[-1].append(entry)
    return lines


def draw_legend(axes: Axes, lines: list[list[Entry]], middle: float, top: float, scale: float) -> None:
    for row, line in enumerate(lines):
        corner = np.array([middle - scale * _width(line) / 2, top + scale * (row + 0.5) * LINE_HEIGHT])
        for entry in line:
            name, step = f"legend-{entry.label.replace(' ', '_')}", np.array([scale * _SAMPLE, 0])
            if isinstance(entry.sample, Stroke):
                shapes.draw_arrow(axes, entry.sample, np.linspace(corner, corner + step, 4), name, scale)
            elif isinstance(entry.sample, Box):
                shapes.draw_box(axes, entry.sample, corner + step / 2, scale * np.array([_SAMPLE, 12]), name, scale)
            else:
                shapes.draw_bend(axes, entry.sample, corner + 0.65 * step, Stroke(style.UNSIGNED), name, scale)
            x, y = corner[0] + scale * (_SAMPLE + _PAD), corner[1]
            axes.text(x, y, entry.label, size=scale * _FONT, va="center_baseline", color=style.MUTED)
            corner = corner + np.array([scale * entry.width, 0])


def _width(line: list[Entry]) -> float:
    return sum(entry.width for entry in line)


def _entries(scene: Scene) -> list[Entry]:
    edges = [arrow.stroke for arrow in scene.arrows if arrow.kind == "edge"]
    colours, fills = {arrow.stroke.colour for arrow in scene.arrows}, {box.fill for box in scene.variables}
    doubtful = Stroke(style.UNSIGNED, shapes.DOUBTFUL, strength=0.5)
    candidates = [
        *((colour in colours, Entry(label, Stroke(colour))) for label, colour in _SIGNS.items()),
        (any(edge.dashes for edge in edges), Entry("doubtful", doubtful)),
        (any(edge.two_heads for edge in edges), Entry("direction open", doubtful._replace(two_heads=True))),
        (any(edge.looped for edge in edges), Entry("feedback loop", Stroke(style.UNSIGNED, looped=True))),
        (any(arrow.bend for arrow in scene.arrows), Entry("bent, in this shape", np.tanh(np.linspace(-3, 3, 21)))),
        (bool(scene.hidden), Entry("hidden cause", shapes.HIDDEN_BOX._replace(label=""))),
        (style.OFF_TARGET in colours, Entry("off-target effect", shapes.OFF_TARGET_STROKE)),
        (shapes.LEAKY_BOX.fill in fills, Entry("leaky clamp", shapes.LEAKY_BOX)),
        (shapes.UNIDENTIFIED_BOX.fill in fills, Entry("not identified", shapes.UNIDENTIFIED_BOX)),
    ]
    return [entry for occurs, entry in candidates if occurs]
