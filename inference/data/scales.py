"""The variables' actions and scales, applied to the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from biols.dataset import Dataset, name_key
from biols.design import Limits, check_actions
from biols.errors import InputError


def in_logs(data: Dataset, limits: Sequence[Limits]) -> Dataset:
    """With the logarithms of the values on a log scale, and with a knock or a dose of 0 as left alone.

    A set variable's own column follows, unless it holds logarithms already.
    """
    check_actions(data, limits)
    is_log = np.array([each.scale == "log" for each in limits])
    is_nothing = (data.values == 0) & np.array([each.action in ("knock", "shift") for each in limits])
    if not is_log.any() and not is_nothing.any():
        return data
    values, x = np.where(is_nothing, np.nan, data.values), data.x
    np.log(values, out=values, where=is_log)
    if columns := logged_columns(data, limits):
        x = np.array(x, dtype=np.float64)
        x[:, columns] = np.log(x[:, columns], out=x[:, columns], where=np.isfinite(x[:, columns]))
    return replace(data, x=x, values=values, targets=data.targets & ~is_nothing)


def logged_columns(data: Dataset, limits: Sequence[Limits]) -> list[int]:
    position, found = {name_key(column): index for index, column in enumerate(data.columns or ())}, []
    for index, (name, each) in enumerate(zip(data.names, limits, strict=True)):
        if each.scale != "log" or each.action == "shift" or (column := position.get(name_key(name))) is None:
            continue
        cells, values = np.ravel(np.asarray(data.x[:, [column]])), data.values[:, index]
        is_both = np.isfinite(cells) & np.isfinite(values)
        as_given, as_logs = (np.abs(cells - each)[is_both].sum() for each in (values, np.log(values)))
        if as_given <= as_logs and (cells[np.isfinite(cells)] > 0).all():
            found.append(column)
        elif as_given < as_logs:
            raise InputError(f"{name!r} is on a log scale, so its column must be positive, or hold its logarithms.")
    return found
