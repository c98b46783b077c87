"""Columns that change between experiments and hardly within them, such as a barcode or a bath's temperature.

A column that reads a variable varies from row to row, as that variable does. One that does not holds only its
experiments' offsets, which would otherwise pass for the variables that those experiments set.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from biols.dataset import evenly
from biols.interventions import Interventions

STEADY = 0.05
"""The most of its variance that such a column has from one row to the next; other columns have ten times its share."""
SAMPLE_NUMBERS, FEWEST_PAIRS = 2**17, 8


def steady_columns(x: Tensor, done: Interventions[Tensor], experiment: Tensor) -> Tensor:
    """The indices of such columns of `x`, `(n, D)`."""
    pairs = (experiment[1:] == experiment[:-1]).nonzero()[:, 0]
    pairs = evenly(pairs, max(64, SAMPLE_NUMBERS // x.shape[1]))
    if len(pairs) < FEWEST_PAIRS:
        return pairs[:0]
    levels = x[pairs].double()
    steps = x[pairs + 1] - levels
    share = steps.square().mean(0) / (2 * levels.var(0))
    is_steady = (share < STEADY) & (10 * share < share.nanmedian()) & (levels.amax(0) > levels.amin(0))
    columns = is_steady.nonzero()[:, 0]
    if not len(columns) or x.shape[1] - len(columns) < done.value.shape[1]:
        return columns[:0]

    first, second = done[pairs], done[pairs + 1]
    others = torch.cat([steps[:, ~is_steady], (second.value - first.value) * (first.known & second.known)], dim=1)
    kinship = (normalize(others, dim=0).T @ normalize(steps[:, columns], dim=0)).abs().amax(0)
    is_related = kinship.clamp(max=1 - 1e-12).atanh() * math.sqrt(len(pairs) / 1.5) > 5
    # A variable's only sensor is steady too, if the variable was held far from where it rests.
    is_set, centred = first.targets.double(), normalize(levels[:, columns] - levels[:, columns].mean(0), dim=0)
    probes = (is_set - is_set.mean(0), first.in_units(first.mean()).value)
    follows_one = (normalize(torch.stack(probes), dim=1).mT @ centred).square().sum(0).amax(0) > 1 - 2 * STEADY
    return columns[~(is_related | follows_one) | (steps[:, columns] == 0).double().mean(0).gt(1 - STEADY)]
