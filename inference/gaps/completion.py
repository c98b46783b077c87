"""Stochastic EM (Celeux and Diebolt 1985): draw the gaps under a model, fit the model to the result, and repeat."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.gaps.cells import FARTHEST, Cells, standard_units
from biols.inference.gaps.departures import Groups
from biols.inference.gaps.direct import DirectModel
from biols.inference.gaps.factors import FactorModel
from biols.inference.gaps.precisions import row_slices
from biols.inference.gaps.weights import row_weights
from biols.inference.outliers.screening import screen
from biols.inference.randomness import Randomness
from biols.interventions import Interventions

DIRECT_STEPS, FACTOR_STEPS = (4, 8, 12), (4, 4, 4)
"""Before each run of steps, stray rows, detection limits and the model's structure are judged anew."""
MOST_STEPS = 64
FITTED_ROWS, FITTED_NUMBERS, FITTED_PRODUCTS = 2**14, 2**21, 2**32
"""A factor model is fitted to no more than these, but to 16 rows a variable at least."""


class Completed(NamedTuple):
    x: Tensor
    """`(n, D)` float64, finite. Measured cells are as they were."""
    weights: Tensor
    """`(n,)`, at most 1: what each row is worth."""


class _Plan(NamedTuple):
    done: Interventions[Tensor]
    experiment: Tensor


def complete(
    x: Tensor, values: Tensor, targets: Tensor, experiment: Tensor, *, columns: list[int] | None, seed: int
) -> Completed:
    """For the report, which has values with NaN on the CPU."""
    done = Interventions.of(values.numpy(), targets.numpy()).map(torch.from_numpy)
    return completed(x, done, experiment, columns=columns, seed=seed)


def completed(
    x: Tensor, done: Interventions[Tensor], experiment: Tensor, *, columns: list[int] | None, seed: int
) -> Completed:
    """Draw the gaps of `(n, D)` rows from their conditional distribution.

    `experiment` numbers the rows' experiments. `columns` are the variables' own, if they are observed directly.
    A column without two distinct measured values comes back constant.
    """
    x, random = x.to(torch.float64, copy=True), Randomness(seed, x.device)
    plan = _Plan(done, experiment.long())
    if columns is None:
        return Completed(x, _complete_readout(x, plan, random))
    z = x[:, columns]
    weights = _complete_variables(z, plan, random)
    x[:, columns] = z
    _complete_readout(x, plan, random)  # the other columns say nothing more about the variables
    return Completed(x, weights)


def _complete_variables(z: Tensor, plan: _Plan, random: Randomness) -> Tensor:
    """In place. Returns the weights."""
    centre, spread, varies = _units(z, z)
    if z.isfinite().all():
        return torch.ones_like(z[:, 0])
    cells, done = Cells.of(z[:, varies], centre, spread), plan.done[:, varies].in_units(centre, spread)
    groups = Groups.of(*plan, torch.arange(len(z), device=z.device))
    model = DirectModel(cells, replace(done, value=done.value.clamp(-FARTHEST, FARTHEST)), groups, random)
    _iterate(model, plan, DIRECT_STEPS)
    _write(z, varies, cells, centre, spread)
    return row_weights(model.lost, ~done.known, plan.experiment)


def _complete_readout(x: Tensor, plan: _Plan, random: Randomness) -> Tensor:
    """In place. Returns the weights."""
    (n, size), d = x.shape, plan.done.value.shape[1]
    most = min(FITTED_ROWS, FITTED_NUMBERS // size, FITTED_PRODUCTS // (size * d * d))
    fitted = evenly(torch.arange(n, device=x.device), max(most, 16 * d))
    centre, spread, varies = _units(x, x[fitted])
    if x.sum().isfinite():
        return torch.ones_like(x[:, 0])
    groups, sample = Groups.of(*plan, fitted), Cells.of(x[fitted][:, varies], centre, spread)
    model = FactorModel(sample, plan.done[fitted], groups.take(fitted), random)
    sample_plan = _Plan(plan.done[fitted], plan.experiment[fitted])
    _iterate(model, sample_plan, FACTOR_STEPS)
    while model.steps < MOST_STEPS and not model.has_settled():
        _iterate(model, sample_plan, (model.steps // 2,))

    lost = []
    for rows in row_slices(n, model.sensors.loadings):
        cells = sample.part(rows) if len(fitted) == n else Cells.of(x[rows, varies], centre, spread, sample.limits)
        if len(fitted) < n:
            model.redraw(cells, groups.take(rows), afresh=True)
        lost.append(model.lost(cells.is_gap, groups.group[rows]))
        _write(x[rows], varies, cells, centre, spread)
    shares = torch.cat(lost)
    return row_weights(shares, torch.ones_like(shares, dtype=torch.bool), plan.experiment)


def _iterate(model: DirectModel | FactorModel, plan: _Plan, runs: tuple[int, ...]) -> None:
    for steps in runs:
        _, misfit, is_far = screen(model.cells.table, *plan)
        is_sound = (misfit < 0.5) & ~is_far
        model.cells.find_limits(is_sound)
        model.cells.find_limits(model.restart(is_sound))
        for _ in range(steps):
            model.step()


def _units(x: Tensor, sample: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The centres, spreads and indices of the columns that vary in `sample`. The others' gaps are filled, in place."""
    centre, spread = standard_units(sample)
    if (is_still := spread == 0).any():
        still = x[:, is_still]
        x[:, is_still] = still.where(still.isfinite(), standard_units(still)[0])
    return centre[~is_still], spread[~is_still], (~is_still).nonzero()[:, 0]


def _write(x: Tensor, varies: Tensor, cells: Cells, centre: Tensor, spread: Tensor) -> None:
    rows, columns = cells.is_gap.nonzero().T
    x[rows, varies[columns]] = centre[columns] + spread[columns] * cells.table[rows, columns]
