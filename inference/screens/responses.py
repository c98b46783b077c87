"""What each perturbation does to each column of the readout, and how well that is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from biols.dataset import Dataset, name_key
from biols.design import Limits
from biols.inference.randomness import Randomness
from biols.inference.screens.parts import Responses
from biols.inference.screens.regression import SAMPLE_NUMBERS, Estimates, Measurements
from biols.inference.screens.shrinkage import shrink
from biols.inference.screens.terms import Terms


class Fitted(NamedTuple):
    responses: Responses
    measurements: Measurements
    terms: Terms
    raw: np.ndarray
    """`(p, D)`: the plain mean differences, in the units of `responses.mean`."""
    states: torch.Tensor
    """`(q, D)`: `Measurements.components`."""


def own_columns(data: Dataset) -> np.ndarray:
    """`(d,)`: each variable's column of the same name, or -1."""
    position = {name_key(column): index for index, column in enumerate(data.columns or ())}
    return np.array([position.get(name_key(name), -1) for name in data.names])


def fit_responses(data: Dataset, limits: Sequence[Limits], random: Randomness) -> Fitted:
    """`data` holds vectors, and its values are `in_logs`."""
    measurements, terms, (d, width) = Measurements(data), Terms.of(data, limits), (len(limits), data.x.shape[1])
    measurements.learn_noise(terms.design, terms.targets)
    estimates = measurements.regress(terms.design)
    raw, step = standardised(estimates, measurements)

    def tensor(array: object) -> torch.Tensor:
        return torch.as_tensor(np.asarray(array), device=random.device)

    mean, deviation = torch.zeros(2, 2 * d, width, dtype=torch.float32, device=random.device)
    states = tensor(measurements.components(terms.design))
    if len(raw):
        is_own = own_columns(data)[terms.variable, None] == np.arange(width)
        shrunk = shrink(tensor(raw), tensor(estimates.covariance), states, tensor(is_own), random)
        mean[terms.index], deviation[terms.index] = shrunk.mean.float(), shrunk.variance.sqrt().float()
    is_noisy = tensor(measurements.unit > 0)
    responses = Responses(
        mean=(mean * is_noisy).view(2, d, width),
        deviation=(deviation * is_noisy).view(2, d, width),
        has_term=tensor(np.isin(np.arange(2 * d), terms.index).reshape(2, d)),
        centre=tensor(terms.centre),
        unit=tensor(terms.unit),
        baseline=tensor(estimates.coefficients[0]),
        noise=tensor(measurements.noise),
        step=tensor(step),
        are_counts=tensor(measurements.are_counts),
        scatter=tensor(measurements.scatter),
        responders=tensor(np.full(d, np.nan)),
        control_rows=tensor(float((~data.targets.any(1)).sum())),
        information=tensor(terms.information(measurements.weights)),
    )
    responses.responders.copy_(tensor(_responders(responses, measurements, terms)))
    return Fitted(responses, measurements, terms, raw, states)


def standardised(
    estimates: Estimates, like: Measurements, columns: np.ndarray | slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """The terms' estimates in units of the noise, and `Responses.step`."""
    baseline, changes = estimates.coefficients[0], estimates.coefficients[1:]
    unit, noise, mean = like.unit[columns], like.noise[columns], np.asarray(like.mean)[columns]
    if not like.are_counts:
        return changes * unit, noise
    # Half a count, spread over the rows, keeps a gene that the controls lack from an endless fold change.
    baseline = np.maximum(baseline, estimates.covariance[0, 0] / 2)
    roots = np.sqrt((baseline + changes).clip(0)) - np.sqrt(baseline)
    return 2 * roots * np.sqrt(mean) * unit, noise / np.sqrt(4 * mean * baseline).clip(1e-300)


def _responders(responses: Responses, measurements: Measurements, terms: Terms) -> np.ndarray:
    """Along its response, a mixture of rows that respond and rows that do not is wider than the controls are."""
    is_told = (responses.is_active & ~responses.has_term[1]).cpu().numpy()
    shares = np.full(len(is_told), np.nan)
    if not is_told.any():
        return shares
    onset = responses.mean[0].cpu().numpy()[is_told]
    rows, directions = measurements.sample(SAMPLE_NUMBERS), (onset * measurements.unit).T.astype(np.float32)
    parts = [(each @ directions, left) for _, each, left in measurements.residuals(terms.design, rows)]
    scores, left = map(np.concatenate, zip(*parts, strict=True))
    targets = terms.targets[rows].toarray() > 0
    is_own, is_control = targets[:, is_told], ~targets.any(1, keepdims=True)
    own, usual = ((scores**2 * chosen).sum(0) / (left @ chosen).clip(1e-9) for chosen in (is_own, is_control))
    size = np.square(onset).sum(1) ** 2
    # A weak response is lost in the error of those variances.
    is_clear = size > 3 * usual * np.sqrt(2 / is_own.sum(0).clip(1) + 2 / max(is_control.sum(), 1))
    shares[is_told] = np.where(is_clear, size / (size + (own - usual).clip(0)), np.nan)
    return shares
