"""Gaps in variables that are observed directly, drawn under a dense SCM that heeds each row's interventions."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye, indices_by_row
from biols.inference.gaps.cells import LEAST_VARIANCE, Cells
from biols.inference.gaps.departures import Departures, Groups, likeliest_strengths
from biols.inference.gaps.orders import improved_order, predecessors, swept
from biols.inference.gaps.truncated import draw_excess, excess_moments
from biols.inference.outliers.mixture import outlier_probabilities
from biols.inference.randomness import Randomness
from biols.interventions import Interventions

RIDGE = 1e-2
"""In rows of standard size. It keeps the fit defined for a variable that is hardly ever left alone."""


class Mechanisms(NamedTuple):
    """`z = kept * (z @ weights) + intercept + noise * white`. All but `weights` are `(n, d)`, as targets differ."""

    weights: Tensor
    kept: Tensor
    intercept: Tensor
    noise: Tensor

    def whitened(self, z: Tensor) -> Tensor:
        return (z - self.kept * (z @ self.weights) - self.intercept) / self.noise


class DirectModel:
    """`done` is in the units of the cells."""

    def __init__(self, cells: Cells, done: Interventions[Tensor], groups: Groups, random: Randomness) -> None:
        self.cells, self.done, self.groups, self.random = cells, done, groups, random
        values = done.value
        cells.table.copy_(values.where(cells.is_gap & done.known, cells.table))
        self.order = list(range(values.shape[1]))
        self.batches = groups.batches(cells.is_gap.any(1), values.shape[1])
        self.lost = torch.zeros_like(values)
        """`(n, d)`: the share of each cell's variance, given the rest of its row, that is not resolved."""

    def restart(self, is_sound: Tensor) -> Tensor:
        """Choose the order anew. Returns those of the rows that the mechanisms find sound too."""
        z = self.cells.table
        self._use(is_sound)
        self.order = improved_order(self._scatters()[0], self.is_free.sum(0), self.order)
        mechanisms = self._mechanisms()
        residuals = (z - self.done.value).where(self.done.known, mechanisms.whitened(z) * mechanisms.noise)
        kinds = [residuals.where(kind & ~self.cells.is_gap, torch.nan) for kind in (self.done.free, self.done.known)]
        fitted = torch.cat([predecessors(self.order, z.device).sum(1) + 1.0, torch.zeros_like(z[0])])
        stray = outlier_probabilities(torch.cat(kinds, dim=1), torch.ones_like(fitted), fitted)
        self._use(is_sound & (stray < 0.5).all(1))
        self.strengths: Tensor | None = None
        return self.is_sound

    def step(self) -> None:
        z, mechanisms = self.cells.table, self._mechanisms()
        # A clamp that holds exactly leaves residuals of 0, which would pass for a departure from white noise.
        white = mechanisms.whitened(z)
        rounding = self.random.normal(*z.shape) * LEAST_VARIANCE**0.5 / mechanisms.noise
        scatters, d = self.groups.scatters(white + rounding, self.is_sound), z.shape[1]
        if self.strengths is None:
            self.strengths = likeliest_strengths(scatters, d)
        departures = Departures.draw(scatters, self.strengths, d, self.random)
        misses = white - departures.mean(self.groups)
        for rows, group in self.batches:
            self._redraw(rows, misses[rows], departures.root[group], mechanisms)

    def _use(self, is_sound: Tensor) -> None:
        self.is_sound, self.is_free = is_sound, self.done.free & is_sound[:, None]
        self.set_rows = indices_by_row((self.done.targets & is_sound[:, None]).T)

    def _scatters(self) -> tuple[Tensor, Tensor]:
        """For each variable, the centred scatter and the mean of all, over the sound rows where it is left alone."""
        rows = torch.nn.functional.pad(self.cells.table, (0, 1), value=1.0).where(self.is_sound[:, None], 0.0)
        total = rows.T @ rows
        products = total - torch.stack([(chosen := rows[numbers]).T @ chosen for numbers in self.set_rows])
        sums, counts = products[:, :-1, -1], products[:, -1, -1:].clamp(min=1)
        scatters = products[:, :-1, :-1] - sums[:, :, None] * (sums / counts)[:, None]
        return scatters + torch.diag(RIDGE + 1e-12 * total.diagonal()[:-1]), sums / counts

    def _mechanisms(self) -> Mechanisms:
        z, (scatters, means) = self.cells.table, self._scatters()
        parents = predecessors(self.order, z.device)
        own = swept(scatters, parents).diagonal(dim1=0, dim2=2)
        weights = own * parents.T
        freedom = (self.is_free.sum(0) - parents.sum(1) - 1).clamp(min=0)
        kept, intercept = torch.ones_like(z), means.diagonal() - (means.T * weights).sum(0)
        variance = own.diagonal().clamp(min=RIDGE) / (freedom + RIDGE)
        natural, value = z @ weights, self.done.value
        for is_set in (self.done.known, self.done.unknown):
            if is_set.any():
                slopes, leftover = _clamp(z, natural, value, is_set & self.is_sound[:, None])
                kept = slopes[:, 0].where(is_set, kept)
                intercept = ((1 + slopes[:, 1]) * value + slopes[:, 2]).where(is_set, intercept)
                variance = leftover.where(is_set, variance)
        return Mechanisms(weights, kept, intercept.expand_as(z), (variance + LEAST_VARIANCE).sqrt().expand_as(z))

    def _redraw(self, rows: Tensor, misses: Tensor, root: Tensor, mechanisms: Mechanisms) -> None:
        """A row's log density is `-|misses @ root|^2 / 2`. Censored cells move in turn, and missing ones together."""
        cells = self.cells
        is_censored = cells.side[rows] != 0
        rank, columns = (cells.is_gap[rows].long() + is_censored).sort(dim=1, descending=True, stable=True)
        most_gaps, most_censored = (int(count) for count in torch.stack([rank > 0, rank > 1]).sum(2).amax(1))
        rank, columns, at = rank[:, :most_gaps], columns[:, :most_gaps], (rows[:, None], columns[:, :most_gaps])

        moves = eye(misses.shape[1], misses)[columns] - mechanisms.weights[columns] * mechanisms.kept[rows, None]
        moves = (moves / mechanisms.noise[rows, None]) @ root
        precision = moves @ moves.mT
        gradient = (moves @ (misses[:, None] @ root).mT)[..., 0]

        z, side, deviations = cells.table[at], cells.side[at], precision.diagonal(dim1=1, dim2=2).rsqrt()
        limit, cuts = cells.limit(side, columns), torch.zeros_like(z)
        for slot in range(most_censored):
            sign, deviation = side[:, slot], deviations[:, slot]
            mean = z[:, slot] - gradient[:, slot] * deviation.square()
            cuts[:, slot] = cut = sign * (limit[:, slot] - mean) / deviation
            drawn = (limit[:, slot] + sign * deviation * draw_excess(cut, self.random)).where(sign != 0, z[:, slot])
            gradient += precision[:, slot] * (drawn - z[:, slot])[:, None]
            z[:, slot] = drawn

        if (is_missing := rank == 1).any():
            identity = eye(most_gaps, z)
            among = precision.where(is_missing[..., None] & is_missing[:, None], identity)
            factor = torch.linalg.cholesky(among * (1 + 1e-12 * identity))
            pull = torch.linalg.solve_triangular(factor, (gradient * is_missing)[..., None], upper=False)
            change = torch.linalg.solve_triangular(factor.mT, self.random.normal(*pull.shape) - pull, upper=True)
            z += change[..., 0] * is_missing
        cells.table[at], self.lost[at] = z, excess_moments(cuts)[1].where(side != 0, is_missing.double())


def _clamp(z: Tensor, natural: Tensor, value: Tensor, is_set: Tensor) -> tuple[Tensor, Tensor]:
    """Regress a set variable's distance from its value on what its causes would make it, on the value, and on 1.

    Returns `(d, 3)` slopes, which are 0 under a full clamp, and the `(d,)` variance that is left.
    """
    columns = torch.stack([natural, value, torch.ones_like(z), z - value], dim=2).where(is_set[..., None], 0.0)
    products = columns.permute(1, 2, 0) @ columns.transpose(0, 1)
    gram = products[:, :3, :3]
    slopes = torch.linalg.solve(gram + (RIDGE + 1e-12 * gram) * eye(3, z), products[:, :3, 3])
    leftover = (products[:, 3, 3] - (slopes * products[:, :3, 3]).sum(1)).clamp(min=0)
    return slopes, leftover / (is_set.sum(0) - 3).clamp(min=1)
