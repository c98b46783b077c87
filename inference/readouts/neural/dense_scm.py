"""The prior that the decoder is trained under: an SCM with every edge that its order allows.

A sparse graph would bend the decoder towards itself, and then be confirmed by the latents read through it.
"""

import torch
from torch import Tensor

from biols.inference.algebra import eye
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


def improve_order(scatter: Tensor, order: list[int]) -> list[int]:
    """Move each variable in turn to where the likelihood, `-sum_j n_j log(residual variance_j) / 2`, is greatest."""
    d, rows = len(order), scatter[:, -1, -1]
    place = torch.arange(d - 1, device=scatter.device)
    for moved in list(order):
        rest = [other for other in order if other != moved]
        columns = [d, *rest, moved]
        factor = torch.linalg.cholesky(scatter[:, columns][:, :, columns])
        # unexplained[j, m]: what the first m columns leave of `moved`, over the rows where j is free.
        unexplained = factor[:, -1].square().flip(1).cumsum(1).flip(1)
        gain_as_parent = -rows[rest] * (unexplained[rest, place + 2] / unexplained[rest, place + 1]).log()
        gain_of_followers = torch.nn.functional.pad(gain_as_parent.flip(0).cumsum(0).flip(0), (0, 1))
        rest.insert(int((gain_of_followers - rows[moved] * unexplained[moved, 1:].log()).argmax()), moved)
        order = rest
    return order


def fit_mechanisms(scatter: Tensor, order: list[int]) -> Mechanisms:
    """Regress each variable on all those before it; float32."""
    d = len(order)
    columns, place = [d, *order], torch.arange(d, device=scatter.device)
    factor = torch.linalg.cholesky(scatter[order][:, columns][:, :, columns])
    pivot = factor[place, place + 1, place + 1]
    # Row m of a Cholesky factor's inverse is column m's residual on those before it, divided by the pivot.
    own = eye(d + 1, factor)[1:, :, None]
    slopes = own[..., 0] - pivot[:, None] * torch.linalg.solve_triangular(factor.mT, own, upper=True)[..., 0]
    back = torch.tensor(order, device=scatter.device).argsort()
    # A variable with fewer rows than predecessors fits exactly, so one row of unit noise is added.
    freedom = (scatter[order, -1, -1] - place).clamp(min=1)
    noise = ((pivot.square() + 1) / freedom).sqrt()
    weights = slopes[:, 1:].tril(-1)[back][:, back].T
    return Mechanisms(weights.float().contiguous(), slopes[back, 0].float(), noise[back].float())
