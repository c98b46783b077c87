"""The horseshoe prior (Carvalho, Polson and Scott 2009): a Gaussian whose deviation is half-Cauchy."""

import math
from typing import ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import softplus

SUM_STEP, TABLE_STEP = 0.25, 0.02
TABLE_REACH = 16.0
"""The table covers `log |value / scale|` this far either way. The logarithm of the tail goes on as a straight line."""


class Horseshoe(dist.TorchDistribution):
    """The density has no elementary form, so it is tabulated, with the deviation summed out on a grid of its log."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.real

    def __init__(self, scale: Tensor) -> None:
        self.scale = scale
        sizes = torch.arange(-TABLE_REACH, TABLE_REACH, TABLE_STEP, dtype=scale.dtype, device=scale.device)
        deviations = torch.arange(-TABLE_REACH - 4, TABLE_REACH + 8, SUM_STEP).to(scale)
        log_heights = math.log(SUM_STEP * 2 / math.pi / math.sqrt(2 * math.pi)) - softplus(2 * deviations)
        self.table = (log_heights - (2 * (sizes[:, None] - deviations)).exp() / 2).logsumexp(-1)
        super().__init__(scale.shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        place = ((value / self.scale).abs().clamp(min=math.exp(-TABLE_REACH)).log() + TABLE_REACH) / TABLE_STEP
        below = place.detach().long().clamp(0, len(self.table) - 2)
        return torch.lerp(self.table[below], self.table[below + 1], place - below) - self.scale.log()


def horseshoe_scale(degree: float, d: int, rows: int) -> float:
    """The scale at which about `degree * d` weights escape shrinkage, as the thesis's author sets it."""
    absent = d - 1 - 2 * degree
    return 2 * degree / (absent * math.sqrt(rows)) if absent > 0 else 1 / (2 * d)
