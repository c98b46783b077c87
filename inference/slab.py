"""The prior on a weight, given that its edge exists: a Gaussian with a dip at zero whose width is learned.

For the standardised weight `beta = weight * sqrt(ridge[source]) / noise[child]`, the density is

    N(beta; 0, 1) * (1 - exp(-beta^2 / (2 width^2))) / (1 - width / sqrt(1 + width^2))

A plain Gaussian is densest at zero, so data can hardly tell "no edge" from "a vanishing one", and doubt about absent
edges falls only as the root of the rows. The dip is no cut-off: enough rows establish an edge however weak, and weak
edges narrow it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.randomness import Randomness
from biols.inference.scores import EdgeEvidence

WIDTHS = (0.02, 0.05, 0.1, 0.2, 0.4)
WIDTH_PRIOR = (0.02, 0.08, 0.25, 0.35, 0.3)


class Edges(NamedTuple):
    """What the data says of each edge, as `[chain, child, source]`, with the child's other parents as they are."""

    gain: Tensor
    """The log Bayes factor for the edge."""
    mean: Tensor
    variance: Tensor
    """Given that the edge exists: the weight's estimate, which the dip does not move, and its mean square error."""
    dip_width: Tensor


def log_acceptance(beta_squared: Tensor | float, variance: Tensor | float, width: Tensor) -> Tensor:
    """The log of the mean of `1 - exp(-b^2 / (2 width^2))` over `b ~ N(beta, variance)`."""
    log_removed = -(torch.log1p(variance / width.square()) + beta_squared / (width.square() + variance)) / 2
    return (-log_removed.expm1()).clamp(min=1e-300).log()


def with_dip(evidence: EdgeEvidence, width: Tensor) -> Edges:
    """`width` is `(C,)`."""
    width = width[:, None, None]
    log_kept = log_acceptance(evidence.beta.square(), evidence.variance, width)
    dip = log_kept - log_acceptance(0.0, 1.0, width)
    # The posterior is the Gaussian one, less a narrower Gaussian that is shrunk towards zero by `1 - freed`.
    freed = evidence.variance / (width.square() + evidence.variance)
    spread = evidence.variance + (-log_kept).expm1() * freed * (evidence.variance - freed * evidence.beta.square())
    return Edges(evidence.gain + dip, evidence.beta * evidence.unit, spread * evidence.unit.square(), width[:, 0, 0])


def draw_width(evidence: EdgeEvidence, parents: Tensor, random: Randomness) -> Tensor:
    """`(C,)`, given the weights of the edges in `parents`."""
    widths = evidence.beta.new_tensor(WIDTHS)
    chain = parents.nonzero()[:, 0]
    fit = log_acceptance(evidence.beta[parents][:, None].square(), evidence.variance[parents][:, None], widths)
    fit = fit - log_acceptance(0.0, 1.0, widths)
    by_chain = (chain == torch.arange(len(parents), device=chain.device)[:, None]).double() @ fit
    return widths[random.categorical(by_chain + widths.new_tensor(WIDTH_PRIOR).log())]
