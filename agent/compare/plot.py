"""The learning curves of a comparison, as a picture."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from biols.agent.compare.summary import INTERVAL, Comparison

AXIS_NAMES = {"eshd": "expected wrong edges (E-SHD)", "expected_errors": "edges in which two posterior draws differ"}
AXIS_NAMES["response_error"] = "miss of unrevealed rows' responses, in noise deviations"


def plot_curves(comparison: Comparison) -> bytes:
    figure = Figure(figsize=(7.5, 4.5), dpi=140, layout="constrained")
    axes = figure.subplots()
    lines = []
    for index, arm in enumerate(comparison.campaigns):
        curve = comparison.curve(arm)
        colour, dashes = f"C{index % 10}", ("-", "--", ":")[index // 10 % 3]
        lines += axes.plot(curve.rows[0], curve.error[0], marker=".", color=colour, linestyle=dashes)
        low, high = np.quantile(curve.error[1:], INTERVAL, axis=0)
        axes.fill_between(curve.rows[0], low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_yscale("symlog", linthresh=0.1, linscale=0.4)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set(xlabel="rows", ylabel=AXIS_NAMES[comparison.metric], xlim=(0, None), ylim=(0, None))
    axes.set_title(f"Means over {comparison.seeds} seeds, with 95% bootstrap intervals", fontsize="medium")
    axes.grid(alpha=0.3)
    for label in axes.legend(lines, list(comparison.campaigns)).get_texts():
        label.set_parse_math(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
