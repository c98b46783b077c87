"""Candidate designs as a forecast sees them: the moments of the values that will be set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from biols.design import DesignSpace, Experiment

CPU_NUMBERS_AT_ONCE, GPU_NUMBERS_AT_ONCE = 2**18, 2**26
"""A CPU is fastest on tensors that fit its cache, and a GPU on few calls."""


class Variation(NamedTuple):
    """How `c` designs follow from one: each sets one variable besides the base's targets, or one of those anew."""

    base: "Designs"
    variable: torch.Tensor
    mean: torch.Tensor
    deviation: torch.Tensor
    """`(c,)`: that variable, and the moments of its values."""


@dataclass(frozen=True)
class Designs:
    """`c` designs over `d` variables, in the user's units."""

    targets: torch.Tensor
    """`(c, d)` booleans."""
    mean: torch.Tensor
    """`(c, d)`: the mean of the values that each target will take; 0 elsewhere."""
    deviation: torch.Tensor
    """`(c, d)`: their standard deviation; 0 elsewhere."""
    rows: torch.Tensor
    """`(c,)`: how many rows each design has."""
    cost: torch.Tensor
    """`(c,)`: what all those rows cost."""
    slots: torch.Tensor
    """`(c, k)`: the indices of each design's targets, filled up with other variables."""
    variation: Variation | None = None
    """Given where the search knows one. It is a shortcut for a score, and changes none."""

    def __len__(self) -> int:
        return len(self.targets)

    def batches(self, numbers_each: int) -> list["Designs"]:
        """Few enough at a time for work that takes so many numbers for each design."""
        return self.split(max((CPU_NUMBERS_AT_ONCE if self.mean.is_cpu else GPU_NUMBERS_AT_ONCE) // numbers_each, 1))

    def split(self, size: int) -> list["Designs"]:
        """Batches of at most `size` designs."""
        if len(self) <= size:
            return [self]
        return [self.take(slice(first, first + size)) for first in range(0, len(self), size)]

    @property
    def control_rows(self) -> torch.Tensor:
        """`(c,)`: the rows of each design that has no target, and 0 for the others."""
        return self.rows * ~self.targets.any(1)

    def take(self, part: slice) -> "Designs":
        fields = self.targets, self.mean, self.deviation, self.rows, self.cost, self.slots
        targets, mean, deviation, rows, cost, slots = (field[part] for field in fields)
        variation = self.variation and Variation(self.variation.base, *(field[part] for field in self.variation[1:]))
        return Designs(targets, mean, deviation, rows, cost, slots, variation)

    @classmethod
    def of_experiments(cls, experiments: Sequence[Experiment], space: DesignSpace, device: torch.device) -> "Designs":
        shape = (len(experiments), len(space.names))
        values = [np.ma.masked_invalid(experiment.values) for experiment in experiments]

        def tensor(items: list) -> torch.Tensor:
            return torch.as_tensor(np.array(items, dtype=np.float64), device=device)

        targets = tensor([rows.count(0) for rows in values]).reshape(shape) > 0
        return cls(
            targets=targets,
            mean=tensor([rows.mean(0).filled(0) for rows in values]).reshape(shape),
            deviation=tensor([rows.std(0).filled(0) for rows in values]).reshape(shape),
            rows=tensor([len(rows) for rows in values]),
            cost=tensor([space.cost(~np.ma.getmaskarray(rows)) for rows in values]),
            slots=slots_of(targets),
        )


def slots_of(members: torch.Tensor, most: int | None = None) -> torch.Tensor:
    """`(c, k)` indices of the true entries of each row, then of others. Without `most`, the host waits to count."""
    if most is None:
        most = max([1, *members.sum(1).tolist()])
    return members.double().topk(most, dim=1).indices
