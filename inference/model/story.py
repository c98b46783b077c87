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
from biols.errors import InputError
from biols.frames import values_by_name
from biols.inference.algebra import affine, eye
from biols.inference.data.rows import times_in_experiment
from biols.inference.mechanisms.curves import SHAPES, Curves
from biols.inference.mechanisms.flaws import Flaws, Shocks, settles, simulate
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.model import priors
from biols.inference.model.distributions import CensoredNormal, SpikeAndSlab, between, non_local
from biols.inference.model.graphs import HUB_CONCENTRATION, GraphPrior
from biols.inference.model.sites import choice, flaw_rate, require, sample, size, sparse, white
from biols.interventions import Interventions

FLAT = 1e4
"""In a variable's spread: flat for every purpose, which is how the engines treat an intercept."""
CERTAIN = 40.0
"""Log odds whose probability rounds to 1."""


@dataclass(frozen=True)
class Sensors:
    """A readout held at its fit: a row is `decode(affine(readings, to_features) + white @ nuisance)`, plus noise."""

    decode: Callable[[Tensor], Tensor]
    to_features: Tensor
    nuisance: Tensor
    deviation: Tensor
    spread: Tensor
    """Shaped like a row: each cell's noise, and how widely it varies."""


@dataclass(frozen=True)
class BiolsModel:
    names: tuple[str, ...]
    graph_prior: GraphPrior
    centre: Tensor
    spread: Tensor
    """`(d,)`: where each variable lies, and how widely it varies over all experiments."""
    curves: Curves
    sensors: Sensors

    def __call__(
        self, values: Any, *, experiment: Any = None, covariates: Any = None, limits: Any = None, x: Any = None
    ) -> Tensor:
        """The readouts of rows whose variables are set to `values`, `(n, d)` with NaN where left alone, or by name.

        `experiment` labels the rows, and `covariates` is `(n, q)` in standard units. `limits` holds the readout's lower
        and upper detection limits. In an observed `x`, NaN is a missing cell, and an infinity one beyond that limit.
        """
        done, plate, covariates = self._design(values, experiment, covariates)

        graph = self._graph()
        is_bent = sample("is_bent", dist.Bernoulli(flaw_rate("bends", graph)))
        mechanisms, unit = self._mechanisms(graph, is_bent)
        flaws = self._flaws(mechanisms.noise, unit, is_bent)

        shifted = mechanisms._replace(intercept=mechanisms.intercept + self._offsets(plate) * mechanisms.noise)
        z, readings = simulate(shifted, flaws, done, self._shocks(flaws.tails, plate, covariates))
        pyro.deterministic("z", z)

        expected = self._readout(self._mishaps(readings, plate), covariates)
        low, high = map(self._here, (-np.inf, np.inf) if limits is None else limits)
        observed = None if x is None else self._here(x)
        return sample("x", CensoredNormal(expected, self.sensors.deviation, low, high), observed)

    def _graph(self) -> Tensor:
        """A Plackett-Luce order, as a race that heavier variables win; edges along it; and a few against it."""
        prior, ones = self.graph_prior, torch.ones_like(self.spread)
        arrival = sample("arrival", dist.Exponential(ones if prior.order_weights is None else prior.order_weights))
        forward = arrival[:, None] < arrival
        rate = choice("edge_rate", prior.rates, prior.rate_log_prior) * ones
        if prior.scale_free:
            rate = sample("hub_rates", dist.Beta(HUB_CONCENTRATION * ones, HUB_CONCENTRATION * (1 / rate - 1)))
        stated, odds = prior.stated.T, prior.stated_log_odds.T.clamp(max=CERTAIN)
        pyro.factor("knowledge", ((softplus(odds) * stated + prior.order_terms.T) * forward).sum())
        feedback = flaw_rate("loops", forward.T) * ~prior.ruled_out.T
        return sample("graph", dist.Bernoulli(odds.sigmoid().where(stated, rate[:, None]) * forward + feedback))

    def _mechanisms(self, graph: Tensor, is_bent: Tensor) -> tuple[Mechanisms, Tensor]:
        """The BGe prior, under which graphs that no data can tell apart are alike. Also returns a weight's scale."""
        ridge = sample("ridge", dist.Gamma(*priors.ridge_prior(self.spread)))
        noise = sample("variance", dist.InverseGamma((priors.PRIOR_ROWS + graph.sum(0)) / 2, ridge / 2)).sqrt()
        width = choice("dip", self._here(priors.DIP_WIDTHS), self._here(priors.DIP_CHANCES).log())
        unit, has_slope = noise / ridge.sqrt()[:, None], graph * (1 - is_bent * (1 - priors.ALSO_STRAIGHT))
        weights = sample("weights", SpikeAndSlab(has_slope, non_local(unit, width)))
        require("equilibrium", settles(weights[None]))
        return Mechanisms(weights, sample("intercept", dist.Normal(self.centre, FLAT * self.spread)), noise), unit

    def _flaws(self, noise: Tensor, unit: Tensor, is_bent: Tensor) -> Flaws:
        identity, ones = eye(len(noise), noise), torch.ones_like(noise)
        correlations = non_local(torch.full_like(unit, priors.HIDDEN_CORRELATION), priors.FLAW_DIP)
        exposed = sample("exposed", dist.Bernoulli(flaw_rate("hidden", ones)))
        pair_rate = sample("pair_rate", dist.Beta(ones[0], ones[0]))
        hidden = sample("hidden", SpikeAndSlab(pair_rate * exposed.outer(exposed).triu(1), correlations))
        require("covariance", torch.linalg.eigvalsh(identity + hidden + hidden.T)[0] > 0)
        off_target = sparse("off_target", 1 - identity, non_local(priors.OFF_TARGET_SIZE * unit, priors.FLAW_DIP))
        leak = sparse("leak", ones, between(priors.LEAKS, ones, power=0.5))
        blur = sparse("blur", ones, between(priors.BLURS, noise, power=0.0))
        level = choice("actuator_level", *priors.actuator_levels(noise.device))
        actuator = sample("actuator", dist.LogNormal((level * noise).log(), priors.ACTUATOR_KINSHIP))
        tails = size("tails", priors.TAILS, priors.FLAW, noise, absent=priors.GAUSSIAN_TAILS)
        bends = self._bends(noise, is_bent)
        bent = bends.any(2).nonzero()
        own = hidden + hidden.T, leak, off_target, bends[bent[:, 0], bent[:, 1]], actuator, blur, tails
        return Flaws(*own, self.centre, *self.curves, bent)

    def _bends(self, noise: Tensor, is_bent: Tensor) -> Tensor:
        """`(d, d, SHAPES)`: a bent edge has one of its source's curves for sure, and perhaps others."""
        shape = (*is_bent.shape, SHAPES)
        lead = sample("lead_curve", dist.Categorical(self._here(priors.LEAD_CURVE_CHANCES).expand(shape)))
        has_curve = is_bent[..., None] * one_hot(lead, SHAPES).double().clamp(min=priors.FURTHER_CURVE)
        sizes = priors.BEND_SIZE * noise[:, None] * priors.BEND_DECAY ** self._here(range(SHAPES))
        return sample("bends", SpikeAndSlab(has_curve, non_local(sizes.expand(shape), priors.FLAW_DIP)))

    def _offsets(self, plate: Tensor) -> Tensor:
        """`(n, d)` in noise deviations: each experiment shifts each intercept, by sizes that are roughly shared."""
        grid, level_prior, given_level = priors.offset_prior(plate.device)
        level = sample("offset_level", dist.Categorical(logits=level_prior))
        variances = choice("offset_sizes", grid, given_level[level].expand(len(self.spread), -1))
        return variances.sqrt() * white("offsets", (int(plate.max()) + 1, len(variances)), grid)[plate]

    def _shocks(self, tails: Tensor, plate: Tensor, covariates: Tensor) -> Shocks:
        """Student-t rows. All that is noisy in them also follows each experiment's shift, drift and covariates."""
        n, d, plates = len(plate), len(self.spread), int(plate.max()) + 1
        shocks = white("shocks", (3, n, d), tails)
        shocks = shocks * sample("row_weights", dist.Gamma(tails / 2, tails / 2 - 1).expand([n, 1])).rsqrt()
        time = times_in_experiment(plate)
        contrasts = {f"trend{degree}": _legendre(time, degree) for degree in range(1 + priors.TRENDS)}
        contrasts |= {f"response{index}": covariate for index, covariate in enumerate(covariates.T)}
        for name, contrast in contrasts.items():
            chance = priors.PLATE_OFFSETS if name == "trend0" else priors.FLAW
            variance = size(f"{name}_size", priors.CONTRAST_VARIANCES, chance, tails)
            shocks = shocks + variance.sqrt() * contrast[:, None] * white(name, (3, plates, d), tails)[:, plate]
        return Shocks(*shocks)

    def _mishaps(self, readings: Tensor, plate: Tensor) -> Tensor:
        """Each experiment's gain, and now and then an outlier."""
        deviation = size("gain_size", priors.GAIN_DEVIATIONS, priors.FLAW, readings)
        gains = (deviation * white("gains", (int(plate.max()) + 1, 1), readings)).exp()[plate]
        counts = priors.OUTLIER_RATE_ROWS * self._here([priors.OUTLIER_RATE, 1 - priors.OUTLIER_RATE])
        rate = sample("outlier_rate", dist.Beta(*counts)) / len(self.spread)
        stray = dist.Cauchy(0.0, priors.OUTLIER_BREADTH * self.spread.expand_as(readings))
        return self.centre + gains * (readings - self.centre) + sample("outliers", SpikeAndSlab(rate, stray))

    def _readout(self, readings: Tensor, covariates: Tensor) -> Tensor:
        """The expected rows. What a covariate adds to a cell is the same in every experiment."""
        sensors = self.sensors
        nuisance = white("nuisance", (len(readings), len(sensors.nuisance)), readings) @ sensors.nuisance
        expected = sensors.decode(affine(readings, sensors.to_features) + nuisance)
        if not covariates.numel():
            return expected
        variance = size("covariate_size", priors.CONTRAST_VARIANCES, priors.FLAW, readings)
        effects = white("covariate_effects", (covariates.shape[1], *sensors.spread.shape), readings)
        return expected + variance.sqrt() * sensors.spread * torch.tensordot(covariates, effects, dims=1)

    def _design(self, values: Any, experiment: Any, covariates: Any) -> tuple[Interventions[Tensor], Tensor, Tensor]:
        """What was done in each row, its experiment's number, and its covariates."""
        values = self._here(values_by_name(values, self.names)).cpu().numpy()
        if values.ndim != 2 or values.shape[1] != len(self.names) or not len(values):
            raise InputError(f"values must have shape (rows, {len(self.names)}), not {values.shape}.")
        experiment = np.zeros(len(values)) if experiment is None else np.asarray(experiment)
        covariates = self._here(values[:, :0] if covariates is None else covariates)
        if experiment.shape != (len(values),) or covariates.shape[:-1] != (len(values),):
            raise InputError(
                f"For {len(values)} rows, experiment must have shape ({len(values)},) and covariates "
                f"({len(values)}, q), not {experiment.shape} and {tuple(covariates.shape)}."
            )
        done = Interventions.of(values).map(lambda part: torch.from_numpy(part).to(self.spread.device))
        return done, self._here(numbered(experiment)).long(), covariates

    def _here(self, numbers: Any) -> Tensor:
        numbers = numbers if isinstance(numbers, Tensor) else torch.from_numpy(np.array(numbers, dtype=np.float64))
        return numbers.to(self.spread)


def _legendre(time: Tensor, degree: int) -> Tensor:
    """The polynomial with a mean square of 1 over times from -1 to 1."""
    return (2 * degree + 1) ** 0.5 * torch.special.legendre_polynomial_p(time, degree)
