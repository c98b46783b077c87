"""The coordinates in which the log density is taken to be quadratic.

Behind a readout, a leak `k` looks just like none if the unmixing takes out `k / (1 - k)` times the contrast between
what a variable's causes do to it left alone and set, which is `1 - k` times their weights. So those two are the
coordinates there: in them that ridge is straight. They are scaled to agree with the parameters to first order.
"""

import torch
from torch import Tensor

from biols.inference.engines.laplace.terms import Layout

MOST_LEAK = 0.9
"""Beyond this, a clamp says too little of its variable's scale to divide by."""
CONTRASTS = ("weights", "bends", "off_target", "intercept")


class Chart:
    def __init__(self, layout: Layout, vector: Tensor, *, is_mixed: bool) -> None:
        """Around this parameter vector."""
        self.layout, self.at, self.is_mixed = layout, layout.split(vector), is_mixed
        self.held = self._held(self.at["leak"])
        self.position = vector.clone()
        layout.split(self.position)["leak"].mul_(self.held)

    def slab(self, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """A Gaussian prior over all terms, by the delta method."""
        mean, deviation, part = mean.clone(), deviation.clone(), self.layout.slices["leak"]
        stretch = self.held / self._held(mean[part])
        mean[part] *= stretch * self.held
        deviation[part] *= stretch.square()
        return mean, deviation

    def parameters(self, positions: Tensor) -> Tensor:
        """`(p, size)`. A set variable's calibration and whole scatter are sharply known, so they move in a line."""
        vectors, old = positions.clone(), self.at["leak"]
        at = self.layout.split(vectors)
        step = at["leak"] - old * self.held
        if self.is_mixed:
            at["leak"].div_(torch.maximum(self.held.square() + at["leak"], self.held.square() / 2))
            at["gain"].add_(at["leak"] - old - step)
            for name in CONTRASTS:
                at[name].movedim(0, -2).mul_(self.held / self._held(at["leak"]))
        for name in ("actuator", "spread"):
            at[name].sub_((at["leak"].square() - old * (old + 2 * step)) * at["variance"])
        return vectors

    def _held(self, leak: Tensor) -> Tensor:
        return 1 - leak.clamp(-MOST_LEAK, MOST_LEAK) * self.is_mixed
