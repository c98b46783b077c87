"""A move that trades a child's weights against the encoder. Matrices are `[chain, child, source]`.

Where a variable was set in few rows and left alone in many, an error in its readout and a small false edge hold each
other in place: given either, the other is known precisely. This move changes both. It keeps every residual direction
`B (I - W)`, so the rows where variables were left alone fit exactly as before, and the set rows alone judge the edge.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.randomness import Randomness
from biols.inference.scores import PRIOR_ROWS, EdgeEvidence
from biols.inference.slab import with_dip


class Labels(NamedTuple):
    """The set rows' log likelihood for column j of the encoder: `pull . b - b . precision . b / 2`."""

    precision: Tensor
    """`(C, d, k, k)`."""
    pull: Tensor
    """`(C, d, k)`."""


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
    weights = weights.clone()
    reach = torch.linalg.inv(torch.eye(d).to(weights) - weights)
    for child in children:
        # Moving the child's column moves each descendant's column by the total effect on it.
        moved, unit, old = reach[:, :, child], prior.unit[:, child], weights[:, child]
        precision = (moved.square()[:, None] @ labels.precision.flatten(2)).view(chains, k, k)
        slopes = labels.pull - (labels.precision @ encoder.mT[..., None])[..., 0]
        slope_at_zero = moved[:, None] @ slopes + (old[:, None] @ encoder.mT) @ precision
        standardised = encoder * unit[:, None]
        quadratic = standardised.mT @ precision @ standardised
        quadratic.diagonal(dim1=1, dim2=2).mul_(1 + 1e-12).add_(1.0)
        linear = (slope_at_zero @ standardised).mT

        parents = old != 0
        evidence = _edge_evidence(quadratic, linear, parents, unit[:, child, None], unit)
        odds = with_dip(evidence, prior.dip_width).gain[:, 0] + prior.log_odds[:, child]
        changes = random.bernoulli(odds.sigmoid()) != parents
        first = (random.uniform(chains, d) * changes).argmax(1, keepdim=True)
        parents = parents ^ (changes & (torch.arange(d, device=first.device) == first))

        factor = _factor(quadratic, parents)
        shock = factor @ random.normal(chains, d, 1)
        new = torch.cholesky_solve(linear + shock, factor)[..., 0] * parents * unit
        change = (new - old)[:, None]
        encoder = encoder + (encoder @ change.mT) * moved[:, None]
        reach = reach + moved[..., None] * (change @ reach)
        weights[:, child] = new
    return encoder, weights


def _factor(quadratic: Tensor, parents: Tensor) -> Tensor:
    return torch.linalg.cholesky(quadratic * (parents[:, None] & parents[..., None]) + torch.diag_embed(~parents))


def _edge_evidence(quadratic: Tensor, linear: Tensor, parents: Tensor, own_unit: Tensor, unit: Tensor) -> EdgeEvidence:
    """`(C, 1, d)` terms for standardised weights whose log density is `linear . b - b . quadratic . b / 2`."""
    covariance = torch.cholesky_inverse(_factor(quadratic, parents)) * parents[:, None]
    estimate = covariance @ linear
    leftover = (quadratic.diagonal(dim1=1, dim2=2) - ((quadratic @ covariance) * quadratic).sum(2)).clamp(min=1.0)
    variance = torch.where(parents, covariance.diagonal(dim1=1, dim2=2), 1 / leftover)
    beta = torch.where(parents, estimate[..., 0], (linear - quadratic @ estimate)[..., 0] / leftover)
    # One more parent also changes the prior on the child's noise.
    shape = (PRIOR_ROWS + parents.sum(1, keepdim=True) - parents.double()) / 2
    noise_prior = shape.lgamma() - (shape + 0.5).lgamma() - (2 * own_unit.square()).log() / 2
    gain = (variance.log() + beta.square() / variance) / 2 + noise_prior
    return EdgeEvidence(gain[:, None], beta[:, None], variance[:, None], unit[:, None])
