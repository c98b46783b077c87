"""A set variable's scatter is its leak's, its blur's and its actuator's, so it bounds each, and suggests them.

The likelihood leaves the actuator's share free. Here its prior is integrated out, on a grid.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.engines.laplace.likelihood import Likelihood
from biols.inference.engines.laplace.terms import KINDS, Layout
from biols.inference.model import priors

GRID = 48
FINEST_ERROR = 0.2
"""Of a log variance: what the grid resolves."""


class Slab(NamedTuple):
    """`(d,)`."""

    mean: Tensor
    deviation: Tensor
    support: Tensor
    """The log Bayes factor that the variable's own scatter gives the term."""
    evidence: Tensor
    """`[variable, absent or there, level]`, in logs."""


class SetScatter:
    """`(d,)` variances, as shares of each variable's natural one."""

    def __init__(self, now: Likelihood, reading_error: Tensor) -> None:
        at, sample = now.at, now.sample
        known, unknown, free = (sample.counts @ mask for mask in (sample.known, sample.unknown, 1 - now.is_set))
        self.rows, self.variance = known + unknown, at["variance"].clamp(min=priors.FINEST_CLAMP**2)
        self.shares = {"leak": at["leak"].square(), "blur": at["blur"] / self.variance}
        measured = now.blur.diagonal() / self.variance - self.shares["blur"]
        self.floor = measured + reading_error.square() / self.variance
        actuator = (at["actuator"] * known + at["spread"] * unknown) / self.rows.clamp(min=1) / self.variance
        self.total = (actuator + measured + sum(self.shares.values())).clamp(min=1e-12)
        freedom = (self.rows - (len(known) if sample.is_mixed else 1)).clamp(min=1)
        self.error = (2 / freedom + 2 / free.clamp(min=1)).sqrt().clamp(min=FINEST_ERROR)

        self.actuators = self._grid(priors.FINEST_CLAMP, 10.0)[::2]
        levels, self.level_prior = priors.actuator_levels(known.device)

        def chances(median: Tensor | float, width: float) -> Tensor:
            return (-((self.actuators[:, None] / median).log() / width).square() / 2).softmax(0)

        own = chances(levels, priors.ACTUATOR_KINSHIP), chances(*priors.UNKNOWN_VALUE_NOISE)
        self.actuator_chances = torch.where((known >= unknown)[:, None, None], *own)
        """`[variable, size, level]`."""

    def slab(self, name: str, *, alone: bool = False) -> Slab:
        """Of "leak" or "blur", given the other unless `alone`."""
        if name == "leak":
            sizes = self._grid(*priors.LEAKS)
            shares, prior, unit, other = sizes.square(), sizes.sqrt(), torch.ones_like(self.rows), "blur"
        else:
            sizes = shares = self._grid(*priors.BLURS).square()
            prior, unit, other = torch.ones_like(sizes), self.variance, "leak"
        rest = self.floor if alone else self.floor + self.shares[other].clamp(min=0)
        expected = rest[:, None, None] + torch.nn.functional.pad(shares, (1, 0))[:, None] + self.actuators.square()
        misfit = ((expected / self.total.maximum(rest)[:, None, None]).log() / self.error[:, None, None]).square()
        evidence = (misfit.clamp_(max=1000) * (self.rows > 0)[:, None, None] / -2).exp_() @ self.actuator_chances
        joint = evidence[:, 1:] * (prior / prior.sum())[:, None]
        by_size = joint @ self.level_prior.exp()
        first, second = (by_size @ sizes**power / by_size.sum(1) for power in (1, 2))
        deviation = (second - first.square() + (first * FINEST_ERROR / 4).square()).sqrt()
        support = (by_size.sum(1) / (evidence[:, 0] @ self.level_prior.exp())).log()
        return Slab(first * unit, deviation * unit, support, torch.stack([evidence[:, 0], joint.sum(1)], 1).log())

    def table(self, has_leak: Tensor, has_blur: Tensor) -> Tensor:
        """`[variable, leak, blur, level]`: the log evidence for each absent or there, seen from the present state."""
        leak, blur = (self.slab(name).evidence for name in ("leak", "blur"))
        leak_gain, blur_gain, *alone = (
            part.diff(dim=1)[:, None]
            for part in (leak, blur, *(self.slab(n, alone=True).evidence for n in self.shares))
        )
        overlap = torch.minimum(*alone).clamp(min=0)  # both cannot have the support of the same scatter
        here = leak[:, 1].where(has_leak[:, None], blur[:, 1].where(has_blur[:, None], leak[:, 0]))
        states = torch.arange(2, device=leak.device)
        leaks, blurs = (states - has.long()[:, None] for has in (has_leak, has_blur))
        leaks, blurs = leaks[:, :, None, None], blurs[:, None, :, None]
        return here[:, None, None] + leaks * leak_gain + blurs * blur_gain - leaks * blurs * overlap

    def _grid(self, low: float, high: float) -> Tensor:
        return torch.logspace(math.log10(low), math.log10(high), GRID, dtype=torch.float64, device=self.rows.device)


class ScatterOdds:
    """What the scatter says for each leak and blur among some terms, given the others: they share the level."""

    def __init__(self, scatter: SetScatter, layout: Layout, terms: Tensor, present: Tensor) -> None:
        there, kind = layout.split(present), layout.kind[terms]
        self.table, self.level_prior = scatter.table(there["leak"], there["blur"]).flatten(0, 2), scatter.level_prior
        self.members = ((kind == KINDS["leak"]) | (kind == KINDS["blur"])).nonzero()[:, 0]
        self.variable, self.stride = (
            layout.target[terms[self.members]],
            1 + (kind[self.members] == KINDS["leak"]).long(),
        )
        self.first_rows = 4 * torch.arange(layout.d, device=terms.device)

    def add_to(self, log_odds: Tensor, present: Tensor) -> Tensor:
        """For `(C, m)` states."""
        own = present[:, self.members] * self.stride
        rows = self.first_rows.repeat(len(own), 1).index_add_(1, self.variable, own)
        evidence, without = self.table[rows], rows[:, self.variable] - own
        others = (self.level_prior + evidence.sum(1, True)) - evidence[:, self.variable]
        gain = (others + self.table[without + self.stride]).logsumexp(2) - (others + self.table[without]).logsumexp(2)
        return log_odds.index_add(1, self.members, gain)
