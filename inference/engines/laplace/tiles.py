"""Rows packed so that each group of them, one experiment's rows with the same targets, can have its own matrices."""

from dataclasses import dataclass

import torch
from torch import Tensor

from biols.inference.algebra import totals

WIDE = 2**14
"""From this many numbers in a product, one for each tile costs more than a loop over the groups."""


@dataclass(frozen=True)
class Tiles:
    """`t` tiles of `s` places. A tile holds rows of one of the `g` groups, and zeros in its spare places."""

    row: Tensor
    """`(t, s)`: the row in each place."""
    used: Tensor
    """`(t, s, 1)`."""
    group: Tensor
    """`(t,)`."""
    heads: Tensor
    """`(g,)`: each group's first row."""

    @classmethod
    def of(cls, group: Tensor, rows: Tensor) -> "Tiles":
        """`group` numbers the groups of these `rows` from 0."""
        sizes, by_group = group.bincount(), rows[group.argsort(stable=True)]
        size = min(int(sizes[group].median()), -(-len(rows) // len(sizes)))  # at most half of the places are spare
        starts, tile_counts = sizes.cumsum(0) - sizes, (sizes + size - 1) // size
        owner = torch.arange(len(sizes), device=group.device).repeat_interleave(tile_counts)
        rank = torch.arange(len(owner), device=group.device) - (tile_counts.cumsum(0) - tile_counts)[owner]
        place = rank[:, None] * size + torch.arange(size, device=group.device)
        used = place < sizes[owner, None]
        return cls(by_group[starts[owner, None] + place * used], used[..., None].double(), owner, by_group[starts])

    def pack(self, columns: Tensor) -> Tensor:
        """`(n, m)` to `(t, s, m)`."""
        return columns[self.row] * self.used

    def each(self, per_group: Tensor) -> Tensor:
        """`(g, ...)` to `(t, ...)`."""
        return per_group if len(per_group) == len(self.group) else per_group.index_select(0, self.group)

    def total(self, per_tile: Tensor) -> Tensor:
        """`(t, ...)` to `(g, ...)`."""
        return per_tile if len(per_tile) == len(self.heads) else totals(per_tile, self.group, len(self.heads))

    def times(self, rows: Tensor, matrices: Tensor) -> Tensor:
        return rows @ self.each(matrices)

    def scaled(self, rows: Tensor, factors: Tensor) -> Tensor:
        """Each row times its group's `(g, m)` factors."""
        return rows * self.each(factors)[:, None]

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        """`(g, m, m')` sums over each group's rows."""
        if len(left) == len(self.heads) or left.shape[2] * right.shape[2] < WIDE:
            return self.total(left.mT @ right)
        tiles = self.group.bincount().tolist()
        sums = left.new_empty(len(tiles), left.shape[2], right.shape[2])
        for own, first, second in zip(sums, left.split(tiles), right.split(tiles), strict=True):
            torch.mm(first.flatten(0, 1).T, second.flatten(0, 1), out=own)
        return sums
