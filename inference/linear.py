"""The identity and linear readouts."""

import math

import numpy as np
import torch
from torch import Tensor

from biols.inference.randomness import Randomness
from biols.inference.readout import Reading, Readout

WIDEST_EXACT = 512
"""Readouts with more columns are first reduced by a randomised sketch."""
MOST_NUISANCE = 64
"""Features kept beyond one per variable."""
ROWS_AT_ONCE = 4096


class LinearReadout(Readout):
    """`features = (x - mean) @ projection` and `x = mean + features @ loadings + noise`."""

    kind = "linear"
    mean: Tensor
    projection: Tensor
    loadings: Tensor
    noise: Tensor

    def __init__(self, *, shape: list[int], features: int) -> None:
        super().__init__()
        self.arguments = {"shape": shape, "features": features}
        self.shape, size = shape, math.prod(shape)
        sizes = {"mean": (size,), "projection": (size, features), "loadings": (features, size), "noise": (size,)}
        for name, dimensions in sizes.items():
            self.register_buffer(name, torch.zeros(dimensions, dtype=torch.float64))

    def encode(self, x: Tensor) -> Tensor:
        return torch.cat([(part - self.mean) @ self.projection for part in x.flatten(1).split(ROWS_AT_ONCE)])

    def decode(self, features: Tensor) -> Tensor:
        return (self.mean + features @ self.loadings).unflatten(1, self.shape)

    def deviation(self) -> Tensor:
        return self.noise.view(self.shape)


class IdentityReadout(LinearReadout):
    kind = "identity"


def read_identity(x: Tensor, columns: list[int]) -> Reading:
    """The variables are these columns; any others are predicted from them."""
    x, d = x.flatten(1).double(), len(columns)
    readout = IdentityReadout(shape=[x.shape[1]], features=d).to(x.device)
    readout.projection[columns, torch.arange(d)] = 1.0
    z = x[:, columns]
    centred = z - z.mean(0)
    standardiser = 1 / centred.norm(dim=0).clamp(min=1e-300)
    loadings = standardiser[:, None] * torch.linalg.pinv(centred * standardiser) @ (x - x.mean(0))
    loadings[:, columns] = readout.projection[columns].T
    readout.loadings, readout.mean = loadings, x.mean(0) - z.mean(0) @ loadings
    readout.noise = (x - readout.decode(z)).square().mean(0).sqrt()
    return Reading(readout, z)


def read_linear(x: Tensor, d: int) -> Reading:
    """The principal components that stand above the noise, at least `d`, with each column weighed by its own noise."""
    shape, x = list(x.shape[1:]), x.flatten(1)
    n = len(x)
    parts = x.split(ROWS_AT_ONCE)
    mean = sum(part.sum(0, dtype=torch.float64) for part in parts) / n
    spread = (sum((part - mean).square().sum(0) for part in parts) / n).sqrt()
    varies = x.amax(0) > x.amin(0)
    unit = torch.where(varies, 1 / spread, 0.0)

    if x.shape[1] > WIDEST_EXACT:
        basis = unit[:, None] * _sketch(parts, mean, unit, d + 2 * MOST_NUISANCE)
    else:
        basis = torch.diag(unit)
    covariance = sum(_gram((part - mean) @ basis) for part in parts) / n
    if x.shape[1] <= WIDEST_EXACT:
        # A duplicate column would look like one without noise.
        keep = varies & ~(covariance.abs() > 1 - 1e-13).tril(-1).any(1) if n > 2 else varies
        basis, covariance = basis[:, keep], covariance[keep][:, keep]
        weights = _noise_weights(covariance, n, d)
        basis, covariance = basis * weights, covariance * weights * weights[:, None]

    variances, directions = _spectrum(covariance)
    k = _rank(variances, n, len(covariance), d)
    readout = LinearReadout(shape=shape, features=k).to(x.device)
    readout.mean, readout.projection = mean, basis @ (directions[:, :k] / variances[:k].sqrt())
    features = readout.encode(x)
    pieces = list(zip(features.split(ROWS_AT_ONCE), parts, strict=True))
    readout.loadings = torch.linalg.solve(_gram(features), sum(u.T @ (part - mean) for u, part in pieces)).contiguous()
    squares = sum((part - mean - u @ readout.loadings).square().sum(0) for u, part in pieces)
    readout.noise = (squares / max(n - k - 1, 1)).sqrt()
    has_floor = k < len(variances)
    noise = readout.projection.T @ (readout.noise.square()[:, None] * readout.projection) if has_floor else None
    return Reading(readout, features, noise=noise)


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


def _sketch(parts: tuple[Tensor, ...], mean: Tensor, unit: Tensor, width: int) -> Tensor:
    """An orthonormal basis that holds the leading directions of the standardised columns."""
    basis = Randomness(0, mean.device).normal(len(mean), width)
    for _ in range(2):
        standardised = ((part - mean) * unit for part in parts)
        basis = torch.linalg.qr(sum(part.T @ (part @ basis) for part in standardised)).Q
    return basis
