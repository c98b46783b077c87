"""The sufficient statistics: all that the sampler needs of the rows, so that their number costs it nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from biols.inference.algebra import indices_by_row, totals
from biols.inference.data.rows import ROWS_IN_CACHE, Rows
from biols.inference.data.runs import Runs


@dataclass(frozen=True)
class Moments:
    """For each variable, the moments of `m` columns over its own subset of the rows, from `E` experiments."""

    products: Tensor
    """`(d, m, m)`."""
    sums: Tensor
    """`(d, E, m)`."""
    counts: Tensor
    """`(d, E)`."""

    @classmethod
    def of(cls, rows: Rows, masks: Tensor, extra: Tensor | None = None) -> "Moments":
        """`masks` is `(n, d)`; each variable's column of `extra`, `(n, d)`, joins the features as a last column."""
        d, experiments, size = masks.shape[1], rows.experiments, rows.features.shape[1] + (extra is not None)
        products, sums = (rows.features.new_zeros(d, length, size) for length in (size, experiments))
        counts = products.new_zeros(d, experiments)
        for variable, all_chosen in enumerate(indices_by_row(masks.T)):
            for chosen in all_chosen.split(ROWS_IN_CACHE) if len(all_chosen) else ():
                columns, weights, experiment = (
                    column.index_select(0, chosen) for column in (rows.features, rows.weights, rows.experiment)
                )
                if extra is not None:
                    columns = torch.cat([columns, extra[:, variable].index_select(0, chosen)[:, None]], dim=1)
                weighted = columns * weights[:, None]
                products[variable].addmm_(weighted.T, columns)
                sums[variable] += totals(weighted, experiment, experiments)
                counts[variable] += totals(weights, experiment, experiments)
        return cls(products, sums, counts)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.products + other.products, self.sums + other.sums, self.counts + other.counts)

    def without(self, other: "Moments") -> "Moments":
        """The moments of the rows that are not among `other`'s, whose extra column is ignored."""
        k = self.sums.shape[-1]
        counts = (self.counts - other.counts).where(self.counts - other.counts > 1e-9, 0.0)
        products = (self.products - other.products[:, :k, :k]) * counts.any(1)[:, None, None]
        return Moments(products, (self.sums - other.sums[..., :k]) * (counts > 0)[..., None], counts)

    @cached_property
    def rows(self) -> Tensor:
        return self.counts.sum(1)

    @property
    def freedom(self) -> Tensor:
        return (self.rows - 1).clamp(min=0)

    @property
    def within_freedom(self) -> Tensor:
        return (self.counts - 1).clamp(min=0).sum(1)

    @cached_property
    def means(self) -> Tensor:
        return self.sums / self.counts.clamp(min=1e-12)[..., None]

    @cached_property
    def within(self) -> Tensor:
        """`(d, m, m)` scatter around each experiment's own mean."""
        return self.products - self.sums.mT @ self.means

    def worth(self, offsets: Tensor) -> Tensor:
        """`(..., d, E)`: the rows that each experiment's mean is worth, at offsets of variance `offsets * noise^2`."""
        return self.counts / (1 + self.counts * offsets[..., None])

    def mean(self, offsets: Tensor) -> Tensor:
        """`(d, m)`."""
        worth = self.worth(offsets)
        return (worth[..., None] * self.means).sum(1) / worth.sum(1, True).clamp(min=1e-12)

    def scatter(self, offsets: Tensor) -> Tensor:
        """`(d, m, m)`, with the intercept and each experiment's offset integrated out."""
        deviations = self.means - self.mean(offsets)[:, None]
        return self.within + (self.worth(offsets)[..., None] * deviations).mT @ deviations


@dataclass(frozen=True)
class Statistics:
    free: Moments
    """Rows where the variable was left alone."""
    known: Moments
    """Rows where it was set to a known value; the last column is that value minus `value_centre`."""
    unknown: Moments
    """Rows where it was set to an unknown value."""
    value_centre: Tensor

    @classmethod
    def of(cls, rows: Rows) -> "Statistics":
        centre = rows.done.mean()
        runs, rest = Runs.of(rows, centre)
        scattered = rows.take(rest)

        def moments(select: Callable[[Rows], Tensor], *, with_values: bool = False) -> Moments:
            others = Moments.of(scattered, select(scattered), scattered.done.value - centre if with_values else None)
            return others + Moments(*runs.moments(select(runs.heads), with_values))

        known = moments(lambda rows: rows.done.known, with_values=True)
        unknown = moments(lambda rows: rows.done.unknown)
        everything = moments(lambda rows: torch.ones_like(rows.done.known[:, :1]))
        return cls(everything.without(known).without(unknown), known, unknown, centre)


def of_latents(scatter: Tensor, unmixing: Tensor, visible: Tensor) -> Tensor:
    """`(d, d, d)`: each `visible` variable's scatter of the latents. With none, the zeros take no memory."""
    k, d = unmixing.shape
    if not visible.any():
        return unmixing.new_zeros(()).expand(d, d, d)
    return (unmixing.T @ (scatter[:, :k, :k] @ unmixing)).mul_(visible[:, None, None])
