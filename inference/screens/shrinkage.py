"""The table of responses, denoised. Most perturbations do little, and the rest share a few programmes.

    estimate = programmes + states + remainder + the controls' error + noise

Programmes are learned from the table. States are the ways in which rows differ anyway, so the noise has them too. Every
size has a mixture of Gaussians for a prior, whose weights are learned, and all of it is sampled by Gibbs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.randomness import Randomness

WARM_UP, STEPS = 40, 80
MOST_PROGRAMMES, SIZES = 6, 8
KINSHIP = 8.0
"""How many of a row's own entries the whole table's mixture counts for."""


class Shrunk(NamedTuple):
    mean: Tensor
    variance: Tensor


class Mixture:
    """Sizes for each row of a table: one of a few variances, at rates that the rows share in part."""

    def __init__(self, variances: Tensor, rows: int, random: Randomness) -> None:
        self.variances, self.random = variances, random
        self.log_rates = -torch.arange(len(variances)).to(variances).expand(rows, -1)

    def draw(self, values: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        """The variance of each of the `(rows, m)` entries, which are seen with this much more."""
        total = self.variances[:, None, None] + noise
        chances = (self.log_rates.T[..., None] - (total.log() + values.square() / total) / 2).softmax(0)
        luck = self.random.uniform(*values.shape).to(values)
        chosen = (chances.cumsum(0)[:-1] < luck).sum(0)
        counts = torch.zeros_like(self.log_rates).scatter_add_(1, chosen, torch.ones_like(values))
        shared = counts.sum(0) + 1
        self.log_rates = self.random.gamma(counts + KINSHIP * shared / shared.sum()).log()
        return self.variances[chosen]


def shrink(estimates: Tensor, covariance: Tensor, states: Tensor, is_own: Tensor, random: Randomness) -> Shrunk:
    """`(p, D)` estimates in units of each column's noise, with the `(1 + p, 1 + p)` covariance of intercept and terms.

    `states` holds `(q, D)` loadings of the noise, and `is_own` marks the columns that the terms act on directly.
    """
    p, width = estimates.shape
    # The controls are one more row, which does nothing.
    sharing = torch.cat([covariance.new_ones(1), -covariance[0, 1:] / covariance[0, 0]])[:, None].float()
    noise = torch.cat([covariance[:1, 0], covariance.diagonal()[1:] - covariance[0, 1:].square() / covariance[0, 0]])
    noise, acts = noise.clamp(min=1e-12)[:, None].float(), (torch.arange(1 + p, device=noise.device) > 0)[:, None]
    y, is_own = (torch.nn.functional.pad(each.float(), (0, 0, 1, 0)) for each in (estimates, is_own))
    states = states.float()
    own_noise = (1 - states.square().sum(0)).clamp(min=0.1)
    variance, k = noise * own_noise, min(MOST_PROGRAMMES, p // 3, width // 8)

    def normal(*shape: int) -> Tensor:
        return random.normal(*shape).float()

    def sizes(least: Tensor | float, most: Tensor | float, rows: int) -> Mixture:
        steps = torch.linspace(0, 1, SIZES, device=y.device, dtype=y.dtype)
        return Mixture(least * (most / least) ** steps, rows, random)

    least, most = noise.min(), y.square().amax().maximum(4 * noise.min())
    of_rest, of_programmes = sizes(least / 64, most, 1 + p), sizes(1e-3 / width, 1.0, k)
    of_amounts = sizes(least / 16, y.square().sum(1).amax().maximum(most), 1 + p)
    start = y * (1 - is_own) * noise.rsqrt()
    programmes = torch.linalg.svd(start, full_matrices=False).Vh[:k]
    lengths = states.norm(dim=1)
    spread, amounts_noise = y.new_ones(1 + p, k + len(states)), torch.cat([y.new_zeros(k), lengths.square()]) * noise
    spread, rest, error = spread * most, y * is_own, torch.zeros_like(y[0])
    total, squares = torch.zeros_like(y), torch.zeros_like(y)
    for step in range(WARM_UP + STEPS):
        loadings, left = torch.cat([programmes, states / lengths[:, None]]), y - rest - sharing * error
        prior = spread * acts + amounts_noise + 1e-20
        precision = (loadings / own_noise) @ loadings.T / noise[..., None] + prior.reciprocal().diag_embed()
        amounts = draw_gaussians(precision, (left / variance) @ loadings.T, random)
        real = spread * acts / prior
        signal = amounts * real + (real * amounts_noise).sqrt() * normal(*amounts.shape)
        spread = of_amounts.draw(signal) if signal.numel() else spread
        if k:
            left, own = left - amounts[:, k:] @ loadings[k:], amounts[:, :k]
            precision = (own / noise).T @ own / own_noise[:, None, None]
            precision = precision + of_programmes.draw(programmes).T.reciprocal().diag_embed()
            loadings[:k] = programmes = draw_gaussians(precision, (left / variance).T @ own, random).T
        left = y - amounts @ loadings
        weight = (sharing.square() / variance).sum(0)
        error = (sharing * (left - rest) / variance).sum(0) / weight + weight.rsqrt() * normal(width)
        left -= sharing * error
        size = of_rest.draw(left * (1 - is_own), variance).lerp(most, is_own) * acts
        kept = size / (size + variance)
        expected = kept * left
        rest = expected + (kept * variance).sqrt() * normal(*y.shape)
        if step >= WARM_UP:
            expected.addmm_(signal, loadings)
            total += expected
            squares += expected.square_().addcmul_(kept, variance)
    mean = total[1:].double() / STEPS
    return Shrunk(mean, (squares[1:].double() / STEPS - mean.square()).maximum(1e-6 * noise[1:]))


def draw_gaussians(precision: Tensor, pull: Tensor, random: Randomness) -> Tensor:
    """A draw for each `(k,)` row of `pull`. They have a `(k, k)` precision each, or one for all."""
    precision = precision.double()
    root = torch.linalg.cholesky(precision * (1 + 1e-6 * eye(precision.shape[-1], precision)))
    rows = pull.double()[:, None] if precision.ndim == 3 else pull.double().flatten(0, -2)
    white = torch.linalg.solve_triangular(root.mT, rows, upper=True, left=False)
    drawn = torch.linalg.solve_triangular(root, white + random.normal(*white.shape), upper=False, left=False)
    return drawn.reshape(pull.shape).to(pull.dtype)
