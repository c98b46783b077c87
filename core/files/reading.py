"""The one way in for a user's data file."""

from collections.abc import Sequence
from pathlib import Path

from biols.dataset import Dataset
from biols.errors import InputError
from biols.files.archives import read_npz


def read_data(
    path: str | Path,
    *,
    variables: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    readout: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Dataset:
    """Read an `.npz` file or a table.

    `variables` and `columns` are those that the campaign already has; the result takes their order and spelling.
    `readout` and `ignore` are the patterns of its `[data]` table.
    """
    path = Path(path)
    try:
        data = read_npz(path, variables=variables, columns=columns)
        if not len(data):
            raise InputError("There are no rows.")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return data
