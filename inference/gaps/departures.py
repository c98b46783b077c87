"""How each experiment departs from a model of all of them: a hierarchical general location model.

In group `g`, the shared model's `k` white residuals are `N(design @ B_g, S_g)`, under a normal-inverse-Wishart prior
that is centred on no departure. Its strengths maximise the marginal likelihood. So clean data keeps the shared model,
while offsets, drift, hidden causes and loops reach the draws without having been named.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.algebra import eye, totals
from biols.inference.randomness import Randomness
from biols.interventions import Interventions

FEWEST_ROWS = 4
DECADES = (-4.0, 6.0, 21)
"""The grid of a prior's strength, in rows."""
OFFSET, DRIFT, SLOPE, COVARIANCE = range(4)
NUMBERS_AT_ONCE, NUMBERS_WORTH_A_CALL = 2**21, 2**16


@dataclass(frozen=True)
class Groups:
    """Rows of one experiment with the same targets. All groups that are too small to depart form one together."""

    group: Tensor
    design: Tensor
    """`(n, 2 + t)`: a constant, the row's place in its experiment, and the set values."""
    count: int

    @classmethod
    def of(cls, done: Interventions[Tensor], experiment: Tensor, fitted: Tensor) -> "Groups":
        """Only the `fitted` rows count towards a group's size."""
        n, d = done.value.shape
        label = torch.cat([experiment[:, None], done.action], dim=1).unique(dim=0, return_inverse=True)[1]
        sizes = totals(torch.ones_like(fitted), label[fitted], n)
        # With a quarter of `d` rows each, the groups' matrices are no larger than a few times the data.
        distinct, group = label.where(sizes[label] >= max(FEWEST_ROWS, d // 4), -1).unique(return_inverse=True)
        place = torch.arange(n, dtype=torch.float64, device=group.device)[:, None]
        is_there = torch.cat([torch.ones_like(done.known[:, :1]), done.known], dim=1)
        regressors = _standardised(torch.cat([place, done.value], dim=1), is_there, group, len(distinct))
        varies = totals(regressors[:, 1:].abs(), group, len(distinct)) > 0
        own = varies.long().argsort(dim=1, descending=True, stable=True)[:, : int(varies.sum(1).max())]
        design = torch.cat([torch.ones_like(place), regressors[:, :1], regressors[:, 1:].gather(1, own[group])], dim=1)
        return cls(group, design, len(distinct))

    def take(self, rows: Tensor | slice) -> "Groups":
        return replace(self, group=self.group[rows], design=self.design[rows])

    def batches(self, is_chosen: Tensor, k: int) -> list[tuple[Tensor, Tensor | int]]:
        """Batches of rows, and their groups. A large group goes alone, so that its `(k, k)` matrix is not copied."""
        is_large = totals(is_chosen.long(), self.group, self.count) * k * k >= NUMBERS_WORTH_A_CALL

        def split(mask: Tensor) -> tuple[Tensor, ...]:
            return mask.nonzero()[:, 0].split(max(1, NUMBERS_AT_ONCE // k**2)) if mask.any() else ()

        large = is_large.nonzero()[:, 0].tolist()
        alone = [(rows, group) for group in large for rows in split(is_chosen & (self.group == group))]
        return [*alone, *((rows, self.group[rows]) for rows in split(is_chosen & ~is_large[self.group]))]

    def scatters(self, residuals: Tensor, is_sound: Tensor) -> Tensor:
        """`(G, 2 + t + k, 2 + t + k)` products of the design and the residuals."""
        rows = torch.cat([self.design, residuals], dim=1).where(is_sound[:, None], 0.0)[self.group.argsort(stable=True)]
        sizes = totals(torch.ones_like(self.group), self.group, self.count).tolist()
        return torch.stack([part.T @ part for part in rows.split(sizes)])


class Departures(NamedTuple):
    slopes: Tensor
    """`(G, 2 + t, k)`."""
    root: Tensor
    """`(G, k, k)`: `root @ root.T` is the precision."""

    @classmethod
    def draw(cls, scatters: Tensor, strengths: Tensor, k: int, random: Randomness) -> "Departures":
        """From the posterior; a fitted value would make a small group's draws far too sure."""
        factor, groups = _factor(scatters, strengths, k), len(scatters)
        freedom = scatters[:, 0, :1] + strengths[COVARIANCE] + k + 1 - torch.arange(k, device=scatters.device)
        bartlett = random.normal(groups, k, k).tril(-1) + torch.diag_embed(random.gamma(freedom / 2, 0.5).sqrt())
        leftover = factor[:, -k:, -k:].mT
        root = torch.linalg.solve_triangular(leftover, bartlett, upper=True)
        white = random.normal(groups, factor.shape[1] - k, k)
        noise = torch.linalg.solve_triangular(bartlett, white, upper=False, left=False) @ leftover
        slopes = torch.linalg.solve_triangular(factor[:, :-k, :-k].mT, factor[:, -k:, :-k].mT + noise, upper=True)
        return cls(slopes, root)

    def mean(self, groups: Groups) -> Tensor:
        mean = self.slopes.new_zeros(len(groups.group), self.slopes.shape[2])
        for regressor, slopes in zip(groups.design.T, self.slopes.unbind(1), strict=True):
            mean.addcmul_(regressor[:, None], slopes[groups.group])
        return mean


def likeliest_strengths(scatters: Tensor, k: int) -> Tensor:
    """`(4,)`: how many rows the priors on offsets, drift, slopes and covariances are worth, one after the other."""
    grid = torch.logspace(*DECADES, dtype=torch.float64, device=scatters.device)
    strengths, scatters = torch.ones_like(grid[:4]), evenly(scatters, max(NUMBERS_WORTH_A_CALL // k**2, 16))
    for which in (COVARIANCE, SLOPE, OFFSET, DRIFT, COVARIANCE):
        tried = strengths.repeat(len(grid), 1)
        tried[:, which] = grid
        parts = tried.split(max(1, NUMBERS_AT_ONCE // scatters.numel()))
        strengths = tried[torch.cat([log_evidence(scatters, part, k) for part in parts]).argmax()]
    return strengths


def log_evidence(scatters: Tensor, strengths: Tensor, k: int) -> Tensor:
    """The log marginal likelihood of the residuals, under each of `(c, 4)` strengths."""
    logs = _factor(scatters, strengths, k).diagonal(dim1=-2, dim2=-1).log()
    prior_logs, rows = _ridge(strengths, scatters.shape[-1], k)[:, None].log() / 2, scatters[:, 0, 0]
    before = strengths[:, COVARIANCE, None] + k + 1
    after = before + rows
    of_means = k * (prior_logs - logs)[..., :-k].sum(-1)
    of_covariances = before * prior_logs[..., -k:].sum(-1) - after * logs[..., -k:].sum(-1)
    constant = (after / 2).mvlgamma(k) - (before / 2).mvlgamma(k) - rows * k * math.log(math.pi) / 2
    return (of_means + of_covariances + constant).sum(-1).nan_to_num(-torch.inf)


def _ridge(strengths: Tensor, size: int, k: int) -> Tensor:
    return strengths[..., [OFFSET, DRIFT, *[SLOPE] * (size - k - 2), *[COVARIANCE] * k]]


def _factor(scatters: Tensor, strengths: Tensor, k: int) -> Tensor:
    identity = eye(scatters.shape[-1], scatters)
    ridge = _ridge(strengths, len(identity), k)[..., None, None, :]
    return torch.linalg.cholesky(scatters * (1 + 1e-12 * identity) + ridge * identity)


def _standardised(columns: Tensor, is_there: Tensor, group: Tensor, groups: int) -> Tensor:
    """Within each group; 0 where constant or not there."""
    counts = totals(is_there.double(), group, groups).clamp(min=1)
    mean = (totals(columns, group, groups) / counts)[group]
    centred = (columns - mean) * is_there
    deviation = (totals(centred.square(), group, groups) / counts).sqrt()[group]
    return (centred / deviation).where(deviation > 1e-12 * mean.abs(), 0.0)
