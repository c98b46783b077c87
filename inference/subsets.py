"""Linear algebra on many subsets of variables at once, each padded to the size of the largest."""

import torch
from torch import Tensor

from biols.inference.devices import eye


class Subsets:
    """The true entries along the last axis of `members`, `(..., d)`, as `index` and `used`, both `(..., m)`."""

    def __init__(self, members: Tensor) -> None:
        self.members = members
        self.count = members.sum(-1).double()
        self.used, self.index = members.double().topk(max(int(self.count.max()), 1), dim=-1)

    def columns(self, matrix: Tensor) -> Tensor:
        """`(..., r, d)` to `(..., r, m)`."""
        return matrix.gather(-1, self.index[..., None, :].expand(*matrix.shape[:-1], -1)) * self.used[..., None, :]

    def spread(self, padded: Tensor) -> Tensor:
        """`(..., m)` to `(..., d)`, with zeros for the other variables."""
        return padded.new_zeros(self.members.shape).scatter_(-1, self.index, padded * self.used)

    def inverse_factor(self, block: Tensor) -> Tensor:
        """`F`, lower triangular, with `F.T @ F` the inverse of the `(..., m, m)` block; the identity in the padding."""
        padded = block * (self.used[..., None] * self.used[..., None, :]) + torch.diag_embed(1 - self.used)
        identity = eye(block.shape[-1], block)
        return torch.linalg.solve_triangular(torch.linalg.cholesky(padded), identity, upper=False)

    def pivots(self, inverse_factor: Tensor, rows: Tensor, diagonal: Tensor) -> Tensor:
        """`(..., d)`: each variable's Schur complement given the members other than itself, at least 1.

        The members' own come from their `inverse_factor`. The others' come from the members' `rows`, `(..., m, d)`, and
        the `diagonal`, which may be those of a nearby matrix.
        """
        rows = rows * self.used[..., None]
        outside = diagonal - (self.inverse_factor(self.columns(rows)) @ rows).square().sum(-2)
        return torch.where(self.members, self.spread(1 / inverse_factor.square().sum(-2)), outside).clamp(min=1.0)
