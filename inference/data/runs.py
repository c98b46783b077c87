"""Long stretches of rows with one experiment and the same targets. All those targets share a run's products."""

from dataclasses import dataclass

import torch
from torch import Tensor

from biols.inference.algebra import totals
from biols.inference.data.rows import ROWS_IN_CACHE, Rows

SHORTEST_RUN = 48


@dataclass(frozen=True)
class Runs:
    """The weighted sums over each of `R` runs, with `u` the features and then a one, and `v` the centred values."""

    squares: Tensor
    """`(R, k + 1, k + 1)`: `u u`."""
    cross: Tensor
    """`(R, k + 1, d)`: `u v`."""
    value_squares: Tensor
    """`(R, d)`."""
    heads: Rows
    """The first row of each run."""

    @classmethod
    def of(cls, rows: Rows, centre: Tensor) -> tuple["Runs", Tensor]:
        """Also returns the indices of the rows outside the runs."""
        (n, k), d = rows.features.shape, len(centre)
        kind = rows.done.action * 2 + rows.done.known
        starts = torch.ones_like(rows.experiment, dtype=torch.bool)
        starts[1:] = (kind[1:] ^ kind[:-1]).amax(1).bool() | (rows.experiment[1:] != rows.experiment[:-1])
        first_rows = starts.nonzero()[:, 0]
        lengths = first_rows.diff(append=first_rows.new_full((1,), n))
        is_long = lengths >= max(SHORTEST_RUN, k // 4)  # the products of shorter ones would dwarf their rows
        rest = (~is_long).repeat_interleave(lengths).nonzero()[:, 0]
        first_rows, lengths = first_rows[is_long], lengths[is_long]

        products, value_squares = centre.new_zeros(len(lengths), k + 1, k + 1 + d), centre.new_zeros(len(lengths), d)
        for product, square, first, length in zip(
            products, value_squares, first_rows.tolist(), lengths.tolist(), strict=True
        ):
            for start in range(first, first + length, ROWS_IN_CACHE):
                part = slice(start, min(start + ROWS_IN_CACHE, first + length))
                weights, values = rows.weights[part, None], rows.done[part].in_units(centre).value
                columns = torch.cat([rows.features[part], torch.ones_like(weights), values], dim=1)
                product.addmm_((columns[:, : k + 1] * weights).T, columns)
                square.addmv_(values.square_().T, weights[:, 0])
        squares, cross = products.split([k + 1, d], dim=2)
        return cls(squares, cross, value_squares, rows.take(first_rows)), rest

    def moments(self, masks: Tensor, with_values: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The fields of `Moments`, over the runs that each variable has in `masks`, `(R, d)`."""
        masks, k = masks.double(), self.squares.shape[1] - 1
        products = (masks.T @ self.squares.flatten(1)).view(-1, k + 1, k + 1)
        sums = masks[..., None] * self.squares[:, None, k]
        counts = sums[..., k].clone()
        if with_values:  # the value takes the place of the one
            cross = torch.cat([self.cross[:, :k], self.value_squares[:, None]], dim=1)
            products[:, k] = products[:, :, k] = (cross * masks[:, None]).sum(0).T
            sums[..., k] = self.cross[:, k] * masks
        size, experiment, experiments = k + with_values, self.heads.experiment, self.heads.experiments
        sums, counts = (totals(terms, experiment, experiments).transpose(0, 1) for terms in (sums[..., :size], counts))
        return products[:, :size, :size], sums, counts
