"""The data as the sampler meets it: whitened features, their moments, and which variables they pin down."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from biols.dataset import Dataset, numbered
from biols.design import Limits
from biols.inference.algebra import eye, totals
from biols.inference.data.identification import Identification, identify, observed_directly, unidentified
from biols.inference.data.rows import Rows, as_tensor
from biols.inference.data.statistics import Statistics
from biols.inference.readouts.contract import Reading


@dataclass(frozen=True)
class Problem:
    names: tuple[str, ...]
    x: np.ndarray
    reading: Reading | None
    """None where there are no rows."""
    covariates: Tensor
    """`(n, q)`."""
    rows: Rows
    statistics: Statistics
    found: Identification
    direct: bool
    """Whether the features are the variables themselves."""
    feature_mean: Tensor
    feature_root: Tensor
    """A few rows that stand for all the centred features: their Gram matrix is the features' covariance."""
    whitener: Tensor
    """`rows.features = (features - feature_mean) @ whitener`."""
    centre: Tensor
    spread: Tensor
    """`(d,)` where each variable lies and how widely it varies: guessed, for one that is not identified."""

    @classmethod
    def of(
        cls,
        data: Dataset,
        reading: Reading | None,
        limits: Sequence[Limits] | None,
        device: torch.device,
        worth: Tensor | None = None,
    ) -> "Problem":
        """`worth`, `(n,)`, is the share of each row that was measured."""
        features = reading.features if reading else torch.zeros(0, 0, dtype=torch.float64, device=device)
        direct = reading is not None and reading.readout.direct
        mean = features.mean(0)
        centred = features - mean
        root, whitener = _factors(centred.T @ centred / max(len(centred), 1))
        if direct:
            whitener = eye(len(mean), mean)
        elif whitener.shape[1] > len(data.names):
            whitener = whitener @ _within_experiments(centred @ whitener, as_tensor(numbered(data.experiment), device))
        rows = Rows.of(data, centred @ whitener, worth, reading.weights if reading else None)
        statistics = Statistics.of(rows)
        if direct:
            found = observed_directly(features.amax(0) > features.amin(0))
        else:
            found = (
                identify(statistics, reading.unlearned if reading else None)
                if whitener.numel()
                else unidentified(statistics)
            )
        centre, spread = (torch.tensor(guess, device=device) for guess in _guess(data.values, limits))
        if found.visible.any():
            spread = torch.where(found.visible, (root @ whitener @ found.directions).norm(dim=0), spread)
        covariates = as_tensor(data.covariate_design(), device)
        return cls(
            data.names,
            data.x,
            reading,
            covariates,
            rows,
            statistics,
            found,
            direct,
            mean,
            root,
            whitener,
            centre,
            spread,
        )


def _factors(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """A root and a whitener, over the directions that vary by more than rounding."""
    deviation = covariance.diagonal().sqrt().clamp(min=1e-150)
    variances, directions = torch.linalg.eigh(covariance / deviation / deviation[:, None])
    real = variances > 1e-13
    directions, lengths = directions[:, real], variances[real].sqrt()
    return (deviation[:, None] * directions * lengths).T, directions / lengths / deviation[:, None]


def _within_experiments(white: Tensor, experiment: Tensor) -> Tensor:
    """A whitener of the variation within experiments, as far as there is any.

    The sampler takes spare features for white noise, which one that marks experiments would be too quiet for.
    """
    counts, k = experiment.bincount(), white.shape[1]
    rest = white - (totals(white, experiment, len(counts)) / counts[:, None])[experiment]
    share = 1 / (1 + (len(white) - len(counts)) / k) ** 2
    return _factors((rest.T @ rest / max(len(white) - len(counts), 1)).lerp(eye(k, white), share))[1]


def _guess(values: np.ndarray, limits: Sequence[Limits] | None) -> tuple[np.ndarray, np.ndarray]:
    """A variable is taken to sit in the middle of the values it may be set to, and to span a good part of them."""
    if limits is None:
        low, high = np.fmin.reduce(values, axis=0, initial=np.nan), np.fmax.reduce(values, axis=0, initial=np.nan)
    else:
        low, high = np.array([(each.low, each.high) for each in limits], dtype=np.float64).T
    return np.nan_to_num((low + high) / 2), np.where(high > low, (high - low) / 10, 1.0)
