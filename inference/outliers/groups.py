"""Robust summaries of each experiment's rows."""

import torch
from torch import Tensor

from biols.inference.algebra import totals

FEWEST_ROWS = 5


def group_medians(terms: Tensor, group: Tensor) -> Tensor:
    """For `(n, m)` terms, the median of each row's group without its NaNs; NaN where that leaves too few."""
    groups = int(group.max()) + 1
    ascending, rows = terms.T.contiguous().sort(1)  # NaN comes last
    by_group = ascending.gather(1, group[rows].argsort(dim=1, stable=True)).T
    sizes, counts = totals(torch.ones_like(group), group, groups), totals((~terms.isnan()).long(), group, groups)
    middle = ((sizes.cumsum(0) - sizes)[:, None] + counts // 2).clamp(max=len(terms) - 1)
    return by_group.gather(0, middle).where(counts >= FEWEST_ROWS, torch.nan)[group]
