"""What was done in each row, as the terms of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from biols.dataset import Dataset
from biols.design import Limits


@dataclass(frozen=True)
class Terms:
    """Each variable has an onset, which is 1 wherever it is a target, and a slope on its standardised value.

    A knock has no slope, and a dose on a linear scale no onset. A term that no row has is left out.
    """

    targets: Any
    """`(n, d)`, sparse."""
    design: Any
    """`(n, p)`, sparse."""
    index: np.ndarray
    """`(p,)`: each term's place among the `d` onsets and then the `d` slopes."""
    centre: np.ndarray
    unit: np.ndarray
    """`(d,)`: a slope is on `(value - centre) / unit`."""

    @classmethod
    def of(cls, data: Dataset, limits: Sequence[Limits]) -> "Terms":
        """The values of variables on a log scale are logarithms already."""
        (rows, variables), d = data.targets.nonzero(), len(data.names)
        values = data.values[rows, variables]
        is_known, actions = ~np.isnan(values), np.array([each.action for each in limits])
        known = np.bincount(variables, is_known, d)
        is_proportional = (actions == "shift") & np.array([each.scale == "linear" for each in limits])
        is_proportional &= known == np.bincount(variables, minlength=d)
        centre = np.bincount(variables, np.nan_to_num(values), d) / known.clip(1) * ~is_proportional
        centred = np.nan_to_num(values - centre[variables])
        unit = np.sqrt(np.bincount(variables, centred**2, d) / known.clip(1))
        has_slope = (unit > 1e-9 * np.abs(centre)) & (actions != "knock")
        unit = np.where(has_slope, unit, 1.0)
        targets = sparse.csr_array((np.ones(len(rows)), (rows, variables)), shape=data.targets.shape)
        slopes = sparse.csr_array((centred / unit[variables], (rows, variables)), shape=data.targets.shape)
        index = np.flatnonzero(np.r_[data.targets.any(0) & ~is_proportional, has_slope])
        return cls(
            targets, sparse.csr_array(sparse.hstack([targets, slopes], format="csc")[:, index]), index, centre, unit
        )

    @property
    def variable(self) -> np.ndarray:
        """`(p,)`."""
        return self.index % len(self.unit)

    def information(self, weights: np.ndarray) -> np.ndarray:
        """`(d, d)`: the weighted Gram matrix of each variable's slope or, if it has none, its onset."""
        d = len(self.unit)
        is_kept = ~np.isin(self.index + d, self.index)
        design, gram = self.design[:, is_kept], np.zeros((d, d))
        gram[np.ix_(*[self.variable[is_kept]] * 2)] = (design.T @ (design * weights[:, None])).toarray()
        return gram

    def by_condition(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """Terms of their own for each set of targets, so that nothing is assumed of how these combine.

        Returns their `(n, c)` design, the `(c, p)` additive terms that each stands for, and its `(c, d)` targets.
        """
        d = len(self.unit)
        keys = self.targets @ np.random.default_rng(0).random(d)
        _, first, condition = np.unique(keys, return_index=True, return_inverse=True)
        sets, cells = self.targets[first].toarray() > 0, self.design.tocoo()
        is_slope = self.index[cells.col] >= d
        # All of a condition's onsets are one term.
        codes = condition[cells.row].astype(np.int64) * (len(self.index) + 1) + np.where(is_slope, cells.col + 1, 0)
        codes, term = np.unique(codes, return_inverse=True)
        additive = np.zeros((len(codes), len(self.index)))
        additive[term, cells.col] = 1
        share = np.where(is_slope, 1, 1 / additive.sum(1)[term])
        design = sparse.csr_array((cells.data * share, (cells.row, term)), shape=(len(keys), len(codes)))
        return design, additive, sets[codes // (len(self.index) + 1)]
