"""The one way in for a user's data file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from biols.dataset import Dataset
from biols.errors import InputError
from biols.files.admission import admitted
from biols.files.archives import read_npz


def read_data(
    path: str | Path,
    *,
    variables: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    readout: Sequence[str] = (),
    ignore: Sequence[str] = (),
    covariates: Sequence[str] = (),
) -> Dataset:
    """Read an `.npz` file or a table.

    `variables` and `columns` are those that the campaign already has; the result takes their order and spelling.
    `readout`, `ignore` and `covariates` are the keys of its `[data]` table. What is left out or absent is logged as a
    warning.
    """
    path = Path(path)
    with naming(path):
        data = read_rows(
            path, variables=variables, columns=columns, readout=readout, ignore=ignore, covariates=covariates
        )
        return admitted(data, data, covariates, str(path))


def read_rows(
    path: Path,
    *,
    variables: Sequence[str] | None,
    columns: Sequence[str] | None = None,
    readout: Sequence[str] = (),
    ignore: Sequence[str] = (),
    covariates: Sequence[str] = (),
) -> Dataset:
    """The first half of `read_data`, for a caller who narrows the readout before the rows are `admitted`."""
    if path.is_dir():
        raise InputError("This is a folder. Name the data files in it.")
    if path.suffix.lower() == ".npz":
        return read_npz(path, variables=variables, columns=columns, ignore=ignore, covariates=covariates)
    from biols.files.measurements import read_measurements  # pyarrow is slow to import

    return read_measurements(
        path, variables=variables, columns=columns, readout=readout, ignore=ignore, covariates=covariates
    )


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
