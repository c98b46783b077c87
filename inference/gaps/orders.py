"""A complete acyclic graph: each variable is regressed on all those before it, in the likeliest order.

Any sparser graph would be confirmed by the cells that were drawn from it. Each variable has its own scatter matrix,
of the rows where it was left alone, which is kept swept on its predecessors (Goodnight 1979).
"""

import torch
from torch import Tensor

from biols.inference.algebra import eye


def predecessors(order: list[int], device: torch.device) -> Tensor:
    """`[child, parent]` booleans."""
    place = torch.tensor(order, device=device).argsort()
    return place < place[:, None]


def swept(scatters: Tensor, parents: Tensor) -> Tensor:
    """In column `j` of each result are the weights of its `parents` on `j`, and at `[j, j]` what they leave of it."""
    among = parents[..., None] & parents[..., None, :]
    inverse = torch.linalg.inv(scatters.where(among, eye(parents.shape[-1], scatters))) * among
    weights = inverse @ scatters
    outside = ~parents[..., None] & ~parents[..., None, :]
    across = weights * ~parents[..., None, :]
    return (scatters - scatters @ weights) * outside + across + across.mT - inverse


def improved_order(scatters: Tensor, rows: Tensor, order: list[int]) -> list[int]:
    """Move each variable in turn to where the likelihood, `-sum_j rows_j log(leftover_j) / 2`, is greatest."""
    tables = swept(scatters, predecessors(order, rows.device))
    for moved in list(order):
        rest, before = [other for other in order if other != moved], order.index(moved)
        leftover = tables[rest, rest, rest]
        toggled = leftover - tables[rest, rest, moved].square() / tables[rest, moved, moved]
        gain_as_parent = rows[rest] * (toggled / leftover).log().abs()
        gain_of_followers = torch.nn.functional.pad(gain_as_parent.flip(0).cumsum(0).flip(0), (0, 1))
        last_row = torch.linalg.cholesky(scatters[moved][[*rest, moved]][:, [*rest, moved]])[-1]
        own_leftover = last_row.square().flip(0).cumsum(0).flip(0)
        after = int((gain_of_followers - rows[moved] * own_leftover.log()).argmax())
        order, passed = [*rest[:after], moved, *rest[after:]], rest[min(before, after) : max(before, after)]
        if passed:
            tables[passed] = _toggled(tables[passed], moved)
            tables[moved] = swept(scatters[moved], predecessors(order, rows.device)[moved])
    return order


def _toggled(tables: Tensor, parent: int) -> Tensor:
    """Sweep a parent in, or out again."""
    column, pivot = tables[:, parent], tables[:, parent, parent, None]
    result = tables - column[:, :, None] * (column / pivot)[:, None]
    result[:, parent] = result[:, :, parent] = column / pivot.abs()
    result[:, parent, parent] = -1 / pivot[:, 0]
    return result
