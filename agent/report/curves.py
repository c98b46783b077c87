"""Learning curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from biols.agent.report import style
from biols.agent.store.record import Round

_PANELS = {
    "Wrong edges": {"expected_errors": "expected by the posterior", "eshd": "against the truth (E-SHD)"},
    "Recovery (1 is perfect)": {"auroc": "edges, AUROC", "auprc": "edges, AUPRC", "mcc": "latents, MCC"},
    "Response error": {"response_error": "against rows never revealed"},
    "Weight error": {"weight_mse": "mean squared error"},
}


def learning_curves(rounds: Sequence[Round]) -> list[Figure]:
    """Against the rows in use. Scores that need the truth appear where the rounds have them."""
    known = {column for row in rounds for column, value in row.items() if value is not None}
    panels = {title: series for title, series in _PANELS.items() if known & series.keys()}
    rows = np.array([row["samples"] for row in rounds], dtype=float)
    figures = []
    for title, series in panels.items():
        figure, axes = style.panel()
        figures.append(figure)
        for (column, label), colour in zip(series.items(), (style.RAISES, style.LOWERS, style.INK), strict=False):
            if column in known:
                scores = np.array([row.get(column) for row in rounds], dtype=float)
                marker = "o" if len(rounds) <= 40 else ""
                axes.plot(rows, scores, color=colour, marker=marker, markersize=3, label=label, clip_on=False)
        axes.set_title(title, pad=9)
        axes.set(xlabel="rows", xlim=(0, None), ylim=(0, 1 if "auroc" in series else None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid(axis="y", color=style.RULE, linewidth=0.5)
        axes.legend(fontsize=8.5, loc="lower right" if "auroc" in series else "best")
    return figures
