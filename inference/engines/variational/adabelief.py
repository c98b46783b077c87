"""AdaBelief (Zhuang et al. 2020): Adam, with the gradient's variance in place of its second moment."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

MEAN_DECAY, EPSILON = 0.9, 1e-8


class AdaBelief:
    def __init__(self, parameters: Sequence[Tensor], rates: Sequence[float], memory: float = 0.999) -> None:
        """One learning rate for each parameter; `memory` is the decay of the variances."""
        self.parameters, self.rates, self.memory = list(parameters), list(rates), memory
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.variances = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = 0

    @torch.no_grad()
    def step(self, gradients: list[Tensor], pace: float = 1.0) -> None:
        """Move against the gradients, with every learning rate multiplied by `pace`."""
        self.steps += 1
        torch._foreach_lerp_(self.means, gradients, 1 - MEAN_DECAY)
        surprises = torch._foreach_sub(gradients, self.means)
        torch._foreach_mul_(self.variances, self.memory)
        torch._foreach_addcmul_(self.variances, surprises, surprises, 1 - self.memory)
        torch._foreach_add_(self.variances, EPSILON)
        unbias = math.sqrt(1 - self.memory**self.steps)
        deviations = torch._foreach_sqrt(self.variances)
        torch._foreach_add_(deviations, EPSILON * unbias)
        sizes = [-rate * pace * unbias / (1 - MEAN_DECAY**self.steps) for rate in self.rates]
        torch._foreach_addcdiv_(self.parameters, self.means, deviations, sizes)
