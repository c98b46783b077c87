"""The prior on a weight, given that its edge exists: a Gaussian with a dip at zero whose width is learned.

That makes it a non-local prior (Johnson and Rossell 2010).
For the standardised weight `beta = weight * sqrt(ridge[source]) / noise[child]`, the density is

    N(beta; 0, 1) * (1 - exp(-beta^2 / (2 width^2))) / (1 - width / sqrt(1 + width^2))

A plain Gaussian is densest at zero, so data can hardly tell "no edge" from "a vanishing one", and doubt about absent
edges falls only as the root of the rows. The dip is no cut-off: enough rows establish an edge however weak, and weak
edges narrow it.
"""

from functools import cache

import torch
from torch import Tensor

from biols.inference.mechanisms.scores import EdgeEvidence
from biols.inference.mechanisms.subsets import Subsets
from biols.inference.model.priors import DIP_CHANCES, DIP_WIDTHS
from biols.inference.randomness import Randomness


def log_acceptance(beta_squared: Tensor | float, variance: Tensor | float, width: Tensor) -> Tensor:
    """The log of the mean of `1 - exp(-b^2 / (2 width^2))` over `b ~ N(beta, variance)`."""
    breadth = width.square()
    log_removed = (torch.log1p(variance / breadth) + beta_squared / (breadth + variance)) * -0.5
    return log_removed.expm1().neg().clamp(min=torch.finfo(log_removed.dtype).tiny).log()


def log_normaliser(width: Tensor) -> Tensor:
    """`log_acceptance` under the prior."""
    return (-width * (1 + width.square()).rsqrt()).log1p()


def gain_with_dip(evidence: EdgeEvidence, width: Tensor) -> Tensor:
    """The log Bayes factor for each edge. `width` broadcasts against the evidence."""
    return log_acceptance(evidence.beta.square(), evidence.variance, width) + (evidence.gain - log_normaliser(width))


def weight_moments(evidence: EdgeEvidence, width: Tensor) -> tuple[Tensor, Tensor]:
    """Given that the edge exists: the weight's estimate, which the dip does not move, and its mean square error."""
    squared, variance = evidence.beta.square(), evidence.variance
    # The posterior is the Gaussian one, less a narrower Gaussian that is shrunk towards zero by `1 - freed`.
    freed = variance / (width.square() + variance)
    spread = variance + (-log_acceptance(squared, variance, width)).expm1() * freed * (variance - freed * squared)
    return evidence.beta * evidence.unit, spread * evidence.unit.square()


def draw_width(evidence: EdgeEvidence, parents: Subsets, random: Randomness) -> Tensor:
    """`(C, 1, 1)`, given the weights of the edges in `parents`."""
    widths, log_prior = width_prior(random.device)
    beta, variance = (term.gather(2, parents.index).flatten(1)[:, None] for term in (evidence.beta, evidence.variance))
    fit = log_acceptance(beta.square(), variance, widths[:, None]) - log_normaliser(widths)[:, None]
    return widths[random.categorical((fit * parents.used.flatten(1)[:, None]).sum(-1) + log_prior)][:, None, None]


@cache
def width_prior(device: torch.device) -> tuple[Tensor, Tensor]:
    """The possible widths and their log probabilities, copied to the device once."""
    widths, chances = torch.tensor([DIP_WIDTHS, DIP_CHANCES], dtype=torch.float32, device=device)
    return widths, chances.log()
