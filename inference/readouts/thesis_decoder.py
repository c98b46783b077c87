"""The decoder of the thesis's Table 6.2, as a readout."""

import itertools
import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

from biols.inference.algebra import affine
from biols.inference.readouts.contract import Readout

WIDTHS = (16, 64, 64, 64)
LEAST_DEVIATION = 0.01
"""As a share of a column's spread; a constant column would otherwise have an unbounded likelihood."""


class DecoderReadout(Readout):
    """Its features are the latents. Algorithm 4 cannot read them from a row, so `encoder` is an ordinary readout."""

    kind = "decoder"
    to_latents: Tensor
    unit: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, encoder: Readout, *, features: int, variables: int) -> None:
        super().__init__()
        self.encoder, self.shape, self.curved = encoder, encoder.deviation().shape, encoder.curved
        self.arguments = {"encoder": encoder, "features": features, "variables": variables}
        size = math.prod(self.shape)
        buffers = {"to_latents": (features + 1, variables), "unit": (variables,), "mean": (size,), "spread": (size,)}
        for name, shape in buffers.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.network = ThesisNetwork(variables, size)

    @property
    def base(self) -> Readout:
        return self.encoder

    def encode(self, x: Tensor) -> Tensor:
        return affine(self.encoder.encode(x), self.to_latents)

    def decode(self, features: Tensor) -> Tensor:
        return (self.mean + self.spread * self.network((features / self.unit).float())).unflatten(1, self.shape)

    def deviation(self) -> Tensor:
        return (self.spread * self.network.deviation().detach()).view(self.shape)


class ThesisNetwork(nn.Module):
    """From latents in their units to standardised readouts, with a learned noise deviation for each column."""

    def __init__(self, variables: int, size: int) -> None:
        super().__init__()
        zeros = partial(torch.zeros, dtype=torch.float32)
        sizes = list(itertools.pairwise((variables, *WIDTHS, size)))
        self.weights = nn.ParameterList(zeros(outputs, inputs) for inputs, outputs in sizes)
        self.biases = nn.ParameterList(zeros(outputs) for _, outputs in sizes)
        self.log_deviation = nn.Parameter(zeros(size))

    def randomise(self) -> None:
        for weight in self.weights:
            nn.init.kaiming_normal_(weight, nonlinearity="linear")

    def forward(self, z: Tensor) -> Tensor:
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            z = linear(gelu(z) if index else z, weight, bias)
        return z

    def deviation(self) -> Tensor:
        return self.log_deviation.exp() + LEAST_DEVIATION
