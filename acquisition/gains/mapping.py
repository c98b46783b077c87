"""What a design teaches about a curved readout, whose error is part of the doubt about every edge."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from biols.inference.forecasts.designs import Designs

if TYPE_CHECKING:
    from biols.inference import Posterior


class Mapping:
    """Set values are a readout's labels, and its error falls as one over their number in two senses.

    Along a variable's own axis, what counts is the labels near where it lies when left alone. And it can be told from
    another variable's natural variation only by labels beside which that one was left alone.
    """

    def __init__(self, posterior: "Posterior", stakes: Tensor, pending: Designs) -> None:
        """`stakes` is each edge's entropy."""
        evidence = posterior.evidence
        assert evidence.histograms is not None and evidence.set_apart is not None
        self.labels, free = evidence.histograms
        self.needs, self.apart = torch.nn.functional.normalize(free, p=1, dim=1), evidence.set_apart
        steps = torch.linspace(0, 1, free.shape[1] + 1, dtype=free.dtype, device=free.device)
        self.ends = torch.lerp(evidence.low[:, None], evidence.high[:, None], steps)
        self.least_deviation = 1e-3 * evidence.scale
        self.others = 1 - torch.eye(len(free), dtype=free.dtype, device=free.device)
        misread = stakes * (1 - evidence.trust)
        self.stake = (misread.sum(0) + misread.sum(1)) / 2
        self.errors = self._errors(self.labels, self.apart)
        if len(pending):
            labels, apart = self._added(pending)
            self.labels, self.apart = self.labels + labels.sum(0), self.apart + apart.sum(0)
        self.left = self._errors(self.labels, self.apart)

    def gains(self, designs: Designs) -> Tensor:
        """`(2, c, d)`: the stake of each variable that is removed in either sense."""
        labels, apart = self._added(designs)
        removed = self.left[:, None] - self._errors(self.labels + labels, self.apart + apart)
        return self.stake * removed / self.errors[:, None].clamp(min=1e-12) / 2

    def _added(self, designs: Designs) -> tuple[Tensor, Tensor]:
        rows = (designs.rows[:, None] * designs.targets)[..., None]
        # A clipped Gaussian has no tails, so the values are taken to be spread evenly, with the same moments.
        reach = (3**0.5 * designs.deviation).maximum(self.least_deviation)[..., None]
        below = ((self.ends - designs.mean[..., None]) / reach).clamp(-1, 1) / 2
        return rows * below.diff(), rows * ~designs.targets[:, None]

    def _errors(self, labels: Tensor, apart: Tensor) -> Tensor:
        return torch.stack([(self.needs / (1 + labels)).sum(-1), (self.others / (len(self.others) + apart)).sum(-1)])
