"""The one way in for a user's data file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from biols.dataset import Dataset
from biols.errors import InputError
from biols.files.admission import admitted
from biols.files.archives import read_npz


def read_data(
    path: Any,
    *,
    variables: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    readout: Sequence[str] = (),
    ignore: Sequence[str] = (),
    covariates: Sequence[str] = (),
    perturbation: str | None = None,
    controls: Sequence[str] = (),
    dose: str | None = None,
) -> Dataset:
    """Read an `.npz` or `.h5ad` file or a table; or take an AnnData object or a data frame as if it were one.

    `variables` and `columns` are those that the campaign already has; the result takes their order and spelling.
    The other keywords are the keys of its `[data]` table. What is left out or absent is logged as a warning.
    """
    keys: dict[str, Any] = {"readout": readout, "ignore": ignore, "covariates": covariates}
    keys |= {"perturbation": perturbation, "controls": controls, "dose": dose}
    with naming(name_of(path)):
        data = read_rows(path, variables=variables, columns=columns, **keys)
        return admitted(data, data, covariates, name_of(path))


def name_of(source: Any) -> str:
    """For messages."""
    return str(Path(source)) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


def read_rows(
    source: Any,
    *,
    variables: Sequence[str] | None,
    columns: Sequence[str] | None = None,
    readout: Sequence[str] = (),
    ignore: Sequence[str] = (),
    covariates: Sequence[str] = (),
    perturbation: str | None = None,
    controls: Sequence[str] = (),
    dose: str | None = None,
) -> Dataset:
    """The first half of `read_data`, for a caller who narrows the readout before the rows are `admitted`."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.is_dir():
        raise InputError("This is a folder. Name the data files in it.")
    if path and path.suffix.lower() == ".npz":
        return read_npz(path, variables=variables, columns=columns, ignore=ignore, covariates=covariates)
    from biols.files import annotated, measurements, perturbations  # pyarrow is slow to import

    keys: dict[str, Any] = {"variables": variables, "columns": columns, "readout": readout, "ignore": ignore}
    keys |= {"covariates": covariates, "labelling": perturbations.Labelling(perturbation, controls, dose)}
    if path and path.suffix.lower() == ".h5ad":
        return annotated.annotated_rows(*annotated.read_h5ad(path), path.name, **keys)
    if annotated.is_annotated(source):
        return annotated.annotated_rows(source.X, source.obs, source.var, name_of(source), **keys)
    return measurements.read_measurements(path or annotated.frame_table(source), **keys)


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
