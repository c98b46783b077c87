"""What the instrument adds: each experiment's offset, drift and gain, its response to covariates, and heavy tails.

The size of each is weighed against its absence, on the residuals. Taking them out of the rows leaves a `Sample`.
"""

from dataclasses import replace

import torch
from torch import Tensor

from biols.inference.algebra import eye, totals
from biols.inference.engines.laplace.likelihood import Likelihood, Sample
from biols.inference.engines.laplace.observed import Observed
from biols.inference.engines.laplace.terms import Layout
from biols.inference.mechanisms.curves import Curves
from biols.inference.model import priors
from biols.inference.model.tails import CHOICES, weigh_tails


class Plates:
    """Along each of a group's contrasts, the rows vary by `1 + count * variance` times as much as otherwise."""

    def __init__(self, observed: Observed) -> None:
        self.observed, self.tiles = observed, observed.tiles
        self.counts = self.tiles.total(observed.shares.sum((1, 2)))
        self.unmixing = eye(len(observed.noise), self.counts)
        self.log_gain = self.counts.new_zeros(int(observed.experiment.max()) + 1)
        self.row_weights, self.tails = self.tiles.used, priors.GAUSSIAN_TAILS
        self.curves = Curves.of(observed.readings[self.tiles.used[..., 0] > 0])
        self.has_mean = observed.unknown.sum(1) == 0
        """`(g,)`: a group's mean says nothing where it holds a value that nobody knows."""
        self.worth = self.counts.new_ones(len(self.counts), observed.contrasts.shape[2])
        """`(g, c)`: the share of each contrast's information that is left. The means wait until offsets are known."""
        self.worth[:, 0] = 0.0
        self.contrast_chances = torch.zeros_like(self.worth[0])
        self.gain_chance = self.tail_chance = 0.0
        self._plain = self._axes = self._orthonormal(observed.shares.sqrt())
        self._read()

    def unmix(self, change: Tensor) -> None:
        self.unmixing = self.unmixing @ change
        self._read()

    def whole(self) -> Sample:
        """The rows with only the gains taken out."""
        return self._sample(self.columns * self.observed.shares.sqrt())

    def sample(self) -> Sample:
        return self._sample(self._shrunk(self.columns * (self.observed.shares * self.row_weights).sqrt(), self._axes))

    def learn(self, layout: Layout, vector: Tensor) -> Likelihood:
        """Update everything, given the other parameters, and return their likelihood. Calibration follows the gains."""
        whole = Likelihood(self.whole(), layout, vector)
        self._learn_contrasts(whole)
        self._learn_tails(whole)
        now = Likelihood(self.sample(), layout, vector)
        return Likelihood(self.sample(), layout, vector) if self._learn_gains(now) else now

    def _read(self) -> None:
        """`columns` holds the readings, a one, the set values, and the curves less their group's mean slope."""
        tiles, observed = self.tiles, self.observed
        z = tiles.scaled(observed.readings @ self.unmixing, (-self.log_gain[observed.experiment, None]).exp())
        is_above = (z[..., None] > self.curves.knots).flatten(2).double()
        above = tiles.products(observed.shares, is_above)[:, 0] / self.counts[:, None]
        self.slopes = self.curves.slopes(above.unflatten(1, self.curves.knots.shape))
        bent = self.curves.at(z).addcmul_(z[..., None], tiles.each(self.slopes)[:, None], value=-1)
        self.columns = torch.cat([z, tiles.used, observed.values, bent.flatten(2)], dim=2)

    def _sample(self, columns: Tensor) -> Sample:
        observed, d = self.observed, len(self.unmixing)
        readings, ones, values, curves = columns.tensor_split([d, d + 1, 2 * d + 1], dim=2)
        noise, slack = self.unmixing.T @ observed.noise @ self.unmixing, columns.new_zeros(len(self.counts), d, d)
        groups = self.tiles, self.counts, observed.known, observed.unknown
        return Sample(*groups, readings, ones, values, curves, self.slopes.flatten(1), noise, observed.is_mixed, slack)

    def _orthonormal(self, root: Tensor) -> Tensor:
        """Gram-Schmidt within each group. A contrast that the earlier ones span becomes zero."""
        contrasts = self.observed.contrasts * root
        gram = self.tiles.products(contrasts, contrasts)
        gram.diagonal(dim1=1, dim2=2).add_(1e-9 * gram[:, :1, 0] + 1e-30)
        identity = eye(gram.shape[1], gram)
        inverse = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(gram).L, identity, upper=False)
        return self.tiles.times(contrasts, inverse.mT)

    def _shrunk(self, rows: Tensor, axes: Tensor) -> Tensor:
        along = self.tiles.products(axes, rows).mul_((self.worth.sqrt() - 1)[..., None])
        return rows.baddbmm(axes, self.tiles.each(along))

    def _learn_contrasts(self, whole: Likelihood) -> None:
        along = self.tiles.products(self._axes, whole.residuals * self.row_weights.sqrt())
        squares = (along @ whole.precision * along).sum(2)
        is_there = self.tiles.total(self._plain.square().sum(1)) > 0.5
        is_there[:, 0] &= self.has_mean
        variances = squares.new_tensor([0.0, *priors.CONTRAST_VARIANCES])
        inflation = 1 + variances[:, None, None] * self.counts[:, None]
        evidence = -((along.shape[2] * inflation.log() + squares / inflation) * is_there).sum(1) / 2
        evidence[:, 0] += priors.absent_or_any(len(variances) - 1, priors.PLATE_OFFSETS, squares)
        evidence[:, 1:] += priors.absent_or_any(len(variances) - 1, priors.FLAW, squares)[:, None]
        posterior = evidence.softmax(0)
        self.worth, self.contrast_chances = (posterior[:, None] / inflation).sum(0), 1 - posterior[0]
        self.worth[:, 0] *= self.has_mean

    def _learn_tails(self, whole: Likelihood) -> None:
        """A Student-t row is a Gaussian one with a weight, which EM finds."""
        residuals, shares = self._shrunk(whole.residuals, self._plain), self.observed.shares.flatten()
        squares = (self.tiles.times(residuals, whole.precision) * residuals).sum(2).flatten() / shares.clamp(min=1e-12)
        posterior, weight = weigh_tails(squares, shares, residuals.shape[2])
        best = int(posterior.argmax())
        self.tails, self.tail_chance = CHOICES[best], 1 - float(posterior[0])
        self.row_weights = self.tiles.used * weight[best].view_as(self.tiles.used)
        self._axes = self._orthonormal((self.observed.shares * self.row_weights).sqrt()) if best else self._plain

    def _learn_gains(self, now: Likelihood) -> bool:
        """A Newton step on the log gains, with the set values' calibration profiled out. Returns whether they moved."""
        tiles, values, moved = self.tiles, now.sample.values, now.residuals + now.drive
        pulled, cells = tiles.times(moved, now.precision), self.counts * moved.shape[2]

        def by_experiment(terms: Tensor) -> Tensor:
            return totals(terms, self.observed.experiment, len(self.log_gain))

        score = by_experiment(tiles.total((moved * now.pulls).sum((1, 2))) - cells)
        own = by_experiment(tiles.total((moved * pulled).sum((1, 2))) + cells)
        cross = by_experiment(tiles.total((pulled * values).sum(1)))
        of_values = (tiles.products(values, values) * now.precision).sum(0) + eye(moved.shape[2], own)
        follow = torch.linalg.solve(of_values, cross.T)
        information = own.diag() - cross @ follow
        slope = score - (now.pulls * values).sum((0, 1)) @ follow + information @ self.log_gain
        # What all experiments share is the variables' own scale, which is no gain.
        centring = eye(len(own), own) - (own > 0).outer(own > 0) / (own > 0).sum().double()
        strengths, axes = torch.linalg.eigh(centring @ information @ centring)
        variances = own.new_tensor([0.0, *priors.GAIN_DEVIATIONS])[:, None].square()
        along, surplus = slope @ centring @ axes, variances * strengths.clamp(min=0)
        evidence = (along.square() * variances / (1 + surplus) - surplus.log1p()).sum(1) / 2
        posterior = (evidence + priors.absent_or_any(len(priors.GAIN_DEVIATIONS), priors.FLAW, own)).softmax(0)
        best, self.gain_chance = int(posterior.argmax()), 1 - float(posterior[0])
        if not best and not self.log_gain.any():
            return False
        change = (axes @ (along * variances[best] / (1 + surplus[best])) - self.log_gain).clamp(-0.5, 0.5)
        self.log_gain = self.log_gain + change
        now.at["gain"].sub_(follow @ change)
        self._read()
        return True


def with_slack(now: Likelihood, fitted_free: Tensor, fitted_set: float) -> Likelihood:
    """Give back the scatter that so many fitted parameters take from each residual, as REML does."""
    sample, is_free = now.sample, 1 - now.is_set
    counts, squares = sample.counts[:, None], sample.tiles.total(now.residuals.square().sum(1))
    fitted = is_free * fitted_free + now.is_set * fitted_set
    rows = is_free * (counts * is_free).sum(0) + now.is_set * (counts * now.is_set).sum(0)
    slack = squares * fitted / (rows - fitted).maximum(rows / 8) + counts * priors.FINEST_CLAMP**2
    sample = replace(sample, slack=now.total.mT @ (slack[..., None] * now.total))
    return now.on(sample)
