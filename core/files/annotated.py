"""AnnData objects and `.h5ad` files, in which `X` is the readout and `obs` says what was done; and data frames."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from biols.dataset import Dataset, check_size, name_fits, name_key, narrowed, origins
from biols.errors import InputError
from biols.files.measurements import read_done
from biols.files.parquet import arrow_table
from biols.files.perturbations import Labelling
from biols.files.roles import DO, Roles
from biols.files.table import Table


def is_annotated(given: object) -> bool:
    return all(hasattr(given, name) for name in ("X", "obs", "var"))


def read_h5ad(path: Path) -> tuple[Any, Any, Any]:
    """`X`, `obs` and `var` alone: layers and embeddings may be far larger."""
    import h5py
    from anndata.io import read_elem

    try:
        with path.open("rb") as raw, h5py.File(raw) as file:
            if absent := [key for key in ("X", "obs", "var") if key not in file]:
                raise InputError(f"This AnnData file has no {absent[0]}.")
            is_sparse = isinstance(file["X"], h5py.Group)
            rows, width = file["X"].attrs["shape"] if is_sparse else file["X"].shape
            check_size(rows=rows, readout=math.ceil(len(file["X/data"]) / max(rows, 1)) if is_sparse else width)
            return read_elem(file["X"]), read_elem(file["obs"]), read_elem(file["var"])
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"This is not a readable .h5ad file ({error}).") from error


def annotated_rows(
    x: Any,
    obs: Any,
    var: Any,
    source: str,
    *,
    variables: Sequence[str] | None,
    columns: Sequence[str] | None,
    readout: Sequence[str],
    ignore: Sequence[str],
    covariates: Sequence[str],
    labelling: Labelling,
) -> Dataset:
    if x is None or not len(obs):
        raise InputError("X is empty, and must hold the readout.")
    x = x.to_memory() if hasattr(x, "to_memory") else x
    table, genes, roles = frame_table(obs, whole=True), [str(name) for name in var.index], Roles()
    named = set(map(name_key, covariates))
    for column, name in enumerate(table.header):
        if name_key(name) in named:
            roles.covariates.append(column)
        elif name_fits(name, ignore):
            continue
        elif do := DO.fullmatch(narrowed(name)):
            roles.do[do[1].strip()] = column
        elif name_key(name) in ("experiment", "targets"):
            roles.labels[name_key(name)] = column
        elif pa.types.is_string(table.columns[column].type):
            roles.text.append(column)
    done = read_done(table, roles, variables, genes, labelling, source)
    data = Dataset.of(x, **done.keywords, columns=genes, origin=origins(source, np.arange(len(obs))))
    data = data.adding_covariates({table.header[column]: table.covariate(column) for column in roles.covariates})
    wanted = set(map(name_key, columns or [gene for gene in genes if not readout or name_fits(gene, readout)]))
    kept = [index for index, gene in enumerate(genes) if name_key(gene) in wanted]
    if not kept:
        raise InputError(f"None of its genes is in {'the campaign' if columns else 'data.readout'}.")
    if len(kept) < len(genes):
        data = replace(data, x=data.x.take(kept, axis=1), columns=tuple(genes[index] for index in kept))
    data = done.known(data).ignoring(ignore)
    return data.with_columns(columns) if columns else data


def frame_table(frame: Any, *, whole: bool = False) -> Table:
    """A pandas, polars or pyarrow table. With `whole`, not even an empty row is dropped."""
    try:
        table = pa.Table.from_pandas(frame, preserve_index=False) if hasattr(frame, "iloc") else pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"This is no data frame with one kind of cell in each column ({error}).") from error
    return arrow_table(table, len(frame), whole=whole)
