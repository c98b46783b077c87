"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each weight matrix's gradient covariance."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

MOMENTUM = 0.9
MEMORY = 0.95
STEPS_PER_BASIS = 20


class Soap:
    """The optimiser of one matrix. Plain Adam stalls far above the readout's noise, where false edges are made."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.steps = 0
        self.mean, self.square = torch.zeros_like(matrix), torch.zeros_like(matrix)
        self.covariances = [matrix.new_zeros(size, size) for size in matrix.shape]
        self.bases: list[Tensor] = []

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: float, decay: float) -> None:
        """Move each rotated entry by about `rate`, after shrinking the matrix by the share `decay`."""
        if self.steps % 2 == 0:
            for covariance, side in zip(self.covariances, (gradient, gradient.T), strict=True):
                covariance.addmm_(side, side.T, beta=MEMORY)
        if not self.bases:
            # In its own eigenbasis the first gradient is diagonal, and the rest rounding error: take no step on it.
            self.bases = [torch.linalg.eigh(each.double())[1].flip(1).to(each) for each in self.covariances]
            return
        self.steps += 1
        if self.steps % STEPS_PER_BASIS == 0:
            self._turn_bases()
        left, right = self.bases
        rotated = left.T @ gradient @ right
        self.mean.lerp_(rotated, 1 - MOMENTUM)
        self.square.lerp_(rotated.square(), 1 - MEMORY)
        unbiased = (1 - MEMORY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        direction = self.mean / (self.square.sqrt() + 1e-12)
        self.matrix.addmm_(left @ direction, right.T, beta=1 - decay, alpha=-rate * unbiased)

    def _turn_bases(self) -> None:
        """One round of power iteration, with the running moments carried along."""
        mean = self.bases[0] @ self.mean @ self.bases[1].T
        for axis, (covariance, basis) in enumerate(zip(self.covariances, self.bases, strict=True)):
            image = covariance @ basis
            ranking = (image * basis).sum(0).argsort(descending=True, stable=True)
            self.square = self.square.index_select(axis, ranking)
            self.bases[axis] = torch.linalg.qr((image + 1e-7 * image.abs().max() * basis)[:, ranking]).Q
        self.mean = self.bases[0].T @ mean @ self.bases[1]


@contextmanager
def differentiable(tensors: list[Tensor]) -> Iterator[None]:
    for tensor in tensors:
        tensor.requires_grad_(True)
    with torch.enable_grad():
        yield
    for tensor in tensors:
        tensor.requires_grad_(False)
