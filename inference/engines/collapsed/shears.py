"""A move that trades a child's weights against the unmixing matrix. Matrices are `[chain, child, source]`.

Where a variable was set in few rows and left alone in many, an error in its readout and a small false edge hold each
other in place: given either, the other is known precisely. This move changes both. It keeps every residual direction
`B (I - W)`, so the rows where variables were left alone fit exactly as before, and the set rows alone judge the edge.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import count_up, eye, indices_by_row
from biols.inference.mechanisms.nonlocal_prior import gain_with_dip
from biols.inference.mechanisms.scores import EdgeEvidence
from biols.inference.mechanisms.subsets import ROUNDING, Subsets
from biols.inference.model.priors import PRIOR_ROWS
from biols.inference.randomness import Randomness

OVER_RELAXATION = 0.9
"""Weights land this far beyond their mode, in units of their old distance from it, and have less noise to make up.
That keeps the density, and lets a child's weights and its descendants' travel together."""


class SetRows(NamedTuple):
    """The set rows' log likelihood for column j of the unmixing: `precision * (cross . b - b . scatter . b / 2)`."""

    scatter: Tensor
    """`(d, k, k)`."""
    cross: Tensor
    """`(d, k)`."""
    typical: Tensor
    """`(d, d, d)`: `scatter` in terms of the latents, under one unmixing that is close to every chain's."""


class EdgePriors(NamedTuple):
    log_odds: Tensor
    """Minus infinity against the order."""
    unit: Tensor
    """The weight whose standardised value is 1."""
    dip_width: Tensor


class Shear(NamedTuple):
    child: int
    most_parents: int
    touched: Tensor
    """The indices of the child and of its descendants in any chain."""
    is_untouched: Tensor


def plan_shears(parents: Tensor, is_due: Tensor) -> list[Shear]:
    """The host waits for this."""
    children = is_due.nonzero()[:, 0]
    if not len(children):
        return []
    reaches = (parents | eye(len(is_due), parents)).float()
    for _ in range((len(is_due) - 2).bit_length()):  # each squaring doubles the length of the paths
        reaches = (reaches @ reaches).clamp_(max=1.0)
    is_touched = reaches[:, :, children].amax(0).T.bool()
    touched = indices_by_row(is_touched)
    widths = parents[:, children].sum(-1).amax(0)
    return list(map(Shear, children.tolist(), widths.tolist(), touched, ~is_touched))


def shear(
    columns: Tensor,
    weights: Tensor,
    shears: list[Shear],
    labels: SetRows,
    precision: Tensor,
    prior: EdgePriors,
    random: Randomness,
) -> None:
    """For each child, add or drop at most one edge and redraw the weights. Changes `columns`, `(C, d, k)`, too.

    `precision`, `(C, d)`, is that of each variable's set values.
    """
    chains, d, k = columns.shape
    reach = torch.linalg.inv_ex(eye(d, weights) - weights).inverse.contiguous()
    sources = count_up(d, weights.device)
    for (child, width, touched, is_untouched), (luck, lot) in zip(
        shears, random.uniform(len(shears), 2, chains, d), strict=True
    ):
        # Moving the child's column moves each descendant's column by the total effect on it.
        effects, unit, old = reach[:, :, child], prior.unit[:, child], weights[:, child]
        moved, scatter = effects.index_select(1, touched), labels.scatter.index_select(0, touched)
        share = moved * precision.index_select(1, touched)
        weight = share * moved
        orphaned = columns.index_select(1, touched).addcmul_(moved[..., None], old[:, None] @ columns, value=-1)
        pull = share @ labels.cross.index_select(0, touched)
        slope = pull.addmm_(orphaned.mul_(share[..., None]).flatten(1), scatter.flatten(0, 1), alpha=-1)
        density = _Density(columns, unit, (weight @ scatter.flatten(1)).view(chains, k, k), slope[:, None])
        typical = (weight @ labels.typical.index_select(0, touched).flatten(1)).view(chains, d, d)

        parents = Subsets(old.bool(), width)
        odds = gain_with_dip(density.edges(parents, typical, child), prior.dip_width[:, 0]) + prior.log_odds[:, child]
        changes = (luck < odds.sigmoid()) ^ parents.members
        first = (lot * changes).argmax(1, keepdim=True)
        parents = Subsets(parents.members ^ (changes & (sources == first)), width + 1)
        new = density.draw(parents, old, OVER_RELAXATION * (~changes.any(1, keepdim=True)).double(), random)

        # A chain in which an earlier shear gave the child a new descendant sits this one out.
        is_outgrown = ((effects.abs() > 1e-9 * prior.unit[:, :, child]) & is_untouched).any(1, keepdim=True)
        new = old.where(is_outgrown, new)
        change = (new - old)[:, None]
        columns.index_add_(1, touched, moved[..., None] * (change @ columns))
        reach.index_add_(1, touched, moved[..., None] * (change @ reach))
        old.copy_(new)


class _Density(NamedTuple):
    """Standardised weights `b` have the log density `slope.s - s.curvature.s / 2 - b.b / 2`; `s = (b unit) columns`."""

    columns: Tensor
    unit: Tensor
    curvature: Tensor
    slope: Tensor

    def draw(self, parents: Subsets, old: Tensor, relaxation: Tensor, random: Randomness) -> Tensor:
        """`(C, d)` weights. `relaxation`, `(C, 1)`, must be zero where the `old` ones have other parents."""
        mode, factor, _ = self._solve(parents)
        shock = random.normal(*mode.shape).mul_((1 - relaxation.square()).sqrt_())
        standardised = (shock[:, None] @ factor)[:, 0].addcmul_(mode, 1 + relaxation)
        return parents.spread(standardised).mul_(self.unit).addcmul_(old, relaxation, value=-1)

    def edges(self, parents: Subsets, typical: Tensor, child: int) -> EdgeEvidence:
        """`(C, d)` terms."""
        mode, factor, bent = self._solve(parents)
        ridge = self.unit.square().reciprocal()
        pivot = parents.pivots(factor, _rows(typical, parents.index), typical.diagonal(dim1=1, dim2=2), ridge)
        slope = (self.slope.baddbmm(mode[:, None], bent, alpha=-1) @ self.columns.mT)[:, 0] * self.unit
        beta = parents.spread(mode).where(parents.members, slope / pivot)
        # One more parent also changes the prior on the child's noise.
        shape = (PRIOR_ROWS + parents.count[:, None] - parents.members.double()) / 2
        gain = (beta.square() * pivot - (2 * pivot / ridge[:, child, None]).log()) / 2
        return EdgeEvidence(gain + shape.lgamma() - (shape + 0.5).lgamma(), beta, pivot.reciprocal(), self.unit)

    def _solve(self, parents: Subsets) -> tuple[Tensor, Tensor, Tensor]:
        """The parents' `(C, m)` mode, their inverse factor, and the slope that a unit of each takes away."""
        scale = self.unit.gather(1, parents.index) * parents.used
        basis = _rows(self.columns, parents.index) * scale[..., None]
        bent = basis @ self.curvature
        block = bent @ basis.mT
        block.diagonal(dim1=1, dim2=2).mul_(1 + ROUNDING).add_(1.0)
        factor = parents.inverse_factor(block)
        return (self.slope @ basis.mT @ factor.mT @ factor)[:, 0], factor, bent


def _rows(matrix: Tensor, index: Tensor) -> Tensor:
    return matrix.gather(1, index[..., None].expand(-1, -1, matrix.shape[-1]))
