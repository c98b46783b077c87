"""A small plot of each bent edge's curve."""

import itertools

from matplotlib.figure import Figure

from biols.agent.report import style
from biols.agent.report.labels import distinct_labels, ems
from biols.agent.report.marks import Bend, Marks
from biols.inference import Posterior

MOST_PLOTS = 24
_FONT, _TEXT_WIDTH = 9.0, 122.0


def bend_plots(posterior: Posterior, marks: Marks) -> list[Figure]:
    """Of the likeliest bends. An axis has numbers only if its variable's scale is known."""
    labels, known = distinct_labels(posterior.names), [verdict.scale_known for verdict in posterior.verdicts]
    return [
        _plot(bend, labels[source], labels[target], (known[source], known[target]))
        for (source, target), bend in itertools.islice(marks.bends.items(), MOST_PLOTS)
    ]


def _plot(bend: Bend, source: str, target: str, has_scale: tuple[bool, bool]) -> Figure:
    values, mean, low, high = bend.curve
    colour = style.RAISES if mean[-1] > mean[0] else style.LOWERS
    colour = style.TURNS if bend.turns else colour if all(has_scale) else style.UNSIGNED
    figure = Figure(figsize=(2.4, 2.1))
    axes = figure.add_axes((0.23, 0.22, 0.71, 0.56))
    axes.fill_between(values, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(values, mean, color=colour, linewidth=1.4)
    title = f"effect on {target}"
    title = title if _FONT * ems(title) <= _TEXT_WIDTH else f"effect on\n{target}"
    axes.set_title(title, size=_fitting(target))
    axes.set_xlabel(source, size=_fitting(source), color=style.INK)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=3)
    for axis, is_known in zip((axes.xaxis, axes.yaxis), has_scale, strict=True):
        axis.set_major_formatter(lambda value, _: f"{value:.6g}".replace("-", "\N{MINUS SIGN}"))
        if not is_known:
            axis.set_ticks([])
    return figure


def _fitting(label: str) -> float:
    return min(_FONT, _TEXT_WIDTH / max(ems(label), 1))
