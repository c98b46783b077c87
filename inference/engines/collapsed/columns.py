"""A Gibbs move on single columns of each chain's unmixing matrix.

With `z = u B` for whitened features `u`, the density of the rows is that of `z` times `|det B|^n`. Given the
mechanisms, a column `b` of `B` therefore has the density `|a.b|^n exp(-b.Q.b / 2 + h.b)`, where `a` is orthogonal to
the other columns. Features that no variable accounts for count as further columns, with white noise for latents.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import cholesky, eye, indices_by_row
from biols.inference.data.identification import regularise_
from biols.inference.engines.collapsed.shears import SetRows
from biols.inference.randomness import Randomness

OVER_RELAXATION = 0.7
"""A draw lands this far beyond the mean, in units of the old column's distance from it, and has less noise to make up.
This over-relaxation (Adler 1981) keeps the density, and lets columns that hold each other in place travel."""


class Columns(NamedTuple):
    """The columns to redraw."""

    due: list[int]
    touched: tuple[Tensor, ...]
    """For each, the variables whose residuals it enters in any chain: its own and its children's."""
    visible: Tensor
    """The indices of all the columns that are in use, with those that are due last."""


def plan_columns(parents: Tensor, is_visible: Tensor, is_due: Tensor) -> Columns | None:
    """The host waits for this."""
    due = (is_due & is_visible).nonzero()[:, 0]
    if not len(due):
        return None
    is_touched = (parents.any(0) | eye(len(is_due), parents)).T[due]
    touched = indices_by_row(is_touched)
    return Columns(due.tolist(), touched, torch.cat([(is_visible & ~is_due).nonzero()[:, 0], due]))


def redraw_columns(
    columns: Tensor,
    plan: Columns,
    free_scatter: Tensor,
    loading: Tensor,
    labels: SetRows,
    precision: Tensor,
    rows: float,
    random: Randomness,
) -> None:
    """Changes `columns`, `(C, d, k)`. `loading[chain, child, j]` is z_j's coefficient in a standardised residual."""
    chains, _, k = columns.shape
    residuals, duals = loading @ columns, _duals(columns, plan, rows, random)
    shocks = random.normal(len(plan.due), chains, k + 1, 1)
    for turn, (column, touched, shock) in enumerate(zip(plan.due, plan.touched, shocks, strict=True)):
        share, scatter = loading[:, :, column].index_select(1, touched), free_scatter.index_select(0, touched)
        old, dual, label_scatter = columns[:, column], duals[:, turn], labels.scatter[column]
        label_precision = precision[:, column, None]
        quadratic = (label_precision * label_scatter.flatten()).addmm_(share.square(), scatter.flatten(1))
        factor = cholesky(regularise_(quadratic.view(chains, k, k)))
        slope = labels.cross[column].addmm(old, label_scatter, alpha=-1).mul_(label_precision)
        share = share[..., None]
        slope.addmm_(residuals.index_select(1, touched).mul_(share).flatten(1), scatter.flatten(0, 1), alpha=-1)
        pull, along = torch.linalg.solve_triangular(factor, torch.stack([slope, dual], -1), upper=False).split(1, -1)
        move, volume = _whitened_move(pull, along, shock, rows)
        change = torch.linalg.solve_triangular(factor.mT, move, upper=True)

        old += change[..., 0]
        residuals.index_add_(1, touched, share * change.mT)
        later = duals[:, turn + 1 :]
        later.addcmul_((later @ change).div_(volume), dual[:, None], value=-1)


def _whitened_move(pull: Tensor, along: Tensor, shock: Tensor, rows: float) -> tuple[Tensor, Tensor]:
    """A move `m`, `(C, k, 1)`, from the density `t^n N(m; pull, I)`, and its volume `t = 1 + along . m`.

    The Gaussian's own draw of `t` is pushed through the mode of `t^n N(t; draw, variance)`, which spreads it as the
    density does.
    """
    noise, volume_shock = shock[:, :-1], shock[:, -1:]
    start, variance = (along * (pull + noise)).sum(1, True).add_(1.0), along.square().sum(1, True)
    root = start.square().add_(variance, alpha=4 * rows).sqrt_()
    mode = start.lerp(root, 0.5)
    volume = mode.addcdiv(volume_shock * variance, root, value=rows**0.5).maximum(mode / 10)
    move = pull.mul(1 + OVER_RELAXATION).add_(noise, alpha=(1 - OVER_RELAXATION**2) ** 0.5)
    return move.addcmul_(along, (volume - (along * move).sum(1, True)).sub_(1.0).div_(variance)), volume


def _duals(columns: Tensor, plan: Columns, rows: float, random: Randomness) -> Tensor:
    """`(C, due, k)`: each due column's `a`, with a fresh draw of the further columns."""
    basis, triangle = torch.linalg.qr(columns.index_select(1, plan.visible).mT)
    count = len(plan.due)
    tilted = basis[..., -count:]
    if basis.shape[1] > basis.shape[2]:
        tilt = random.normal(*tilted.shape) / rows**0.5
        tilted = tilted + tilt - basis @ (basis.mT @ tilt)
    return torch.linalg.solve_triangular(triangle[:, -count:, -count:], tilted.mT, upper=True).contiguous()
