"""The identity and linear readouts."""

import math

import torch
from torch import Tensor

from biols.inference.readouts.contract import Reading, Readout
from biols.inference.readouts.scatters import ExactScatter, Scatter, SketchedScatter, centred_parts, gram
from biols.inference.readouts.spectra import rank, spectrum

WIDEST_EXACT = 512
"""Readouts with more columns are first reduced by a randomised sketch."""
ROUNDING = 1e-16


class LinearReadout(Readout):
    """`features = (x - mean) @ projection` and `x = mean + features @ loadings + noise`."""

    kind, reach = "linear", 1.0
    mean: Tensor
    projection: Tensor
    loadings: Tensor
    noise: Tensor

    def __init__(
        self, *, shape: list[int], features: int, shows_noise: bool = False, device: torch.device | None = None
    ) -> None:
        """`shows_noise`: there are more columns than features, so that the noise can be measured."""
        super().__init__()
        self.arguments = {"shape": shape, "features": features, "shows_noise": shows_noise}
        self.shape, size = shape, math.prod(shape)
        sizes = {"mean": (size,), "projection": (size, features), "loadings": (features, size), "noise": (size,)}
        for name, dimensions in sizes.items():
            self.register_buffer(name, torch.zeros(dimensions, dtype=torch.float64, device=device))

    def encode(self, x: Tensor) -> Tensor:
        return torch.cat([part @ self.projection for part in centred_parts(x.flatten(1), self.mean)])

    def decode(self, features: Tensor) -> Tensor:
        return (self.mean + features @ self.loadings).unflatten(1, self.shape)

    def deviation(self) -> Tensor:
        return self.noise.view(self.shape)

    def features_from(self, earlier: Readout) -> Tensor | None:
        is_alike = type(earlier) is LinearReadout and type(self) is LinearReadout and earlier.shape == self.shape
        return self.loadings @ earlier.get_buffer("projection") if is_alike else None

    def reading(self, features: Tensor) -> Reading:
        noise = self.projection.T @ (self.noise.square()[:, None] * self.projection)
        return Reading(self, features, noise=noise if self.arguments["shows_noise"] else None)


class IdentityReadout(LinearReadout):
    kind, direct, reach = "identity", True, 2.0


def read_identity(x: Tensor, columns: list[int]) -> Reading:
    """The variables are these columns; any others are predicted from them."""
    x, d = x.flatten(1).double(), len(columns)
    readout = IdentityReadout(shape=[x.shape[1]], features=d, device=x.device)
    readout.projection[columns, range(d)] = 1.0
    z = x[:, columns]
    centred = z - z.mean(0)
    standardiser = 1 / centred.norm(dim=0).clamp(min=1e-300)
    loadings = standardiser[:, None] * torch.linalg.pinv(centred * standardiser) @ (x - x.mean(0))
    loadings[:, columns] = readout.projection[columns].T
    readout.loadings, readout.mean = loadings, x.mean(0) - z.mean(0) @ loadings
    readout.noise = (x - readout.decode(z)).square().mean(0).sqrt()
    return Reading(readout, z)


def read_linear(x: Tensor, values: Tensor) -> Reading:
    """Features that span the latents: the principal components above the noise, and any lone sensors.

    `values`, `(n, d)`, holds the set values and NaN elsewhere.
    """
    shape, x = list(x.shape[1:]), x.flatten(1)
    (n, size), d = x.shape, values.shape[1]
    scatter = ExactScatter(x) if size <= WIDEST_EXACT else SketchedScatter(x)
    basis = scatter.basis(d)
    variances, directions = spectrum(scatter.covariance(basis))
    k = rank(variances, n, basis.shape[1], d)
    projection, shows_noise = basis @ (directions[:, :k] / variances[:k].sqrt()), k < len(variances)
    first = _projected(scatter, projection, shape, shows_noise)
    sensors = _lone_sensors(x, first, values, (first.readout.deviation().flatten() * scatter.unit).square() > 0.5)
    if not len(sensors):
        return first
    own = torch.nn.functional.one_hot(sensors, size).T * scatter.unit[:, None]
    projection = torch.cat([projection, own], dim=1)
    scales, mixes = spectrum(scatter.covariance(projection))
    return _projected(scatter, projection @ (mixes / scales.sqrt()), shape, shows_noise)


def _projected(scatter: Scatter, projection: Tensor, shape: list[int], shows_noise: bool) -> Reading:
    """The features under `projection`, with every column regressed on them."""
    n, k, squares = len(scatter.x), projection.shape[1], scatter.squares
    readout = LinearReadout(shape=shape, features=k, shows_noise=shows_noise, device=projection.device)
    readout.mean, readout.projection = scatter.mean, projection
    features, cross = readout.encode(scatter.x), scatter.times(projection).T
    readout.loadings = torch.linalg.solve(gram(features), cross).contiguous()
    leftover = (squares - (readout.loadings * cross).sum(0)).maximum(ROUNDING * squares)
    readout.noise = (leftover / max(n - k - 1, 1)).sqrt()
    return readout.reading(features)


def _lone_sensors(x: Tensor, reading: Reading, values: Tensor, unexplained: Tensor) -> Tensor:
    """The `unexplained` columns that follow the interventions. A variable's only sensor looks like noise to PCA."""
    columns = unexplained.nonzero()[:, 0]
    if not 0 < len(columns) <= WIDEST_EXACT:
        return columns[:0]
    probes = torch.cat([(values - values.nanmean(0)).nan_to_num(), values.isnan().double()], dim=1)
    both = torch.cat([probes, x[:, columns].double()], dim=1)
    both -= both.mean(0)
    both = torch.nn.functional.normalize(both - reading.features @ (reading.features.T @ both) / len(x), dim=0)
    correlation = (both[:, : probes.shape[1]].T @ both[:, probes.shape[1] :]).abs().amax(0).clamp(max=1 - 1e-12)
    freedom = max(len(x) - reading.features.shape[1] - 4, 0)
    return columns[correlation.atanh() * math.sqrt(freedom) > 5]
