"""What a screen's posterior holds besides its graph."""

from dataclasses import dataclass

import torch
from torch import Tensor

from biols.inference.randomness import Randomness

NORMAL_QUANTILE = 1.6448536269514722


@dataclass(frozen=True)
class Responses:
    """What each of `d` variables does to each of `D` columns.

    It is held in units of a column's noise. Counts go through their square root first, which steadies their variance.
    """

    mean: Tensor
    deviation: Tensor
    """`(2, d, D)`: of the onset, which any row with that target has, and of the slope on its standardised value."""
    has_term: Tensor
    """`(2, d)`."""
    centre: Tensor
    unit: Tensor
    """`(d,)`: a slope is on `(value - centre) / unit`."""
    baseline: Tensor
    noise: Tensor
    """`(D,)`: a column's mean and deviation in a control row."""
    step: Tensor
    """`(D,)`: what one unit is in the column, or for counts in the square root of its fold change."""
    are_counts: Tensor
    scatter: Tensor
    """`(d,)`: the variance of a variable's rows, over that of the controls."""
    responders: Tensor
    """`(d,)`: the share of its rows that respond, were they all or nothing. NaN where it does too little to tell."""
    control_rows: Tensor
    information: Tensor
    """`(d, d)`: the precision that the rows give the reported terms, in units of the noise."""

    def in_columns(self, standard: Tensor) -> Tensor:
        """As a change in each column, or for counts as the natural logarithm of a fold change."""
        change = standard * self.step
        return 2 * change.clamp(min=-0.99).log1p() if self.are_counts else change

    def intervals(self) -> Tensor:
        """`(3, d, D)`: the mean and the 90% interval, per unit where a variable has a slope. NaN if it has no rows."""
        mean, deviation = (self.reported(each).double() for each in (self.mean, self.deviation))
        ends = self.in_columns(mean + NORMAL_QUANTILE * deviation * mean.new_tensor([0, -1, 1])[:, None, None])
        return (ends / self.unit[:, None]).where(self.has_term.any(0)[:, None], torch.nan)

    def reported(self, both: Tensor) -> Tensor:
        """`(d, D)`: the slope if there is one, and otherwise the onset."""
        return both[1].where(self.has_term[1, :, None], both[0])

    @property
    def strength(self) -> Tensor:
        """`(d,)`: how far a typical row of each variable lies from a control, in noise deviations over all columns."""
        return self.mean.square().sum((0, 2)).sqrt().double()

    @property
    def is_active(self) -> Tensor:
        """`(d,)`: some column has moved by more than chance would give among so many."""
        threshold = torch.special.ndtri(self.unit.new_tensor(1 - 0.025 / self.mean.shape[2]))
        return (self.mean.abs() > threshold * self.deviation).any(2).any(0)

    def predict(self, values: Tensor, random: Randomness) -> Tensor:
        """`(n, D)` rows at the mean depth. Several targets' changes add up."""
        is_set = ~values.isnan()
        terms = torch.cat([is_set, ((values - self.centre) / self.unit).nan_to_num()], dim=1) * self.has_term.flatten()
        change = self.in_columns(self.mean.double()).flatten(0, 1)
        doubt = self.in_columns(self.mean.double() + self.deviation).flatten(0, 1) - change
        drawn = terms @ change + (terms.square() @ doubt.square()).sqrt() * random.normal(len(values), len(self.noise))
        variance = (is_set * self.scatter).amax(1, True).clamp(min=1) * self.noise.square()
        if not self.are_counts:
            return self.baseline + drawn + variance.sqrt() * random.normal(*drawn.shape)
        excess = (variance / self.baseline.clamp(min=1e-12) - 1).clamp(min=1e-3)
        rates = random.gamma((self.baseline * drawn.exp() / excess).clamp(min=1e-12)) * excess
        return torch.poisson(rates, random.generator)


@dataclass(frozen=True)
class Screen:
    responses: Responses | None
    """None before there are rows."""
    effects: Tensor
    """`(3, d, d)`: the total effects' means and 90% intervals, with the paths that the graph leaves out."""
    push: Tensor
    """`(d,)`: how far a variable's own column moves in one of its rows, in noise deviations; 0 if it has none."""
    misfit: Tensor
    """The variance of a weight that no number of rows removes, since it comes of paths that are not measured."""
