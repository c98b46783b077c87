"""The `gp` readout."""

import math

import torch
from torch import Tensor

from biols.inference.readouts.contract import Reading, ReadoutData
from biols.inference.readouts.doubt.testing import unlearned
from biols.inference.readouts.kernel.decoder import KernelDecoder
from biols.inference.readouts.kernel.stretching import stretched, unstretched
from biols.inference.readouts.neural.compression import Compression
from biols.inference.readouts.neural.dense_scm import fit_mechanisms, free_scatters
from biols.inference.readouts.neural.regression import mean_where
from biols.inference.readouts.neural.start import linear_start
from biols.inference.readouts.neural.state import NeuralReadout
from biols.inference.readouts.neural.supervision import Supervision

MOST_CELLS = 3600
"""Rows times variables. Their joint covariance has the square of this in it."""
CODES, COLD_STEPS, WARM_STEPS = 40, 24, 8
GROWTH = 1.5
"""Once the rows have grown by this factor, it starts afresh, and so forgets early mistakes."""


class KernelReadout(NeuralReadout):
    kind = "gp"
    compression_type, decoder_type = Compression, KernelDecoder
    decoder: KernelDecoder

    @staticmethod
    def suits(data: ReadoutData) -> bool:
        return data.done.value.numel() <= MOST_CELLS

    @classmethod
    def fit(cls, data: ReadoutData, earlier: "KernelReadout | None" = None) -> Reading:
        from biols.inference.readouts.kernel.training import Fit  # imports Pyro

        x, supervision, (n, d) = data.x, Supervision.of(data.done), data.done.value.shape
        rows, done = torch.arange(n, device=x.device), supervision.done
        codes, first_rows = min(max(CODES, 3 * d), max(n // 2, d + 2)), earlier.first_rows if earlier else n
        readout = cls(shape=data.shape, latents=d, width=n, codes=codes, rows=n, first_rows=first_rows).to(x.device)
        readout.compression.fit(x, rows)
        code = readout.compression.compress(x)
        readout.decoder = decoder = KernelDecoder(d, n, code.shape[1]).to(x.device)
        readout.labelled, readout.ranged = supervision.usable, supervision.ranged
        readout.centre, readout.unit = done.mean(), done.deviation().where(supervision.ranged, 1.0)
        standard = supervision.standard(readout.centre, readout.unit)
        if earlier is None:
            z = linear_start(code, standard, supervision.ranged, rows)[0]
            decoder.log_lengths += z.new_tensor([[math.log(1.5)], [math.log(1.5 * d**0.5)]])
            decoder.log_heights[:-1] = -math.log(d)
        else:
            z = (earlier.encode(x) - readout.centre) / readout.unit
            decoder.log_slopes += earlier.decoder.log_slopes
            z = unstretched(standard.value.where(standard.known, z), decoder.log_slopes)
            decoder.log_lengths += earlier.decoder.log_lengths + (earlier.unit / readout.unit).log()
            decoder.log_heights += earlier.decoder.log_heights
        everything = data.done.only(supervision.usable).in_units(readout.centre, readout.unit)
        fit = Fit(decoder, code.double(), everything, z.double())
        fit.ascend(WARM_STEPS if earlier else COLD_STEPS)
        fit.finish()
        readout.known, readout.actuator = fit.u.float(), fit.actuator.float()
        weights, intercept, noise = fit_mechanisms(free_scatters(fit.u, everything.free))
        readout.resting = torch.cat([weights, intercept[None], noise[None]])

        crossed, unit = fit.cross_reading(), readout.unit
        features = readout.centre + unit * crossed.z
        readout.noise = (x - readout.decode(features)).square().mean(0).sqrt()
        variance = fit.overconfidence() * mean_where(crossed.variance, everything.free) * unit.square()
        tested = mean_where((features - done.value).square(), done.known).sqrt()
        return Reading(
            readout,
            features,
            noise=variance.diag(),
            error=tested.maximum(variance.sqrt()),
            unlearned=unlearned(tested, done),
            evidence=fit.evidence().times(unit),
        )

    def encode(self, x: Tensor) -> Tensor:
        return self.centre + self.unit * stretched(
            (super().encode(x) - self.centre) / self.unit, self.decoder.log_slopes
        )

    def decode(self, features: Tensor) -> Tensor:
        u = unstretched((features - self.centre) / self.unit, self.decoder.log_slopes)
        return self.compression.expand(self.decoder(u.float()))

    def refit(self, data: ReadoutData, *, settled: bool) -> Reading | None:
        is_alike = self.knows(data) and self.suits(data) and len(data.rows) < GROWTH * self.first_rows
        return self.fit(data, self) if is_alike and bool(self.labelled.all()) else None
