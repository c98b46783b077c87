"""Responses held against rows that did not fit them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from biols.dataset import Dataset, evenly
from biols.design import Limits
from biols.inference.randomness import Randomness
from biols.inference.screens.parts import Responses
from biols.inference.screens.regression import Measurements
from biols.inference.screens.responses import fit_responses, standardised
from biols.inference.screens.terms import Terms

HELD_OUT_EVERY = 4
MOST_NUMBERS, TESTED_COLUMNS = 2**27, 1024
"""A larger screen is tested on some of its columns, since the test copies its rows."""
VAGUEST = 4.0
"""A term whose mean difference has more than this many noise variances tests nothing."""


class Yardstick(NamedTuple):
    """Some rows' plain mean differences, of the terms that they test."""

    measurements: Measurements
    terms: Terms
    differences: np.ndarray
    """`(p, D)`, in units of their noise."""
    step: np.ndarray
    variance: np.ndarray
    """`(p,)`."""

    @classmethod
    def of(cls, data: Dataset, limits: Sequence[Limits], *, are_counts: bool | None = None) -> "Yardstick":
        measurements, terms = Measurements(data, are_counts=are_counts), Terms.of(data, limits)
        measurements.learn_noise(terms.design, terms.targets)
        estimates = measurements.regress(terms.design)
        return cls(measurements, terms, *standardised(estimates, measurements), estimates.covariance.diagonal()[1:])

    @property
    def is_tested(self) -> np.ndarray:
        return self.variance < VAGUEST

    def error(self, responses: Responses) -> float:
        """The root mean square miss, in noise deviations. A variable without rows is taken to do nothing."""
        onset, slope = (responses.mean * responses.step).cpu().numpy()
        centre, unit = (each.cpu().numpy()[:, None] for each in (responses.centre, responses.unit))
        onset = onset + slope * (self.terms.centre[:, None] - centre) / unit
        guess = np.vstack([onset, slope * self.terms.unit[:, None] / unit])[self.terms.index]
        is_noisy = self.measurements.unit > 0
        return float(
            np.sqrt(
                np.mean((guess[:, is_noisy] / self.step[is_noisy] - self.differences[:, is_noisy])[self.is_tested] ** 2)
            )
        )


class HeldOut(NamedTuple):
    """Root mean square misses of the held-out rows' mean differences, in noise deviations."""

    model: float
    mean_differences: float
    no_change: float


def held_out_errors(data: Dataset, limits: Sequence[Limits], random: Randomness) -> HeldOut | None:
    """From a fit without one row in four of each set of targets. None if the rows are too few."""
    if data.x.size > MOST_NUMBERS:
        kept = evenly(np.arange(data.x.shape[1]), TESTED_COLUMNS)
        data = replace(data, x=data.x.take(kept, axis=1), columns=data.columns and tuple(data.columns[i] for i in kept))
    rows, variables = data.targets.nonzero()
    sets = np.bincount(rows, np.random.default_rng(0).random(len(data.names))[variables], len(data))
    is_unseen = np.lexsort([random.uniform(len(data)).cpu().numpy(), sets]).argsort() % HELD_OUT_EVERY == 1
    if not data.targets[is_unseen].any() or not data.targets[~is_unseen].any():
        return None
    seen = fit_responses(data.take(~is_unseen), limits, random)
    unseen = Yardstick.of(data.take(is_unseen), limits, are_counts=seen.measurements.are_counts)
    if not unseen.is_tested.any() or not unseen.measurements.unit.any():
        return None
    model = seen.responses.mean
    plain = torch.zeros_like(model)
    plain.flatten(0, 1)[seen.terms.index] = torch.as_tensor(seen.raw).to(model)
    return HeldOut(*(unseen.error(replace(seen.responses, mean=mean)) for mean in (model, plain, 0 * model)))
