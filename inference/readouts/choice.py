"""Choosing the readout that `posterior.readout` names, and having it fit itself."""

import math
from collections.abc import Callable
from functools import partial

from biols.dataset import Dataset
from biols.errors import InputError
from biols.inference.data.identification import SPARE_ROWS
from biols.inference.readouts.contract import Reading, Readout, ReadoutData
from biols.inference.readouts.encoder.pretrained import PRETRAINED
from biols.inference.readouts.encoder.readout import EncoderReadout
from biols.inference.readouts.identity import IdentityReadout
from biols.inference.readouts.kernel.readout import MOST_CELLS, KernelReadout
from biols.inference.readouts.linear import LinearReadout
from biols.inference.readouts.neural.curvature import assess, linear_miss
from biols.inference.readouts.neural.readouts import ConvReadout, MlpReadout
from biols.inference.readouts.neural.supervision import Supervision
from biols.inference.readouts.plugins.loading import load_readout
from biols.inference.readouts.plugins.readout import PluginReadout

BUILT_IN: dict[str, type[Readout]] = {
    readout.kind: readout
    for readout in (IdentityReadout, LinearReadout, KernelReadout, MlpReadout, ConvReadout, EncoderReadout)
}
FEWEST_ROWS = 64
"""For a network to learn from."""
CLEARLY = 0.8
"""Where no test shows a curve, a curved readout must miss by less than this share of what the line does."""
WELL_READ = 0.35
"""A readout that misses unseen set values by less than this share of their spread needs no rival."""


def read(rows: ReadoutData, kind: str, previous: Readout | None, *, settled: bool) -> Reading:
    """`settled` says that `previous` passed the checks on nearly all of these rows, so that a linear one can stay."""
    if (plugin := plugin_class(kind)) is not None:
        return PluginReadout.fit(rows, plugin, kind)
    if (columns := observed_columns(rows.rows, kind)) is not None:
        return IdentityReadout.fit_columns(rows, columns)
    _check_suits(kind, rows)
    if previous is not None and _may_stay(previous, kind) and (reading := previous.refit(rows, settled=settled)):
        return reading
    best = linear = LinearReadout.fit(rows)
    trainers, least = _candidates(rows, kind, linear, was_curved=previous is not None and previous.curved)
    for train in trainers:
        reading = train()
        if (miss := _miss(reading, rows)) < least:
            best, least = reading, miss
        if miss < WELL_READ:
            break
    return best


def _may_stay(previous: Readout, kind: str) -> bool:
    if model := getattr(previous, "model", None):
        return kind == PRETRAINED + model
    return previous.kind == kind or (kind == "auto" and previous.kind in BUILT_IN and not previous.direct)


def _candidates(
    rows: ReadoutData, kind: str, linear: Reading, *, was_curved: bool
) -> tuple[list[Callable[[], Reading]], float]:
    """The readouts to train, the most promising first, and the `_miss` that they must beat to replace the line."""
    supervision, (n, rank), is_picture = Supervision.of(rows.done), linear.features.shape, len(rows.shape) == 3
    d, expects_curves = len(supervision.ranged), was_curved or kind != "auto"
    if kind == "linear" or n < 3 * d + SPARE_ROWS or rank < d or not supervision.usable.any():
        return [], math.inf
    ranged = supervision.done.only(supervision.ranged)
    needs = assess(linear, ranged, rows.experiment, expects_curves=expects_curves)
    is_suspect = not any(needs) and (is_picture or KernelReadout.suits(rows)) and supervision.ranged.any()
    bar = linear_miss(linear, ranged, is_picture=is_picture) if is_suspect else None
    network = ConvReadout if kind == "conv" or (kind == "auto" and is_picture) else MlpReadout
    trainers: dict[str, Callable[[], Reading]] = {}
    if is_picture and supervision.ranged.any():
        model = kind.removeprefix(PRETRAINED) if kind.startswith(PRETRAINED) else None
        trainers[kind if model else "encoder"] = partial(EncoderReadout.fit, rows, model)
    if KernelReadout.suits(rows):
        trainers["gp"] = partial(KernelReadout.fit, rows)
    if n >= max(FEWEST_ROWS, 4 * d):
        trainers[network.kind] = partial(network.fit, rows, curved=needs.curved or bar is not None, rank=rank)
    if kind != "auto" or not (needs.curved or bar):
        wanted = kind if kind != "auto" else network.kind if needs.saturated else None
        return [trainers[wanted]] if wanted in trainers else [], math.inf
    if not supervision.ranged[supervision.usable].all():  # a single value teaches an encoder nothing
        trainers.pop("encoder", None)
    return list(trainers.values())[:2], CLEARLY * bar if bar else math.inf


def _miss(reading: Reading, rows: ReadoutData) -> float:
    """The variables' mean error in rows that did not train the readout, as a share of their spread."""
    assert reading.error is not None
    shares = (reading.error / reading.features.std(0)).nan_to_num(1.0).clamp(max=1)
    return float(shares[Supervision.of(rows.done).usable].mean())


def _check_suits(kind: str, rows: ReadoutData) -> None:
    if (kind in ("conv", "encoder") or kind.startswith(PRETRAINED)) and len(rows.shape) != 3:
        raise InputError(
            f'posterior.readout = "{kind}" needs images, but each row holds {rows.shape[0]} columns. Use "auto".'
        )
    if kind == "gp" and not KernelReadout.suits(rows):
        raise InputError(
            f'posterior.readout = "gp" takes at most {MOST_CELLS:,} rows times variables, and there are '
            f'{rows.done.value.numel():,}. Use "auto", which goes on to a network.'
        )


def plugin_class(kind: str) -> type[Readout] | None:
    """None for a built-in kind. Raises `InputError` if `kind` names nothing that can be used."""
    return (
        None
        if kind == "auto" or kind in BUILT_IN or kind.startswith(PRETRAINED)
        else load_readout(kind, built_in=["auto", *BUILT_IN])
    )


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
