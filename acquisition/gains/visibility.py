"""The share of a design's rows that the readout can be trusted on."""

import dataclasses
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from biols.acquisition.gains.legibility import may_saturate
from biols.acquisition.search.snapping import Snapping
from biols.inference.algebra import eye
from biols.inference.forecasts.designs import Designs
from biols.inference.forecasts.response import Response, spread_draws, straightened

if TYPE_CHECKING:
    from biols.inference import Posterior

DRAWS, CAREFUL_DRAWS = 2, 8
FAR = 1e100
"""Stands for an infinite limit, which has no slope."""


class Visibility:
    """A row counts if no variable left alone lands where the readout saturates or is far from all it has seen."""

    def __init__(self, posterior: "Posterior", snapping: Snapping) -> None:
        evidence, is_careful = posterior.evidence, may_saturate(posterior)
        margin = (posterior.readout.reach if posterior.readout else 1.0) * (evidence.high - evidence.low)
        low, high = evidence.low - margin, evidence.high + margin
        if is_careful:  # only set values can show that the readout still follows, or a variable's usual scatter
            low = low.maximum(snapping.low.minimum(posterior.centre - 3 * posterior.scale))
            high = high.minimum(snapping.high.maximum(posterior.centre + 3 * posterior.scale))
        limits = torch.stack([low.maximum(evidence.visible_low), high.minimum(evidence.visible_high)])
        self.limits = limits.clamp(-FAR, FAR)[:, None, None]
        self.known = posterior.identified
        self.noise_variance, self.least_driven = posterior.scale**2, (1e-3 * posterior.scale) ** 2
        self.snapping = snapping
        # The edges of a variable that is not identified are prior draws, which say nothing of where others will land.
        draws = straightened(spread_draws(posterior.draws, CAREFUL_DRAWS if is_careful else DRAWS))
        draws = dataclasses.replace(draws, weights=draws.weights * (self.known & self.known[:, None]))
        self.response = Response(draws, eye(len(self.known), draws.weights))

    def discounted(self, designs: Designs) -> Designs:
        """The designs with the rows that count. Those that are lost are also the ones that were pushed hardest.

        Of a Gaussian's sum of squares, the innermost share `q` of the rows holds about `q^3`.
        """
        return dataclasses.replace(designs, rows=designs.rows * self.share(designs) ** 3)

    def share(self, designs: Designs) -> Tensor:
        """`(c,)`, from 0 to 1."""
        mean, variance = self.response.moments(designs)
        driven_variance = (variance - self.noise_variance).clamp(min=self.least_driven)
        driven, room = driven_variance.sqrt(), self.limits - mean
        as_gaussian = _inside(room, driven_variance + self.noise_variance)
        at_extremes = _inside(room - driven, self.noise_variance).minimum(_inside(room + driven, self.noise_variance))
        # Values at the two ends of a range have the most variance that their mean allows, and none near that mean.
        # Nothing says which extreme has more of the rows, so both must be inside.
        most = (self.snapping.high - designs.mean) * (designs.mean - self.snapping.low)
        at_ends = (designs.deviation**2 / most.where(most > 0, 1.0)).amax(1, keepdim=True).clamp(max=1) ** 2
        inside = as_gaussian.lerp(at_extremes.minimum(as_gaussian), at_ends[:, None])
        return inside.where((self.known & ~designs.targets)[:, None], 1.0).prod(2).mean(1)


def _inside(limits: Tensor, variance: Tensor) -> Tensor:
    """The share of a centred Gaussian between `limits[0]` and `limits[1]`."""
    below, above = (limits * (2 * variance).rsqrt()).erf()
    return ((above - below) / 2).clamp(min=0)
