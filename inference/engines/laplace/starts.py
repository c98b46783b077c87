"""Parameters for Fisher scoring to start from."""

import math

from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.engines.laplace.likelihood import Likelihood, Sample
from biols.inference.engines.laplace.plates import Plates
from biols.inference.engines.laplace.terms import Layout
from biols.inference.model.priors import FINEST_CLAMP


def first_guess(plates: Plates, layout: Layout, weights: Tensor) -> Tensor:
    """The calibration, intercepts and variances that go with these weights, from their moments."""
    sample = plates.sample()
    vector, tiles, counts = layout.filled(0.0), sample.tiles, sample.counts
    at, is_free = layout.split(vector), 1 - sample.known - sample.unknown
    at["weights"][:] = weights
    natural = sample.readings - sample.readings @ weights
    energy = sample.values.square().sum((0, 1)).clamp(min=1e-12)
    at["gain"][:] = ((sample.readings - sample.values) * sample.values).sum((0, 1)) / energy
    gaps = sample.readings - sample.values * (1 + at["gain"])
    if not sample.is_mixed:
        error = (counts @ sample.known).reciprocal() * tiles.scaled(gaps, sample.known).square().sum((0, 1))
        at["gain"].mul_(at["gain"].square() * energy > 16 * error)

    means = tiles.products(plates.observed.shares, plates.columns[..., : 2 * layout.d + 1])[:, 0]
    z, _, values = means.tensor_split([layout.d, layout.d + 1], dim=1)
    at["intercept"][:] = ((z - z @ weights) * is_free).sum(0) / (counts @ is_free).clamp(min=1e-9)
    at["origin"][:] = ((z - values * (1 + at["gain"])) * sample.known).sum(0) / (counts @ sample.known).clamp(min=1e-9)
    identity = eye(layout.d, weights)
    for name, residuals, mask, mean, to_residuals, least in (
        ("variance", natural, is_free, at["intercept"], identity - weights, 1.0),
        ("actuator", gaps, sample.known, at["origin"], identity, FINEST_CLAMP**2),
        ("spread", gaps, sample.unknown, 0.0, identity, FINEST_CLAMP**2),
    ):
        squares = (tiles.total((residuals - sample.ones * mean).square().sum(1)) * mask).sum(0)
        total = (squares + least) / (counts @ mask).clamp(min=1) + FINEST_CLAMP**2
        at[name][:] = (total - (sample.noise @ to_residuals * to_residuals).sum(0)).maximum(total / 10)
    return vector


def retreat(sample: Sample, layout: Layout, vector: Tensor) -> Tensor:
    """Parameters that give a distribution, where dropping terms has left none."""
    at = layout.split(vector)
    for name in ("actuator", "spread", "blur", "variance"):
        at[name].abs_().clamp_(min=FINEST_CLAMP**2 * (name != "blur"))
    at["hidden"].zero_()
    while Likelihood(sample, layout, vector).log_density() == -math.inf and at["weights"].any():
        at["bends"].zero_()
        at["weights"].mul_(0.5).masked_fill_(at["weights"].abs() < FINEST_CLAMP, 0.0)
    return vector
