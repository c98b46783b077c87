"""What rows with drawn cells are worth, as a share of measured ones."""

import torch
from torch import Tensor

from biols.inference.algebra import totals


def row_weights(lost: Tensor, counts: Tensor, experiment: Tensor) -> Tensor:
    """`(n,)` weights from `(n, d)` shares of information that were `lost`, in the cells under the mask `counts`.

    A row's weight is its experiment's. One that followed its own gaps would select on the outcome, as dropping
    censored rows does, and fake edges. Together the rows are worth no more than the two worst measured variables are.
    """
    lost = lost * counts
    by_row = lost.sum(1) / counts.sum(1).clamp(min=1)
    weights = _worth((1 - _shrunk_means(by_row, experiment)).clamp(0, 1).square())
    by_variable = 1 - (lost.sum(0) / counts.sum(0).clamp(min=1)).clamp(max=1)
    worst = _worth(by_variable.sort().values[:2].prod())
    return (weights * (worst / weights.mean().clamp(min=1e-12)).clamp(max=1)).clamp(min=1 / len(lost))


def _worth(observed: Tensor) -> Tensor:
    """An edge needs both of its ends, and has the share `observed` of its information.

    Its estimate then has `1 / observed` times the variance, and a single draw of the gaps adds `1 - observed` to that
    (Wang and Robins 1998).
    """
    return observed / (1 + observed * (1 - observed))


def _shrunk_means(terms: Tensor, experiment: Tensor) -> Tensor:
    """Each row's experiment's mean, drawn to the overall mean as far as chance explains their differences."""
    distinct, group = experiment.unique(return_inverse=True)
    n, groups, centred = len(terms), len(distinct), terms - terms.mean()
    sizes = totals(torch.ones_like(terms), group, groups)
    means = totals(centred, group, groups) / sizes
    if not 1 < groups < n:
        return terms.mean().expand(n)
    within = (centred - means[group]).square().sum() / (n - groups)
    between = ((sizes @ means.square() - (groups - 1) * within) / (n - sizes.square().sum() / n)).clamp(min=0)
    return terms.mean() + (means * between / (between + within / sizes).clamp(min=1e-300))[group]
