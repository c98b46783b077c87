"""The generative story of BIOLS, as a Pyro model: order, edges, mechanisms, latents, readout."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, cast

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from biols.inference.engines.collapsed.scores import PRIOR_ROWS
from biols.inference.engines.collapsed.slab import log_acceptance, log_normaliser
from biols.inference.randomness import PYRO_LOCK

INTERCEPT_SPREAD = 1e4
"""In noise deviations: flat for every purpose, which is how the collapsed scores treat it."""


class Mechanisms(NamedTuple):
    """`z = z @ weights + intercept + noise * e`, shaped `(..., d, d)`, `(..., d)` and `(..., d)`."""

    weights: Tensor
    intercept: Tensor
    noise: Tensor


def biols_model(
    values: Tensor,
    *,
    order_weights: Tensor,
    edge_rate: Tensor,
    ridge: Tensor,
    dip_width: Tensor,
    actuator: Tensor,
    decode: Callable[[Tensor], Tensor],
    deviation: Tensor,
    x: Tensor | None = None,
) -> Tensor:
    """Readouts of `n` rows whose variables are set to `values`, `(n, d)` with NaN where left alone."""
    graph = draw_graph(order_weights, edge_rate)
    mechanisms = draw_mechanisms(graph, ridge, dip_width)
    z = draw_latents(mechanisms, values, actuator)
    return draw_readout(decode(z), deviation, x)


def draw_graph(order_weights: Tensor, edge_rate: Tensor) -> Tensor:
    """A Plackett-Luce order, as a race in which heavier variables arrive earlier, then independent forward edges."""
    arrival = pyro.sample("arrival", dist.Exponential(order_weights).to_event(1))
    forward = arrival[:, None] < arrival[None, :]
    return pyro.sample("graph", dist.Bernoulli(edge_rate * forward).to_event(2))


def draw_mechanisms(graph: Tensor, ridge: Tensor, dip_width: Tensor) -> Mechanisms:
    """The BGe prior, under which graphs that no data can tell apart are equally likely, with few weights near zero."""
    parents = graph.sum(0)
    noise = pyro.sample("variance", dist.InverseGamma((PRIOR_ROWS + parents) / 2, ridge / 2).to_event(1)).sqrt()
    gaussian = dist.Normal(torch.zeros_like(graph), 1.0)
    slab = dist.Rejector(gaussian, lambda beta: log_acceptance(beta**2, 0.0, dip_width), log_normaliser(dip_width))
    beta = pyro.sample("beta", slab.mask(graph.bool()).to_event(2))
    weights = graph * beta * noise[None, :] / ridge[:, None].sqrt()
    intercept = pyro.sample("intercept", dist.Normal(0.0, INTERCEPT_SPREAD * noise).to_event(1))
    return Mechanisms(weights, intercept, noise)


def draw_latents(mechanisms: Mechanisms, values: Tensor, actuator: Tensor) -> Tensor:
    return pyro.sample("z", IntervenedSCM(mechanisms, values, actuator).to_event(1))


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

    def __init__(self, mechanisms: Mechanisms, values: Tensor, actuator: Tensor) -> None:
        self.weights = mechanisms.weights
        self.is_free = values.isnan()
        self.base = torch.where(self.is_free, mechanisms.intercept[..., None, :], values)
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
