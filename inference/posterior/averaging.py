"""A mixture of two posteriors over the same variables."""

from dataclasses import fields, replace

import torch
from torch import Tensor

from biols.inference.mechanisms.flaws import SHARED, Flaws
from biols.inference.posterior.parts import Draws, Edges


def averaged(plain: Draws, plain_edges: Edges, flawed: Draws, flawed_edges: Edges, share: float) -> tuple[Draws, Edges]:
    """`flawed` gets this `share`, spread evenly among the draws."""
    draw = torch.arange(len(flawed.weights), device=flawed.weights.device)
    plain, is_flawed = plain.take(draw % len(plain.weights)), (share * (draw + 1)).floor() > (share * draw).floor()

    def either(first: Tensor, second: Tensor) -> Tensor:
        return first.where(is_flawed.view(-1, *[1] * (first.dim() - 1)), second)

    assert flawed.flaws is not None
    none = replace(Flaws.none(plain.noise, flawed.flaws.actuator), bends=torch.zeros_like(flawed.flaws.bends))
    own = [field.name for field in fields(none) if field.name not in SHARED]
    flaws = replace(flawed.flaws, **{name: either(getattr(flawed.flaws, name), getattr(none, name)) for name in own})
    parts = (either(getattr(flawed, name), getattr(plain, name)) for name in ("weights", "intercept", "noise", "order"))
    weights, intercept, noise, order = parts

    probabilities = plain_edges.probabilities.lerp(flawed_edges.probabilities, share)
    given_edge = share * flawed_edges.probabilities / probabilities.clamp(min=1e-300)
    mean = plain_edges.weight_mean.lerp(flawed_edges.weight_mean, given_edge)
    first, second = (e.weight_deviation.square() + (e.weight_mean - mean).square() for e in (plain_edges, flawed_edges))
    return Draws(weights, intercept, noise, order, flaws), Edges(
        probabilities, mean, first.lerp(second, given_edge).sqrt()
    )
