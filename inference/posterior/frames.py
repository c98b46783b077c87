"""A posterior's tables as labelled data frames. pandas is slow to import, so that waits until one is asked for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def with_ends(name: str, interval: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))


def column_names(columns: Sequence[str] | None, count: int) -> Sequence[str]:
    return columns or [f"x[{index}]" for index in range(count)]


def by_pair(names: Sequence[str], matrices: Mapping[str, np.ndarray]) -> "pd.DataFrame":
    return _long({"source": names, "target": names}, matrices, ~np.eye(len(names), dtype=bool))


def by_column(names: Sequence[str], columns: Sequence[str] | None, interval: Sequence[np.ndarray]) -> "pd.DataFrame":
    labels = {"variable": names, "column": column_names(columns, interval[0].shape[1])}
    return _long(labels, with_ends("change", interval), ~np.isnan(interval[0]))


def _long(labels: Mapping[str, Sequence[str]], matrices: Mapping[str, np.ndarray], kept: np.ndarray) -> "pd.DataFrame":
    import pandas as pd

    places = zip(labels.items(), kept.nonzero(), strict=True)
    columns = {heading: np.array(names, dtype=object)[index] for (heading, names), index in places}
    return pd.DataFrame(columns | {heading: matrix[kept] for heading, matrix in matrices.items()})
