"""The `encoder` readout, as it is fitted, stored and used."""

import copy

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Reading, Readout, ReadoutData
from biols.inference.readouts.doubt.testing import held_out, held_out_error, unlearned
from biols.inference.readouts.doubt.warp import Warp, fit_warp, scale_error
from biols.inference.readouts.encoder.network import Network, shrunk
from biols.inference.readouts.encoder.pretrained import feature_maps
from biols.inference.readouts.encoder.training import BATCH, SKETCH_SIDE, sketches, train_decoder, train_network
from biols.inference.readouts.neural.compression import NUMBERS_AT_ONCE, ConvolutionalCompression
from biols.inference.readouts.neural.decoder import Decoder
from biols.inference.readouts.neural.supervision import Supervision
from biols.interventions import Interventions

HELD_OUT_EVERY = 8
WIDTH, SKETCH_WIDTH, CODES = 192, 64, 256
FEWEST_STEPS, MOST_STEPS = 250, 1400
DECODER_STEPS = 400
WARM_STEPS, WARM_PACE = 80, 0.3
GROWTH = 1.5
"""Once the rows have grown by this factor, it starts afresh, and so forgets early mistakes."""
MOST_TRAINING_ROWS, ROWS_AT_ONCE = 16384, 256


class EncoderReadout(Readout):
    """Features are the latents, in the user's units: `warp(centre + unit * network(x))`."""

    kind, curved = "encoder", True
    centre: Tensor
    unit: Tensor
    ranged: Tensor
    """`(d,)` whether the latent was set to enough differing values to be learned. The others read 0."""
    noise: Tensor
    sketch_origin: Tensor
    sketch_unit: Tensor
    brightness: Tensor
    told: Tensor

    def __init__(
        self, *, shape: list[int], inputs: list[int], latents: int, codes: int, first_rows: int, model: str | None
    ) -> None:
        """`inputs` is the shape of what the network reads: the picture, or the maps that a pretrained `model` makes."""
        super().__init__()
        self.shape, self.first_rows, self.model = shape, first_rows, model
        self.network, self.warp = Network(inputs, latents, reads_maps=model is not None), Warp(latents)
        self.compression, self.decoder = ConvolutionalCompression(shape, codes), Decoder(latents, WIDTH, codes)
        for name, size in {"centre": [latents], "unit": [latents], "noise": shape}.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        self.sketcher = Decoder(latents, SKETCH_WIDTH, shape[2] * SKETCH_SIDE**2)
        self.register_buffer("sketch_origin", torch.zeros(shape[2] * SKETCH_SIDE**2, dtype=torch.float32))
        self.register_buffer("sketch_unit", torch.ones((), dtype=torch.float32))
        self.register_buffer("brightness", torch.zeros(2, dtype=torch.float32))
        self.register_buffer("told", torch.tensor(0))
        self.register_buffer("ranged", torch.zeros(latents, dtype=torch.bool))

    @property
    def arguments(self) -> dict[str, object]:  # type: ignore[override]
        sizes = {"inputs": list(self.network.background.shape), "latents": len(self.unit)}
        sizes |= {"codes": len(self.decoder.whitener), "first_rows": self.first_rows}
        return {"shape": self.shape, **sizes, "model": self.model}

    @classmethod
    def fit(cls, data: ReadoutData, model: str | None = None) -> Reading:
        random = Randomness(data.seed, data.device)
        supervision, x, d = Supervision.of(data.done), data.x, data.done.value.shape[1]
        sample = evenly(x, ROWS_AT_ONCE)
        brightness = torch.stack([sample.min(), sample.max()]).float()
        first, sketch = _inputs(sample, model, brightness), sketches(sample)
        readout = cls(
            shape=data.shape, inputs=list(first.shape[1:]), latents=d, codes=CODES, first_rows=data.told, model=model
        ).to(x.device)
        readout.network.start(first, random)
        readout.sketcher.randomise(random)
        readout.brightness, readout.sketch_origin = brightness, sketch.mean(0)
        readout.sketch_unit = sketch.var(0).sum().sqrt().clamp(min=1e-30)
        readout.compression.fit(x, torch.arange(len(x), device=x.device))
        readout.decoder = Decoder(d, WIDTH, readout.compression.basis.shape[1]).to(x.device)
        readout.decoder.randomise(random)
        readout.decoder.first[-1] = random.normal(WIDTH)  # kinks all over the latents' range, since things are small
        readout.ranged, readout.centre = supervision.ranged, supervision.done.mean()
        readout.unit = supervision.done.deviation().where(supervision.ranged, 1.0)
        labels = int(supervision.done.known.sum())
        return readout._learn(data, min(FEWEST_STEPS + int(8 * labels**0.5), MOST_STEPS), 1.0, random)

    def refit(self, data: ReadoutData, *, settled: bool) -> Reading | None:
        is_alike = self.shape == data.shape and self.ranged.tolist() == Supervision.of(data.done).ranged.tolist()
        if not is_alike or not self.first_rows <= data.told < GROWTH * self.first_rows:
            return None
        steps = WARM_STEPS * (data.told > int(self.told))  # a changed verdict on a few rows is no reason to train
        return copy.deepcopy(self)._learn(data, steps, WARM_PACE, Randomness(data.seed, data.device))

    def encode(self, x: Tensor) -> Tensor:
        return self.warp(self._read(x))

    def decode(self, features: Tensor) -> Tensor:
        return self.compression.expand(self.decoder(((features - self.warp.centre) / self.warp.unit).float()))

    def deviation(self) -> Tensor:
        return self.noise

    def _read(self, x: Tensor) -> Tensor:
        parts = (self.network(_inputs(part, self.model, self.brightness)) for part in x.split(ROWS_AT_ONCE))
        return (self.centre + self.unit * torch.cat(list(parts))) * self.ranged

    def _learn(self, data: ReadoutData, steps: int, pace: float, random: Randomness) -> Reading:
        """A row's place among all that were told says whether it is held out, so that it stays so in every round."""
        x, done = data.x, data.done.only(self.ranged)
        self.told.fill_(data.told)
        is_unseen = data.among_kept(held_out(data.told, x.device, HELD_OUT_EVERY))
        if steps:
            self._train(x, done, _training_rows(done.known.any(1), ~is_unseen), steps, pace, random)
        z = self._read(x)
        error = held_out_error(z, done, is_unseen)
        self.warp, evidence = fit_warp(z, done, error, random)
        z = self.warp(z)

        if steps:
            sample = evenly(torch.arange(len(x), device=x.device), 4096 if pace == 1 else 1024)
            self._train_decoder(x[sample], z[sample], DECODER_STEPS if pace == 1 else steps // 2, pace, random)
        failed, tilt = unlearned(error, done), scale_error(z, done, error)
        return Reading(self, z, error=error, unlearned=failed, evidence=evidence, scale_error=tilt)

    def _train(
        self, x: Tensor, done: Interventions[Tensor], rows: Tensor, steps: int, pace: float, random: Randomness
    ) -> None:
        rows = evenly(rows, BATCH * steps // 2)
        inputs = torch.cat([_inputs(x[part], self.model, self.brightness) for part in rows.split(ROWS_AT_ONCE)])
        sketch = torch.cat([sketches(x[part]) for part in rows.split(ROWS_AT_ONCE)])
        sketch, standard = (sketch - self.sketch_origin) / self.sketch_unit, done[rows].in_units(self.centre, self.unit)
        labels = Interventions(standard.action, standard.value.float(), standard.known)
        train_network(self.network, self.sketcher, (inputs, sketch, labels), steps, pace, random)

    def _train_decoder(self, x: Tensor, z: Tensor, steps: int, pace: float, random: Randomness) -> None:
        standard = ((z - self.warp.centre) / self.warp.unit).float()
        train_decoder(self.decoder, standard, self.compression.compress(x), steps, pace, random)
        x, z = (evenly(each, max(64, NUMBERS_AT_ONCE // 4 // x[0].numel())) for each in (x, z))
        self.noise = (x - self.decode(z)).square().mean(0).sqrt()


def _inputs(pictures: Tensor, model: str | None, brightness: Tensor) -> Tensor:
    return shrunk(pictures) if model is None else feature_maps(pictures, model, brightness)


def _training_rows(has_label: Tensor, is_usable: Tensor) -> Tensor:
    """Those with a set value, and at most as many others, which would otherwise crowd them out of the batches."""
    labelled = evenly((has_label & is_usable).nonzero()[:, 0], MOST_TRAINING_ROWS // 2)
    return torch.cat([labelled, evenly((~has_label & is_usable).nonzero()[:, 0], len(labelled))])
