"""A move that trades a child's weights against the encoder. Matrices are `[chain, child, source]`.

Where a variable was set in few rows and left alone in many, an error in its readout and a small false edge hold each
other in place: given either, the other is known precisely. This move changes both. It keeps every residual direction
`B (I - W)`, so the rows where variables were left alone fit exactly as before, and the set rows alone judge the edge.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.devices import eye
from biols.inference.randomness import Randomness
from biols.inference.scores import PRIOR_ROWS, ROUNDING, EdgeEvidence
from biols.inference.slab import with_dip
from biols.inference.subsets import Subsets


class Labels(NamedTuple):
    """The set rows' log likelihood for column j of the encoder: `precision * (cross . b - b . scatter . b / 2)`."""

    precision: Tensor
    """`(C, d)`."""
    scatter: Tensor
    """`(d, k, k)`."""
    cross: Tensor
    """`(d, k)`."""
    typical: Tensor
    """`(d, d, d)`: `scatter` in terms of the latents, under one encoder that is close to every chain's."""


class EdgePriors(NamedTuple):
    log_odds: Tensor
    """Minus infinity against the order."""
    unit: Tensor
    """The weight whose standardised value is 1."""
    dip_width: Tensor


def shear(
    encoder: Tensor, weights: Tensor, children: list[int], labels: Labels, prior: EdgePriors, random: Randomness
) -> tuple[Tensor, Tensor]:
    """For each of `children`, add or drop at most one edge and redraw the weights. Returns the encoder and weights."""
    chains, k, d = encoder.shape
    encoder, weights = encoder.clone(), weights.clone()
    sources = torch.arange(d, device=weights.device)
    reach = torch.linalg.inv(eye(d, weights) - weights)
    for child in children:
        # Moving the child's column moves each descendant's column by the total effect on it.
        moved, unit, old = reach[:, :, child], prior.unit[:, child], weights[:, child]
        touched = (moved.abs() > 1e-9 * prior.unit[:, :, child]).any(0).nonzero()[:, 0]
        share, scatter = (moved * labels.precision)[:, touched], labels.scatter[touched]
        slopes = labels.cross[touched, None] - encoder[:, :, touched].permute(2, 0, 1) @ scatter
        weight = share * moved[:, touched]
        curvature = (weight @ scatter.flatten(1)).view(chains, k, k)
        slope = (share.T[..., None] * slopes).sum(0)[:, None] + (old[:, None] @ encoder.mT) @ curvature
        density = _Density(encoder * unit[:, None], curvature, slope)
        typical = (weight @ labels.typical[touched].flatten(1)).view(chains, d, d) * (unit[:, None] * unit[..., None])
        typical.diagonal(dim1=1, dim2=2).mul_(1 + ROUNDING).add_(1.0)

        parents = Subsets(old != 0)
        evidence = density.edges(parents, typical, unit, child)
        odds = with_dip(evidence, prior.dip_width).gain[:, 0] + prior.log_odds[:, child]
        changes = random.bernoulli(odds.sigmoid()) != parents.members
        first = (random.uniform(chains, d) * changes).argmax(1, keepdim=True)
        parents = Subsets(parents.members ^ (changes & (sources == first)))

        new = density.solve(parents, random.normal(*parents.index.shape))[0] * unit
        change = (new - old)[:, None]
        encoder[:, :, touched] += (encoder @ change.mT) * moved[:, None, touched]
        reach[:, touched] += moved[:, touched, None] * (change @ reach)
        weights[:, child] = new
    return encoder, weights


class _Density(NamedTuple):
    """Standardised weights `b` have the log density `slope.s - s.curvature.s / 2 - b.b / 2`, with `s = basis b`."""

    basis: Tensor
    curvature: Tensor
    slope: Tensor

    def solve(self, parents: Subsets, shock: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """The mode over the parents' weights, or a draw given a white `shock`; and their inverse factor."""
        basis = parents.columns(self.basis)
        block = basis.mT @ self.curvature @ basis
        block.diagonal(dim1=1, dim2=2).mul_(1 + ROUNDING).add_(1.0)
        factor = parents.inverse_factor(block)
        whitened = (factor * (self.slope @ basis)).sum(-1) + shock
        return parents.spread((factor * whitened[..., None]).sum(1)), factor

    def edges(self, parents: Subsets, typical: Tensor, unit: Tensor, child: int) -> EdgeEvidence:
        """`(C, 1, d)` terms."""
        mode, factor = self.solve(parents)
        pivot = parents.pivots(factor, parents.columns(typical).mT, typical.diagonal(dim1=1, dim2=2))
        slope = (self.slope - (mode[:, None] @ self.basis.mT) @ self.curvature) @ self.basis
        beta = torch.where(parents.members, mode, slope[:, 0] / pivot)
        # One more parent also changes the prior on the child's noise.
        shape = (PRIOR_ROWS + parents.count[:, None] - parents.members.double()) / 2
        noise_prior = shape.lgamma() - (shape + 0.5).lgamma() - (2 * unit[:, child, None].square()).log() / 2
        gain = (beta.square() * pivot - pivot.log()) / 2 + noise_prior
        return EdgeEvidence(gain[:, None], beta[:, None], 1 / pivot[:, None], unit[:, None])
