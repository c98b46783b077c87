"""The data as tensors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from biols.dataset import Dataset, numbered
from biols.interventions import Interventions

MOST_EXPERIMENT_MEANS = 2**24
"""Numbers kept for per-experiment means. Past this, neighbouring experiments share an offset."""
ROWS_IN_CACHE = 4096


@dataclass(frozen=True)
class Rows:
    features: Tensor
    """`(n, k)`, centred."""
    values: Tensor
    targets: Tensor
    weights: Tensor
    """`(n,)`: rows that share their noise count as one row together."""
    experiment: Tensor
    """`(n,)` codes from 0 to below `experiments`."""
    experiments: int

    @classmethod
    def of(cls, data: Dataset, features: Tensor, weights: Tensor | None) -> "Rows":
        pair, label = numbered(data.pair), numbered(data.experiment)
        shares = np.where(data.pair == "", 1.0, 1 / np.bincount(pair)[pair])
        labels = int(label.max(initial=-1)) + 1
        per_offset = 1 + labels * len(data.names) * features.shape[1] // MOST_EXPERIMENT_MEANS
        values, targets, share, experiment = (
            as_tensor(column, features.device) for column in (data.values, data.targets, shares, label // per_offset)
        )
        weights = share if weights is None else share * weights
        return cls(features, values, targets, weights, experiment, -(-labels // per_offset))

    def take(self, rows: slice | Tensor) -> "Rows":
        columns = (self.features, self.values, self.targets, self.weights, self.experiment)
        features, values, targets, weights, experiment = (column[rows] for column in columns)
        return Rows(features, values, targets, weights, experiment, self.experiments)


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """On a CPU this shares the array's memory where torch can, so it must only be read."""
    return torch.from_numpy(np.require(array, requirements=("C", "W"))).to(device)


def interventions_of(data: Dataset, device: torch.device) -> Interventions[Tensor]:
    return Interventions.of(data.values, data.targets).map(lambda part: as_tensor(part, device))
