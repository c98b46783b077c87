"""The latents that training starts from: a linear reading of the codes."""

import torch
from torch import Tensor

from biols.inference.algebra import affine
from biols.inference.readouts.neural.compression import principal_directions
from biols.inference.readouts.neural.regression import cross_validated, least_squares, with_ones
from biols.interventions import Interventions

STILL_CODES, STILL_RIDGE = 4, 0.01
"""A latent that was set to one value is sought among this many codes per variable, with this ridge."""


def linear_start(code: Tensor, done: Interventions[Tensor], ranged: Tensor, core: Tensor) -> tuple[Tensor, Tensor]:
    """`(n, d)` latents and their `(d,)` error, fitted to the `core` rows. Those without labels take what is left."""
    z, error = torch.zeros_like(done.value), torch.ones_like(done.value[0])
    weights = (code.square().mean(1, keepdim=True) + 0.1).rsqrt()
    unlabelled = ~done.known[core].any(0)
    for j in (~unlabelled).nonzero()[:, 0].tolist():
        is_set = done.known[core, j]
        if ranged[j]:
            design, rows = with_ones(code), core[is_set]
            slopes, unexplained = cross_validated(design[rows] * weights[rows], done.value[rows, j] * weights[rows, 0])
            z[:, j] = design @ slopes / (1 - unexplained).clamp(min=0.2)
        else:
            design = with_ones(code[:, : STILL_CODES * len(ranged)])
            slopes, unexplained = _stillest(design[core] * weights[core], is_set)
            z[:, j] = design @ slopes / (design[core] @ slopes).std().clamp(min=1e-12)
        error[j] = unexplained.sqrt()
    z = done.value.where(done.known, z)
    if unlabelled.any():
        leftover = code - affine(z, least_squares(z[core], code[core]))
        squares, directions = (part[..., : int(unlabelled.sum())] for part in principal_directions(leftover[core]))
        z[:, unlabelled.nonzero()[: len(squares), 0]] = leftover @ directions / squares.sqrt().float()
    return z, error


def _stillest(design: Tensor, is_set: Tensor) -> tuple[Tensor, Tensor]:
    """The slopes whose reading is nearest zero in the set rows, and its mean square there as a share of the whole."""
    squares, directions = principal_directions(design.double())
    whitener, ridge = directions / squares.sqrt(), STILL_RIDGE * squares.mean() / squares
    still = design[is_set].double() @ whitener
    shares, vectors = torch.linalg.eigh(still.T @ still / len(still) + torch.diag(ridge))
    return (whitener @ vectors[:, 0]).float(), shares[0].float().clamp(1e-4, 1)
