"""Every prior of the model but the graph's, which is in `graphs`. The Pyro program and the engines read them here.

Sizes are in each variable's own noise deviations unless stated, so units change nothing.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import log_beta

# Mechanisms: the BGe prior (Geiger and Heckerman 2002), with a non-local prior on each weight.

PRIOR_ROWS = 2.0
"""The prior on each mechanism is worth this many rows."""
DIP_WIDTHS, DIP_CHANCES = (0.02, 0.05, 0.1, 0.2, 0.4), (0.02, 0.08, 0.25, 0.35, 0.3)


def ridge_prior(spread: Tensor) -> tuple[float, Tensor]:
    """The Gamma shape and rate of each variable's BGe scale, whose mean is the square of its overall `spread`."""
    return 0.5, spread.pow(-2) / 2


def ridge_given(spread: Tensor, edges: Tensor, weights: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Its conjugate posterior. Matrices are `[source, target]`."""
    shape, rate = ridge_prior(spread)
    precision = noise.pow(-2) + (weights / noise[..., None, :]).square().sum(-1)
    return shape + (PRIOR_ROWS + edges.sum(-1) + edges.sum(-2)).double() / 2, rate + precision / 2


# Clamps.

FINEST_CLAMP = 0.003
"""No set value is taken to be more exact than this."""
ACTUATOR_NOISE, UNKNOWN_VALUE_NOISE = (0.03, 1.3), (0.3, 2.0)
"""The median, and the deviation of the log, of a set variable's scatter: around a known value, and an unknown one."""
ACTUATOR_KINSHIP = 0.7
"""The deviation of one variable's log scatter around a level that all share: a lab's clamps are imprecise together."""


def actuator_levels(device: torch.device) -> tuple[Tensor, Tensor]:
    """A grid of that level, and its log probabilities."""
    median, width = ACTUATOR_NOISE
    steps = torch.linspace(-3.5, 3.5, 11, dtype=torch.float64, device=device)
    return median * (steps * math.sqrt(width**2 - ACTUATOR_KINSHIP**2)).exp(), (-steps.square() / 2).log_softmax(0)


# Offsets: each experiment shifts each intercept.

OFFSET_KINSHIP = 1.5
"""The deviation of a variable's log offset variance around the level that all share."""


def offset_prior(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """A grid of offset variances; the log chance of each shared level; and a variable's, `[level, own]`.

    The odds are even that there are no offsets at all, so that clean data keeps the information in its means.
    """
    grid = torch.logspace(-3.5, 3, 14, dtype=torch.float64, device=device)
    grid[0] = 0.0
    level = torch.full_like(grid, -math.log(2 * (len(grid) - 1)))
    level[0] = -math.log(2)
    given_level = grid.new_full((len(grid), len(grid)), -torch.inf)
    given_level[0, 0] = 0.0
    distance = (grid[1:, None] / grid[1:]).log() / OFFSET_KINSHIP
    given_level[1:, 1:] = (-2 * distance.square().div(3).log1p()).log_softmax(1)  # Student-t: one may stand out
    return grid, level, given_level


# Flaws.

FLAW = 0.2
"""The chance that a system has a given kind of flaw at all."""
FLAW_DIP = 0.3
"""The width of the non-local prior on a flaw's size, in deviations of its Gaussian."""
HIDDEN_CORRELATION = 0.4
MOST_UNPAIRED = 12
"""More exposed variables without a correlated pair are too unlikely to sum over."""
OFF_TARGET_SIZE = 0.5
"""Relative to a weight."""
BEND_SIZE, BEND_DECAY = 0.8, 0.6
"""The deviation of a bend's smoothest curve, and each further curve's relative to the one before."""
LEAD_CURVE_CHANCES, FURTHER_CURVE = (0.42, 0.42, 0.1, 0.04, 0.02), 0.25
"""Which curve a bend surely has, and the chance of each other one."""
ALSO_STRAIGHT = 0.73
"""The chance that a bent edge has an overall slope."""
LEAKS = (0.03, 1.0)
"""The range of a leak, in which its root is uniform."""
BLURS = (0.1, 1.4)
"""The range of a reading's noise, in which its log is uniform."""
MISCALIBRATION = 1.0
"""The deviation of an observed variable's change per unit set, around the right one."""


class Sparsity(NamedTuple):
    """Which of `possible` terms a flaw has: none, or else each at a rate that is Beta(1, `rest`)."""

    possible: Tensor
    rest: Tensor

    @classmethod
    def of(cls, kind: str, possible: Tensor) -> "Sparsity":
        """A system with the flaw usually has a few bent edges, say, but about half of its clamps leaky."""
        usual = {"hidden": 3, "off_target": 2, "bends": 3, "loops": 1}.get(kind)
        return cls(possible, (possible / usual - 1).clamp(min=1) if usual else torch.ones_like(possible))

    def log_odds(self, others: Tensor) -> Tensor:
        """Of one term, given how many `others` there are, with the rate integrated out."""
        odds = (1 + others) / (self.rest + self.possible - others - 1).clamp(min=1)
        none_anyway = FLAW * self.rest / (self.rest + self.possible)
        return odds.where(others > 0, odds * none_anyway / (1 - FLAW + none_anyway)).log()


def hidden_pairs_prior(d: int, most_pairs: int, device: torch.device) -> Tensor:
    """`[variables touched, pairs]`: the log probability of any one such set of pairs with a hidden cause.

    A hidden cause rarely stops at two variables. So some variables are exposed, as `Sparsity` has it, and their pairs
    are correlated at a uniform rate. An exposed variable may be left without a pair.
    """
    touched, pairs, unpaired = (
        torch.arange(most + 1, dtype=torch.float64, device=device) for most in (d, most_pairs, min(d, MOST_UNPAIRED))
    )
    rest, others = Sparsity.of("hidden", touched[-1]).rest, d - touched[:, None]
    exposed = (touched[:, None] + unpaired).clamp(max=d)
    ways = -(others + 1).log() - log_beta(unpaired + 1, (others - unpaired).clamp(min=0) + 1)
    exposure = (ways + log_beta(1 + exposed, rest + d - exposed) + rest.log()).where(unpaired <= others, -torch.inf)
    absent = (exposed * (exposed - 1) / 2)[..., None] - pairs
    table = (exposure[..., None] + log_beta(1 + pairs, 1 + absent.clamp(min=0))).logsumexp(1) + math.log(FLAW)
    table[0, 0] = (table[0, 0].exp() + 1 - FLAW).log()
    return table


# The instrument. Each size is absent, or else equally likely to be any of those listed.

TRENDS = 2
"""Drift along an experiment is a polynomial of this degree."""
CONTRAST_VARIANCES = tuple(10 ** (power / 2) for power in range(-5, 9))
"""Of an experiment's offset, trend or response to a covariate, relative to a row's own variance."""
PLATE_OFFSETS = 0.5
"""The chance that there are any."""
GAIN_DEVIATIONS = (0.03, 0.06, 0.12, 0.25, 0.5)
"""Of the log of an experiment's gain."""
TAILS = (3.0, 5.0, 8.0, 14.0, 25.0)
"""Student-t degrees of freedom."""
GAUSSIAN_TAILS = 1e6
DISPERSIONS = tuple(2 ** (power / 2) for power in range(1, 21))
"""How many times its sampling variance a mechanism's estimate varies between experiments."""


def absent_or_any(sizes: int, chance: float, like: Tensor) -> Tensor:
    """`(1 + sizes,)` log probabilities, that of absence first."""
    return like.new_tensor([1 - chance, *[chance / sizes] * sizes]).log()


# Outliers.

OUTLIER_RATE, OUTLIER_RATE_ROWS = 0.002, 500
"""The prior share of rows with an outlier, and how many rows that prior is worth."""
OUTLIER_BREADTH = 3.0
"""An outlier is off by a Cauchy variable of this many times its quantity's whole spread."""


# A trained readout.

SLOPE_CHANGE = 0.3
"""The deviation of the change in a reading's slope, as a share, over about one deviation of its variable."""
MISREADINGS = tuple(2.0**power for power in range(13))
"""How many times its stated variance the error of the weights' estimates is. Each is half as likely as the last."""
