"""The linear readout."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from biols.inference.readouts.batch_effects import find_batch_effects, offset_variances
from biols.inference.readouts.contract import Reading, Readout, ReadoutData
from biols.inference.readouts.scatters import Components, ExactScatter, Scatter, SketchedScatter, centred_parts, gram
from biols.inference.readouts.spectra import QUIETEST, spectrum
from biols.interventions import Interventions

WIDEST_EXACT = 512
"""Readouts with more columns are first reduced by a randomised sketch."""
ROUNDING = 1e-16
WEIGHINGS = 4


class LinearReadout(Readout):
    """`features = (x - mean) @ projection` and `x = mean + features @ loadings + noise`."""

    kind, reach = "linear", 1.0
    mean: Tensor
    projection: Tensor
    loadings: Tensor
    noise: Tensor
    row_noise: Tensor
    """Where it is `batched`: each column's noise without the experiments' offsets."""

    def __init__(
        self,
        *,
        shape: list[int],
        features: int,
        shows_noise: bool = False,
        batched: bool = False,
        device: torch.device | None = None,
    ) -> None:
        """`shows_noise`: there are more columns than features, so that the noise can be measured.

        `batched`: the columns have offsets that differ between experiments.
        """
        super().__init__()
        self.arguments = {"shape": shape, "features": features, "shows_noise": shows_noise, "batched": batched}
        self.shape, size = shape, math.prod(shape)
        sizes = {"mean": (size,), "projection": (size, features), "loadings": (features, size), "noise": (size,)}
        for name, dimensions in (sizes | {"row_noise": (size,)} if batched else sizes).items():
            self.register_buffer(name, torch.zeros(dimensions, dtype=torch.float64, device=device))

    @classmethod
    def fit(cls, data: ReadoutData) -> Reading:
        return read_linear(data.x, data.done, data.experiment)

    def refit(self, data: ReadoutData, *, settled: bool) -> Reading | None:
        return self.reading(self.encode(data.x)) if settled and self.shape == data.shape else None

    def encode(self, x: Tensor) -> Tensor:
        return torch.cat([part @ self.projection for part in centred_parts(x.flatten(1), self.mean)])

    def decode(self, features: Tensor) -> Tensor:
        return (self.mean + features @ self.loadings).unflatten(1, self.shape)

    def deviation(self) -> Tensor:
        return self.noise.view(self.shape)

    def features_from(self, earlier: Readout) -> Tensor | None:
        if not isinstance(earlier, LinearReadout) or self.direct or earlier.direct or earlier.shape != self.shape:
            return None
        return self.loadings @ earlier.projection

    def sensor_variances(self) -> Tensor:
        """`(D,)` of each column's noise from row to row."""
        return self.row_noise.square() if self.arguments["batched"] else self._with_leverage(self.noise.square())

    def reading(self, features: Tensor) -> Reading:
        if not self.arguments["shows_noise"]:
            return Reading(self, features)
        noise, offsets = self.sensor_variances(), None
        if self.arguments["batched"]:
            offsets = self._in_features((self._with_leverage(self.noise.square()) - noise).clamp(min=0))
        return Reading(self, features, noise=self._in_features(noise), offsets=offsets)

    def _with_leverage(self, leftover: Tensor) -> Tensor:
        """A column's whole variance, of which the features hold the share that is its leverage."""
        return leftover / (1 - (self.projection * self.loadings.T).sum(1)).clamp(min=1e-6)

    def _in_features(self, variances: Tensor) -> Tensor:
        return self.projection.T @ (variances[:, None] * self.projection)


def read_linear(x: Tensor, done: Interventions[Tensor], experiment: Tensor) -> Reading:
    """Features that span the latents: the principal components above the noise, and any lone sensors.

    `experiment` numbers each row's experiment from 0.
    """
    shape, x, d = list(x.shape[1:]), x.flatten(1), done.value.shape[1]
    scatter = (ExactScatter if x.shape[1] <= WIDEST_EXACT else SketchedScatter)(x, experiment)
    components = scatter.components(d)
    if (steady := find_batch_effects(scatter, components, done)) is None:
        readout, features = _principal(scatter, components, done, shape)
        return readout.reading(features)
    within = scatter.within()
    variances, directions, k = within.components(d)
    k = max(d - steady.shape[1], 1) if k == d else k  # components that are only noise make way for steady variables
    first, _ = _principal(within, Components(variances, directions, k), done, shape)
    readout = _across_batches(scatter, first, steady, is_used=components.directions.any(1))
    return readout.reading(readout.encode(x))


