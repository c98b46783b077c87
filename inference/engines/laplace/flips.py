"""Chains over which terms are there, that add or drop one at each step."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from biols.inference.algebra import count_up
from biols.inference.engines.laplace.indicators import TermOdds, replaceable
from biols.inference.engines.laplace.quadratic import Quadratic
from biols.inference.randomness import Randomness

CLIMBERS, PATIENCE = 4, 10
MOST_KICKS, KICK_DEPTH, TABLE_NUMBERS = 32, 8, 2**22


class Visit(NamedTuple):
    """`(C, m)` states, or `(C,)`."""

    present: Tensor
    log_odds: Tensor
    """Of each term, given the others."""
    mean: Tensor
    variance: Tensor
    level: Tensor
    """The log posterior, relative to that of the approximation's own terms."""

    @property
    def change(self) -> Tensor:
        """What flipping each term would add to the level."""
        return torch.where(self.present, -self.log_odds, self.log_odds)

    @property
    def log_stay(self) -> Tensor:
        """How long a chain would stay in this state, which is its weight in an average."""
        return -(self.change / 2).logsumexp(-1)

    @property
    def log_mass(self) -> Tensor:
        """Of all states around a mode, were the terms independent there."""
        return self.level + softplus(self.change).sum(-1)


class Start(NamedTuple):
    present: Tensor
    level: float = 0.0


class Flips:
    """Rejection-free chains with locally balanced rates (Zanella 2020), which cross a dip in the posterior quickly."""

    def __init__(self, quadratic: Quadratic, odds: TermOdds, starts: Sequence[Start], each: int) -> None:
        self.quadratic, self.odds = quadratic, odds
        self.table = torch.stack([quadratic.swept(start.present) for start in starts]).repeat_interleave(each, 0)
        self.present = torch.stack([start.present for start in starts]).repeat_interleave(each, 0)
        self.level = self.table.new_tensor([start.level for start in starts]).repeat_interleave(each)

    def look(self) -> Visit:
        pivot, pull = self.table.diagonal(dim1=1, dim2=2), self.table[..., -1]
        gain, mean, variance = self.quadratic.evidence(pivot, pull, self.present)
        return Visit(self.present, gain + self.odds(self.present)[0], mean, variance, self.level)

    def step(self, random: Randomness) -> Visit:
        """Returns the state before it."""
        visit = self.look()
        change = visit.change
        self.flip(random.categorical(change / 2), change)
        return visit

    def flip(self, term: Tensor, change: Tensor) -> None:
        """One term in each chain, by the sweep operator."""
        table, chain = self.table, count_up(len(self.table), self.table.device)
        row, was_there = table[chain, term], self.present[chain, term]
        pivot = row[chain, term]
        scaled = row / pivot[:, None]
        table.baddbmm_(row[:, :-1, None], scaled[:, None], alpha=-1)
        scaled = torch.where(was_there[:, None], -scaled, scaled).index_put_((chain, term), -1 / pivot)
        table[chain, term], table[chain, :, term] = scaled, scaled[:, :-1]
        self.present, self.level = self.present.index_put((chain, term), ~was_there), self.level + change[chain, term]


def toggled(quadratic: Quadratic, odds: TermOdds, present: Tensor, crowd: Tensor, is_wanted: bool) -> Start:
    """The nearest mode with all of a `crowd` of terms, or with none of them."""
    flips = Flips(quadratic, odds, [Start(present)], 1)
    for term in (crowd & (present != is_wanted)).nonzero():
        flips.flip(term, flips.look().change)
    for _ in present:
        change = flips.look().change
        gain, term = change.masked_fill(crowd, -torch.inf).max(1)
        if not gain > 0:
            break
        flips.flip(term, change)
    return Start(flips.present[0], float(flips.level))


def climb(quadratic: Quadratic, odds: TermOdds, best: Start, random: Randomness) -> Start:
    """The best set of terms that a few chains meet."""
    flips = Flips(quadratic, odds, [best], CLIMBERS)
    for _ in range(1 + len(best.present) // 4):
        visits = [flips.step(random) for _ in range(PATIENCE)]
        level, index = torch.cat([visit.level for visit in visits]).max(0)
        if not float(level) > best.level + 0.5:
            break
        best = Start(torch.cat([visit.present for visit in visits])[index], float(level))
    return best


def kicked(quadratic: Quadratic, odds: TermOdds, start: Start) -> Start:
    """The best set of terms behind a dip that is too deep for the chains, as where two terms stand in for a third.

    Each path drops one term, and then makes the best flips that it has not made yet (Kernighan and Lin 1970).
    """
    kicks = replaceable(quadratic, odds, start.present)[
        : min(MOST_KICKS, 1 + TABLE_NUMBERS // quadratic.curvature.numel())
    ]
    if not len(kicks):
        return start
    flips = Flips(quadratic, odds, [start], len(kicks))
    is_tabu, states, levels = torch.zeros_like(flips.present), [], []
    for step in range(KICK_DEPTH):
        change = flips.look().change
        term = change.masked_fill(is_tabu, -torch.inf).argmax(1) if step else kicks
        flips.flip(term, change)
        is_tabu.scatter_(1, term[:, None], True)
        states.append(flips.present)
        levels.append(flips.level)
    level, index = torch.cat(levels).nan_to_num(-torch.inf).max(0)
    return Start(torch.cat(states)[index], float(level)) if float(level) > start.level + 0.5 else start
