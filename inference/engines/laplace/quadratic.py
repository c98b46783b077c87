"""The Laplace approximation over a working set of terms, with those that are certain integrated out."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.engines.laplace.likelihood import Likelihood
from biols.inference.engines.laplace.slabs import Slabs
from biols.inference.mechanisms.nonlocal_prior import log_acceptance, log_normaliser
from biols.inference.randomness import Randomness

ROUNDING = 1e-10
NEGLIGIBLE_DISPERSION = 1.02


class TermEvidence(NamedTuple):
    gain: Tensor
    """The log Bayes factor for the term, with the others as they are."""
    mean: Tensor
    variance: Tensor
    """Given that it is there, in the quadratic's own units."""


class Quadratic:
    """The `optional` terms that are there, in units of `unit`, have the log density `slope.x - x.curvature.x / 2`."""

    def __init__(self, now: Likelihood, slabs: Slabs, certain: Tensor, optional: Tensor) -> None:
        self.now, self.slabs, self.certain = now, slabs, certain
        terms, count = torch.cat([certain, optional]), len(certain)
        precision = slabs.deviation[terms].pow(-2)
        curvature, slope = now.information(terms), now.score[terms]
        unit = (curvature.diagonal() + precision).rsqrt()
        curvature.diagonal()[:count] += precision[:count]
        slope[:count] += ((slabs.mean - now.chart.position)[terms] * precision)[:count]
        curvature.mul_(unit).mul_(unit[:, None]).diagonal().add_(ROUNDING)
        slope *= unit

        self._root, self._certain_unit = torch.linalg.cholesky(curvature[:count, :count]), unit[:count]
        sides = torch.cat([curvature[:count, count:], slope[:count, None]], dim=1)
        self._cross, self._pull = torch.linalg.solve_triangular(self._root, sides, upper=False).tensor_split([-1], 1)
        self._curvature = curvature[count:, count:] - self._cross.T @ self._cross
        self._slope = slope[count:] - self._pull[:, 0] @ self._cross
        self._slope += self._curvature @ (now.chart.position[optional] / unit[count:])
        self._take(optional, unit[count:])

    def narrow(self, kept: Tensor) -> None:
        """Leave out optional terms that are absent now."""
        self._curvature, self._slope, self._cross = (
            self._curvature[kept][:, kept],
            self._slope[kept],
            self._cross[:, kept],
        )
        self._take(self.optional[kept], self.unit[kept])

    def disperse(self, dispersion: Tensor) -> None:
        """Let the estimates of each target's terms vary by `dispersion`, `(d,)`, times their sampling variance."""
        if dispersion.max() < NEGLIGIBLE_DISPERSION:
            return
        target = self.now.layout.target[self.optional]
        own = self._curvature * (target == target[:, None]) + self._deviation.pow(-2).diag()
        excess = (dispersion[target] - 1).sqrt()
        damping = eye(len(target), own) + self._curvature @ (torch.linalg.inv(own) * excess * excess[:, None])
        damped = torch.linalg.solve(damping, torch.cat([self._curvature, self._slope[:, None]], dim=1))
        self._curvature, self._slope = (damped[:, :-1] + damped[:, :-1].T) / 2, damped[:, -1]
        self._take(self.optional, self.unit)

    def with_likelihood(self, curvature: Tensor, slope: Tensor) -> "Quadratic":
        """A copy with another log likelihood of the optional terms, which is given in this one's units."""
        other = copy.copy(self)
        other._curvature, other._slope = curvature, slope
        other._take(self.optional, self.unit)
        return other

    @property
    def likelihood(self) -> tuple[Tensor, Tensor]:
        """The curvature and the slope, without the optional terms' prior."""
        return self._curvature, self._slope

    def swept(self, present: Tensor) -> Tensor:
        """`(m, m + 1)`: the curvature and the slope, swept on the `present` terms (Goodnight 1979)."""
        index, table = present.nonzero()[:, 0], torch.cat([self.curvature, self.slope[:, None]], dim=1)
        covariance = torch.cholesky_inverse(torch.linalg.cholesky(self.curvature[index][:, index]))
        rows = covariance @ table[index]
        table = table - self.curvature[:, index] @ rows
        table[index], table[:, index] = rows, rows[:, :-1].T
        table[index[:, None], index] = -covariance
        return table

    def evidence(self, pivot: Tensor, pull: Tensor, present: Tensor) -> TermEvidence:
        """From a swept table's diagonal and last column."""
        variance = torch.where(present, -pivot, pivot.reciprocal()).clamp_(min=1e-30)
        mean = pull.where(present, pull * variance)
        squares = mean.square()
        dip = log_acceptance(squares * self._precision, variance * self._precision, self._dip)
        gain = (squares / variance).add_(variance.log()).mul_(0.5).sub_(self._occam).addcmul_(dip, self._has_dip)
        return TermEvidence(gain, mean, variance)

    def occam_cost(self, present: Tensor) -> float:
        """What integrating these terms over their priors takes off the log likelihood at the mode."""
        table = self.swept(present)
        gain, mean, variance = (part[present] for part in self.evidence(table.diagonal(), table[:, -1], present))
        alone = (
            mean.square() / variance / 2
            - gain
            + mean * (mean * self._precision[present] / 2 - self._prior_pull[present])
        ).sum()
        # Terms that stand in for one another are each vague alone, but not together.
        return float(
            alone + (torch.linalg.slogdet(self.curvature[present][:, present]).logabsdet + variance.log().sum()) / 2
        )

    def solve(self, present: Tensor, random: Randomness | None = None) -> Tensor:
        """`(p, size)` on the chart, for `(p, m)` sets of terms: the modes, or with `random` a draw from each."""
        now, used = self.now, present.any(0).nonzero()[:, 0]
        mask = present[:, used].double()
        curvature = self.curvature[used][:, used] * mask[:, None] * mask[..., None]
        curvature.diagonal(dim1=1, dim2=2).add_(1 - mask)
        root = torch.linalg.cholesky(curvature)
        white = torch.linalg.solve_triangular(root, (self.slope[used] * mask)[..., None], upper=False)
        white = white + random.normal(*white.shape) if random else white
        optional = mask.new_zeros(present.shape)
        optional[:, used] = torch.linalg.solve_triangular(root.mT, white, upper=True)[..., 0] * mask
        pull = self._pull - self._cross @ (optional - now.chart.position[self.optional] / self.unit).T
        pull = pull + random.normal(*pull.shape) if random else pull
        positions = now.chart.position.repeat(len(mask), 1)
        positions[:, self.certain] += (
            torch.linalg.solve_triangular(self._root.T, pull, upper=True).T * self._certain_unit
        )
        positions[:, self.optional] = optional * self.unit
        return positions

    def _take(self, optional: Tensor, unit: Tensor) -> None:
        self.optional, self.unit = optional, unit
        mean, self._deviation = (part[optional] / unit for part in (self.slabs.mean, self.slabs.deviation))
        self._precision = self._deviation.pow(-2)
        self.curvature = self._curvature + (self._precision + ROUNDING).diag()
        self._prior_pull = mean * self._precision
        self.slope = self._slope + self._prior_pull
        self._has_dip, self._dip = (self.slabs.dip[optional] > 0).double(), self.slabs.dip[optional].clamp(min=1e-3)
        self._occam = self._deviation.log() + mean.square() * self._precision / 2
        self._occam += self._has_dip * log_normaliser(self._dip)
