"""The `mlp` and `conv` readouts, and when they are trained afresh.

Training needs Pyro, which a linear campaign should not wait for, so it is imported where it is used.
"""

from biols.errors import InputError
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Reading, ReadoutData
from biols.inference.readouts.linear import LinearReadout
from biols.inference.readouts.neural.compression import Compression, ConvolutionalCompression
from biols.inference.readouts.neural.curvature import assess
from biols.inference.readouts.neural.state import NeuralReadout
from biols.inference.readouts.neural.supervision import Supervision

FEWEST_ROWS = 64
GROWTH = 2
"""Once the rows have grown by this factor, the readout is chosen and trained afresh, and so forgets early mistakes."""
SCARCE_ROWS, SCARCE_GROWTH = 500, 1.25
"""A curved decoder that began on few rows has the worst mistakes, and a few more steps do not undo them."""


class MlpReadout(NeuralReadout):
    kind = "mlp"
    compression_type = Compression

    @classmethod
    def fit(cls, data: ReadoutData, *, only_if_needed: bool = False, was_curved: bool = False) -> Reading:
        """Train from nothing. The reading is linear while nothing can be learned, or where it need not be more."""
        linear, supervision = LinearReadout.fit(data), Supervision.of(data.done)
        (n, rank), d = linear.features.shape, len(supervision.ranged)
        if n < max(FEWEST_ROWS, 4 * d) or rank < d or not supervision.usable.any():
            return linear
        ranged = supervision.done.only(supervision.ranged)
        needs = assess(linear, ranged, data.experiment, expects_curves=was_curved or not only_if_needed)
        if only_if_needed and not any(needs):
            return linear
        from biols.inference.readouts.neural.fitting import train_afresh
        from biols.inference.readouts.neural.measuring import take_reading

        rows, random = data.in_place(), Randomness(data.seed, data.device)
        trained = train_afresh(cls, rows.x, Supervision.of(rows.done), needs.curved, rank, random)
        return data.without_stand_ins(take_reading(*trained))

    def refit(self, data: ReadoutData, *, settled: bool) -> Reading | None:
        """Train a copy a little further, unless too much has changed."""
        rows = data.in_place()
        supervision = Supervision.of(rows.done)
        growth = SCARCE_GROWTH if self.curved and self.first_rows < SCARCE_ROWS else GROWTH
        if (
            self.shape != data.shape
            or self.labelled.tolist() != supervision.usable.tolist()
            or self.ranged.tolist() != supervision.ranged.tolist()
            or not len(self.known) <= len(rows.x) < growth * self.first_rows
        ):
            return None
        from biols.inference.readouts.neural.fitting import train_further
        from biols.inference.readouts.neural.measuring import take_reading

        trained = train_further(self, rows.x, supervision, Randomness(data.seed, data.device))
        return data.without_stand_ins(take_reading(*trained))


class ConvReadout(MlpReadout):
    kind = "conv"
    compression_type = ConvolutionalCompression

    @classmethod
    def fit(cls, data: ReadoutData, *, only_if_needed: bool = False, was_curved: bool = False) -> Reading:
        if len(data.shape) != 3:
            raise InputError(
                f'posterior.readout = "conv" needs images, but each row holds {data.shape[0]} columns. Use "mlp".'
            )
        return super().fit(data, only_if_needed=only_if_needed, was_curved=was_curved)
