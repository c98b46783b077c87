"""Gaps in a readout, drawn under a factor model: `x = mean + u @ loadings + noise * e`.

Each experiment has its own distribution of the factors `u`, which decides a gap where the row's other cells do not.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye, totals
from biols.inference.gaps.cells import LEAST_VARIANCE, Cells
from biols.inference.gaps.components import lone_sensors, principal_factors
from biols.inference.gaps.departures import Departures, Groups, likeliest_strengths
from biols.inference.gaps.precisions import factor_precisions, row_slices
from biols.inference.gaps.truncated import draw_excess, slice_angles
from biols.inference.randomness import Randomness
from biols.interventions import Interventions

SETTLED = 1e-6
"""What may be left of the start's error. Little, since a clamp leaves a variance that is tiny too."""
SWEEPS_AFRESH = 4
"""For censored cells that have no earlier draw."""


class Sensors(NamedTuple):
    mean: Tensor
    loadings: Tensor
    noise: Tensor

    @classmethod
    def draw(cls, x: Tensor, is_missing: Tensor, u: Tensor, random: Randomness) -> "Sensors":
        """From the posterior of each column's regression on white factors.

        Missing cells only repeat the last noise, and are left out of it so that it settles sooner.
        """
        (n, k), mean = u.shape, x.mean(0)
        loadings = u.T @ x / n
        leftover = (x - mean).addmm_(u, loadings, alpha=-1).square_().masked_fill_(is_missing, 0.0).sum(0)
        freedom = ((n - is_missing.sum(0)).double() * (1 - (k + 1) / n)).clamp(min=1)
        noise = (leftover / random.gamma(freedom / 2, 0.5) + LEAST_VARIANCE).sqrt()
        error = random.normal(k + 1, len(mean)) * noise / n**0.5
        return cls(mean + error[0], loadings + error[1:], noise)


