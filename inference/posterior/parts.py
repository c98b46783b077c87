"""The parts of a posterior. Matrices are `[source, target]`, and all of it is in the user's units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from biols.design import Limits
from biols.errors import InputError
from biols.findings import Check, Finding, Verdict
from biols.inference.mechanisms.flaws import Flaws
from biols.inference.mechanisms.linear import Mechanisms

MOST_DRAWS = 256


@dataclass(frozen=True)
class Draws:
    weights: Tensor
    """`(p, d, d)`; zero where a draw has no edge."""
    intercept: Tensor
    noise: Tensor
    order: Tensor
    """`(p, d)` variables, first cause first. Those of a loop stand in any order."""
    flaws: Flaws | None = None
    """None where the data shows no flaw."""

    @property
    def mechanisms(self) -> Mechanisms:
        return Mechanisms(self.weights, self.intercept, self.noise)

    def take(self, draws: Tensor) -> "Draws":
        parts = self.weights[draws], self.intercept[draws], self.noise[draws], self.order[draws]
        return Draws(*parts, self.flaws and self.flaws.take(draws))


@dataclass(frozen=True)
class Edges:
    """`(d, d)` marginals, which are more exact than averages over the draws."""

    probabilities: Tensor
    weight_mean: Tensor
    weight_deviation: Tensor
    """Both given that the edge exists."""

    @property
    def both_ways(self) -> Tensor:
        """The least probability of a loop of two that the marginals allow; exact unless one is in doubt."""
        return (self.probabilities + self.probabilities.T - 1).clamp(min=0)

    @property
    def one_way(self) -> Tensor:
        return (self.probabilities - self.both_ways).clamp(min=0)


@dataclass(frozen=True)
class Evidence:
    """What the rows so far have shown, for a forecast to add an imagined experiment to.

    Rows and columns of unidentified variables are zero in the scatters.
    """

    clamped_rows: Tensor
    free_rows: Tensor
    """`(d,)` rows where each variable was set, and left alone."""
    free_scatter: Tensor
    """`(d, d, d)`: for each child, the centred scatter of the latents over the rows where it was left alone."""
    clamped_scatter: Tensor
    """`(d, d, d)`: the same over the rows where it was set, which is what pins its readout."""
    centre: Tensor
    scale: Tensor
    """`(d,)` each variable's mean, and its typical noise."""
    ridge: Tensor
    """`(d,)`: the prior on a weight is `N(0, noise[target]^2 / ridge[source])`."""
    actuator: Tensor
    """`(d,)` deviation of a set variable around its value, readout error included."""
    offsets: Tensor
    """`(d,)` variance of the per-experiment offsets, as a share of the noise variance."""
    trust: Tensor
    """`(d,)` the power of each child's likelihood: the share of its evidence that counts."""
    low: Tensor
    high: Tensor
    """`(d,)` the extremes of the latents seen so far."""
    visible_low: Tensor
    visible_high: Tensor
    """`(d,)` where the readout saturates; infinite where it has not been seen to."""
    rows_to_identify: int
    histograms: Tensor | None = None
    """Behind a curved readout, `(2, d, bins)` from `low` to `high`: the rows where each was set, and left alone."""
    set_apart: Tensor | None = None
    """Likewise, `(d, d)`: the rows that set the first variable and left the second alone."""


@dataclass(frozen=True)
class LatentMap:
    """Affine maps between a readout's `k` features and the latents; the last row of each is its constant."""

    to_latents: Tensor
    """`(k + 1, d)`."""
    to_features: Tensor
    """`(d + 1, k)`."""
    nuisance: Tensor
    """`(k, k)`: times white noise, the variation of the features that the latents do not account for."""


@dataclass(frozen=True)
class Scales:
    """Where what users give differs from what the model takes."""

    is_log: Tensor
    is_added: Tensor
    """`(d,)`: the variable is on a log scale; it is knocked or dosed, so that 0 leaves it alone."""
    logged_columns: Tensor

    @classmethod
    def of(cls, limits: Sequence[Limits], logged_columns: list[int], device: torch.device) -> "Scales | None":
        flags = [[each.scale == "log", each.action in ("knock", "shift")] for each in limits]
        is_log, is_added = torch.tensor(flags, device=device).T
        columns = torch.tensor(logged_columns, dtype=torch.long, device=device)
        return cls(is_log, is_added, columns) if any(map(any, flags)) else None

    def values(self, given: Tensor) -> Tensor:
        given = given.masked_fill((given == 0) & self.is_added, torch.nan)
        if ((given <= 0) & self.is_log).any():
            raise InputError("The values of a variable on a log scale must be positive.")
        return given.log().where(self.is_log, given)

    def columns(self, x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        """With this `change` made to the logged columns."""
        return x.double().index_copy(1, self.logged_columns, change(x[:, self.logged_columns].double()))


@dataclass(frozen=True)
class Diagnostics:
    verdicts: tuple[Verdict, ...]
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...] = ()
    left_out: tuple[int, ...] = ()
    """The indices of the rows that were taken for outliers."""


@dataclass(frozen=True)
class Chains:
    """Where the collapsed sampler stopped."""

    order: Tensor
    parents: Tensor
    """`[chain, child, source]`."""
    encoders: Tensor
    """`(C, k, d)` unmixing matrices, from the readout's own features."""
    sound_rows: Tensor
    """How many rows showed no flaw together; 0 if they did."""


@dataclass(frozen=True)
class OrderScores:
    """DPM-DAG's variational parameters, which a later campaign can take whole as its prior."""

    order_scores: Tensor
    edge_logits: Tensor


WarmStart = Chains | OrderScores


@dataclass(frozen=True)
class Grounds:
    """All that a forecast builds on."""

    draws: Draws
    edges: Edges
    evidence: Evidence
    identified: Tensor
    """`(d,)` booleans."""
    reads_latents: bool
    """Whether the variables are read through a readout, and not observed."""
