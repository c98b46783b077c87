"""What a trained readout hands to the graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye


class WeightEvidence(NamedTuple):
    """The log likelihood `slope.w - w.curvature.w / 2` of the flattened `[source, target]` weights."""

    curvature: Tensor
    slope: Tensor
    biases: Tensor
    """`(terms, m)`: the estimate is also off by a standard Gaussian times each of these."""

    def scaled(self, factor: Tensor) -> "WeightEvidence":
        """In which each weight is counted in units of its `factor`."""
        return WeightEvidence(
            self.curvature * factor * factor[:, None], self.slope * factor, self.biases / factor[:, None]
        )

    def times(self, ratio: Tensor) -> "WeightEvidence":
        """Of the weights between latents that are `ratio`, `(d,)`, times these."""
        return self.scaled((ratio[:, None] / ratio).flatten())

    def take(self, terms: Tensor) -> "WeightEvidence":
        """With the other weights at zero."""
        return WeightEvidence(self.curvature[terms][:, terms], self.slope[terms], self.biases[terms])

    def without(self, unwanted: Tensor, precision: float) -> "WeightEvidence":
        """With the `unwanted` terms, a mask, integrated out under a centred Gaussian prior."""
        own, cross = self.curvature[unwanted][:, unwanted], self.curvature[unwanted][:, ~unwanted]
        follow, kept = torch.linalg.solve(own + precision * eye(len(own), own), cross), self.take(~unwanted)
        return WeightEvidence(
            kept.curvature - cross.T @ follow, kept.slope - self.slope[unwanted] @ follow, kept.biases
        )

    def tempered(self, factor: float) -> tuple[Tensor, Tensor, float]:
        """The curvature and the slope with `factor` times the covariance, and the biases integrated out.

        Also returns what that integral adds to the log likelihood of no weights.
        """
        curvature, slope = self.curvature / factor, self.slope / factor
        pulls, along = curvature @ self.biases, slope @ self.biases
        own = self.biases.T @ pulls + eye(len(along), along)
        follow = torch.linalg.solve(own, pulls.T)
        gain = along @ torch.linalg.solve(own, along) - torch.linalg.slogdet(own).logabsdet
        return curvature - pulls @ follow, slope - along @ follow, float(gain) / 2
