"""The graph behind a trained readout, from the likelihood of the weights with the readout's error integrated out.

No account of that error is complete, so the likelihood's covariance is known only up to a factor. Most pairs have no
edge, and their estimates are negative controls that show the factor (Efron 2004). It is inferred with the graph.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import reachable, totals
from biols.inference.engines.laplace.flips import Flips, Start
from biols.inference.engines.laplace.modes import Mode, weighed
from biols.inference.engines.laplace.quadratic import Quadratic
from biols.inference.engines.laplace.search import NEGLIGIBLE, Search
from biols.inference.engines.laplace.units import Flawed
from biols.inference.mechanisms.flaws import settles
from biols.inference.model.priors import MISREADINGS
from biols.inference.randomness import Randomness
from biols.inference.readouts.doubt.evidence import WeightEvidence

FLAT = 1e-9


class Misread(NamedTuple):
    modes: list[Mode]
    inflation: Tensor
    """`(d,)`: how many times their variance under an exact reading the weights into each variable have."""

    def weights(self) -> Tensor:
        """`(d, d)`, of the likeliest graph."""
        search, quadratic, _ = self.modes[0]
        weights = search.layout.split(quadratic.solve(search.present[None, quadratic.optional])[0])["weights"]
        return weights * ~reachable(weights != 0).T if not settles(weights[None]) else weights


def under_misreading(search: Search, evidence: WeightEvidence | None) -> Misread:
    """Without the readout's own `evidence`, the factor must account for all of its error."""
    exact = search.edges_alone(every=evidence is not None)
    curvature, slope = exact.likelihood
    own = WeightEvidence(curvature, slope, curvature[:, :0]) if evidence is None else _in_terms(evidence, search, exact)
    strengths, axes = torch.linalg.eigh(own.curvature)
    strengths, axes = strengths[strengths > FLAT], axes[:, strengths > FLAT]
    along = own.slope @ axes
    own = own._replace(curvature=(axes * strengths) @ axes.T, slope=axes @ along)

    found, levels, factors, best = [], list[float](), [], search
    for factor in MISREADINGS:
        curvature, slope, gain = own.tempered(factor)
        quadratic = exact.with_likelihood(curvature, slope)
        best = best.at_best(quadratic)
        empty = gain - (len(along) * math.log(factor) + float((along.square() / strengths).sum()) / factor) / 2
        levels.append(empty + _log_mass(best, quadratic) - math.log(factor))
        found.append((best, quadratic))
        factors.append(factor)
        if levels[-1] < max(levels) - NEGLIGIBLE:
            break
    modes = weighed(found, levels)
    (best, quadratic, _), target = modes[0], search.layout.target[exact.optional]
    present = best.present[exact.optional]
    before, after = (_variances(each, present).log() for each in (exact, quadratic))
    terms = totals(torch.ones_like(before), target, search.layout.d).clamp(min=1)
    inflation = (totals(after - before, target, search.layout.d) / terms).exp().clamp(min=1)
    for mode in modes:
        mode.search.prune(mode.quadratic)
    return Misread(modes, inflation)


def with_scale_error(flawed: Flawed, error: Tensor, random: Randomness) -> Flawed:
    """A variable's scale changes every weight into or out of it, and no edge."""
    draws, edges = flawed.draws, flawed.edges
    stretch = (error * random.normal(*draws.noise.shape)).exp()
    weights = draws.weights * stretch[:, None] / stretch[..., None]
    deviation = edges.weight_deviation.hypot(edges.weight_mean * error.hypot(error[:, None]))
    intercept = draws.intercept + flawed.origin @ (draws.weights - weights)
    draws = replace(draws, weights=weights, intercept=intercept, noise=draws.noise * stretch)
    return flawed._replace(draws=draws, edges=replace(edges, weight_deviation=deviation))


def _in_terms(evidence: WeightEvidence, search: Search, quadratic: Quadratic) -> WeightEvidence:
    """The weights come first in the layout. Those that the prior requires are integrated out."""
    required = search.setting.edges.required.flatten()
    return evidence.without(required, 1e-6).take(((~required).cumsum(0) - 1)[quadratic.optional]).scaled(quadratic.unit)


def _variances(quadratic: Quadratic, present: Tensor) -> Tensor:
    table = quadratic.swept(present)
    return quadratic.evidence(table.diagonal(), table[:, -1], present).variance


def _log_mass(search: Search, quadratic: Quadratic) -> float:
    """Of the graphs around the present one, relative to the graph without edges."""
    present, odds = search.present[quadratic.optional], search.odds(quadratic)
    pull = quadratic.slope[present]
    mode = torch.linalg.solve(quadratic.curvature[present][:, present], pull)
    curvature = quadratic.likelihood[0][present][:, present]
    fit = float(pull @ mode - mode @ curvature @ mode / 2)
    level = fit - quadratic.occam_cost(present) + odds.joint(present)
    return float(Flips(quadratic, odds, [Start(present, level)], 1).look().log_mass)
