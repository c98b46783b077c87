"""What the autoencoders share: their inputs, their layers and their training loop."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

HIDDEN = 64
BATCH = 128
RATE = 0.005
MOST_GRADIENT = 10.0
MOST_COMPONENTS = 32


class Perceptron(nn.Module):
    """Two hidden layers beside a linear map. It starts as that map, since most projections here are linear."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, last = nn.Linear(inputs, outputs), nn.Linear(HIDDEN, outputs, bias=False)
        self.deep = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), last)
        nn.init.zeros_(last.weight)

    def forward(self, rows: Tensor) -> Tensor:
        return self.linear(rows) + self.deep(rows)


def leading_components(x: Tensor, d: int) -> Tensor:
    """The first d principal components at unit variance, and the next ones at the scale of the d-th.

    A variable with little variance is then as easy to learn as any, and a picture costs no more than a vector.
    """
    centred = x.flatten(1).double()
    centred = centred - centred.mean(0)
    _, sizes, directions = torch.svd_lowrank(centred, min(MOST_COMPONENTS, *centred.shape), niter=3)
    return (centred @ directions / sizes.clamp(min=sizes[d - 1]) * math.sqrt(len(x))).float()


def log_normal(value: Tensor, mean: Tensor | float, log_deviation: Tensor) -> Tensor:
    return -((value - mean) / log_deviation.exp()).square() / 2 - log_deviation - math.log(2 * math.pi) / 2


def train(model: nn.Module, loss: Callable[[Tensor, float], Tensor], rows: int, steps: int) -> None:
    """Adam with a cosine schedule. `loss` takes a batch's row numbers and the share of the training that is done."""
    optimiser = torch.optim.Adam(model.parameters(), RATE, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(steps):
        optimiser.zero_grad()
        loss(torch.randint(rows, (BATCH,)), step / steps).backward()
        nn.utils.clip_grad_norm_(model.parameters(), MOST_GRADIENT, foreach=True)
        optimiser.step()
        schedule.step()
