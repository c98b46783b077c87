"""Taking the effects of the covariates that the user names out of the readout."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.algebra import eye
from biols.interventions import Interventions

PROBES = 64
"""Columns on which stray rows and the size of the effects are judged."""
FAR = 9.0
"""A row is stray if its squared distance from the fit is this many times the usual one."""
REWEIGHTINGS, FEWEST_ALIKE = 4, 12
NUMBERS_AT_ONCE = 2**21


def adjusted(x: Tensor, covariates: Tensor, values: Tensor, targets: Tensor) -> Tensor:
    """For the report, which has values with NaN on the CPU."""
    return without_effects(x, covariates, Interventions.of(values.numpy(), targets.numpy()).map(torch.from_numpy))


def without_effects(x: Tensor, covariates: Tensor, done: Interventions[Tensor]) -> Tensor:
    """The finite readout `x`, less the fitted effects of `(n, q)` covariates, which are 0 on average.

    They are regressed together with the set values and the targets, so only what varies apart from a treatment tells
    their size. A Gaussian prior, whose variance is learned, leaves alone what the rows cannot tell.

    A covariate that acts through a variable stops where that is set, so each set of targets then gets a regression of
    its own. Pictures keep their dtype, and so are rounded and clipped if it is an integer one.
    """
    if not covariates.numel():
        return x
    flat, covariates = x.flatten(1), covariates.double()
    set_values = done.in_units(done.value.where(done.known, torch.nan).nanmedian(0).values.nan_to_num()).value
    treatments = torch.cat([torch.ones_like(covariates[:, :1]), _unit(set_values), done.targets.double()], dim=1)
    probes = _probes(flat)
    is_sound = _sound_rows(probes, covariates, treatments)
    if not is_sound.any():
        return x
    covariates = covariates - covariates[is_sound].mean(0)
    covariates = covariates / _sizes(covariates[is_sound])
    effects = []
    for rows in [torch.arange(len(x), device=x.device), *_alike_rows(done.targets, is_sound)]:
        fitted = rows[is_sound[rows]]
        estimator = _estimator(probes[fitted], covariates[fitted], treatments[fitted])
        effects.append(_Effects(rows, fitted, covariates[rows], estimator))
        effects[-1].remove_(probes)

    result = torch.empty_like(flat, dtype=torch.float64 if x.dim() == 2 else x.dtype)
    width = max(NUMBERS_AT_ONCE // len(x), 1)
    for part, into in zip(flat.split(width, dim=1), result.split(width, dim=1), strict=True):
        part = part.to(torch.float64, copy=True)
        for effect in effects:
            effect.remove_(part)
        if not into.is_floating_point():
            part = part.round_().clamp_(torch.iinfo(into.dtype).min, torch.iinfo(into.dtype).max)
        into.copy_(part)
    return result.view(x.shape)


class _Effects(NamedTuple):
    rows: Tensor
    fitted: Tensor
    covariates: Tensor
    estimator: Tensor

    def remove_(self, columns: Tensor) -> None:
        sound = columns[self.fitted]
        # Centring keeps a constant column exactly constant.
        columns[self.rows] -= self.covariates @ (self.estimator @ (sound - sound[0]))


def _alike_rows(targets: Tensor, is_sound: Tensor) -> list[Tensor]:
    """The rows of each set of targets that has enough of them."""
    group = targets.to(torch.uint8).unique(dim=0, return_inverse=True)[1]
    groups = group.argsort(stable=True).split(group.bincount().tolist())
    return [rows for rows in groups if len(rows) < len(group) and is_sound[rows].sum() >= FEWEST_ALIKE]


def _sizes(columns: Tensor) -> Tensor:
    size = columns.square().mean(0).sqrt()
    return size.where(size > 1e-12, torch.inf)


def _unit(centred: Tensor) -> Tensor:
    """Over each column's median size where it is not 0, which a few strays do not move."""
    size = centred.abs().where(centred != 0, torch.nan).nanmedian(0).values
    return centred / size.nan_to_num(1.0)


