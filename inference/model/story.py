"""The generative story of BIOLS (Subramanian 2024), with a lab's flaws, as a Pyro model.

It reads top to bottom: the graph, the mechanisms, the flaws, each experiment's rows, and their readout. Every prior is
taken from `priors` and `graphs`, as the engines' are. Every matrix is `[source, target]`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import torch
from pyro import distributions as dist
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from biols.dataset import numbered
from biols.inference.algebra import eye
from biols.inference.data.rows import times_in_experiment
from biols.inference.mechanisms.curves import SHAPES, Curves
from biols.inference.mechanisms.flaws import Flaws, Shocks, settles, simulate
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.model import priors
from biols.inference.model.distributions import SpikeAndSlab, between, non_local
from biols.inference.model.graphs import HUB_CONCENTRATION, GraphPrior
from biols.interventions import Interventions

FLAT = 1e4
"""In noise deviations: flat for every purpose, which is how the engines treat an intercept."""


@dataclass(frozen=True)
class BiolsModel:
    graph_prior: GraphPrior
    centre: Tensor
    spread: Tensor
    """`(d,)`: where each variable lies, and how widely it varies over all experiments."""
    curves: Curves
    readout: Callable[[Tensor], dist.Distribution]
    """From `(n, d)` readings of the variables to the distribution of their rows."""

    def __call__(self, values: Any, experiment: Any = None, x: Tensor | None = None) -> Tensor:
        """The readouts of rows whose variables are set to `values`, `(n, d)` with NaN where left alone."""
        values = np.array(values.tolist() if isinstance(values, Tensor) else values, dtype=np.float64)
        done = Interventions.of(values).map(self._here)
        plate = self._here(numbered(np.zeros(len(done)) if experiment is None else np.asarray(experiment)))

        graph = self._graph()
        is_bent = self._sample("is_bent", dist.Bernoulli(graph * self._flaw_rate("bends", graph.sum())))
        mechanisms, unit = self._mechanisms(graph, is_bent)
        flaws = self._flaws(mechanisms, unit, is_bent)
        shifts, shocks = self._offsets(mechanisms, plate), self._shocks(flaws, plate)
        z, readings = simulate(mechanisms._replace(intercept=shifts), flaws, done, shocks)
        pyro.deterministic("z", z)
        return self._sample("x", self.readout(self._instrument(readings, plate).nan_to_num()), x)

    def _graph(self) -> Tensor:
        """A Plackett-Luce order, as a race that heavier variables win; edges along it; and a few against it."""
        prior, ones = self.graph_prior, torch.ones_like(self.spread)
        arrival = self._sample(
            "arrival", dist.Exponential(ones if prior.order_weights is None else prior.order_weights)
        )
        forward, backward = arrival[:, None] < arrival, arrival[:, None] > arrival
        rate = prior.rates[self._sample("edge_rate", dist.Categorical(logits=prior.rate_log_prior))] * ones
        if prior.scale_free:
            rate = self._sample("hub_rates", dist.Beta(HUB_CONCENTRATION, HUB_CONCENTRATION * (1 / rate - 1)))
        stated, odds = prior.stated.T, prior.stated_log_odds.T.clamp(max=40)
        pyro.factor("knowledge", ((softplus(odds) * stated + prior.order_terms.T) * forward).sum())
        feedback = self._flaw_rate("loops", backward.sum()) * (backward & ~stated & ~prior.follows)
        return self._sample("graph", dist.Bernoulli(odds.sigmoid().where(stated, rate[:, None]) * forward + feedback))

    def _mechanisms(self, graph: Tensor, is_bent: Tensor) -> tuple[Mechanisms, Tensor]:
        """The BGe prior, under which graphs that no data can tell apart are alike. Also returns a weight's scale."""
        ridge = self._sample("ridge", dist.Gamma(*priors.ridge_prior(self.spread)))
        noise = self._sample("variance", dist.InverseGamma((priors.PRIOR_ROWS + graph.sum(0)) / 2, ridge / 2)).sqrt()
        width = self._choice("dip", priors.DIP_WIDTHS, self._here(priors.DIP_CHANCES).log())
        unit, is_straight = noise / ridge.sqrt()[:, None], graph * (1 - is_bent * (1 - priors.ALSO_STRAIGHT))
        weights = self._sample("weights", SpikeAndSlab(is_straight, non_local(unit, width)))
        pyro.factor("equilibrium", settles(weights[None]).double().log().sum())
        return Mechanisms(weights, self._sample("intercept", dist.Normal(self.centre, FLAT * noise)), noise), unit

    def _flaws(self, mechanisms: Mechanisms, unit: Tensor, is_bent: Tensor) -> Flaws:
        noise, d = mechanisms.noise, len(self.spread)
        others, ones = 1 - eye(d, noise), torch.ones_like(noise)

        def sparse(kind: str, possible: Tensor, slab: dist.Distribution) -> Tensor:
            return self._sample(kind, SpikeAndSlab(possible * self._flaw_rate(kind, possible.sum()), slab))

        hidden = sparse("hidden", others.triu(), non_local(priors.HIDDEN_CORRELATION + 0 * unit, priors.FLAW_DIP))
        pyro.factor("covariance", (torch.linalg.eigvalsh(eye(d, noise) + hidden + hidden.T)[0] > 0).double().log())
        off_target = sparse("off_target", others, non_local(priors.OFF_TARGET_SIZE * unit, priors.FLAW_DIP))
        leak = sparse("leak", ones, between(priors.LEAKS, ones, power=0.5))
        blur = sparse("blur", ones, between(priors.BLURS, noise, power=0.0))
        levels, level_prior = priors.actuator_levels(noise.device)
        level = levels[self._sample("actuator_level", dist.Categorical(logits=level_prior))]
        actuator = self._sample("actuator", dist.LogNormal((level * noise).log(), priors.ACTUATOR_KINSHIP))

        lead = self._sample("lead_curve", dist.Categorical(self._here(priors.LEAD_CURVE_CHANCES).expand(d, d, -1)))
        has_curve = is_bent[..., None] * one_hot(lead, SHAPES).double().clamp(min=priors.FURTHER_CURVE)
        sizes = priors.BEND_SIZE * noise[:, None] * priors.BEND_DECAY ** self._here(np.arange(SHAPES, dtype=float))
        bends = self._sample("bends", SpikeAndSlab(has_curve, non_local(sizes.expand(d, d, -1), priors.FLAW_DIP)))
        bent = bends.any(2).nonzero()
        tails = self._size("tails", priors.TAILS, priors.FLAW, absent=priors.GAUSSIAN_TAILS)
        own = hidden + hidden.T, leak, off_target, bends[bent[:, 0], bent[:, 1]], actuator, blur, tails
        return Flaws(*own, self.centre, *self.curves, bent)

    def _offsets(self, mechanisms: Mechanisms, plate: Tensor) -> Tensor:
        """`(n, d)` intercepts: each experiment shifts each, by sizes that the variables roughly share."""
        grid, level_prior, given_level = priors.offset_prior(plate.device)
        level = self._sample("offset_level", dist.Categorical(logits=level_prior))
        sizes = grid[
            self._sample("offset_sizes", dist.Categorical(logits=given_level[level].expand(len(self.spread), -1)))
        ]
        offsets = self._white("offsets", int(plate.max()) + 1, len(sizes))
        return mechanisms.intercept + offsets[plate] * sizes.sqrt() * mechanisms.noise

    def _shocks(self, flaws: Flaws, plate: Tensor) -> Shocks:
        """Student-t rows, plus each experiment's own shift and drift of all that is noisy in them."""
        n, d, plates = len(plate), len(self.spread), int(plate.max()) + 1
        shocks = self._white("shocks", 3, n, d)
        shocks = (
            shocks
            * self._sample("row_weights", dist.Gamma(flaws.tails / 2, flaws.tails / 2 - 1).expand([n, 1])).rsqrt()
        )
        for degree, chance in enumerate([priors.PLATE_OFFSETS, *[priors.FLAW] * priors.TRENDS]):
            contrast = _legendre(times_in_experiment(plate), degree)[:, None]
            size = self._size(f"contrast_size_{degree}", priors.CONTRAST_VARIANCES, chance).sqrt()
            shocks = shocks + size * contrast * self._white(f"contrast_{degree}", 3, plates, d)[:, plate]
        return Shocks(*shocks)

    def _instrument(self, readings: Tensor, plate: Tensor) -> Tensor:
        """Each experiment's gain, and now and then an outlier."""
        size = self._size("gain_size", priors.GAIN_DEVIATIONS, priors.FLAW)
        gains = (size * self._white("gains", int(plate.max()) + 1, 1)).exp()[plate]
        rows = self._here(float(priors.OUTLIER_RATE_ROWS))
        rate = self._sample("outlier_rate", dist.Beta(rows * priors.OUTLIER_RATE, rows * (1 - priors.OUTLIER_RATE)))
        stray = dist.Cauchy(0.0, priors.OUTLIER_BREADTH * self.spread.expand_as(readings))
        outliers = self._sample("outliers", SpikeAndSlab(rate / len(self.spread), stray))
        return self.centre + gains * (readings - self.centre) + outliers

    def _flaw_rate(self, kind: str, possible: Tensor) -> Tensor:
        is_flawed = self._sample(f"has_{kind}", dist.Bernoulli(self._here(priors.FLAW)))
        rest = priors.Sparsity.of(kind, possible.double()).rest
        return is_flawed * self._sample(f"{kind}_rate", dist.Beta(torch.ones_like(rest), rest))

    def _size(self, name: str, sizes: tuple[float, ...], chance: float, absent: float = 0.0) -> Tensor:
        return self._choice(name, (absent, *sizes), priors.absent_or_any(len(sizes), chance, self.spread))

    def _choice(self, name: str, options: tuple[float, ...], log_chances: Tensor) -> Tensor:
        return self._here(options)[self._sample(name, dist.Categorical(logits=log_chances))]

    def _white(self, name: str, *shape: int) -> Tensor:
        return self._sample(name, dist.Normal(self.spread.new_zeros(shape), 1.0))

    def _here(self, numbers: Any) -> Tensor:
        return torch.as_tensor(np.asarray(numbers), device=self.spread.device)

    @staticmethod
    def _sample(name: str, distribution: Any, observed: Tensor | None = None) -> Tensor:
        return pyro.sample(name, distribution.to_event(len(distribution.batch_shape)), obs=observed)


def _legendre(time: Tensor, degree: int) -> Tensor:
    """The polynomial with a mean square of 1 over times from -1 to 1."""
    coefficients = np.polynomial.Legendre.basis(degree).convert(kind=np.polynomial.Polynomial).coef
    return (2 * degree + 1) ** 0.5 * torch.stack([float(c) * time**power for power, c in enumerate(coefficients)]).sum(
        0
    )
