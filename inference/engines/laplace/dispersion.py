"""What is left outside the model: how much more the groups disagree on each mechanism than chance allows.

Such a mechanism is taken to differ from one experiment to the next, so its estimate has that many times its sampling
variance, as in a quasi-likelihood (Wedderburn 1974). What differs between experiments need not average to nothing, so
all of them are taken to share one more such difference.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.engines.laplace.likelihood import Likelihood
from biols.inference.model import priors

FEWEST_ROWS = 10


class Dispersion(NamedTuple):
    """`(d,)` factors, 1 where the groups agree."""

    effects: Tensor
    """Of a residual's slopes on the other residuals and on the set values."""
    noise: Tensor
    """Of its variance."""
    groups: Tensor
    """How many groups of equal size the variable's own are worth."""

    @property
    def inflation(self) -> Tensor:
        """Of the variance of a mechanism's estimate from all the groups."""
        return self.effects + (self.effects - 1) * self.groups

    @classmethod
    def of(cls, now: Likelihood) -> "Dispersion":
        sample, tiles, counts = now.sample, now.sample.tiles, now.sample.counts[:, None]
        white = tiles.times(now.residuals, now.precision @ now.root)
        probes = torch.cat([white, sample.values], dim=2)
        energy = tiles.total(probes.square().sum(1))
        is_probe = (energy > 1e-9 * counts).double()
        slopes = tiles.products(probes, white).square() * (is_probe / energy.clamp(min=1e-30))[..., None]
        own = slopes.diagonal(dim1=1, dim2=2)
        tests = (is_probe.sum(1, True) - 1).clamp(min=1)
        freedom = tests.minimum(counts) * (1 - now.is_set)  # a group has no more independent tests than rows
        effects = _factor((freedom * (slopes.sum(1) - own) / tests).sum(0), freedom.sum(0))
        is_tested = (1 - now.is_set) * (counts >= FEWEST_ROWS)
        noise, rows = (
            _factor((is_tested * (own - counts).square() / (2 * counts)).sum(0), is_tested.sum(0)),
            counts * (1 - now.is_set),
        )
        return cls(effects, noise, rows.sum(0).square() / rows.square().sum(0).clamp(min=1))


def _factor(squares: Tensor, freedom: Tensor) -> Tensor:
    """The posterior's geometric mean, where `squares` is the factor times a chi-squared variable."""
    factors = squares.new_tensor([1.0, *priors.DISPERSIONS])
    evidence = -(freedom[:, None] * factors.log() + squares[:, None] / factors) / 2
    prior = priors.absent_or_any(len(priors.DISPERSIONS), priors.FLAW / len(squares), squares)
    return ((evidence + prior).softmax(1) @ factors.log()).exp()
