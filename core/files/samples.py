"""The check that a sample id names one row."""

from collections.abc import Iterator

import numpy as np

from biols.dataset import Dataset, name_key
from biols.errors import InputError


def check_sample_ids(data: Dataset) -> None:
    """Refuse an id that stands on two rows with the same experiment label, or on two rows without one.

    This is for rows that arrive together. `Dataset.of` does not check, since it also loads stored campaigns.
    """
    rows = np.flatnonzero(data.sample != "")
    hashes = np.fromiter(map(hash, _keys(data, rows)), dtype=np.int64, count=len(rows))  # a set would take gigabytes
    ordered = np.sort(hashes)
    suspects = rows[np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])]
    first_row: dict[tuple[str, str], int] = {}
    for row, key in zip(suspects.tolist(), _keys(data, suspects), strict=True):
        if key[1] and first_row.setdefault(key, row) != row:
            raise _repeated(data, first_row[key], row)


def _keys(data: Dataset, rows: np.ndarray) -> Iterator[tuple[str, str]]:
    labels = np.where(data.labelled, data.experiment, "")
    return zip(map(name_key, labels[rows].tolist()), map(name_key, data.sample[rows].tolist()), strict=True)


def _repeated(data: Dataset, first: int, second: int) -> InputError:
    if data.place(first):
        both = "rows {} and {}".format(*data.origin["row"][[first, second]])
    else:
        both = f"rows {first} and {second}, counting from 0,"
    within = f" in experiment {str(data.experiment[first])!r}" if data.labelled[first] else ""
    problem = f"{both} have the same sample id {str(data.sample[first])!r}{within}"
    if all(np.array_equal(part[first], part[second], equal_nan=True) for part in (data.x, data.values, data.targets)):
        return InputError(f"{problem}, and the same numbers. Delete one of them.")
    return InputError(
        f"{problem}. If one corrects the other, delete the old one. If both count, give each its own id or its own "
        "experiment label, or remove the sample ids."
    )
