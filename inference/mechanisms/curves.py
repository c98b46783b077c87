"""The curves that a bent edge adds to its straight line: smooth mixtures of hinges, straight beyond the data."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.algebra import eye

SHAPES, KNOTS = 5, 9
SAMPLE_ROWS = 1024


class Curves(NamedTuple):
    """For each variable, the principal components of its hinges, with the straight line taken out.

    Over the rows that they were made from, they have a mean of 0, a variance of 1 and no slope.
    """

    knots: Tensor
    """`(d, KNOTS)`."""
    basis: Tensor
    """`(d, 2 + KNOTS, SHAPES)`: each curve's constant, slope and hinges."""

    @classmethod
    def of(cls, z: Tensor) -> "Curves":
        """From `(n, d)` values of about unit size."""
        z = evenly(z, SAMPLE_ROWS)
        low, high = z.sort(0).values[[len(z) // 25, -1 - len(z) // 25]]
        knots = torch.lerp(low[:, None], high[:, None], torch.linspace(0, 1, KNOTS, dtype=z.dtype, device=z.device))
        parts = torch.cat(
            [torch.ones_like(z.T[..., None]), z.T[..., None], (z.T[..., None] - knots[:, None]).relu()], 2
        )
        gram = parts.mT @ parts / len(z)
        line = torch.linalg.solve(gram[:, :2, :2] + 1e-9 * eye(2, gram), gram[:, :2, 2:])
        variances, shapes = torch.linalg.eigh(gram[:, 2:, 2:] - gram[:, 2:, :2] @ line)
        variances, shapes = variances[:, -SHAPES:].flip(1), shapes[..., -SHAPES:].flip(2)
        shapes = shapes * (variances.abs() + 1e-6 * gram[:, 1, 1, None] + 1e-30).rsqrt()[:, None]
        return cls(knots, torch.cat([-line @ shapes, shapes], dim=1))

    def take(self, variables: Tensor) -> "Curves":
        return Curves(self.knots[variables], self.basis[variables])

    def at(self, z: Tensor) -> Tensor:
        """`(..., d)` to `(..., d, SHAPES)`."""
        return self._mixed((z[..., None] - self.knots).relu_(), z)

    def expected(self, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """The curves' means, and their mean slopes, under `(..., d)` Gaussians."""
        deviation = deviation[..., None].clamp(min=1e-12)
        above = (mean[..., None] - self.knots) / deviation
        share = torch.special.ndtr(above)
        hinges = deviation * (above * share + (-above.square() / 2).exp() / (2 * torch.pi) ** 0.5)
        return self._mixed(hinges, mean), self.slopes(share)

    def slopes(self, share_above: Tensor) -> Tensor:
        """The mean slopes over rows of which these `(..., d, KNOTS)` shares lie above each knot."""
        return torch.einsum("...ik,iks->...is", share_above, self.basis[:, 2:]) + self.basis[:, 1]

    def for_values(self, centre: Tensor, unit: Tensor) -> "Curves":
        """The same curves of `centre + unit * z`; `unit` is positive."""
        scaled = self.basis[:, 1:] / unit[:, None, None]
        constant = self.basis[:, :1] - scaled[:, :1] * centre[:, None, None]
        return Curves(centre[:, None] + unit[:, None] * self.knots, torch.cat([constant, scaled], dim=1))

    def _mixed(self, hinges: Tensor, z: Tensor) -> Tensor:
        bent = torch.einsum("...ik,iks->...is", hinges, self.basis[:, 2:])
        return bent.add_(self.basis[:, 0]).addcmul_(z[..., None], self.basis[:, 1])
