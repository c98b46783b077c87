"""Ancestral sampling with gradients, in `rows x d^2` operations and `rows x d` memory."""

from typing import Any

import torch
from torch import Tensor

from biols.inference.model.scm import IntervenedSCM


def sample_ancestrally(scm: IntervenedSCM, order: Tensor) -> Tensor:
    """`(p, n, d)` latents, where `order`, `(p, d)`, lists each draw's variables with every parent before its child."""
    exogenous = torch.addcmul(scm.base, scm.spread, torch.randn_like(scm.base))
    return _Propagate.apply(exogenous, scm.weights, scm.is_free.expand_as(exogenous), order)


class _Propagate(torch.autograd.Function):
    """Solves `z = exogenous + is_free * (z @ weights)`. Masking a row's parents does what mutating its matrix would.

    The gradient solves the same system backwards. It also covers weights that go against the order, which are zero:
    a straight-through order needs to know what they would do.
    """

    @staticmethod
    def forward(context: Any, exogenous: Tensor, weights: Tensor, is_free: Tensor, order: Tensor) -> Tensor:
        draw = torch.arange(len(order), device=order.device)[:, None]
        position = order.argsort(-1)
        z, free = exogenous.mT[draw, order], is_free.mT[draw, order].to(exogenous)
        ordered = weights[draw[..., None], order[:, :, None], order[:, None, :]]
        incoming = ordered.mT.contiguous()
        for j in range(1, order.shape[1]):
            z[:, j : j + 1].addcmul_(free[:, j : j + 1], incoming[:, j : j + 1, :j] @ z[:, :j])
        latents = z[draw, position].mT
        context.save_for_backward(latents, free, ordered, draw, order, position)
        return latents

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        latents, free, ordered, draw, order, position = context.saved_tensors
        total = gradient.mT[draw, order]
        passed_up = total * free
        for j in reversed(range(order.shape[1] - 1)):
            total[:, j : j + 1].add_(ordered[:, j : j + 1, j + 1 :] @ passed_up[:, j + 1 :])
            torch.mul(total[:, j], free[:, j], out=passed_up[:, j])
        return total[draw, position].mT, (passed_up[draw, position] @ latents).mT, None, None
