"""Linear algebra on many subsets of variables at once, each padded to one width."""

from functools import cached_property

import torch
from torch import Tensor

from biols.inference.algebra import cholesky, count_up, eye

ROUNDING = 1e-13
"""Diagonals are raised by this share, so that rounding cannot make a block singular."""


class Subsets:
    """The true entries along the last axis of `members`, `(..., d)`, as `index` and `used`, both `(..., m)`.

    No subset may have more than `width` members. Without a width, the host waits to count them.
    """

    def __init__(self, members: Tensor, width: int | None = None) -> None:
        running = members.cumsum(-1)
        self.members, self.count = members, running[..., -1].double()
        width = int(self.count.max()) if width is None else width
        rank = count_up(max(width, 1), members.device).expand(*members.shape[:-1], -1).contiguous()
        index = torch.searchsorted(running, rank, right=True)
        self.used, self.index = (rank < running[..., -1:]).double(), index.clamp_(max=members.shape[-1] - 1)

    def spread(self, padded: Tensor) -> Tensor:
        """`(..., m)` to `(..., d)`, with zeros for the other variables."""
        return padded.new_zeros(self.members.shape).scatter_add_(-1, self.index, padded * self.used)

    def inverse_factor(self, block: Tensor) -> Tensor:
        """`F`, lower triangular, with `F.T @ F` the inverse of the `(..., m, m)` block; the identity in the padding."""
        identity, both_used = self._padding
        return torch.linalg.solve_triangular(cholesky(block.where(both_used, identity)), identity, upper=False)

    def pivots(self, inverse_factor: Tensor, rows: Tensor, diagonal: Tensor, ridge: Tensor) -> Tensor:
        """`(..., d)`: each variable's Schur complement in `I + S / sqrt(ridge ridge^T)`, given the other members.

        The members' own come from their `inverse_factor`. The others' come from the members' `rows` of `S`,
        `(..., m, d)`, and its `diagonal`, which may be those of a nearby matrix.
        """
        block = rows.gather(-1, self.index[..., None, :].expand(*rows.shape[:-1], -1))
        block.diagonal(dim1=-2, dim2=-1).mul_(1 + ROUNDING).add_(ridge.gather(-1, self.index))
        explained = ((self.inverse_factor(block) * self.used[..., None]) @ rows).square_().sum(-2)
        outside = (diagonal * (1 + ROUNDING) - explained).div_(ridge).add_(1.0)
        return self.spread(inverse_factor.square().sum(-2).reciprocal()).where(self.members, outside).clamp_(min=1.0)

    @cached_property
    def _padding(self) -> tuple[Tensor, Tensor]:
        return eye(self.used.shape[-1], self.used), (self.used[..., None] * self.used[..., None, :]).bool()
