"""Training the network on the set values, and a decoder on what it then reads."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from biols.inference.randomness import Randomness
from biols.inference.readouts.encoder.network import Network
from biols.inference.readouts.neural.decoder import Decoder
from biols.inference.readouts.neural.soap import Soap, differentiable
from biols.interventions import Interventions

BATCH, DECODER_BATCH, RATE = 64, 128, 0.01
SKETCH_SIDE = 8
SKETCH_WORTH = 2.0
"""The sketch's misfit counts like twice as many independent numbers."""


def sketches(pictures: Tensor) -> Tensor:
    """Blurred thumbnails, flattened. In them a thing that is drawn in the wrong place still overlaps the right one."""
    small = functional.adaptive_avg_pool2d(pictures.permute(0, 3, 1, 2).float(), 2 * SKETCH_SIDE)
    return functional.avg_pool2d(functional.avg_pool2d(small, 3, 1, 1), 3, 2, 1).flatten(1)


def train_network(
    network: Network,
    sketcher: Decoder,
    rows: tuple[Tensor, Tensor, Interventions[Tensor]],
    steps: int,
    pace: float,
    random: Randomness,
) -> None:
    """From the `rows`' inputs, standardised sketches and set values. A `pace` of 1 is for a network that is new.

    The regression has Student-t errors, since a thing that is covered or out of the frame cannot be read. The latents
    must also redraw the sketch, which carries the reading on between the set values and beyond them. That waits until
    the set values have named the latents.
    """
    inputs, sketch, done = rows
    variance = torch.ones_like(done.value[0])

    def loss(progress: float) -> Tensor:
        batch = (random.uniform(BATCH) * len(inputs)).long()
        z, known = network(inputs[batch]), done.known[batch]
        squares = (z - done.value[batch]).square() * known
        variance.lerp_((squares.detach().sum(0) + variance) / (known.sum(0) + 1), 0.1 if pace == 1 else 0.5)
        drawn = sketcher(z.detach().lerp(z, min(max(4 * progress - 1, 0.0), 1.0)) if pace == 1 else z)
        misfit = ((drawn - sketch[batch]).square().sum(1).mean() + 1e-6).log()
        surprise = (squares / (2 * variance)).log1p()
        # The loss sharpens as the error falls; the optimiser's memory of it should not.
        return (surprise.sum() / BATCH + SKETCH_WORTH * misfit) * variance.mean().sqrt()

    _descend([*network.layers, *sketcher.layers], loss, steps, pace)


def train_decoder(decoder: Decoder, z: Tensor, codes: Tensor, steps: int, pace: float, random: Randomness) -> None:
    def loss(_: float) -> Tensor:
        batch = (random.uniform(DECODER_BATCH) * len(z)).long()
        return (decoder(z[batch]) - codes[batch]).square().mean()

    _descend(decoder.layers, loss, steps, 2 * pace)


def _descend(layers: list[Tensor], loss: Callable[[float], Tensor], steps: int, pace: float) -> None:
    optimisers = [Soap(layer) for layer in layers]
    for step in range(steps):
        with differentiable(layers):
            gradients = torch.autograd.grad(loss(step / steps), layers)
        for optimiser, gradient in zip(optimisers, gradients, strict=True):
            optimiser.step(gradient, pace * RATE * min(1.0, (step + 1) / 20, 1.5 * (1 - step / steps)), 0.0)
