"""Choosing the readout that `posterior.readout` names, and having it fit itself."""

import math

from biols.dataset import Dataset
from biols.errors import InputError
from biols.inference.readouts.contract import Reading, Readout, ReadoutData
from biols.inference.readouts.identity import IdentityReadout
from biols.inference.readouts.linear import LinearReadout
from biols.inference.readouts.neural.readouts import ConvReadout, MlpReadout
from biols.inference.readouts.plugins.loading import load_readout
from biols.inference.readouts.plugins.readout import PluginReadout

BUILT_IN: dict[str, type[Readout]] = {
    readout.kind: readout for readout in (IdentityReadout, LinearReadout, MlpReadout, ConvReadout)
}


def read(rows: ReadoutData, kind: str, previous: Readout | None, *, settled: bool) -> Reading:
    """`settled` says that `previous` passed the checks on nearly all of these rows, so that a linear one can stay."""
    data = rows.rows
    if (plugin := plugin_class(kind)) is not None:
        return PluginReadout.fit(rows, plugin, kind)
    if (columns := observed_columns(data, kind)) is not None:
        return IdentityReadout.fit_columns(rows, columns)
    neural = ConvReadout if kind == "conv" or (kind == "auto" and data.x.ndim == 4) else MlpReadout
    may_stay = (LinearReadout.kind, neural.kind) if kind == "auto" else (kind,)
    if previous is not None and previous.kind in may_stay and (reading := previous.refit(rows, settled=settled)):
        return reading
    if kind == "linear":
        return LinearReadout.fit(rows)
    return neural.fit(rows, only_if_needed=kind == "auto", was_curved=previous is not None and previous.curved)


def plugin_class(kind: str) -> type[Readout] | None:
    """None for a built-in kind. Raises `InputError` if `kind` names nothing that can be used."""
    return None if kind == "auto" or kind in BUILT_IN else load_readout(kind, built_in=["auto", *BUILT_IN])


def observed_columns(data: Dataset, kind: str) -> list[int] | None:
    """Each variable's own column, if the variables are to be read directly."""
    d, size, columns = len(data.names), math.prod(data.x.shape[1:]), data.observed_columns()
    if kind == "identity" and columns is None:
        if data.columns is not None or size != d:
            raise InputError(
                f'posterior.readout = "identity" needs one readout column for each of the {d} variables, under its '
                f"name where columns have names; the readout has {size} columns."
            )
        return list(range(d))
    return columns if kind in ("auto", "identity") else None
