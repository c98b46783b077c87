"""The kernel, and the decoder that is its posterior mean."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import affine
from biols.inference.readouts.kernel.stretching import PIECES

NUMBERS_AT_ONCE = 2**20


class Kernel(NamedTuple):
    """A Gaussian bump in each latent alone, and one in all together, between `n` points and `m` others."""

    gaps: Tensor
    """`(n, d, m)`."""
    alone: Tensor
    """`(n, d, m)`."""
    joint: Tensor
    """`(n, 1, m)`."""
    sharpness: Tensor
    """`(2, d, 1)`: one over the squared lengths, alone and together."""

    @classmethod
    def of(cls, z: Tensor, others: Tensor, log_lengths: Tensor, log_heights: Tensor) -> "Kernel":
        """The last of the `(d + 1,)` heights is the joint bump's."""
        gaps, sharpness = z[..., None] - others.T, (-2 * log_lengths).exp()[..., None]
        squares = gaps.square()
        alone = torch.addcmul(log_heights[:-1, None], squares, sharpness[0], value=-0.5).clamp(min=-60).exp()
        joint = (log_heights[-1] - sharpness[1].T @ squares / 2).clamp(min=-60).exp()
        return cls(gaps, alone, joint, sharpness)

    def matrix(self) -> Tensor:
        return self.alone.sum(1) + self.joint[:, 0]

    def slopes(self) -> Tensor:
        """`(n, d, m)`, in the first points."""
        return torch.addcmul(self.alone * -self.sharpness[0], self.joint, -self.sharpness[1]) * self.gaps

    def bends(self, along: Tensor) -> Tensor:
        """`(n, d)`: the gradient, in the first points, of the `slopes` times `along`, summed."""
        first, second = self.sharpness
        alone = self.alone * first * along * (self.gaps.square() * first - 1)
        joint = self.joint * second * ((along * self.gaps * second).sum(1, True) * self.gaps - along)
        return (alone + joint).sum(2)

    def gradients(self, along: Tensor) -> tuple[Tensor, Tensor]:
        """Of the matrix times `along`, summed, in the log lengths and in the log heights."""
        alone, joint, squares = self.alone * along[:, None], self.joint * along[:, None], self.gaps.square()
        lengths = torch.stack([(alone * squares).sum((0, 2)), (squares @ joint.mT).sum((0, 2))])
        return lengths * self.sharpness[..., 0], torch.cat([alone.sum((0, 2)), joint.sum()[None]])


class KernelDecoder(torch.nn.Module):
    """A linear map from the latents to the codes, plus a bump at each of `width` anchors."""

    anchors: Tensor
    log_lengths: Tensor
    log_heights: Tensor
    log_slopes: Tensor
    """Of the curves from its inputs to the latents."""
    linear: Tensor
    bumps: Tensor
    whitener: Tensor
    """`(c, c)`: `(code - expected) @ whitener` is white in a typical new row."""

    def __init__(self, latents: int, width: int, codes: int) -> None:
        super().__init__()
        self.width = width
        sizes = {"anchors": (width, latents), "log_lengths": (2, latents), "log_heights": (latents + 1,)}
        sizes |= {"log_slopes": (latents, PIECES)}
        sizes |= {"linear": (latents + 1, codes), "bumps": (width, codes), "whitener": (codes, codes)}
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.float32 if name == "whitener" else torch.float64))

    def forward(self, z: Tensor) -> Tensor:
        parts = z.double().split(max(1, NUMBERS_AT_ONCE // self.anchors.numel()))
        return torch.cat([affine(part, self.linear) + self._kernel(part).matrix() @ self.bumps for part in parts]).to(z)

    def jacobian(self, z: Tensor) -> Tensor:
        """`(n, d, c)` derivatives of the whitened code."""
        return (self._kernel(z.double()).slopes() @ self.bumps + self.linear[:-1]).to(z) @ self.whitener

    def _kernel(self, z: Tensor) -> Kernel:
        return Kernel.of(z, self.anchors, self.log_lengths, self.log_heights)
