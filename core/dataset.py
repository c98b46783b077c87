"""Rows of experimental data, as inference takes them."""

from dataclasses import dataclass

import numpy as np


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"z{index}" for index in range(count))


@dataclass(frozen=True)
class Dataset:
    """Validated rows: build one with `Dataset.of`."""

    names: tuple[str, ...]
    x: np.ndarray
    """`(n, D)` vectors or `(n, height, width, channels)` images, finite, in the dtype they came in."""
    values: np.ndarray
    """`(n, d)` float64; NaN where a variable was left alone, or set to an unknown value."""
    targets: np.ndarray
    """`(n, d)` booleans: intervened on."""
    experiment: np.ndarray
    """`(n,)` strings."""
    pair: np.ndarray
    """`(n,)` strings; rows with one non-empty label share their exogenous noise."""
    columns: tuple[str, ...] | None = None
    """The readout's column names, where it came from a table."""

    @classmethod
    def of(
        cls,
        x: np.ndarray,
        values: np.ndarray,
        *,
        names: tuple[str, ...] | None = None,
        targets: np.ndarray | None = None,
        experiment: np.ndarray | None = None,
        pair: np.ndarray | None = None,
        columns: tuple[str, ...] | None = None,
    ) -> "Dataset":
        """Without `experiment`, rows with the same targets form one."""
        values = np.asarray(values, dtype=np.float64)
        targets = ~np.isnan(values) if targets is None else targets | ~np.isnan(values)
        if experiment is None:
            experiment = np.unique(targets, axis=0, return_inverse=True)[1].reshape(-1)
        return cls(
            names=names or default_names(values.shape[1]),
            x=x[..., None] if x.ndim == 3 else x,
            values=values,
            targets=targets,
            experiment=np.asarray(experiment).astype(str),
            pair=np.full(len(x), "") if pair is None else np.asarray(pair).astype(str),
            columns=columns,
        )

    @classmethod
    def empty(cls, names: tuple[str, ...]) -> "Dataset":
        return cls.of(np.empty((0, 0)), np.empty((0, len(names))), names=names)

    def __len__(self) -> int:
        return len(self.x)

    def observed_columns(self) -> list[int] | None:
        """Each variable's own readout column, where every variable has one."""
        position = {column.casefold(): index for index, column in enumerate(self.columns or ())}
        found = [position[name.casefold()] for name in self.names if name.casefold() in position]
        return found if len(found) == len(self.names) else None
