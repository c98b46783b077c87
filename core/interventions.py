"""What was done to each variable in each row. Files and the public calls write it as values with NaN."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Generic, Literal, TypeVar

import numpy as np

Array = TypeVar("Array", bound=Any)
Other = TypeVar("Other", bound=Any)
Verb = Literal["set", "shift", "knock", "none"]
"""What an experiment can do to a variable: hold it at a value, add a dose, switch a knock on, or nothing."""
Scale = Literal["linear", "log"]


class Action(IntEnum):
    LEFT_ALONE = 0
    SET = 1


@dataclass(frozen=True)
class Interventions(Generic[Array]):
    """Three `(..., n, d)` numpy arrays, or three torch tensors."""

    action: Array
    """An `Action`, as int8."""
    value: Array
    """Zero where none is known."""
    known: Array
    """Booleans: something was done, and `value` says what."""

    @staticmethod
    def of(values: np.ndarray, targets: np.ndarray | None = None) -> "Interventions[np.ndarray]":
        """From values with NaN. `targets` adds the variables that were set to unknown values."""
        known = ~np.isnan(values)
        is_set = known if targets is None else known | targets
        return Interventions(is_set.astype(np.int8) * np.int8(Action.SET), np.where(known, values, 0.0), known)

    @property
    def targets(self) -> Array:
        return self.action != Action.LEFT_ALONE.value

    @property
    def free(self) -> Array:
        return self.action == Action.LEFT_ALONE.value

    @property
    def unknown(self) -> Array:
        """Something was done, but its value was not recorded."""
        return self.targets & ~self.known

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, index: Any) -> "Interventions[Array]":
        return self.map(lambda part: part[index])

    def map(self, change: Callable[[Array], Other]) -> "Interventions[Other]":
        """The same change, such as a move to a device, to all three arrays."""
        return Interventions(change(self.action), change(self.value), change(self.known))

    def only(self, kept: Array) -> "Interventions[Array]":
        """With the other cells left alone. `kept` broadcasts against the cells."""
        return Interventions(self.action * kept, self.value * kept, self.known & kept)

    def in_units(self, centre: Array | float, unit: Array | float = 1.0) -> "Interventions[Array]":
        return Interventions(self.action, (self.value - centre) / unit * self.known, self.known)

    def mean(self) -> Array:
        """`(d,)`, of each variable's known values; zero if it has none."""
        return self.value.sum(0) / self.known.sum(0).clip(1)

    def deviation(self) -> Array:
        """`(d,)`, likewise."""
        return ((self.in_units(self.mean()).value ** 2).sum(0) / self.known.sum(0).clip(1)) ** 0.5
