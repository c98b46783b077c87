"""A fitted neural readout's reading of its own rows, with the errors that it may hold."""

from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Reading, ReadoutData
from biols.inference.readouts.doubt.testing import held_out, held_out_error, unlearned
from biols.inference.readouts.doubt.warp import fit_warp, scale_error
from biols.inference.readouts.neural.guidance import counted
from biols.inference.readouts.neural.locating import Located
from biols.inference.readouts.neural.regression import mean_where
from biols.inference.readouts.neural.state import NeuralReadout


def take_reading(data: ReadoutData, readout: NeuralReadout, rows: Located) -> Reading:
    """`rows` are those of `data`, in place."""
    is_guided, unit, kept = bool(readout.guided), readout.unit, data.among_kept
    counts = counted(rows.done) | (not is_guided)
    stated = mean_where(rows.variance, rows.done.free & counts[:, None]) * unit.square()
    z, done, counts = kept(readout.centre + unit * readout.known), data.done.only(readout.labelled), kept(counts)
    error = rows.imputed.sqrt() * unit
    tested = held_out_error(z, done, kept(held_out(data.told, z.device)))
    if readout.curved:
        error = error.hypot(stated.sqrt().maximum(tested))
    random = Randomness(data.seed, data.device)
    return Reading(
        readout,
        z,
        weights=counts.double() if is_guided else None,
        # A guided draw errs as the SCM's own noise would, which fakes no edge and flattens no slope.
        noise=(stated * (not is_guided)).diag(),
        error=error,
        unlearned=unlearned(tested, done),
        evidence=fit_warp(
            z[counts], done[counts], error, random, noise=None if readout.curved else stated, extrapolates=True
        )[1],
        scale_error=scale_error(z, done, error) if readout.curved else None,
        visible_low=readout.centre + unit * readout.low,
        visible_high=readout.centre + unit * readout.high,
    )
