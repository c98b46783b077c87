"""All that the sampler needs of the rows, so that its cost does not depend on how many there are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from biols.dataset import Dataset, numbered

MOST_EXPERIMENT_MEANS = 2**24
"""Numbers kept for per-experiment means. Past this, neighbouring experiments share an offset."""
ROWS_IN_CACHE = 4096


@dataclass(frozen=True)
class Rows:
    """The data as tensors."""

    features: Tensor
    """`(n, k)`, centred."""
    values: Tensor
    targets: Tensor
    weights: Tensor
    """`(n,)`: rows that share their noise count as one row together."""
    experiment: Tensor
    """`(n,)` codes from 0."""

    @property
    def experiments(self) -> int:
        return int(self.experiment.max()) + 1 if len(self.experiment) else 0

    def take(self, rows: slice) -> "Rows":
        return Rows(*(column[rows] for column in vars(self).values()))

    @classmethod
    def of(cls, data: Dataset, features: Tensor, weights: Tensor | None) -> "Rows":
        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, device=features.device)

        pair, label = numbered(data.pair), numbered(data.experiment)
        shares = tensor(np.where(data.pair == "", 1.0, 1 / np.bincount(pair)[pair]))
        per_offset = 1 + (label.max(initial=-1) + 1) * len(data.names) * features.shape[1] // MOST_EXPERIMENT_MEANS
        experiment = tensor(label // per_offset)
        return cls(
            features,
            tensor(data.values),
            tensor(data.targets),
            shares if weights is None else shares * weights,
            experiment,
        )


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
        experiments = rows.experiments
        size = rows.features.shape[1] + (extra is not None)
        products, sums = (rows.features.new_zeros(masks.shape[1], length, size) for length in (size, experiments))
        counts, masks = products.new_zeros(masks.shape[1], experiments), masks.T.contiguous()
        for variable in masks.any(1).nonzero()[:, 0].tolist():
            for chosen in masks[variable].nonzero()[:, 0].split(ROWS_IN_CACHE):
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

    def without(self, other: "Moments") -> "Moments":
        """The moments of the rows that are not among `other`'s, whose extra column is ignored."""
        k = self.sums.shape[-1]
        counts = (self.counts - other.counts).where(self.counts - other.counts > 1e-9, 0.0)
        products = (self.products - other.products[:, :k, :k]) * counts.any(1)[:, None, None]
        return Moments(products, (self.sums - other.sums[..., :k]) * (counts > 0)[..., None], counts)

    @property
    def rows(self) -> Tensor:
        return self.counts.sum(1)

    @property
    def freedom(self) -> Tensor:
        return (self.rows - 1).clamp(min=0)

    @property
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
class Summary:
    free: Moments
    """Rows where the variable was left alone."""
    known: Moments
    """Rows where it was set to a known value; the last column is that value minus `value_centre`."""
    unknown: Moments
    """Rows where it was set to an unknown value."""
    value_centre: Tensor

    @classmethod
    def of(cls, rows: Rows) -> "Summary":
        is_known = ~rows.values.isnan()
        centre = rows.values.nanmean(0).nan_to_num()
        known, unknown = Moments.of(rows, is_known, rows.values - centre), Moments.of(rows, rows.targets & ~is_known)
        everything = Moments.of(rows, torch.ones_like(is_known[:, :1]))
        return cls(everything.without(known).without(unknown), known, unknown, centre)

    @property
    def unknown_freedom(self) -> Tensor:
        return (self.unknown.counts - 1).clamp(min=0).sum(1)


def totals(terms: Tensor, group: Tensor, groups: int) -> Tensor:
    """Sum `terms` by group."""
    zeros = terms.new_zeros(groups, *terms.shape[1:])
    # `index_add_` is several times faster, but on CUDA its order of addition, and so its last bits, vary.
    return zeros.index_put_((group,), terms, accumulate=True) if terms.is_cuda else zeros.index_add_(0, group, terms)
