"""A graph's residuals, and how strongly they follow other columns.

The residuals are formed in float64. Once standardised they are float32, which is ample for a test.
"""

import torch
from torch import Tensor

from biols.inference.algebra import totals
from biols.inference.data.rows import Rows

FEWEST_ROWS = 30


class Residuals:
    """Each variable's residual where it was left alone, and zero elsewhere, around its experiment's mean."""

    def __init__(self, rows: Rows, z: Tensor, weights: Tensor, visible: Tensor) -> None:
        """`weights` is `[child, source]`."""
        self.experiment, self.experiments = rows.experiment, rows.experiments
        self.row_weights = rows.weights[:, None].float()
        z = z - z.mean(0)
        self.unit = _root_mean_square(z)
        self.latents = (z / self.unit).float()
        """`(n, d)`, standardised: over `unit`."""

        self.free = free = (~rows.targets & visible & (rows.weights > 0)[:, None]).float()
        counts = self._by_experiment(free)
        self.freedom = (counts - 1).clamp(min=0).sum(0).double()
        self.own_share = self._by_row(1 - 1 / counts.clamp(min=1))
        """`(n, d)`: the share of a row's variance that centring leaves."""
        self.usable = self.own_share.sign().mul_(free)
        self.sizes = self._by_experiment(torch.ones_like(self.row_weights))
        self.has_company = self._by_row((self.sizes > 1).float())
        """`(n, 1)`: whether the row's experiment has others."""

        raw = self._centred(z.addmm(z, weights.T, alpha=-1).div_(self.unit), free.double(), counts).float()
        self.values = raw.div_((raw.square().sum(0) / self.freedom.clamp(min=1)).sqrt().clamp(min=1e-30).float())
        self.free_weight, self.weighted = free * self.row_weights, self.values * self.row_weights
        self.weighted_squares = self.weighted * self.values

    def centred(self, columns: Tensor, mask: Tensor | None = None) -> Tensor:
        """Around each experiment's mean; with a `mask`, over those rows alone, and zero in the others."""
        if mask is None:
            return columns - self._by_row(self._means(columns, self.sizes))
        return self._centred(columns, mask, self._by_experiment(mask))

    def association(self, probes: Tensor, is_present: Tensor) -> tuple[Tensor, Tensor]:
        """`[child, probe]` strengths. A probe is zero in the rows where it is not present."""
        squares, weight = probes.square(), self.free_weight.T
        return strength(
            self.weighted.T @ probes, self.weighted_squares.T @ squares, weight @ squares, weight @ is_present
        )

    def _centred(self, columns: Tensor, mask: Tensor, counts: Tensor) -> Tensor:
        masked = columns * mask
        return masked.addcmul_(self._by_row(self._means(masked, counts)), mask, value=-1)

    def _means(self, terms: Tensor, counts: Tensor) -> Tensor:
        return (self._by_experiment(terms.double()) / counts.clamp(min=1)).to(terms)

    def _by_experiment(self, terms: Tensor) -> Tensor:
        return totals(terms, self.experiment, self.experiments)

    def _by_row(self, terms: Tensor) -> Tensor:
        return terms.index_select(0, self.experiment)


def strength(product: Tensor, variance: Tensor, energy: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """A z-score, which holds under unequal noise too, and a correlation.

    For a residual `r` and a probe `p`, the arguments are the sums of `r p`, `r^2 p^2`, `p^2` and 1.
    """
    product = product.abs()
    score = product / variance.sqrt().clamp(min=1e-30) * (count >= FEWEST_ROWS)
    return score, product / (energy * count).sqrt().clamp(min=1e-30)


def _root_mean_square(columns: Tensor) -> Tensor:
    return columns.square().mean(0).sqrt().clamp(min=1e-150)