class FactorModel:
    def __init__(self, cells: Cells, done: Interventions[Tensor], groups: Groups, random: Randomness) -> None:
        self.cells, self.done, self.groups, self.random = cells, done, groups, random
        self.d = done.value.shape[1]
        self.steps = 0
        self.sizes: list[int] = []

    def restart(self, is_sound: Tensor) -> Tensor:
        """Find the factors anew: better draws show more of them, and fewer false ones."""
        x, done = self.cells.table[is_sound], self.done[is_sound]
        factors = principal_factors(x, self.d)
        if self.steps:  # until then, any column with many gaps looks unexplained
            factors = torch.cat([factors, x[:, lone_sensors(x, self.cells.is_gap[is_sound], factors, done)]], dim=1)
        self.u = factors.new_zeros(len(is_sound), factors.shape[1]).index_put_((is_sound,), factors)
        self.sizes.append(factors.shape[1])
        self.is_sound, self.is_missing = is_sound, (self.cells.is_gap & (self.cells.side == 0))[is_sound]
        self.strengths: Tensor | None = None
        return is_sound

    def step(self) -> None:
        u, k = _whitened(self.u, self.is_sound), self.u.shape[1]
        self.sensors = Sensors.draw(self.cells.table[self.is_sound], self.is_missing, u[self.is_sound], self.random)
        scatters = self.groups.scatters(u, self.is_sound)
        if self.strengths is None:
            self.strengths = likeliest_strengths(scatters, k)
        self.departures = Departures.draw(scatters, self.strengths, k, self.random)
        for rows in row_slices(len(u), self.sensors.loadings):
            self.u[rows] = self.redraw(self.cells.part(rows), self.groups.take(rows), afresh=not self.steps)
        self.steps += 1

    def has_settled(self) -> bool:
        """EM forgets its start at the rate of the information that is lost, in the experiment that loses most."""
        if self.d < self.sizes[-1] < self.sizes[-2]:
            return False
        group, count = self.groups.group, self.groups.count
        parts = row_slices(len(group), self.sensors.loadings)
        lost = torch.cat([self.lost(self.cells.is_gap[rows], group[rows]) for rows in parts])
        rate = (totals(lost, group, count) / totals(torch.ones_like(lost), group, count).clamp(min=1)).max()
        return bool(rate**self.steps < SETTLED)

    def redraw(self, cells: Cells, groups: Groups, *, afresh: bool) -> Tensor:
        """Draw the gaps, and the factors, which are returned.

        Missing cells are integrated out, so the draw is exact in a row that has no censored one. The others take a
        Gibbs step, which suits large noise, and an elliptical slice step, which suits small noise.
        """
        (mean, loadings, noise), root, random = self.sensors, self.departures.root, self.random
        prior, cell_precisions = root @ root.mT, ~cells.is_gap / noise.square()
        prior_pull = (self.departures.mean(groups)[:, None] @ prior[groups.group])[:, 0]
        measured = _root(prior[groups.group] + factor_precisions(cell_precisions, loadings))
        centre = _solved(measured, prior_pull.addmm((cells.table - mean).mul_(cell_precisions), loadings.T))
        u = centre + _deviation(measured, random)

        gaps, (rows, columns) = cells.is_gap.nonzero().T.unbind(), cells.side.nonzero().T
        side, deviation = cells.side[rows, columns], noise[columns]
        limit = cells.limit(side, columns)

        def cuts(u: Tensor) -> Tensor:
            return side * (limit - mean.addmm(u, loadings)[rows, columns]) / deviation

        def draw_gaps(u: Tensor) -> None:
            cells.table[gaps] = mean.addmm(u, loadings)[gaps] + noise[gaps[1]] * random.normal(len(gaps[1]))
            cells.table[rows, columns] = limit + side * deviation * draw_excess(cuts(u), random)

        if afresh or not len(rows):
            draw_gaps(u)
        if not len(rows):
            return u
        sensing = loadings / noise.square()
        whole, centre_cuts = _root(prior + sensing @ loadings.T)[groups.group], cuts(centre)
        for _ in range(SWEEPS_AFRESH if afresh else 1):
            u = _solved(whole, prior_pull.addmm(cells.table - mean, sensing.T)) + _deviation(whole, random)
            other = centre + _deviation(measured, random)
            angle = slice_angles(centre_cuts, cuts(u), cuts(other), rows, len(u), random)[:, None]
            u = centre + (u - centre) * angle.cos() + (other - centre) * angle.sin()
            draw_gaps(u)
        return u

    def lost(self, is_gap: Tensor, group: Tensor) -> Tensor:
        """`(n, d)`: along the `d` clearest factors, the share of the variance within experiments that gaps leave open.

        A censored cell counts as missing.
        """
        _, loadings, noise = self.sensors
        sensing, prior = (loadings / noise.square()) @ loadings.T, self.departures.root @ self.departures.root.mT
        clearest = torch.linalg.eigh(sensing)[1][:, -self.d :]
        residuals = (self.u - self.departures.mean(self.groups))[self.is_sound] @ clearest
        within = _root(
            residuals.T @ residuals / max(len(residuals), 1) + LEAST_VARIANCE * eye(clearest.shape[1], noise)
        )
        directions = torch.linalg.solve_triangular(within, clearest.T, upper=False).T

        def variances(roots: Tensor) -> Tensor:
            return torch.linalg.solve_triangular(roots, directions, upper=False).square().sum(1)

        measured = _root(prior[group] + factor_precisions(~is_gap / noise.square(), loadings))
        return (variances(measured) - variances(_root(prior + sensing))[group]).clamp(min=0)


def _solved(root: Tensor, pull: Tensor) -> Tensor:
    """The mean of a Gaussian whose precision, `root @ root.T`, turns it into `pull`."""
    half = torch.linalg.solve_triangular(root, pull[..., None], upper=False)
    return torch.linalg.solve_triangular(root.mT, half, upper=True)[..., 0]


def _deviation(root: Tensor, random: Randomness) -> Tensor:
    return torch.linalg.solve_triangular(root.mT, random.normal(*root.shape[:2], 1), upper=True)[..., 0]


def _root(precision: Tensor) -> Tensor:
    return torch.linalg.cholesky(precision * (1 + 1e-13 * eye(precision.shape[-1], precision)))


def _whitened(u: Tensor, is_sound: Tensor) -> Tensor:
    """Over the sound rows. This parameter expansion keeps small noise from slowing the loadings down."""
    centred = u - u[is_sound].mean(0)
    covariance = centred[is_sound].T @ centred[is_sound] / is_sound.sum() + 1e-12 * eye(u.shape[1], u)
    return torch.linalg.solve_triangular(_root(covariance).T, centred, upper=True, left=False)
