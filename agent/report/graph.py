"""The graph with its uncertainty and its findings, as a figure."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from biols.agent.report import shapes, style
from biols.agent.report.geometry import PAGE_WIDTH, PHONE_WIDTH, Geometry, Spots, place
from biols.agent.report.legend import LINE_HEIGHT, draw_legend, legend_lines
from biols.agent.report.marks import Marks
from biols.agent.report.scene import Arrow, Scene
from biols.inference import Posterior

_MARGIN = 14.0
_LEAST_WIDTH = 540.0
_LEGIBLE_SCALE = 0.75


def graph_png(posterior: Posterior) -> bytes:
    with style.house_style():
        return png_of(graph_figure(Scene.of(posterior, Marks.of(posterior))))


def png_of(figure: Figure) -> bytes:
    picture = io.BytesIO()
    dpi = min(144, 5000 / max(figure.get_size_inches()))
    figure.savefig(picture, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return picture.getvalue()


def graph_figure(scene: Scene, *, narrow: bool = False) -> Figure:
    """Call under `house_style`. In SVG, a box's id ends with `node-I`, and an arrow's parts have `edge-I-J-` in theirs.

    A `narrow` figure is laid out for a phone. Its ids start with `narrow-`, so that a page can hold both.
    """
    boxes, room = [*scene.variables, *scene.hidden], PHONE_WIDTH if narrow else PAGE_WIDTH
    geometry = place([arrow[:2] for arrow in scene.arrows], np.array([box.size for box in boxes]), room)

    half_sizes = geometry.sizes / 2
    points = np.concatenate([geometry.centres - half_sizes, geometry.centres + half_sizes, *geometry.curves])
    low, high = points.min(0) - _MARGIN, points.max(0) + _MARGIN
    middle, width = (low[0] + high[0]) / 2, max(high[0] - low[0], min(room, _LEAST_WIDTH))
    legend_scale = max(width / room, 1)  # the page shrinks a wide figure, and its legend must stay legible
    legend = legend_lines(scene, width / legend_scale - _MARGIN)
    bottom = high[1] + legend_scale * (len(legend) + 0.3) * LINE_HEIGHT
    figure = Figure(figsize=(width / 72, (bottom - low[1]) / 72))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(middle - width / 2, middle + width / 2), ylim=(bottom, low[1]))
    axes.set_axis_off()

    for arrow, curve in zip(scene.arrows, geometry.curves, strict=True):
        shapes.draw_arrow(axes, arrow.stroke, curve, arrow.name)
    _label_arrows(axes, scene.arrows, geometry)
    for index, box in enumerate(boxes):
        name = f"node-{index}" if index < len(scene.variables) else f"hidden-node-{index}"
        shapes.draw_box(axes, box, geometry.centres[index], geometry.sizes[index], name)
    draw_legend(axes, legend, middle, high[1], legend_scale)
    for artist in axes.get_children():
        if narrow and artist.get_gid():
            artist.set_gid(f"narrow-{artist.get_gid()}")
    return figure


def is_shrunken(figure: Figure, *, narrow: bool = False) -> bool:
    """Whether fitting it to the page makes its labels hard to read."""
    return _LEGIBLE_SCALE * 72 * figure.get_figwidth() > (PHONE_WIDTH if narrow else PAGE_WIDTH)


def _label_arrows(axes: Axes, arrows: Sequence[Arrow], geometry: Geometry) -> None:
    """Every bend gets its badge; a number is left out where it finds no room."""
    spots = Spots(geometry)
    for index, arrow in enumerate(arrows):
        if arrow.bend:
            centre, _ = spots.take(index, np.full(2, shapes.BADGE_RADIUS + 0.5))
            shapes.draw_bend(axes, arrow.bend.curve[1], centre, arrow.stroke.faded(arrow.bend.probability), arrow.name)
    for index, arrow in enumerate(arrows):
        if not arrow.label:
            continue
        (x, y), is_free = spots.take(index, np.array([2.5 * len(arrow.label) + 2, 5.0]))
        if is_free:
            backing = {"facecolor": style.LOOP if arrow.stroke.looped else "white", "linewidth": 0, "pad": 0.6}
            look = {"size": shapes.SMALL_FONT, "ha": "center", "va": "center", "color": arrow.stroke.colour}
            axes.text(x, y, arrow.label, look, bbox=backing).set_gid(f"{arrow.name}-label")
