"""The network from latents to codes, and the noise around it."""

import torch
from torch import Tensor

from biols.inference.algebra import affine
from biols.inference.randomness import Randomness


class Decoder(torch.nn.Module):
    """Two ReLU layers beside a linear path, which is all that is left at `width` 0.

    It is piecewise linear, so what it learns near the set values carries on to latents far beyond them. The last row of
    each matrix is its bias.
    """

    first: Tensor
    second: Tensor
    last: Tensor
    whitener: Tensor
    """`(c, c)`: `(code - expected) @ whitener` is white in a typical row."""

    def __init__(self, latents: int, width: int, codes: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("first", torch.zeros(latents + 1, width, dtype=torch.float32))
        self.register_buffer("second", torch.zeros(width + 1, width, dtype=torch.float32))
        self.register_buffer("last", torch.zeros(width + latents + 1, codes, dtype=torch.float32))
        self.register_buffer("whitener", torch.eye(codes, dtype=torch.float32))

    @property
    def layers(self) -> list[Tensor]:
        return [self.first, self.second, self.last] if self.width else [self.last]

    def randomise(self, random: Randomness) -> None:
        for matrix, gain in ((self.first, 1.0), (self.second, 1.0), (self.last, 0.1)):
            inputs = len(matrix) - 1
            matrix[:-1] = random.normal(inputs, matrix.shape[1]) * gain / max(inputs, 1) ** 0.5

    def forward(self, z: Tensor) -> Tensor:
        return affine(torch.cat([self._hidden(z)[1], z], dim=1), self.last)

    def jacobian(self, z: Tensor) -> Tensor:
        """`(n, d, c)` derivatives of the whitened code."""
        inner, outer = (layer > 0 for layer in self._hidden(z))
        through_hidden, direct = (self.last[:-1] @ self.whitener).split([self.width, z.shape[1]])
        slopes = (self.first[:-1] * inner[:, None].to(z)) @ self.second[:-1]
        return (slopes.mul_(outer[:, None].to(z)) @ through_hidden).add_(direct)

    def absorb(self, change: Tensor) -> None:
        """Become `z -> self(affine(z, change))`, for a `(d + 1, d)` change."""
        for rows in (self.first, self.last[self.width :]):
            moved = change @ rows[:-1]
            moved[-1] += rows[-1]
            rows.copy_(moved)

    def _hidden(self, z: Tensor) -> tuple[Tensor, Tensor]:
        inner = affine(z, self.first).relu()
        return inner, affine(inner, self.second).relu()
