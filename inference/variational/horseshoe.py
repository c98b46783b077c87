"""The horseshoe prior (Carvalho, Polson and Scott 2009): a Gaussian whose deviation is half-Cauchy."""

import math
from typing import ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import softplus

STEP = 0.5


class Horseshoe(dist.TorchDistribution):
    """The density has no elementary form, so the deviation is summed out on a grid of its logarithm."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}  # type: ignore[misc]
    support = constraints.real

    def __init__(self, scale: Tensor) -> None:
        self.scale = scale
        grid = torch.arange(-10, 14, STEP).to(scale)
        self.log_heights = math.log(STEP * 2 / math.pi / math.sqrt(2 * math.pi)) - softplus(2 * grid)
        self.curvatures = -0.5 * (-2 * grid).exp()
        super().__init__(scale.shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        squares = (value / self.scale).square()[..., None]
        return torch.addcmul(self.log_heights, squares, self.curvatures).logsumexp(-1) - self.scale.log()


def horseshoe_scale(degree: float, d: int, rows: int) -> float:
    """The scale at which about `degree * d` weights escape shrinkage, as the thesis's author sets it."""
    absent = d - 1 - 2 * degree
    return 2 * degree / (absent * math.sqrt(rows)) if absent > 0 else 1 / (2 * d)
