"""The `gp` readout. Training needs Pyro, which loading a posterior should not wait for."""

import math

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Reading, ReadoutData
from biols.inference.readouts.doubt.testing import held_out_error, unlearned
from biols.inference.readouts.doubt.warp import fit_warp, scale_error
from biols.inference.readouts.kernel.decoder import KernelDecoder
from biols.inference.readouts.kernel.stretching import stretched, unstretched
from biols.inference.readouts.neural.compression import Compression
from biols.inference.readouts.neural.dense_scm import fit_mechanisms, free_scatters
from biols.inference.readouts.neural.regression import mean_where
from biols.inference.readouts.neural.start import linear_start
from biols.inference.readouts.neural.state import NeuralReadout
from biols.inference.readouts.neural.supervision import Supervision

MOST_CELLS, MOST_ROWS = 4000, 600
"""Of the rows that teach it. Their latents' joint covariance has the square of rows times variables in it."""
CODES, STEPS = 40, 24
GROWTH = 1.5
"""A decoder that a sample of the rows taught serves until they have grown by this factor."""
NO_START = 0.9
"""A linear reading that misses by this share of the set values' spread is no better than chance."""
ROWS_AT_ONCE = 1024


class KernelReadout(NeuralReadout):
    """`known` holds the latents in the kernel's coordinates."""

    kind = "gp"
    compression_type, decoder_type = Compression, KernelDecoder
    decoder: KernelDecoder

    @staticmethod
    def room(latents: int) -> int:
        """How many rows can teach it."""
        return min(MOST_CELLS // latents, MOST_ROWS)

    @classmethod
    def fit(cls, data: ReadoutData) -> Reading:
        """Rows that are too many are read by the decoder that a sample of them teaches."""
        room = cls.room(len(data.rows.names))
        if data.told <= room:
            return cls._learn(data, data.told)
        is_taught = data.among_kept(_sample(data.told, room, data.told, data.device))
        part = cls._learn(ReadoutData(data.rows.take(is_taught.cpu().numpy()), data.seed, data.device), data.told)
        assert isinstance(part.readout, cls)
        return part.readout._read(data, is_taught, part.features)

    def refit(self, data: ReadoutData, *, settled: bool) -> Reading | None:
        """With few rows, a fit from nothing is quick, and one from the last latents keeps their mistakes."""
        room = self.room(len(self.unit))
        if not self.knows(data) or not 2 * room < self.first_rows <= data.told < GROWTH * self.first_rows:
            return None
        return self._read(data, data.among_kept(_sample(self.first_rows, room, data.told, data.device)), None)

    def encode(self, x: Tensor) -> Tensor:
        u = (super().encode(x) - self.centre) / self.unit
        return self.centre + self.unit * stretched(u, self.decoder.log_slopes)

    def decode(self, features: Tensor) -> Tensor:
        u = unstretched((features - self.centre) / self.unit, self.decoder.log_slopes)
        return self.compression.expand(self.decoder(u.float()))

    @classmethod
    def _learn(cls, data: ReadoutData, first_rows: int) -> Reading:
        from biols.inference.readouts.kernel.training import Fit

        x, supervision, (n, d) = data.x, Supervision.of(data.done), data.done.value.shape
        rows, done = torch.arange(n, device=x.device), data.done.only(supervision.usable)
        codes = min(max(CODES, 3 * d), max(n // 2, d + 2))
        readout = cls(shape=data.shape, latents=d, width=n, codes=codes, rows=n, first_rows=first_rows).to(x.device)
        readout.compression.fit(x, rows)
        code = readout.compression.compress(x)
        readout.decoder = decoder = KernelDecoder(d, n, code.shape[1]).to(x.device)
        decoder.log_lengths += decoder.log_lengths.new_tensor([[1.5], [1.5 * d**0.5]]).log()
        decoder.log_heights[:-1] = -math.log(d)
        readout.labelled, readout.ranged = supervision.usable, supervision.ranged
        readout.centre, readout.unit = centre, unit = done.mean(), done.deviation().where(supervision.ranged, 1.0)

        start, missed = linear_start(code, supervision.standard(centre, unit), supervision.ranged, rows)
        fit = Fit(decoder, code.double(), done.in_units(centre, unit), start.double(), ~supervision.ranged)
        fit.ascend(STEPS)
        fit.finish()
        readout.known, readout.actuator = fit.u.float(), fit.actuator.float()
        weights, intercept, noise = fit_mechanisms(free_scatters(fit.u, done.free))
        readout.resting = torch.cat([weights, intercept[None], noise[None]])

        crossed = fit.cross_reading()
        z = centre + unit * crossed.z
        readout.noise = (x - readout.decode(z)).square().mean(0).sqrt()
        variance = fit.overconfidence() * mean_where(crossed.variance, done.free) * unit.square()
        tested = mean_where((z - done.value).square(), done.known).sqrt()
        # A cross-reading starts at the set value, so wiggles that fit noise would hold it there. A line has none.
        is_unfounded = supervision.ranged & (missed > NO_START)
        return Reading(
            readout,
            z,
            noise=variance.diag(),
            error=tested.maximum(variance.sqrt()),
            unlearned=unlearned(tested, done) | is_unfounded,
            evidence=fit.evidence().times(unit),
        )

    def _read(self, data: ReadoutData, is_taught: Tensor, crossed: Tensor | None) -> Reading:
        """`crossed` holds the readings of the rows that taught it, each by all the others."""
        done, z = data.done.only(self.labelled), torch.empty_like(data.done.value)
        is_new = torch.ones_like(is_taught) if crossed is None else ~is_taught
        if crossed is not None:
            z[is_taught] = crossed
        for rows in is_new.nonzero()[:, 0].split(ROWS_AT_ONCE) if is_new.any() else ():
            z[rows] = self.encode(data.x[rows])
        error = held_out_error(z, done, ~is_taught | ~is_new)
        evidence = fit_warp(z, done, error, Randomness(data.seed, data.device))[1]
        failed, tilt = unlearned(error, done), scale_error(z, done, error)
        return Reading(self, z, error=error, unlearned=failed, evidence=evidence, scale_error=tilt)


def _sample(first_rows: int, size: int, rows: int, device: torch.device) -> Tensor:
    """`(rows,)` booleans: `size` of the first rows."""
    chosen = evenly(torch.arange(first_rows, device=device), size)
    return torch.zeros(rows, dtype=torch.bool, device=device).index_fill(0, chosen, True)
