"""A neural readout, as it is stored and used."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.readouts.contract import Readout, ReadoutData
from biols.inference.readouts.neural.compression import Compression
from biols.inference.readouts.neural.decoder import Decoder
from biols.inference.readouts.neural.supervision import Supervision, nothing_done

if TYPE_CHECKING:
    from biols.inference.readouts.neural.inversion import Laplace

INVERSION_STEPS = 16
VAGUENESS = 2.0
"""A row is read under a Gaussian this much wider than the latents' own, so that it owes nothing to any graph."""


class NeuralReadout(Readout):
    """`x = expand(decoder(z)) + noise`. Features are the latents: `centre + unit * z`, in the user's units."""

    compression_type: type[Compression]
    decoder_type: Any = Decoder
    centre: Tensor
    unit: Tensor
    labelled: Tensor
    """`(d,)` whether set values name the latent. The others only span what is left."""
    ranged: Tensor
    """`(d,)` whether they differ, and so give its sign and scale."""
    guided: Tensor
    """Whether rows are read with their set values, because the readout alone leaves the latents too vague."""
    actuator: Tensor
    low: Tensor
    high: Tensor
    """`(d,)` the `z` beyond which the readout no longer changes."""
    margin: Tensor
    """`(d,)` a latent read this close to such a limit may lie anywhere beyond it."""
    resting: Tensor
    """`(d + 2, d)` the weights, intercept and noise of the latents when nothing is set."""
    known: Tensor
    """The latents of the rows that it was trained on; the next round starts from them."""
    noise: Tensor

    def __init__(self, *, shape: list[int], latents: int, width: int, codes: int, rows: int, first_rows: int) -> None:
        """`first_rows` is how many rows there were when training last started from nothing."""
        super().__init__()
        self.shape, self.first_rows, self.curved = shape, first_rows, width > 0
        self.compression = self.compression_type(shape, codes)
        self.decoder = self.decoder_type(latents, width, codes)
        for name in ("centre", "unit"):
            self.register_buffer(name, torch.zeros(latents, dtype=torch.float64))
        for name, value in {"actuator": 1.0, "low": -torch.inf, "high": torch.inf, "margin": 0.0}.items():
            self.register_buffer(name, torch.full((latents,), value, dtype=torch.float32))
        for name in ("labelled", "ranged"):
            self.register_buffer(name, torch.zeros(latents, dtype=torch.bool))
        self.register_buffer("guided", torch.tensor(False))
        self.register_buffer("resting", torch.zeros(latents + 2, latents, dtype=torch.float32))
        self.register_buffer("known", torch.zeros(rows, latents, dtype=torch.float32))
        self.register_buffer("noise", torch.zeros(shape, dtype=torch.float64))

    @property
    def arguments(self) -> dict[str, object]:  # type: ignore[override]
        rows, latents = self.known.shape
        sizes = {"latents": latents, "width": self.decoder.width, "codes": len(self.decoder.whitener), "rows": rows}
        return {"shape": self.shape, **sizes, "first_rows": self.first_rows}

    def knows(self, data: ReadoutData) -> bool:
        """Whether these rows have the shape, and name the latents, of those that it was trained on."""
        supervision = Supervision.of(data.done)
        labels = supervision.usable.tolist(), supervision.ranged.tolist()
        return self.shape == data.shape and (self.labelled.tolist(), self.ranged.tolist()) == labels

    def encode(self, x: Tensor) -> Tensor:
        """A latent that saturates the readout is given its expected value, as if nothing were set."""
        # These modules import Pyro, which loading a posterior should not wait for.
        from biols.inference.readouts.neural.censoring import Censored
        from biols.inference.readouts.neural.inversion import first_guess

        codes = self.compression.compress(x)
        z = self.locate(codes, first_guess(self.decoder, codes, self.known)).mode
        censored = Censored(z, self.low + self.margin, self.high - self.margin, nothing_done(z))
        z = censored.expected(Mechanisms(self.resting[:-2], self.resting[-2], self.resting[-1]))
        return self.centre + self.unit * z

    def decode(self, features: Tensor) -> Tensor:
        z = ((features - self.centre) / self.unit).float()
        return self.compression.expand(self.decoder(z.clamp(self.low, self.high)))

    def deviation(self) -> Tensor:
        return self.noise

    def locate(self, codes: Tensor, start: Tensor) -> "Laplace":
        """The latents that the codes alone point to."""
        from biols.inference.model.scm import IntervenedSCM
        from biols.inference.readouts.neural.dense_scm import fit_mechanisms, free_scatters
        from biols.inference.readouts.neural.inversion import invert

        d = len(self.unit)
        everywhere = torch.ones_like(self.known[:, :1], dtype=torch.bool)
        overall = fit_mechanisms(
            free_scatters(self.known, everywhere).expand(d, -1, -1), torch.arange(d, device=start.device)
        )
        vague = overall._replace(noise=overall.noise * (1.0 if self.guided else VAGUENESS))
        unset = nothing_done(start)
        return invert(
            self.decoder, codes, start, lambda rows: IntervenedSCM(vague, unset[rows], self.actuator), INVERSION_STEPS
        )
