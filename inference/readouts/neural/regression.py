"""The small regressions and averages that the neural readouts share."""

import torch
from torch import Tensor

from biols.inference.algebra import eye


def with_ones(rows: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 1), value=1.0)


def least_squares(inputs: Tensor, outputs: Tensor, ridge: float = 1e-6) -> Tensor:
    """The matrix for `affine`, with a ridge on the slopes relative to the inputs' mean square."""
    design = with_ones(inputs).double()
    penalties = with_ones(design.square().sum(0).mean().expand(inputs.shape[1]) * ridge)
    penalties[-1] = 0
    return ridge_regression(design, outputs.double(), penalties).to(outputs)


def ridge_regression(design: Tensor, outputs: Tensor, penalties: Tensor) -> Tensor:
    """`(..., m, o)` slopes. `penalties`, one or `(..., m)`, join as rows, and so give the full rank that CUDA needs."""
    size = design.shape[-1]
    prior = (eye(size, design) * torch.atleast_1d(penalties).sqrt()[..., None, :]).expand(*design.shape[:-2], -1, -1)
    wanted = torch.nn.functional.pad(outputs, (0, 0, 0, size))
    return torch.linalg.lstsq(torch.cat([design, prior], dim=-2), wanted, driver="gels").solution


def cross_validated(design: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Slopes, and the share of `wanted` that they miss in new rows, at the ridge that cross-validation prefers."""
    squares, directions = torch.linalg.eigh((design.T @ design).double())
    along = (wanted @ design).double() @ directions
    ridges = squares.mean() * torch.logspace(-4, 2, 13, dtype=torch.float32).to(squares)[:, None]
    slopes = (along / (squares + ridges)) @ directions.T
    freedom = (1 - (squares / (squares + ridges)).sum(1) / len(design)).clamp(min=0.05)
    missed = (slopes.to(design) @ design.T - wanted).square().sum(1) / wanted.square().sum().clamp(min=1e-12)
    unexplained, best = (missed / freedom.square()).min(0)
    return slopes[best].to(design), unexplained.to(design).clamp(1e-4, 1)


def mean_where(terms: Tensor, chosen: Tensor) -> Tensor:
    """Of each column's `chosen` cells; zero where it has none."""
    return terms.where(chosen, 0.0).sum(0) / chosen.sum(0).clamp(min=1)
