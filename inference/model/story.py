"""The generative story of BIOLS, as a Pyro model: order, edges, mechanisms, latents, readout."""

from collections.abc import Callable

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.mechanisms.nonlocal_prior import log_acceptance, log_normaliser
from biols.inference.mechanisms.scores import PRIOR_ROWS
from biols.inference.model.scm import IntervenedSCM, draw_latents, draw_readout
from biols.interventions import Interventions

INTERCEPT_SPREAD = 1e4
"""In noise deviations: flat for every purpose, which is how the collapsed scores treat it."""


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
    done = Interventions((~values.isnan()).to(torch.int8), values.nan_to_num(), ~values.isnan())
    z = draw_latents(IntervenedSCM(mechanisms, done, actuator))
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
