"""A mixture of posteriors over the same variables."""

from collections.abc import Sequence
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
    return Draws(weights, intercept, noise, order, flaws), mixed_edges([plain_edges, flawed_edges], [1 - share, share])


def mixed_edges(parts: Sequence[Edges], shares: Sequence[float]) -> Edges:
    probabilities, means, deviations = map(torch.stack, zip(*(vars(part).values() for part in parts), strict=True))
    weighted = probabilities * probabilities.new_tensor(shares)[:, None, None]
    given_edge = torch.nn.functional.normalize(weighted + 1e-200, p=1, dim=0, eps=0)
    mean = (given_edge * means).sum(0)
    variance = (given_edge * (deviations.square() + (means - mean).square())).sum(0)
    return Edges(weighted.sum(0).clamp(max=1), mean, variance.sqrt())
