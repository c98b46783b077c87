"""The causal order that a readout's error is weighed around. A wrong one would pass for a large error."""

import torch
from torch import Tensor

from biols.inference.readouts.neural.dense_scm import causal_order
from biols.interventions import Interventions

DECISIVE = 25.0
"""Five standard errors, squared."""
OVERRULING = 1e6
MOST_SWEEPS = 3


def best_order(scatter: Tensor, z: Tensor, done: Interventions[Tensor]) -> Tensor:
    """The greedy order, with each variable in turn moved to where the dense SCM fits best.

    Set values are randomised, so a reading's errors hardly touch which variables follow them, while they can overturn
    partial correlations. Where the set values are decisive, they overrule.
    """
    follows = _follows(z, done)
    precedes, rows = (follows - follows.T > DECISIVE) * OVERRULING, scatter[:, -1, -1]
    order = causal_order(scatter).tolist()
    for _ in range(MOST_SWEEPS):
        before = order
        for moved in before:
            others = [variable for variable in order if variable != moved]
            first, last = (_log_residuals(scatter, each) for each in ([moved, *others], [*others, moved]))
            gained = rows[others] * (first.diagonal()[1:] - last.diagonal()[:-1]) / 2
            passing = gained + precedes[others, moved] - precedes[moved, others]
            levels = torch.nn.functional.pad(passing.cumsum(0), (1, 0)) - rows[moved] * last[-1] / 2
            if float(levels.max() - levels[order.index(moved)]) > 1:
                place = int(levels.argmax())
                order = [*others[:place], moved, *others[place:]]
        if order == before:
            break
    return torch.tensor(order, device=scatter.device)


def _log_residuals(scatter: Tensor, order: list[int]) -> Tensor:
    """`[place, count]`: of the variable in each place, given the first `count`. It holds up to its own place."""
    d = len(order)
    factor = torch.linalg.cholesky(scatter[order][:, [d, *order]][:, :, [d, *order]])
    own = factor[:, 1:, 1:].diagonal(dim1=0, dim2=1).T
    return own.square().flip(1).cumsum(1).flip(1).clamp(min=1e-300).log()


def _follows(z: Tensor, done: Interventions[Tensor]) -> Tensor:
    """`[source, target]`: twice the log likelihood ratio for a variable left alone following another's set values."""
    is_set, is_free, values = done.known.double(), done.free.double(), done.in_units(done.mean()).value
    rows, free = is_set.T @ is_free, z * is_free
    means, value_means = is_set.T @ free / rows.clamp(min=1), values.T @ is_free / rows.clamp(min=1)
    squares = is_set.T @ free.square() - rows * means.square()
    value_squares = values.square().T @ is_free - rows * value_means.square()
    explained = (values.T @ free - rows * means * value_means).square() / (squares * value_squares).clamp(min=1e-12)
    return -(rows - 2).clamp(min=0) * (1 - explained.clamp(max=0.999)).log()
