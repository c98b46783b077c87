"""What each latent does to the readout, with the others held at their usual values."""

from dataclasses import dataclass

import numpy as np

from biols.agent.report import thumbnails
from biols.dataset import Dataset
from biols.inference import Posterior

_FRAMES = 5
_STRIP_CELLS = 400
_NAMED_COLUMNS = 3


@dataclass(frozen=True)
class Effect:
    name: str
    values: list[float]
    """From the low end of what was seen to the high end."""
    scale_known: bool
    change: str
    """A picture of the readout at the high end minus that at the low end."""
    frames: list[str]
    """For pictures: the readout at each of `values`."""
    largest: list[tuple[str, float]]
    """For vectors: the columns that move most against their own spread, and by how much."""


def latent_effects(posterior: Posterior, sample: Dataset) -> list[Effect]:
    """One for each identified variable, from a sample of the campaign's rows."""
    z = posterior.latents(sample.x)
    usual, (low, high) = np.median(z, axis=0), np.quantile(z, [0.02, 0.98], axis=0)
    is_picture = sample.x.ndim == 4
    exposure = thumbnails.Exposure.of(sample.x) if is_picture else None
    spread = np.ones(1) if is_picture else column_spread(sample.x)
    effects = []
    for index, verdict in enumerate(posterior.verdicts):
        if not verdict.identified:
            continue
        swept = np.tile(usual, (_FRAMES, 1))
        swept[:, index] = _round_steps(low[index], high[index])
        readouts = posterior.decode(swept).reshape(_FRAMES, *sample.x.shape[1:])
        change = readouts[-1] - readouts[0]
        if exposure is not None:
            shown, frames, largest = thumbnails.picture_change(change), list(map(exposure.show, readouts)), []
        else:
            shown, frames = _strip(change / spread), []
            ranked = np.argsort(-np.abs(change / spread))[:_NAMED_COLUMNS]
            largest = [(sample.columns[i] if sample.columns else f"x[{i}]", float(change[i])) for i in ranked]
        effects.append(Effect(verdict.name, swept[:, index].tolist(), verdict.scale_known, shown, frames, largest))
    return effects


def column_spread(x: np.ndarray) -> np.ndarray:
    """Of the measured cells. Infinite for a column that is constant or has none, so that dividing by it hides it."""
    measured = np.ma.masked_invalid(x.astype(np.float64))
    return np.where(np.ma.filled(measured.max(0) > measured.min(0), False), measured.std(0).data, np.inf)


def _round_steps(low: float, high: float) -> np.ndarray:
    decimals = 2 - int(np.floor(np.log10(high - low or 1)))
    return np.linspace(low, high, _FRAMES).round(decimals) + 0.0  # adding zero turns -0.0 into 0.0


def _strip(change: np.ndarray) -> str:
    """Where columns outnumber cells, a cell shows the largest change among its columns."""
    cells = np.array([part[np.abs(part).argmax()] for part in np.array_split(change, min(len(change), _STRIP_CELLS))])
    return thumbnails.change_map(cells[None] / (np.abs(cells).max() or 1))
