"""The network from pictures to latents."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from biols.inference.algebra import affine
from biols.inference.randomness import Randomness

SIDE = 40
"""Larger pictures are averaged down to at most this many pixels a side, which keeps a small thing's place and mass."""
FIRST_CHANNELS, CHANNELS, HIDDEN = 16, 24, 64
MOMENTS, QUADRANTS = 6, 4


def shrunk(pictures: Tensor) -> Tensor:
    """`(n, channels, height, width)` floats, from `(n, height, width, channels)` of any type."""
    factors = [math.ceil(side / SIDE) for side in pictures.shape[1:3]]
    return functional.avg_pool2d(pictures.permute(0, 3, 1, 2).float(), factors, ceil_mode=True)


class Network(torch.nn.Module):
    """Two convolutions make maps of where things are. Each map's mass, centre and spread, and its quadrants' means,
    go through one hidden layer, beside a linear path.

    Place, size, angle and colour are nearly linear in those moments, so few rows teach it, and it reads beyond them.
    The last row of each matrix is its bias.
    """

    background: Tensor
    contrast: Tensor
    first: Tensor
    second: Tensor
    hidden: Tensor
    last: Tensor

    def __init__(self, shape: list[int], latents: int, *, reads_maps: bool) -> None:
        """`shape` is that of one input, channels first. A network that `reads_maps` keeps their resolution."""
        super().__init__()
        self.sizes, self.stride = ((1, 3), 1) if reads_maps else ((4, 3), 2)
        summary = (MOMENTS + QUADRANTS) * CHANNELS
        sizes = {
            "background": shape,
            "contrast": (shape[0], 1, 1),
            "first": (shape[0] * self.sizes[0] ** 2 + 1, FIRST_CHANNELS),
            "second": (FIRST_CHANNELS * self.sizes[1] ** 2 + 1, CHANNELS),
            "hidden": (summary + 1, HIDDEN),
            "last": (HIDDEN + summary + 1, latents),
        }
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.float32))

    @property
    def layers(self) -> list[Tensor]:
        return [self.first, self.second, self.hidden, self.last]

    def start(self, sample: Tensor, random: Randomness) -> None:
        self.background = sample.median(0).values
        deviation = (sample - self.background).square().mean((0, 2, 3)).sqrt()[:, None, None]
        self.contrast = (1 / deviation).where(deviation > 0, 0.0)
        for matrix, gain in zip(self.layers, (0.5, 1.0, 1.0, 0.1), strict=True):
            matrix[:-1] = random.normal(len(matrix) - 1, matrix.shape[1]) * gain / (len(matrix) - 1) ** 0.5

    def forward(self, inputs: Tensor) -> Tensor:
        maps = (inputs - self.background) * self.contrast
        for matrix, size in zip((self.first, self.second), self.sizes, strict=True):
            filters = matrix[:-1].T.unflatten(1, (-1, size, size))
            maps = functional.conv2d(maps, filters, matrix[-1], self.stride, size // 2).relu()
        down, across = (torch.linspace(-1, 1, side, dtype=maps.dtype, device=maps.device) for side in maps.shape[2:])
        down, across = torch.meshgrid(down, across, indexing="ij")
        powers = torch.stack([torch.ones_like(down), down, across, down * down, across * across, down * across])
        totals = maps.square().flatten(2) @ powers.flatten(1).T
        mass = totals[..., 0] + 1
        y, x, yy, xx, xy = (totals[..., 1:] / mass[..., None]).unbind(2)
        corners = torch.stack([(1 + a * down) * (1 + b * across) for a in (-1, 1) for b in (-1, 1)]) / down.numel()
        quadrants = (maps.flatten(2) @ corners.flatten(1).T).flatten(1)
        spreads = 4 * (yy - y * y), 4 * (xx - x * x), 4 * (xy - x * y)
        summary = torch.cat([mass.log() / 2 - 1, 2 * y, 2 * x, *spreads, quadrants], dim=1)
        return affine(torch.cat([functional.silu(affine(summary, self.hidden)), summary], dim=1), self.last)