def _probes(x: Tensor) -> Tensor:
    """A few sums of neighbouring columns in standard units, in which a stray cell shows wherever it is."""
    sums = []
    for block in x.tensor_split(min(PROBES, x.shape[1], max(len(x) // 8, 1)), dim=1):
        total = x.new_zeros(len(x), dtype=torch.float64)
        for part in block.split(max(NUMBERS_AT_ONCE // len(x), 1), dim=1):
            sample = evenly(part, 64).double() if x.shape[1] > 16 * PROBES else part.double()
            centre = sample.median(0).values
            size = (sample - centre).abs().where(sample != centre, torch.nan).nanmedian(0).values
            total += (part.double() - centre) @ (1 / size).nan_to_num(0.0)
        sums.append(total)
    return torch.stack(sums, dim=1)


def _sound_rows(probes: Tensor, covariates: Tensor, treatments: Tensor) -> Tensor:
    """By reweighted least squares. A far row keeps a little weight, so a rare level with a large effect comes back."""
    design = torch.cat([treatments, _unit(covariates - covariates.median(0).values)], dim=1)
    distance = torch.cat([_unit(probes - probes.median(0).values), design], dim=1).square().sum(1)
    for _ in range(REWEIGHTINGS):
        scale = (FAR * distance.median() / distance).nan_to_num(1.0).clamp(1e-12, 1)[:, None]
        residuals = probes - design @ (_pseudoinverse(design * scale) @ (probes * scale))
        scatter = (residuals * scale).T @ (residuals * scale)
        distance = ((residuals @ torch.linalg.pinv(scatter, rtol=1e-10, hermitian=True)) * residuals).sum(1)
    # A row that a coefficient serves alone fits exactly, however wrong it is.
    leverage = (design * scale * _pseudoinverse(design * scale).T).sum(1)
    return (distance <= FAR * distance.median()) & (leverage < 1 - 1e-4)


def _pseudoinverse(design: Tensor) -> Tensor:
    lengths = design.norm(dim=0).clamp(min=1e-100)
    unit = design / lengths
    return torch.linalg.pinv(unit.T @ unit, rtol=1e-10, hermitian=True) @ unit.T / lengths[:, None]


def _estimator(probes: Tensor, covariates: Tensor, treatments: Tensor) -> Tensor:
    """`(q, n)`: times any column, the posterior mean of its effects.

    With `s` the eigenvalues of what the treatments leave of the covariates, and `k` probes, the ridge `r` maximises
    `-k sum(log(1 + s / r)) - rows * logdet(the probes' scatter that the ridge regression leaves)`.
    """
    covariates, probes = (part - treatments @ (_pseudoinverse(treatments) @ part) for part in (covariates, probes))
    sizes, directions = torch.linalg.eigh(covariates.T @ covariates)
    is_apart = sizes > 1e-9 * len(covariates)
    sizes, directions = sizes[is_apart], directions[:, is_apart]
    variances, mixes = torch.linalg.eigh(probes.T @ probes)
    varies = variances > 1e-12 * variances[-1]
    cross = directions.T @ covariates.T @ probes @ (mixes[:, varies] / variances[varies].sqrt())
    ridges = torch.logspace(-4, 12, 65, dtype=torch.float64, device=probes.device)[:, None]
    left = eye(cross.shape[1], cross) - cross.T @ (cross / (sizes + ridges)[..., None])
    rows = len(probes) - torch.linalg.matrix_rank(treatments.T @ treatments, rtol=1e-10, hermitian=True)
    cost = cross.shape[1] * (sizes / ridges).log1p().sum(1) + rows * torch.linalg.slogdet(left).logabsdet
    return (directions / (sizes + ridges[cost.argmin()])) @ (covariates @ directions).T
