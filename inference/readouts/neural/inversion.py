"""Each row's posterior over its latents, by Gauss-Newton steps through the decoder and a Laplace approximation.

An amortised encoder would add its own error, which is smooth in the latents and so passes for edges.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.algebra import affine, eye
from biols.inference.model.scm import IntervenedSCM
from biols.inference.readouts.neural.decoder import Decoder
from biols.inference.readouts.neural.regression import least_squares

QUIETEST_ROW = 0.5
"""The least noise variance that a row is credited with, relative to a typical row."""
SLOPES_AT_ONCE = 2**19
SETTLED = 1.0
"""A row is done when a step gains fewer nats than this."""
ANCHORS = 1024

PriorOfRows = Callable[[Tensor], IntervenedSCM]


class Laplace(NamedTuple):
    mode: Tensor
    """`(n, d)`."""
    root: Tensor
    """`(n, d, d)` upper triangular; the covariance is `root @ root.T`."""
    noisiness: Tensor
    """`(n,)`: the row's noise variance relative to a typical row's. Rows that the decoder fits badly count less."""

    def variance(self) -> Tensor:
        return self.root.square().sum(2)

    def displaced(self, white: Tensor) -> Tensor:
        return self.mode + (self.root @ white[..., None])[..., 0]


@torch.no_grad()
def invert(decoder: Decoder, codes: Tensor, start: Tensor, prior: PriorOfRows, steps: int) -> Laplace:
    """At most `steps` steps from `start`. `prior` takes row numbers."""
    n, d = start.shape
    found = Laplace(start.clone(), start.new_zeros(n, d, d), start.new_ones(n))
    unsettled = torch.arange(n, device=start.device)
    for _ in range(steps):
        if not len(unsettled):
            break
        moving = []
        for rows in unsettled.split(max(16, SLOPES_AT_ONCE // (d * max(decoder.width, codes.shape[1])))):
            step, gain = _gauss_newton(decoder, codes[rows], found.mode[rows], prior(rows))
            found.mode[rows], found.root[rows], found.noisiness[rows] = step
            moving.append(rows[gain > SETTLED])
        unsettled = torch.cat(moving)
    return found


@torch.no_grad()
def first_guess(decoder: Decoder, codes: Tensor, known: Tensor) -> Tensor:
    """The best fit of three: a linear reading, the nearest of the `known` latents, and the row's own among them."""
    anchors = evenly(known, ANCHORS)
    decoded = decoder(anchors)
    nearest = torch.cat([torch.cdist(part, decoded).argmin(1) for part in codes.split(4096)])
    linear = affine(codes, least_squares(decoded, anchors, ridge=1e-3))
    own = torch.cat([known[: len(codes)], linear[len(known) :]])
    guesses = torch.stack([linear, anchors[nearest], own])
    misfits = torch.stack([misfit(decoder, codes, guess).square().sum(1) for guess in guesses])
    return guesses[misfits.argmin(0), torch.arange(len(codes), device=codes.device)]


def misfit(decoder: Decoder, codes: Tensor, z: Tensor) -> Tensor:
    return (decoder(z) - codes) @ decoder.whitener


def noisiness_of(squared_misfit: Tensor, codes: int, latents: int) -> Tensor:
    """At the mode, the latents have soaked up their share of the noise."""
    return ((squared_misfit + latents) / codes).clamp(min=QUIETEST_ROW)


def surprise(prior: IntervenedSCM, z: Tensor) -> Tensor:
    """Each variable's exogenous noise, in deviations."""
    return (z - prior.base - prior.is_free * (z @ prior.weights)) / prior.spread


def energy(white_misfit: Tensor, noisiness: Tensor, prior: IntervenedSCM, z: Tensor) -> Tensor:
    """`(n,)`: `-log p(code, z)`, up to a constant."""
    return (white_misfit.square().sum(1) / noisiness + surprise(prior, z).square().sum(1)) / 2


def _gauss_newton(decoder: Decoder, codes: Tensor, z: Tensor, prior: IntervenedSCM) -> tuple[Laplace, Tensor]:
    identity = eye(z.shape[1], z)
    residual = misfit(decoder, codes, z)
    noisiness = noisiness_of(residual.square().sum(1), codes.shape[1], z.shape[1])
    weight = noisiness.rsqrt()[:, None]
    prior_slopes = (identity - prior.weights * prior.is_free[:, None]) / prior.spread[:, None]
    slopes = torch.cat([decoder.jacobian(z).mul_(weight[..., None]), prior_slopes], dim=2)
    gradient = torch.cat([residual * weight, surprise(prior, z)], dim=1)[:, None] @ slopes.mT
    precision = slopes @ slopes.mT
    precision.diagonal(dim1=1, dim2=2).mul_(1 + 2e-5)  # above float32's rounding, so that it always factors
    root = torch.linalg.solve_triangular(torch.linalg.cholesky(precision).mT, identity, upper=True)
    step = (gradient @ root @ root.mT)[:, 0]

    # A full step may cross so many of the decoder's kinks that it does harm.
    trials = [z - length * step for length in (1.0, 0.4, 0.1)]
    energies = [energy(misfit(decoder, codes, trial), noisiness, prior, trial) for trial in trials]
    before = energy(residual, noisiness, prior, z)
    after, best = torch.stack([before, *energies]).min(0)
    mode = torch.stack([z, *trials])[best, torch.arange(len(z), device=z.device)]
    return Laplace(mode, root, noisiness), before - after
