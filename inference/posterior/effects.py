"""What a posterior's draws say of direct and total effects."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.posterior.parts import Draws

CURVE_POINTS = 41


class BentCurve(NamedTuple):
    probability: float
    source: Tensor
    """`(m,)` values, across those seen."""
    effects: Tensor
    """`(p, m)`: the direct effect there, around its mean, in each draw that bends the edge."""


def has_edge(draws: Draws) -> Tensor:
    """`(p, d, d)` booleans. A U-shaped edge may have no slope overall."""
    edges = draws.weights != 0
    if draws.flaws is not None:
        edges[:, draws.flaws.bent[:, 0], draws.flaws.bent[:, 1]] |= draws.flaws.bends.any(2)
    return edges


def total_effects(weights: Tensor) -> Tensor:
    """How far each target moves per unit that the source is held higher, over all paths; 1 on the diagonal.

    Holding the source cuts the loops through it, which divides `(I - W)^-1` by its diagonal.
    """
    total = torch.linalg.inv_ex(eye(weights.shape[-1], weights) - weights).inverse
    return total / total.diagonal(dim1=-2, dim2=-1)[..., None]


def bent_curves(draws: Draws, least: float) -> dict[tuple[int, int], BentCurve]:
    """By source and target, for the edges that are bent with at least this probability."""
    flaws = draws.flaws
    if flaws is None:
        return {}
    curves, is_bent = flaws.curves, flaws.bends.any(2)
    steps = torch.linspace(0, 1, CURVE_POINTS, dtype=flaws.knots.dtype, device=flaws.knots.device)
    z = torch.lerp(curves.knots[:, 0], curves.knots[:, -1], steps[:, None])
    slopes = draws.weights[:, flaws.bent[:, 0], flaws.bent[:, 1]]
    effects = torch.einsum("nms,pms->pnm", curves.at(z), flaws.bends) + slopes[:, None] * z
    effects -= effects.mean(1, keepdim=True)
    return {
        (source, target): BentCurve(chance, z[:, edge], effects[is_bent[:, edge], :, edge])
        for edge, ((source, target), chance) in enumerate(
            zip(flaws.bent.tolist(), is_bent.double().mean(0).tolist(), strict=True)
        )
        if chance >= least
    }
