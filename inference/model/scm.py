"""The ideal SCM and a readout's noise as Pyro sites, for the readouts and engines that train on an ELBO."""

from collections.abc import Callable
from typing import ClassVar, cast

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.randomness import PYRO_LOCK
from biols.interventions import Interventions


def draw_latents(scm: "IntervenedSCM") -> Tensor:
    return pyro.sample("z", scm.to_event(1))


def draw_readout(expected: Tensor, deviation: Tensor, x: Tensor | None = None) -> Tensor:
    return pyro.sample("x", dist.Normal(expected, deviation).to_event(expected.dim()), obs=x)


def negative_elbo(model: Callable[..., object], guide: Callable[..., object], *arguments: object) -> Tensor:
    """One draw's estimate, for a reparameterised guide. `Trace_ELBO` makes the host wait for a GPU at each site."""
    with PYRO_LOCK, pyro.validation_enabled(False):
        guided = poutine.trace(guide).get_trace(*arguments)
        modelled = poutine.trace(poutine.replay(model, guided)).get_trace(*arguments)
        return cast(Tensor, guided.log_prob_sum() - modelled.log_prob_sum())


class IntervenedSCM(dist.TorchDistribution):
    """The latents of `(..., n, d)` rows: a set one is its value plus actuator noise, the rest follow their parents.

    The graph is acyclic, so the density is the product of each variable's Gaussian given its parents.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, mechanisms: Mechanisms, done: Interventions[Tensor], actuator: Tensor) -> None:
        self.weights = mechanisms.weights
        self.is_free = done.free
        self.base = torch.where(self.is_free, mechanisms.intercept[..., None, :], done.value)
        self.spread = torch.where(self.is_free, mechanisms.noise[..., None, :], actuator)
        super().__init__(self.base.shape[:-1], self.base.shape[-1:], validate_args=False)

    def rsample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        exogenous = dist.Normal(self.base, self.spread).rsample(sample_shape)
        z = exogenous
        for _ in range(self.event_shape[0] - 1):  # each pass settles one more generation
            z, before = exogenous + self.is_free * (z @ self.weights), z
            if z.equal(before):
                break
        return z

    def log_prob(self, value: Tensor) -> Tensor:
        expected = self.base + self.is_free * (value @ self.weights)
        return dist.Normal(expected, self.spread).log_prob(value).sum(-1)
