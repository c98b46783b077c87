"""The last look at rows that arrive, from a file or from Python, and the notes on what they lack."""

import logging
from collections.abc import Sequence

import numpy as np

from biols.dataset import Dataset, name_key
from biols.errors import InputError, listed
from biols.files.samples import check_sample_ids

NO_READOUT = "The readout is empty in every row: each cell is blank, NaN or beyond a detection limit."

_log = logging.getLogger("biols.files")


def admitted(data: Dataset, in_use: Dataset, covariates: Sequence[str], source: str) -> Dataset:
    """The rows that have a measured cell in `in_use`, which is `data` with only the readout columns that count."""
    if not len(data):
        raise InputError("There are no rows.")
    if in_use.has_gaps:
        is_measured = np.isfinite(in_use.x).any(axis=1)
        if not is_measured.any():
            raise InputError(NO_READOUT)
        _note_gaps(in_use.x, is_measured, source)
        data = data if is_measured.all() else data.take(is_measured)
    check_sample_ids(data)
    present = set(map(name_key, data.covariate_names))
    if absent := [repr(name) for name in covariates if name_key(name) not in present]:
        _log.warning("%s: covariates that have no column here, and count as blank: %s.", source, listed(absent))
    return data


def _note_gaps(x: np.ndarray, is_measured: np.ndarray, source: str) -> None:
    if not is_measured.all():
        numbers = listed(list(map(str, np.flatnonzero(~is_measured))))
        _log.warning("%s: rows left out because they have no readout: %s.", source, numbers)
    kinds = {"missing": np.isnan(x), "below a detection limit": x == -np.inf, "above a detection limit": x == np.inf}
    counts = {kind: int(mask[is_measured].sum()) for kind, mask in kinds.items()}
    if found := [f"{count:,} {kind}" for kind, count in counts.items() if count]:
        cells = f"{int(is_measured.sum()) * x.shape[1]:,}"
        _log.warning("%s: of %s readout cells, these have no number: %s.", source, cells, listed(found))
