"""How far saving may have moved a table's numbers: as float32, at a spreadsheet's 15 digits, or as displayed."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from biols.dataset import evenly

FEW_ROWS = 5
"""With fewer numbers, a column shows neither its format nor its spread."""

_FLOAT32_ERROR, _FLOAT64_ERROR = 2.0**-22, 1e-14
_DECIMALS, _DIGITS = range(13), range(3, 9)


class Numbers:
    """An `(n, D)` table. Its methods take `(k, D)` float64 cells of it, and give the reach of each."""

    def __init__(self, cells: np.ndarray, *, is_text: bool = True) -> None:
        """Without `is_text`, as for pictures, the numbers cannot have been rounded to decimal digits."""
        self.cells, self._is_text = cells, is_text

    @classmethod
    def of_readout(cls, x: np.ndarray) -> Self:
        return cls(x.reshape(len(x), math.prod(x.shape[1:])), is_text=x.ndim == 2)

    def float_error(self, cells: np.ndarray) -> np.ndarray:
        """Never most of the spread, which a large constant may dwarf."""
        most = np.where(self.spread > 0, self.spread / 10, np.inf)
        return np.minimum(_FLOAT32_ERROR * np.abs(cells), most) + _FLOAT64_ERROR * np.abs(cells)

    def display_error(self, cells: np.ndarray) -> np.ndarray:
        """Half of the last digit that the column shows, whether it has fixed decimals or fixed significant digits."""
        if not self._is_text:
            return np.zeros_like(cells)
        fixed, relative = self._formats
        steps = [np.broadcast_to(fixed, cells.shape), relative * _decade(cells)]
        return np.maximum(*(np.where(_is_multiple(cells, step), step / 2, 0) for step in steps))

    @cached_property
    def spread(self) -> np.ndarray:
        """`(D,)` deviations, from the deciles so that a stray value does not count."""
        if len(self.cells) < FEW_ROWS:
            return np.abs(self._sample).max(axis=0)
        is_gap = self._sampled_gaps & ~self._sampled_gaps.all(axis=0)
        quantile = np.nanquantile if is_gap.any() else np.quantile
        low, high = quantile(np.where(is_gap, np.nan, self._sample), [0.1, 0.9], axis=0)
        return (high - low) / 2.56

    @cached_property
    def _sample(self) -> np.ndarray:
        return zeroed(self._sampled_rows)

    @cached_property
    def _sampled_gaps(self) -> np.ndarray:
        return ~np.isfinite(self._sampled_rows)

    @cached_property
    def _sampled_rows(self) -> np.ndarray:
        return evenly(self.cells, int(np.clip(1_000_000 // self.cells.shape[1], FEW_ROWS, 100)))

    @cached_property
    def _formats(self) -> tuple[np.ndarray, np.ndarray]:
        fixed = self._coarsest(np.ones(1), [10.0**-decimals for decimals in _DECIMALS])
        return fixed, self._coarsest(_decade(self._sample), [10.0 ** (1 - digits) for digits in _DIGITS])

    def _coarsest(self, unit: np.ndarray, steps: list[float]) -> np.ndarray:
        """The largest step that nearly all of a column keeps to, or all of the table; 0 if there is none."""
        filled = self._sample != 0
        counts, found = filled.sum(axis=0), np.zeros(self.cells.shape[1])
        for step in sorted(steps) if filled.any() else ():
            keeping = (_is_multiple(self._sample, step * unit) & filled).sum(axis=0)
            found[np.where(counts < FEW_ROWS, (keeping == counts).all(), keeping >= 0.9 * counts)] = step
        return found


def zeroed(cells: np.ndarray) -> np.ndarray:
    """As float64, with 0 for each cell that has no number."""
    return np.nan_to_num(cells.astype(np.float64), copy=False, posinf=0, neginf=0)


def _decade(cells: np.ndarray) -> np.ndarray:
    return 10.0 ** np.floor(np.log10(np.maximum(np.abs(cells), 1e-100)))


def _is_multiple(cells: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Also where a short decimal was stored as float32."""
    nearest = np.round(cells / np.where(step > 0, step, 1)) * step
    with np.errstate(over="ignore"):
        return (np.abs(cells - nearest) <= _FLOAT64_ERROR * np.abs(cells)) | (nearest.astype(np.float32) == cells)
