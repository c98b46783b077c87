"""The identified variables' readings and interventions, in units of their noise, and grouped."""

from dataclasses import dataclass

import torch
from torch import Tensor

from biols.inference.algebra import totals
from biols.inference.data.rows import times_in_experiment
from biols.inference.engines.laplace.tiles import Tiles
from biols.inference.model.priors import TRENDS
from biols.interventions import Interventions

FEWEST_IN_EXPERIMENT = 4
"""Smaller experiments have no offset, drift or gain of their own, and are pooled."""
FEWEST_GROUPS, MOST_GROUPS, GROUP_NUMBERS = 96, 1024, 2**21
"""Each group has its own matrices. Past these limits, the largest groups stand for all the rows."""


@dataclass(frozen=True)
class Observed:
    """Rows are `(t, s, ...)` tiles."""

    tiles: Tiles
    readings: Tensor
    values: Tensor
    """Around each variable's mean set value; zero where none is known."""
    shares: Tensor
    """How much each row counts."""
    contrasts: Tensor
    """What an experiment's rows may follow together: a constant, powers of their place in it, and the covariates."""
    known: Tensor
    unknown: Tensor
    """`(g, d)`: 1 where the group set the variable to such values."""
    experiment: Tensor
    """`(g,)`, 0 for the pooled ones."""
    noise: Tensor
    """`(d, d)`: the covariance of the readings' error, as far as the readout can measure it."""
    is_mixed: bool
    """Whether the readings come from a readout, and so need unmixing."""

    @classmethod
    def of(
        cls,
        readings: Tensor,
        done: Interventions[Tensor],
        weights: Tensor,
        experiment: Tensor,
        covariates: Tensor,
        noise: Tensor,
        *,
        is_mixed: bool,
    ) -> "Observed":
        """From `(n, ...)` rows, in the order in which they were run."""
        sizes, time = experiment.bincount(), times_in_experiment(experiment)
        experiment = (1 + experiment) * (sizes[experiment] >= FEWEST_IN_EXPERIMENT)
        group = _numbered(torch.cat([experiment[:, None], done.targets.long() + done.known], dim=1))
        rows = _in_largest(group, weights, min(max(GROUP_NUMBERS // len(noise) ** 2, FEWEST_GROUPS), MOST_GROUPS))
        tiles = Tiles.of(group[rows].unique(return_inverse=True)[1], rows)
        powers = time[:, None] ** torch.arange(1 + TRENDS, device=time.device)
        contrasts = tiles.pack(torch.cat([powers, covariates], dim=1))
        is_large = (tiles.total(tiles.used.sum((1, 2))) > 2) & (experiment[tiles.heads] > 0)
        return cls(
            tiles=tiles,
            readings=tiles.pack(readings),
            values=tiles.pack(done.value),
            shares=tiles.pack(weights[:, None]),
            contrasts=tiles.scaled(contrasts, is_large[:, None].double()),
            known=done.known[tiles.heads].double(),
            unknown=done.unknown[tiles.heads].double(),
            experiment=experiment[tiles.heads],
            noise=noise,
            is_mixed=is_mixed,
        )


def _numbered(keys: Tensor) -> Tensor:
    """A number for each distinct row of `keys`. Sorting rows is slow, and they come in runs."""
    starts = torch.ones_like(keys[:, 0], dtype=torch.bool)
    starts[1:] = (keys[1:] != keys[:-1]).any(1)
    return keys[starts].unique(dim=0, return_inverse=True)[1][starts.cumsum(0) - 1]


def _in_largest(group: Tensor, weights: Tensor, most: int) -> Tensor:
    """The rows that count, in the `most` largest groups."""
    rank = totals(weights, group, int(group.max()) + 1).argsort(descending=True, stable=True).argsort()
    return ((rank[group] < most) & (weights > 0)).nonzero()[:, 0]
