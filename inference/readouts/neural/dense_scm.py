"""The prior that the decoder is trained under: an SCM with every edge that its order allows.

A sparse graph would bend the decoder towards itself, and then be confirmed by the latents read through it.
"""

import torch
from torch import Tensor

from biols.inference.algebra import count_up, eye
from biols.inference.mechanisms.linear import Mechanisms

RIDGE = 1e-2
"""In rows whose latents are of size one. It keeps the fit defined for a variable that is hardly ever left alone."""


def scatters(z: Tensor, weights: Tensor) -> Tensor:
    """`(d, d + 1, d + 1)` float64: for each column of `weights`, the weighted products of `[z, 1]`."""
    design = torch.nn.functional.pad(z, (0, 1), value=1.0).double()
    products = []
    for column in weights.T:
        chosen = column.nonzero()[:, 0]
        rows = design[chosen]
        products.append((rows * column[chosen, None]).T @ rows)
    return torch.stack(products)


def free_scatters(z: Tensor, is_free: Tensor) -> Tensor:
    """Each variable's scatter over the rows where it was left alone, made safe to factor."""
    scatter = scatters(z, is_free)
    diagonal = scatter.diagonal(dim1=1, dim2=2)
    diagonal += RIDGE + 1e-12 * diagonal
    return scatter


def causal_order(scatter: Tensor) -> Tensor:
    """`(d,)` variables, first cause first, found by taking off the likeliest sink again and again.

    Over the `n_j` rows where `j` is free, `i` adds `-n_j log(1 - r^2) / 2` to its likelihood, with `r` their partial
    correlation given all that remain. Setting a child cuts it from its parent, so the parent adds more than it gains.
    A sink is a variable that adds no more to any other than that one adds to it.
    """
    d, rows = len(scatter), scatter[:, -1:, -1]
    precision, own = torch.linalg.inv(scatter)[:, :d, :d].contiguous(), count_up(d, scatter.device)
    remains, sinks = torch.ones_like(own, dtype=torch.bool), []
    for _ in range(d):
        diagonal = precision.diagonal(dim1=1, dim2=2)
        explained = precision[own, own].square() / (diagonal * diagonal.diagonal()[:, None])
        gains = (-rows * (1 - explained).clamp(min=1e-12).log()).where(remains & remains[:, None], 0.0)
        sink = (gains.T - gains).clamp(min=0).sum(1).where(remains, torch.inf).argmin(0, keepdim=True)
        column = precision.index_select(2, sink)
        precision.baddbmm_(column / column.index_select(1, sink), column.mT, alpha=-1)  # the sink is integrated out
        remains[sink] = False
        sinks.append(sink)
    return torch.cat(sinks[::-1])


def fit_mechanisms(scatter: Tensor, order: Tensor | None = None, prior_variance: float = 1.0) -> Mechanisms:
    """Regress each variable on all those before it, by default in the `causal_order`; float32."""
    d, order = len(scatter), causal_order(scatter) if order is None else order
    columns, place = torch.nn.functional.pad(order, (1, 0), value=d), count_up(d, scatter.device)
    factor = torch.linalg.cholesky(scatter[order][:, columns][:, :, columns])
    pivot = factor[place, place + 1, place + 1]
    # Row m of a Cholesky factor's inverse is column m's residual on those before it, divided by the pivot.
    own = eye(d + 1, factor)[1:, :, None]
    slopes = own[..., 0] - pivot[:, None] * torch.linalg.solve_triangular(factor.mT, own, upper=True)[..., 0]
    back = order.argsort()
    # A variable with fewer rows than predecessors fits exactly, so one row with the `prior_variance` is added.
    freedom = (scatter[order, -1, -1] - place).clamp(min=1)
    noise = ((pivot.square() + prior_variance) / freedom).sqrt()
    weights = slopes[:, 1:].tril(-1)[back][:, back].T
    return Mechanisms(weights.float().contiguous(), slopes[back, 0].float(), noise[back].float())
