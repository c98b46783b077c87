"""The one way in for a user's data file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from biols.dataset import Dataset
from biols.errors import InputError
from biols.files.archives import read_npz
from biols.files.samples import check_sample_ids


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
    `readout` and `ignore` are the patterns of its `[data]` table. What is left out is logged as a warning.
    """
    path = Path(path)
    with naming(path):
        if path.is_dir():
            raise InputError("This is a folder. Name the data files in it.")
        if path.suffix.lower() == ".npz":
            data = read_npz(path, variables=variables, columns=columns, ignore=ignore)
        else:
            from biols.files.measurements import read_measurements  # pyarrow is slow to import

            data = read_measurements(path, variables=variables, columns=columns, readout=readout, ignore=ignore)
        if not len(data):
            raise InputError("There are no rows.")
        check_sample_ids(data)
    return data


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
