"""`.npz` files."""

import difflib
import glob
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from biols import sparse
from biols.dataset import MAX_NUMBERS, Dataset, check_size, name_key, origins
from biols.errors import InputError

_READ_KEYS = ("x", *sparse.KEYS, "values", "targets", "experiment", "pair", "sample", "names", "columns")
_COVARIATE_KEYS = ("covariates", "covariate_names")
KEYS = (*(key for key in _READ_KEYS if key not in sparse.KEYS), *_COVARIATE_KEYS, "origin")
"""What a campaign's store keeps. The rows of a file that a user gives have that file as their origin."""


def read_npz(
    path: Path,
    *,
    variables: Sequence[str] | None,
    columns: Sequence[str] | None,
    ignore: Sequence[str],
    covariates: Sequence[str],
) -> Dataset:
    """A covariate is an array of its own name, or a column of `covariates`, or else a column of `x`."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive, covariates)
            for key, member in members.items():
                _check_header(archive, member, key)
            arrays = {key: npy.read_array(archive.open(member), allow_pickle=False) for key, member in members.items()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"This is not a readable .npz archive ({error}). Save it with numpy.savez.") from error

    own = {name: arrays[key] for name in covariates for key in arrays if name_key(key) == name_key(name)}
    arrays = {key: array for key, array in arrays.items() if key in _READ_KEYS + _COVARIATE_KEYS}
    arrays = unpacked(arrays)
    x = arrays.pop("x")
    values = arrays.pop("values") if "values" in arrays else np.full(arrays["targets"].shape, np.nan)
    if variables is not None and "names" not in arrays:
        arrays["names"] = np.array(variables)
    data = Dataset.of(x, values, **arrays)  # type: ignore[arg-type]
    wanted = set(map(name_key, covariates)).difference(map(name_key, own))
    data = data.with_covariates([name for name in data.covariate_names if name_key(name) in wanted])
    data = data.adding_covariates(own).taking_covariates(covariates)
    data = replace(data, origin=origins(path.name, np.arange(len(data))))
    data = data.ignoring([*ignore, *map(glob.escape, covariates)])
    if variables is not None:
        data = data.with_variables(variables)
    return data.with_columns(columns) if columns and data.columns else data


def packed(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays of a `Dataset` as a file holds them."""
    x, others = arrays["x"], {key: array for key, array in arrays.items() if key != "x"}
    return (x.packed() if isinstance(x, sparse.SparseRows) else {"x": x}) | others


def unpacked(arrays: Mapping[str, Any]) -> dict[str, Any]:
    x = {"x": sparse.SparseRows.unpacked(arrays)} if "x_data" in arrays else {}
    return x | {key: arrays[key] for key in arrays if key not in sparse.KEYS}


def _members(archive: zipfile.ZipFile, covariates: Sequence[str]) -> dict[str, zipfile.ZipInfo]:
    """The arrays to read. Others may travel in the archive, unless they look like a slip for a known key."""
    found = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    members = {key.lower(): member for key, member in found.items() if key.lower() in _READ_KEYS}
    members |= {key: member for key, member in found.items() if key in _READ_KEYS}
    absent = [key for key in _READ_KEYS if key not in members and key not in sparse.KEYS]
    named = set(map(name_key, [*covariates, *_COVARIATE_KEYS] if covariates else ()))
    for key, member in found.items():
        if name_key(key) in named:
            members[key.lower()] = member
        elif nearest := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.85):
            raise InputError(f"Unknown array {key!r}. Did you mean {nearest[0]!r}?")
    for key in (*(sparse.KEYS if "x_data" in members else ["x"]), "targets" if "targets" in members else "values"):
        if key not in members:
            raise InputError(f"There is no array named {key!r}; the archive has {list(found)[:20]}.")
    return members


def _check_header(archive: zipfile.ZipFile, member: zipfile.ZipInfo, key: str) -> None:
    """Refuse pickles and oversize arrays from their first bytes, before anything is inflated."""
    with archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{key!r} holds pickled Python objects, which are never loaded. Save it as numbers or with .astype(str)."
        )
    rows, width = (shape or (1,))[0], math.prod(shape[1:])
    try:
        check_size(rows=rows * (key not in sparse.KEYS), **{"readout" if key == "x" else "variables": width})
    except InputError as error:
        raise InputError(f"{key!r} has the shape {shape}, rows first: {error}") from error
    size = rows * width * dtype.itemsize
    if size > 8 * MAX_NUMBERS:
        raise InputError(f"{key!r} takes {size:,} bytes, past the limit of {8 * MAX_NUMBERS:,}.")
    if size > member.file_size:
        raise InputError(f"{key!r} is cut short: its shape is {shape}, but it has only {member.file_size:,} bytes.")
