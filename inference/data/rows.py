"""The data as tensors."""

import math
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
    done: Interventions[Tensor]
    weights: Tensor
    """`(n,)`: rows that share their noise count as one row together."""
    experiment: Tensor
    """`(n,)` codes from 0 to below `experiments`."""
    experiments: int

    @classmethod
    def of(cls, data: Dataset, features: Tensor, *factors: Tensor | None) -> "Rows":
        """The `factors` are further reasons why a row counts for less."""
        pair, label = numbered(data.pair), numbered(data.experiment)
        shares = np.where(data.pair == "", 1.0, 1 / np.bincount(pair)[pair])
        labels = int(label.max(initial=-1)) + 1
        per_offset = 1 + labels * len(data.names) * features.shape[1] // MOST_EXPERIMENT_MEANS
        share, experiment = (as_tensor(column, features.device) for column in (shares, label // per_offset))
        weights = math.prod((factor for factor in factors if factor is not None), start=share)
        return cls(features, interventions_of(data, features.device), weights, experiment, -(-labels // per_offset))

    def take(self, rows: slice | Tensor) -> "Rows":
        return Rows(self.features[rows], self.done[rows], self.weights[rows], self.experiment[rows], self.experiments)


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """On a CPU this shares the array's memory where torch can, so it must only be read."""
    return torch.from_numpy(np.require(array, requirements=("C", "W"))).to(device)


def interventions_of(data: Dataset, device: torch.device) -> Interventions[Tensor]:
    return Interventions.of(data.values, data.targets).map(lambda part: as_tensor(part, device))


def times_in_experiment(experiment: Tensor) -> Tensor:
    """`(n,)`, from -1 to 1: where each row stands among its experiment's, which are taken to be in the order run."""
    sizes = experiment.bincount()
    place = experiment.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[experiment]
    return (2 * place + 1).double() / sizes[experiment] - 1
