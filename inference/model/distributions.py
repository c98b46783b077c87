"""The model's distributions that Pyro lacks."""

from typing import Any, ClassVar

import torch
from pyro import distributions as dist
from torch import Tensor
from torch.distributions import constraints, transforms

from biols.inference.mechanisms.nonlocal_prior import log_acceptance, log_normaliser

EXACT = 1e-30
"""The deviation of a cell that has no noise."""


class SpikeAndSlab(dist.TorchDistribution):
    """Zero, or with this `probability` a draw from the `slab` (Mitchell and Beauchamp 1988)."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.real

    def __init__(self, probability: Tensor, slab: Any) -> None:
        self.probability, self.slab = probability.expand(slab.batch_shape), slab
        super().__init__(slab.batch_shape, validate_args=False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        sizes = self.slab.sample(sample_shape)
        return sizes.where(torch.rand_like(sizes) < self.probability, 0.0)

    def log_prob(self, value: Tensor) -> Tensor:
        present = self.probability.log() + self.slab.log_prob(value)
        return present.where(value != 0, (-self.probability).log1p())


class CensoredNormal(dist.TorchDistribution):
    """A Gaussian that reads minus infinity below `low` and infinity above `high` (Tobin 1958). NaN is not scored."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.real

    def __init__(self, mean: Tensor, deviation: Tensor, low: Tensor, high: Tensor) -> None:
        self.gaussian = dist.Normal(mean, deviation.clamp(min=EXACT), validate_args=False)
        self.low, self.high = low, high
        super().__init__(self.gaussian.batch_shape, validate_args=False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        cells = self.gaussian.sample(sample_shape)
        return cells.masked_fill(cells < self.low, -torch.inf).masked_fill(cells > self.high, torch.inf)

    def log_prob(self, value: Tensor) -> Tensor:
        mean, deviation, is_censored = self.gaussian.loc, self.gaussian.scale, value.isinf()
        # Masking before the arithmetic keeps NaN out of the gradients.
        beyond = (mean - self.high).where(value > 0, self.low - mean).where(is_censored, 0.0)
        measured = self.gaussian.log_prob(value.where(value.isfinite(), mean))
        return torch.special.log_ndtr(beyond / deviation).where(is_censored, measured).masked_fill(value.isnan(), 0.0)


def non_local(scale: Tensor, width: Tensor | float) -> Any:
    """A centred Gaussian with a dip at zero, whose `width` is in its deviations."""
    width = torch.as_tensor(width, dtype=scale.dtype, device=scale.device)
    gaussian = dist.Normal(torch.zeros_like(scale), scale)
    return dist.Rejector(gaussian, lambda size: log_acceptance((size / scale) ** 2, 0.0, width), log_normaliser(width))


def between(ends: tuple[float, float], unit: Tensor, power: float) -> Any:
    """A number of `unit`s whose `power`, or at 0 whose log, is uniform."""
    low, high = (end * unit for end in ends)
    change = transforms.PowerTransform(low.new_tensor(1 / power)) if power else transforms.ExpTransform()
    uniform = dist.Uniform(change.inv(low), change.inv(high), validate_args=False)
    return dist.TransformedDistribution(uniform, change, validate_args=False)
