"""The readout's error in each edge's weight, and how much of it a design removes."""

import torch
from torch import Tensor

from biols.inference.forecasts.designs import Designs
from biols.inference.posterior.parts import Evidence, Grounds

ERROR_LEFT = 0.3
"""Of the readout's error as set rows alone leave it, the share that remains once a sparse graph pins it too."""


class Misreading:
    """`sum_k u_k^2 error_k` for `m` edges i -> j, each measured on a contrast `r`; see `EdgePrecision`.

    `u` is 1 for j and the weight for a parent, and `error_k` is the variance of the share of `r` that leaks into k's
    readout. Its *direct* part, the leak of i and its effects, shrinks with rows that set k while i varies by itself.
    The *incidental* part comes from whatever else has so far moved with `r`. Any rows that set k shrink that, and new
    free rows dilute it. Few `u_k` differ from 0, so the sum is kept as a list of terms.
    """

    def __init__(self, grounds: Grounds, u: Tensor, mix: Tensor, with_r: Tensor, with_source: Tensor) -> None:
        """All are `(m, d)`: `mix` picks the source, and the last two are how the latents move with `r` and with it."""
        leverage = (u * grounds.evidence.actuator).square().T * (ERROR_LEFT * grounds.reads_latents)
        self.variable, self.edge = terms = leverage.nonzero(as_tuple=True)
        whole, direct = _inverse_scatters(
            grounds.evidence, self.variable, torch.stack([with_r, with_source], 1)[self.edge]
        )
        direct = direct.minimum(whole).clamp(min=1e-300)
        self.leverage, self.scatter = leverage[terms][:, None], 1 / direct[:, None]
        """`(terms, 1)`: a direct part is its leverage over the source's scatter in the rows that set k."""
        self.incidental = leverage.index_put(terms, leverage[terms] * (whole - direct))
        self.clamped_rows = grounds.evidence.clamped_rows.clamp(min=1)
        self.mix_squares, self.noise = mix.square(), grounds.evidence.scale
        self.least_deviation = 1e-6 * self.noise

    def now(self) -> Tensor:
        """`(m,)`."""
        return self._direct(self.scatter)[0] + self.incidental.sum(0)

    def expect(self, pending: Designs, dilution: Tensor) -> None:
        """Count pending experiments as run. `dilution` is the scatter of `r` without them over that with them."""
        told = 1 - pending.rows @ pending.targets.double() / self.clamped_rows
        self.incidental = self.incidental * told[:, None] * dilution.square()
        self.scatter = self.scatter + self._added_scatter(pending).sum(1, keepdim=True)

    def after(self, designs: Designs, dilution: Tensor) -> Tensor:
        """`(c, m)`, like `dilution`."""
        kept = self.clamped_rows / self.clamped_rows.addcmul(designs.rows[:, None], designs.targets)
        direct = self._direct(self._added_scatter(designs).add_(self.scatter))
        return ((kept @ self.incidental) * dilution.square()).add_(direct)

    def _direct(self, scatter: Tensor) -> Tensor:
        blank = scatter.new_zeros(len(self.mix_squares), scatter.shape[1])
        return blank.index_add_(0, self.edge, self.leverage / scatter).T

    def _added_scatter(self, designs: Designs) -> Tensor:
        """`(terms, c)`: the sum of squares of the source's own variation, in the rows that set k."""
        own = designs.deviation.maximum(self.least_deviation).where(designs.targets, self.noise)
        per_row = (self.mix_squares @ own.pow(-2).T).reciprocal()
        set_rows = designs.targets.T.contiguous() * designs.rows
        return per_row.index_select(0, self.edge).mul_(set_rows.index_select(0, self.variable))


def _inverse_scatters(evidence: Evidence, variable: Tensor, directions: Tensor) -> Tensor:
    """`(2, terms)`: `v S_k^-1 v` for each term's two directions `v`, with `S_k` the scatter of the rows that set k."""
    factors = torch.linalg.cholesky_ex(evidence.clamped_scatter + evidence.ridge.diag()).L
    by_variable = directions.flatten(0, 1).split((2 * variable.bincount(minlength=len(factors))).tolist())
    pairs = zip(factors.mT, by_variable, strict=True)
    whitened = torch.cat([torch.linalg.solve_triangular(root, rows, upper=True, left=False) for root, rows in pairs])
    return whitened.square().sum(1).view(-1, 2).T
