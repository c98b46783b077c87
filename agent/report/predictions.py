"""The readouts that the model predicts from an experiment's settings, beside those that were observed."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from biols.agent.report import style, thumbnails
from biols.agent.report.effects import column_spread
from biols.agent.report.labels import distinct_labels
from biols.dataset import Dataset, evenly
from biols.inference import Posterior

_PANELS, _PICTURES = 4, 8
_DRAWS = 39
"""A new value falls between the second lowest and the second highest of 39 draws with probability 0.9."""
_PICTURE_DRAWS = 12
_ROWS, _POINTS, _DRAWN_NUMBERS = 100, 2000, 4_000_000
_FLAWED_VALUES, _FEWEST_ROWS = 1000, 10
"""A row with flaws takes many passes to simulate, so fewer are drawn."""


@dataclass(frozen=True)
class PictureTrio:
    experiment: str
    observed: str
    redrawn: str
    """Decoded from the latents that were read from the observed picture."""
    predicted: str


def predicted_vectors(posterior: Posterior, data: Dataset, sample: Dataset) -> list[Figure]:
    """A panel for each of the latest experiments, with a point for each measured cell."""
    centre, spread = np.ma.masked_invalid(sample.x.astype(np.float64)).mean(0).filled(0), column_spread(sample.x)
    varies = np.isfinite(spread)
    latest, figures = _latest(data, _PANELS), []
    count = int(np.clip(_DRAWN_NUMBERS // (_DRAWS * len(centre)), 1, _ROWS))
    if posterior.draws.flaws is not None:
        count = min(count, max(_FLAWED_VALUES // len(posterior.names), _FEWEST_ROWS))
    for experiment, label in zip(latest, distinct_labels(latest), strict=True):
        rows = data.take(evenly(np.flatnonzero(data.experiment == experiment), count))
        shown = np.isfinite(rows.x) & varies
        if not shown.any():
            continue
        draws = ((_draws(posterior, rows, _DRAWS) - centre) / spread)[:, shown]
        observed = ((np.where(shown, rows.x, 0) - centre) / spread)[shown]
        draws.sort(axis=0)
        covered = ((draws[1] <= observed) & (observed <= draws[-2])).mean()
        points = np.stack([draws.mean(0), observed])
        points = np.random.default_rng(0).permutation(points, axis=1)[:, :_POINTS]
        ends = (points.min() - 0.2, points.max() + 0.2)
        figure, axes = style.panel()
        axes.axline((0, 0), slope=1, color=style.MUTED, linewidth=0.7)
        axes.plot(*points, ".", color=style.RAISES, alpha=0.35, markersize=4, markeredgewidth=0, rasterized=True)
        axes.set(xlim=ends, ylim=ends, xlabel="predicted", ylabel="observed")
        axes.set_title(f"{label}\n{covered:.0%} inside the 90% interval")
        axes.locator_params(nbins=5)
        figures.append(figure)
    return figures


def predicted_pictures(posterior: Posterior, data: Dataset, sample: Dataset) -> list[PictureTrio]:
    exposure = thumbnails.Exposure.of(sample.x)
    latest = _latest(data, _PICTURES)
    trios = []
    for experiment in latest:
        for index in evenly(np.flatnonzero(data.experiment == experiment), _PICTURES // len(latest)).tolist():
            row = data.take([index])
            redrawn = posterior.decode(posterior.latents(row.x)).reshape(row.x.shape)
            predicted = _draws(posterior, row, _PICTURE_DRAWS).mean(0)
            trios.append(PictureTrio(experiment, *(exposure.show(x[0]) for x in (row.x, redrawn, predicted))))
    return trios


def _latest(data: Dataset, most: int) -> list[str]:
    return list(dict.fromkeys(data.experiment.tolist()))[-most:]


def _draws(posterior: Posterior, rows: Dataset, count: int) -> np.ndarray:
    """`(count, n, ...)`. A target whose value is unknown is set to the value read back from its row."""
    values = np.where(rows.targets & np.isnan(rows.values), posterior.latents(rows.x), rows.values)
    return posterior.predict(np.tile(values, (count, 1))).reshape(count, *rows.x.shape)
