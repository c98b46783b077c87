"""A figure's plot: means over seeds, with a dot for each seed."""

import io
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from figures import Figure
from jobs import UNSEEN_VALUE, Result
from matplotlib import figure as drawing
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter
from methods import METHODS

NAMES = {"eshd": "E-SHD", "shd": "SHD", "auroc": "AUROC", "auprc": "AUPRC", "weight_mse": "MSE of the weights"}
NAMES |= {"minutes": "CPU minutes"}
LOGARITHMIC_BEYOND = {"eshd": 1.0, "weight_mse": 1e-4, "minutes": 0.01}
"""Lines of these span decades and may touch zero."""

Found = Mapping[tuple[Any, ...], Result]
Series = dict[str, dict[Any, list[float]]]
"""By label, then by the value on x: a score for each seed."""


def plot(figure: Figure, found: Found) -> bytes:
    canvas = _pictures(found) if figure.pictures else _scores(figure, found)
    canvas.suptitle(figure.title)
    picture = io.BytesIO()
    canvas.savefig(picture, format="png", dpi=90)
    return picture.getvalue()


def _scores(figure: Figure, found: Found) -> drawing.Figure:
    along, *others = figure.axes
    panels: dict[str, dict[str, Series]] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for (x, *values, _), result in found.items():
        labels = {key: _label(key, value) for key, value in zip(others, values, strict=True)}
        panel = panels[labels.pop(figure.panel or "", "")]
        for metric in figure.metrics:
            if not np.isnan(value := result["scores"].get(metric, np.nan)):
                panel[metric][", ".join(labels.values())].setdefault(x, []).append(value)

    labels_seen = dict.fromkeys(label for panel in panels.values() for series in panel.values() for label in series)
    colours = {label: f"C{index}" for index, label in enumerate(labels_seen)}
    size = (3.6 * len(figure.metrics) + 1.6, 2.4 * len(panels) + 1)
    canvas, handles = drawing.Figure(figsize=size, layout="constrained"), {}
    grid = canvas.subplots(len(panels), len(figure.metrics), squeeze=False)
    for row, (title, panel) in zip(grid, panels.items(), strict=True):
        for axes, metric in zip(row, figure.metrics, strict=True):
            if along == "degree":
                _bars(axes, panel[metric], colours)
            else:
                _lines(axes, panel[metric], colours, along, metric)
            axes.set(title=title, ylabel=NAMES[metric])
            handles |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    canvas.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=2 * len(figure.metrics))
    return canvas


def _bars(axes: Axes, series: Series, colours: Mapping[str, str]) -> None:
    degrees = sorted({degree for points in series.values() for degree in points})
    for index, (label, points) in enumerate(series.items()):
        width = 0.8 / len(series)
        places = [degrees.index(degree) - 0.4 + (index + 0.5) * width for degree in points]
        axes.bar(places, [np.mean(scores) for scores in points.values()], width, color=colours[label], label=label)
        for place, scores in zip(places, points.values(), strict=True):
            axes.plot([place] * len(scores), scores, ".", color="black", markersize=3, clip_on=False)
    axes.set_xticks(range(len(degrees)), [f"ER-{degree}" for degree in degrees])


def _lines(axes: Axes, series: Series, colours: Mapping[str, str], along: str, metric: str) -> None:
    for label, points in series.items():
        xs = sorted(points)
        axes.plot(xs, [np.mean(points[x]) for x in xs], "o-", color=colours[label], label=label, markersize=4)
        for x in xs:
            axes.plot([x] * len(points[x]), points[x], ".", color=colours[label], markersize=3, alpha=0.4)
    axes.set(xlabel=along, xscale="log" if along == "rows" else "linear")
    if metric in LOGARITHMIC_BEYOND:
        axes.set_yscale("symlog", linthresh=LOGARITHMIC_BEYOND[metric], linscale=0.4)
        axes.set_ylim(0, 2 * axes.dataLim.y1 if series else None)
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.grid(alpha=0.3)


def _pictures(found: Found) -> drawing.Figure:
    """The first seed's."""
    first = min(seed for _, seed in found)
    results = {_label("method", method): result for (method, seed), result in found.items() if seed == first}
    rows = {"truth": next(iter(results.values()))["true"]} | {key: each["predicted"] for key, each in results.items()}
    count = len(rows["truth"])
    canvas = drawing.Figure(figsize=(1.5 * count + 0.5, 1.5 * len(rows) + 0.7), layout="constrained")
    grid = canvas.subplots(len(rows), count, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for row, (label, pictures) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, picture in zip(row, pictures, strict=True):
            axes.imshow(np.squeeze(picture), cmap="gray", vmin=0, vmax=255)
    for index, axes in enumerate(grid[0]):
        axes.set_title(f"z{index} = {UNSEEN_VALUE:g}")
    return canvas


def _label(key: str, value: Any) -> str:
    return METHODS[value].label if key == "method" else value if isinstance(value, str) else f"{key} {value}"
