"""Climbing a function within a box, in a fixed number of batched calls."""

from collections.abc import Callable

import torch
from torch import Tensor

from biols.inference.algebra import eye

NUDGE = 1e-3


def ascend(function: Callable[[Tensor], Tensor], point: Tensor, low: Tensor, high: Tensor, steps: int) -> Tensor:
    """Projected BFGS on a `function` from `(c, n)` points to `(c,)` values.

    Each line search is one batch of step lengths. The optimisers of torch and scipy instead ask the host after every
    trial whether to go on.
    """
    identity = eye(len(point), point)
    lengths = torch.cat([point.new_zeros(1), 2.0 ** torch.arange(-6, 5, device=point.device)])[:, None]
    point = point.clamp(low, high)
    for step in range(steps):
        slope = _slope(function, point, low, high)
        is_free = ~(((point <= low) & (slope < 0)) | ((point >= high) & (slope > 0)))
        if step == 0:
            curvature = identity * 0.125 / (slope * is_free).abs().max().clamp(min=1e-100)  # the Hessian's inverse
            move, last_slope = torch.zeros_like(point), slope
        else:
            change = (last_slope - slope) * is_free
            bend = move @ change
            keep = identity - move.outer(change) / bend
            updated = keep @ curvature @ keep.T + move.outer(move) / bend
            curvature = torch.where(bend > 1e-100, updated, curvature * torch.where(move.any(), 1.0, 0.01))
        trials = (point + lengths * (curvature @ (slope * is_free)) * is_free).clamp(low, high)
        reached = trials[function(trials).argmax(0, keepdim=True)][0]
        point, move, last_slope = reached, reached - point, slope
    return point


def _slope(function: Callable[[Tensor], Tensor], point: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The gradient, by finite differences if the function has none; zero along a direction that is ruled out."""
    with torch.enable_grad():
        leaf = point.clone().requires_grad_()
        value = function(leaf[None])[0]
        slope = torch.autograd.grad(value, leaf, allow_unused=True)[0] if value.requires_grad else None
    if slope is None:
        nudges = torch.full_like(point, NUDGE).diag()
        up, down = (point + nudges).minimum(high), (point - nudges).maximum(low)
        above, below = function(torch.cat([up, down])).view(2, -1)
        slope = (above - below) / (up - down).diag()
    return slope.nan_to_num(0.0, 0.0, 0.0)
