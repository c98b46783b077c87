"""The `mlp` and `conv` readouts, and when they are trained afresh.

Training needs Pyro, which a linear campaign should not wait for, so it is imported where it is used.
"""

from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Reading, ReadoutData
from biols.inference.readouts.neural.compression import Compression, ConvolutionalCompression
from biols.inference.readouts.neural.state import NeuralReadout
from biols.inference.readouts.neural.supervision import Supervision

GROWTH = 2
"""Once the rows have grown by this factor, the readout is chosen and trained afresh, and so forgets early mistakes."""
SCARCE_ROWS, SCARCE_GROWTH = 500, 1.25
"""A curved decoder that began on few rows has the worst mistakes, and a few more steps do not undo them."""


class MlpReadout(NeuralReadout):
    kind = "mlp"
    compression_type = Compression

    @classmethod
    def fit(cls, data: ReadoutData, *, curved: bool, rank: int) -> Reading:
        """`rank` is how many linear components stand above the noise."""
        from biols.inference.readouts.neural.fitting import train_afresh
        from biols.inference.readouts.neural.measuring import take_reading

        rows, random = data.in_place(), Randomness(data.seed, data.device)
        return take_reading(data, *train_afresh(cls, rows.x, Supervision.of(rows.done), curved, rank, random))

    def refit(self, data: ReadoutData, *, settled: bool) -> Reading | None:
        """Train a copy a little further, unless too much has changed."""
        rows = data.in_place()
        growth = SCARCE_GROWTH if self.curved and self.first_rows < SCARCE_ROWS else GROWTH
        if not self.knows(rows) or not len(self.known) <= len(rows.x) < growth * self.first_rows:
            return None
        from biols.inference.readouts.neural.fitting import train_further
        from biols.inference.readouts.neural.measuring import take_reading

        random = Randomness(data.seed, data.device)
        return take_reading(data, *train_further(self, rows.x, Supervision.of(rows.done), random))


class ConvReadout(MlpReadout):
    kind = "conv"
    compression_type = ConvolutionalCompression
