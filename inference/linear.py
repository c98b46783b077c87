"""The identity and linear readouts."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from biols.inference.randomness import Randomness
from biols.inference.readout import Reading, Readout

WIDEST_EXACT = 512
"""Readouts with more columns are first reduced by a randomised sketch."""
MOST_NUISANCE = 64
"""Features kept beyond one per variable."""
FEW_SPARE = 6
"""With no more columns than this beyond one per variable, noise cannot be told from signal, and all are kept."""
SKETCH_ROWS_PER_DIRECTION = 16
NUMBERS_AT_ONCE = 2**19
ROUNDING = 1e-16


class LinearReadout(Readout):
    """`features = (x - mean) @ projection` and `x = mean + features @ loadings + noise`."""

    kind = "linear"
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
        return torch.cat([(part - self.mean) @ self.projection for part in _parts(x.flatten(1))])

    def decode(self, features: Tensor) -> Tensor:
        return (self.mean + features @ self.loadings).unflatten(1, self.shape)

    def deviation(self) -> Tensor:
        return self.noise.view(self.shape)

    def reading(self, features: Tensor) -> Reading:
        noise = self.projection.T @ (self.noise.square()[:, None] * self.projection)
        return Reading(self, features, noise=noise if self.arguments["shows_noise"] else None)


class IdentityReadout(LinearReadout):
    kind = "identity"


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
    mean = functools.reduce(torch.add, (part.sum(0, dtype=torch.float64) for part in _parts(x))) / n

    def total(term: Callable[[Tensor], Tensor], rows: Tensor = x) -> Tensor:
        return functools.reduce(torch.add, (term(part - mean) for part in _parts(rows)))

    scatter = total(_gram) if size <= WIDEST_EXACT else None
    squares = total(lambda part: part.square_().sum(0)) if scatter is None else scatter.diagonal()
    unit = torch.where(squares > 1e-28 * n * mean.square(), (n / squares).sqrt(), 0.0)

    def times_scatter(other: Tensor, rows: Tensor = x) -> Tensor:
        return total(lambda part: part.T @ (part @ other), rows) if scatter is None else scatter @ other

    def covariance(basis: Tensor) -> Tensor:
        return (total(lambda part: _gram(part @ basis)) if scatter is None else basis.T @ scatter @ basis) / n

    if scatter is None:  # a randomised sketch of the leading directions of the standardised columns
        random = Randomness(0, x.device)
        basis = unit[:, None] * random.normal(size, d + 2 * MOST_NUISANCE)
        sample = x[random.uniform(n).argsort()[: SKETCH_ROWS_PER_DIRECTION * basis.shape[1]]]
        for _ in range(2):
            basis = unit[:, None] * torch.linalg.qr(unit[:, None] * times_scatter(basis, sample)).Q
    else:
        basis = _weighed_columns(scatter * unit * unit[:, None] / n, unit, n, d)
    variances, directions = _spectrum(covariance(basis))
    k = _rank(variances, n, basis.shape[1], d)

    def reading(projection: Tensor) -> Reading:
        readout = LinearReadout(
            shape=shape, features=projection.shape[1], shows_noise=k < len(variances), device=x.device
        )
        readout.mean, readout.projection = mean, projection
        features, cross = readout.encode(x), times_scatter(projection).T
        readout.loadings = torch.linalg.solve(_gram(features), cross).contiguous()
        leftover = (squares - (readout.loadings * cross).sum(0)).maximum(ROUNDING * squares)
        readout.noise = (leftover / max(n - projection.shape[1] - 1, 1)).sqrt()
        return readout.reading(features)

    projection = basis @ (directions[:, :k] / variances[:k].sqrt())
    first = reading(projection)
    sensors = _lone_sensors(x, first, values, (first.readout.deviation().flatten() * unit).square() > 0.5)
    if not len(sensors):
        return first
    own = torch.nn.functional.one_hot(sensors, size).T * unit[:, None]
    projection = torch.cat([projection, own], dim=1)
    scales, mixes = _spectrum(covariance(projection))
    return reading(projection @ (mixes / scales.sqrt()))


def _parts(x: Tensor) -> tuple[Tensor, ...]:
    """A few rows at a time, so that images are never all held as floats."""
    return x.split(max(NUMBERS_AT_ONCE // x.shape[1], 64))


def _weighed_columns(correlation: Tensor, unit: Tensor, rows: int, d: int) -> Tensor:
    """`(D, m)`: the columns that vary, each over its noise. A duplicate would look free of noise, and is left out."""
    is_duplicate = (correlation.abs() > 1 - 1e-13).tril(-1).any(1) & (rows > 2)
    keep = (unit > 0) & ~is_duplicate
    return torch.diag(unit)[:, keep] * _noise_weights(correlation[keep][:, keep], rows, d)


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


def _gram(columns: Tensor) -> Tensor:
    return columns.T @ columns


def _spectrum(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues that are not rounding error, largest first, and their vectors."""
    variances, directions = torch.linalg.eigh(covariance)
    real = variances > 1e-14 * variances.sum()
    return variances[real].flip(0), directions[:, real].flip(1)


def _rank(variances: Tensor, rows: int, columns: int, d: int) -> int:
    """The least `k >= d` after which the spectrum looks like white noise, whose top is at the Marchenko-Pastur edge."""
    logs = np.log(variances.cpu().numpy())
    most = min(d + MOST_NUISANCE, len(logs))
    if columns <= d + FEW_SPARE:
        return most
    for k in range(d, min(most, len(logs) - 2)):
        aspect = min(min(rows - 1 - k, columns - k) / max(rows - 1 - k, columns - k), 1 - 1e-9)
        typical_log = (aspect - 1) / aspect * math.log1p(-aspect) - 1
        if logs[k] - logs[k:].mean() < math.log(1.6 * (1 + math.sqrt(aspect)) ** 2) - typical_log:
            return k
    return most


def _noise_weights(correlation: Tensor, rows: int, d: int) -> Tensor:
    """One over each standardised column's noise, by a few rounds of factor analysis.

    A noisy column can pass for a component of its own and hide its noise there. So the first rounds allow only `d`
    components, and all but the last judge a column by how well the other columns predict it.
    """
    weights = torch.ones_like(correlation.diagonal())
    for step in range(4):
        variances, directions = _spectrum(correlation * weights * weights[:, None])
        k = d if step < 2 else _rank(variances, rows, len(correlation), d)
        if len(variances) - k < 3:
            break
        left_out = (1 - directions[:, :k].square().sum(1)).clamp(min=1e-6)
        noise = (directions[:, k:].square() @ variances[k:]) / left_out ** (2 if step < 3 else 1)
        weights = weights * noise.clamp(min=1e-4 * noise.median()).rsqrt()
    return weights