def _principal(
    scatter: Scatter, components: Components, done: Interventions[Tensor], shape: list[int]
) -> tuple[LinearReadout, Tensor]:
    """The readout that takes a scatter's `components` for features, and the rows' features."""
    variances, directions, k = components
    projection, shows_noise = directions[:, :k] / variances[:k].sqrt(), k < len(variances)
    readout, features = _projected(scatter, projection, shape, shows_noise)
    sensors = _lone_sensors(scatter, features, done, (readout.noise * scatter.unit).square() > 0.5)
    if not len(sensors):
        return readout, features
    own = torch.nn.functional.one_hot(sensors, len(projection)).T * scatter.unit[:, None]
    projection = torch.cat([projection, own], dim=1)
    scales, mixes = spectrum(scatter.covariance(projection))
    return _projected(scatter, projection @ (mixes / scales.sqrt()), shape, shows_noise)


def _projected(
    scatter: Scatter, projection: Tensor, shape: list[int], shows_noise: bool
) -> tuple[LinearReadout, Tensor]:
    """Every column regressed on the features under `projection`, and those features."""
    k, squares = projection.shape[1], scatter.squares
    readout = LinearReadout(shape=shape, features=k, shows_noise=shows_noise, device=projection.device)
    readout.mean, readout.projection = scatter.mean, projection
    features, cross = readout.encode(scatter.x), scatter.times(projection).T
    readout.loadings = torch.linalg.solve(gram(scatter.centre(features)), cross).contiguous()
    leftover = (squares - (readout.loadings * cross).sum(0)).maximum(ROUNDING * squares)
    readout.noise = (leftover / max(scatter.rows - k - 1, 1)).sqrt()
    return readout, features


def _lone_sensors(scatter: Scatter, features: Tensor, done: Interventions[Tensor], unexplained: Tensor) -> Tensor:
    """The `unexplained` columns that follow the interventions. A variable's only sensor looks like noise to PCA."""
    columns = unexplained.nonzero()[:, 0]
    if not 0 < len(columns) <= WIDEST_EXACT:
        return columns[:0]
    probes, features = torch.cat([done.in_units(done.mean()).value, done.known], dim=1), scatter.centre(features)
    both = scatter.centre(torch.cat([probes, scatter.x[:, columns].double()], dim=1))
    both = normalize(both - features @ (features.T @ both) / scatter.rows, dim=0)
    correlation = (both[:, : probes.shape[1]].T @ both[:, probes.shape[1] :]).abs().amax(0).clamp(max=1 - 1e-12)
    freedom = max(scatter.rows - features.shape[1] - 4, 0)
    return columns[correlation.atanh() * math.sqrt(freedom) > 5]


def _across_batches(scatter: Scatter, within: LinearReadout, steady: Tensor, is_used: Tensor) -> LinearReadout:
    """Generalised least squares on the loadings found `within` experiments, and on those of the `steady` scores.

    Each column that `is_used` is weighed by one over its noise plus its offsets' variance.
    """
    means, noise, unit = scatter.means, within.sensor_variances(), scatter.unit
    misses = means - means @ within.projection @ within.loadings
    loadings = torch.cat([within.loadings, steady.T @ misses])
    floor = QUIETEST * (noise * unit.square())[is_used].median().clamp(min=ROUNDING) / unit[is_used].square()
    variances = used_noise = noise[is_used].maximum(floor)
    for step in range(WEIGHINGS):
        weights = variances.rsqrt()
        turn, lengths, directions = torch.linalg.svd(loadings[:, is_used] * weights, full_matrices=False)
        loadings, projection = (turn / lengths).T @ loadings, (directions * weights).T
        misses = means - means[:, is_used] @ projection @ loadings
        if step < WEIGHINGS - 1:
            freedom, leverage = len(means) - 1 - steady.shape[1], directions.square().sum(0)
            variances = used_noise + offset_variances(misses[:, is_used], leverage, used_noise, freedom)

    projection = means.new_zeros(len(noise), len(loadings)).index_put((is_used,), projection)
    scales, mixes = spectrum(scatter.covariance(projection))
    readout = LinearReadout(
        shape=within.shape, features=len(scales), shows_noise=True, batched=True, device=noise.device
    )
    readout.mean, readout.projection = scatter.mean, projection @ (mixes / scales.sqrt())
    readout.loadings, readout.row_noise = (mixes * scales.sqrt()).T @ loadings, noise.sqrt()
    readout.noise = (within.noise.square() + scatter.counts @ misses.square() / len(scatter.x)).sqrt()
    return readout
