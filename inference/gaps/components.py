"""A first guess at the factors of a readout, and at their number."""

from torch import Tensor
from torch.nn.functional import normalize

from biols.inference.readouts.spectra import noise_weights, rank, spectrum
from biols.interventions import Interventions

WIDEST_WEIGHED = 512
"""With more columns, no single one can pass for a factor."""
SURELY = 5.0
"""Standard errors."""


def principal_factors(x: Tensor, d: int) -> Tensor:
    """`(n, k)` orthonormal: the principal components above the noise, for `d` variables."""
    (n, size), x = x.shape, normalize(x - x.mean(0), dim=0)
    weighed = x * noise_weights(x.T @ x, n, d) if size <= WIDEST_WEIGHED and x.any(0).all() else x
    variances, directions = spectrum(weighed.T @ weighed if size < n else weighed @ weighed.T)
    # Too many factors would fit any draw exactly, and so keep it for ever.
    k = min(rank(variances, n, size, d), max(d, n // 3), n - 3)
    if k < 1:
        return x.new_zeros(n, 1)
    return normalize(weighed @ directions[:, :k], dim=0) if size < n else directions[:, :k]


def lone_sensors(x: Tensor, is_gap: Tensor, factors: Tensor, done: Interventions[Tensor]) -> Tensor:
    """The columns that the factors leave unexplained, but that follow a set value. Each needs a factor of its own."""
    (n, k), x = factors.shape, x - x.mean(0)
    residuals = x.addmm(factors, factors.T @ x, alpha=-1).masked_fill_(is_gap, 0.0)
    is_lone = residuals.square().sum(0) > x.masked_fill(is_gap, 0.0).square_().sum(0) / 2
    doses = done.in_units(done.mean()).value
    doses = normalize(doses - factors @ (factors.T @ doses), dim=0)
    evidence = (doses.T @ normalize(residuals, dim=0)).abs().amax(0) * (n - k) ** 0.5 * is_lone
    best = evidence.topk(min(doses.shape[1], x.shape[1]))
    return best.indices[best.values > SURELY]
