"""The model's distributions that Pyro lacks."""

from typing import Any, ClassVar

import torch
from pyro import distributions as dist
from torch import Tensor
from torch.distributions import constraints, transforms

from biols.inference.mechanisms.nonlocal_prior import log_acceptance, log_normaliser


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
