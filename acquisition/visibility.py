"""The share of a design's rows that the readout can be trusted on."""

import dataclasses
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from biols.acquisition.designs import Designs
from biols.acquisition.response import Response, spread_draws
from biols.acquisition.unidentified import identified

if TYPE_CHECKING:
    from biols.inference import Posterior

DRAWS = 2
MARGIN = {"identity": 2.0, "linear": 1.0}
"""How far a readout is trusted past the latents that it has seen, in widths of their range."""
NEURAL_MARGIN = 0.2


class Visibility:
    """A row counts if no variable left alone lands where the readout saturates or is far from all it has seen."""

    def __init__(self, posterior: "Posterior") -> None:
        evidence = posterior.evidence
        kind = posterior.readout.kind if posterior.readout is not None else "linear"
        margin = MARGIN.get(kind, NEURAL_MARGIN) * (evidence.high - evidence.low)
        self.low = (evidence.low - margin).maximum(evidence.visible_low)
        self.high = (evidence.high + margin).minimum(evidence.visible_high)
        self.known = identified(posterior)
        self.scale = posterior.scale
        # The edges of a variable that is not identified are prior draws, which say nothing of where others will land.
        weights = posterior.weights * (self.known & self.known[:, None])
        identity = torch.eye(len(self.known)).to(weights)
        self.response = Response(
            dataclasses.replace(posterior, weights=weights), spread_draws(posterior, DRAWS), identity
        )

    def share(self, designs: Designs) -> Tensor:
        """`(c,)`, from 0 to 1."""
        mean, variance = self.response.moments(designs)
        deviation = (variance + (1e-3 * self.scale) ** 2).sqrt()
        inside = torch.special.ndtr((self.high - mean) / deviation) - torch.special.ndtr((self.low - mean) / deviation)
        return inside.where(self.known & ~designs.targets, 1.0).prod(2).mean(0)
