"""Choosing the readout that `posterior.readout` names, and having it fit itself."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import Tensor

from biols.dataset import Dataset
from biols.errors import InputError
from biols.inference.data.identification import SPARE_ROWS
from biols.inference.readouts.contract import Reading, Readout, ReadoutData
from biols.inference.readouts.encoder.pretrained import PRETRAINED
from biols.inference.readouts.encoder.readout import EncoderReadout
from biols.inference.readouts.identity import IdentityReadout
from biols.inference.readouts.kernel.readout import KernelReadout
from biols.inference.readouts.linear import LinearReadout
from biols.inference.readouts.neural.curvature import Needs, assess, linear_miss
from biols.inference.readouts.neural.readouts import ConvReadout, MlpReadout
from biols.inference.readouts.neural.supervision import Supervision
from biols.inference.readouts.plugins.loading import load_readout
from biols.inference.readouts.plugins.readout import PluginReadout

BUILT_IN: dict[str, type[Readout]] = {
    readout.kind: readout
    for readout in (IdentityReadout, LinearReadout, KernelReadout, MlpReadout, ConvReadout, EncoderReadout)
}
FEWEST_ROWS, RIVAL_ROWS = 64, 40
"""For a network to learn from; and for each variable, before it can rival the Gaussian process."""
CLEARLY = 0.8
"""Where no test shows a curve, a curved readout must miss by less than this share of what the line does."""
WELL_READ = 0.15
"""A readout that has learned every variable, and errs by less than this share of their spread, needs no rival."""

Trainer = Callable[[], Reading]


def read(rows: ReadoutData, kind: str, previous: Readout | None, *, settled: bool) -> Reading:
    """`settled` says that `previous` passed the checks on nearly all of these rows, so that a linear one can stay."""
    if (plugin := plugin_class(kind)) is not None:
        return PluginReadout.fit(rows, plugin, kind)
    if (columns := observed_columns(rows.rows, kind)) is not None:
        return IdentityReadout.fit_columns(rows, columns)
    _check_suits(kind, rows)
    if previous is not None and _may_stay(previous, kind) and (reading := previous.refit(rows, settled=settled)):
        return reading
    linear, ranged = LinearReadout.fit(rows), rows.done.only(Supervision.of(rows.done).ranged)
    (n, rank), d, was_curved = linear.features.shape, len(rows.rows.names), previous is not None and previous.curved
    if n < 3 * d + SPARE_ROWS or rank < d or not Supervision.of(rows.done).usable.any():
        return linear
    needs = assess(linear, ranged, rows.experiment, expects_curves=was_curved or kind not in ("auto", "linear"))
    best = replace(linear, hides_curve=needs.curved)
    trainers, least = ([], 0.0) if kind == "linear" else _candidates(rows, kind, linear, needs, was_curved=was_curved)
    for train in trainers:
        reading = train()
        assert reading.error is not None and reading.unlearned is not None
        whole, spread = reading.features.std(0), rows.done.deviation()
        if (miss := _share(reading.error, spread.where(spread > 0, whole), rows)) < least:
            best, least = reading, miss
        is_well_read = _share(reading.error, whole, rows) < WELL_READ and not reading.unlearned.any()
        if is_well_read and reading.readout.kind != "gp":  # it goes first only where a rival costs little
            break
    return best


def _may_stay(previous: Readout, kind: str) -> bool:
    if model := getattr(previous, "model", None):
        return kind == PRETRAINED + model
    return previous.kind == kind or (kind == "auto" and previous.kind in BUILT_IN and not previous.direct)


def _candidates(
    rows: ReadoutData, kind: str, linear: Reading, needs: Needs, *, was_curved: bool
) -> tuple[list[Trainer], float]:
    """The readouts to train, the most promising first, and the miss that they must beat to replace the line.

    A miss is the error in rows that did not train the readout, over the spread of the set values.
    """
    supervision, (n, rank), is_picture = Supervision.of(rows.done), linear.features.shape, len(rows.shape) == 3
    d, ranged = len(supervision.ranged), supervision.done.only(supervision.ranged)
    has_few_rows, bar = rows.told <= KernelReadout.room(d), math.inf if needs.curved else None
    if not any(needs) and (is_picture or has_few_rows) and supervision.ranged.any():
        bar = linear_miss(linear, ranged, is_picture=is_picture)

    network = ConvReadout if kind == "conv" or (kind == "auto" and is_picture) else MlpReadout
    model = kind.removeprefix(PRETRAINED) if kind.startswith(PRETRAINED) else None
    able: dict[str, Trainer] = {}
    if is_picture and supervision.ranged.any():
        able[kind if model else "encoder"] = partial(EncoderReadout.fit, rows, model)
    if n >= max(FEWEST_ROWS, 4 * d):
        able[network.kind] = partial(network.fit, rows, curved=bar is not None, rank=rank)
    if KernelReadout.room(d) >= 3 * d + SPARE_ROWS:
        able["gp"] = partial(KernelReadout.fit, rows)

    if kind != "auto":
        wanted = [kind]
    elif bar is None:
        wanted = [network.kind] * needs.saturated
    else:  # a single set value teaches an encoder nothing
        wanted = ["encoder"] * bool(supervision.ranged[supervision.usable].all())
        wanted += ["gp", *[network.kind] * (n >= RIVAL_ROWS * d)] if has_few_rows else [network.kind, "gp"]
    least = bar * (1 / CLEARLY if was_curved else CLEARLY) if bar and kind == "auto" else math.inf
    return [able[name] for name in wanted if name in able][:2], least


def _share(error: Tensor, spread: Tensor, rows: ReadoutData) -> float:
    """The mean over the variables that set values name."""
    return float((error / spread).nan_to_num(1.0).clamp(max=1)[Supervision.of(rows.done).usable].mean())


def _check_suits(kind: str, rows: ReadoutData) -> None:
    if (kind in ("conv", "encoder") or kind.startswith(PRETRAINED)) and len(rows.shape) != 3:
        raise InputError(
            f'posterior.readout = "{kind}" needs images, but each row holds {rows.shape[0]} columns. Use "auto".'
        )
    if kind == "gp" and KernelReadout.room(d := len(rows.rows.names)) < 3 * d + SPARE_ROWS:
        raise InputError(f'posterior.readout = "gp" cannot hold the rows that {d} variables need. Use "mlp".')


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
