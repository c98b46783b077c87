"""Seeded draws on one device."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

PYRO_LOCK = threading.RLock()
"""Held while a Pyro program runs: Pyro's stack of handlers and torch's global generator are shared by all threads."""


class Randomness:
    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float64)

    def normal(self, *shape: int) -> Tensor:
        # On a CPU, only float32 has a vectorised kernel, which is six times as fast.
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=torch.float32).double()

    def gumbel(self, *shape: int) -> Tensor:
        uniform = torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float32)
        return uniform.clamp_(min=1e-30).log_().neg_().log_().neg_()

    def gamma(self, shape: Tensor, rate: Tensor | float = 1.0) -> Tensor:
        # torch.distributions.Gamma wraps this function but takes no generator.
        return torch._standard_gamma(shape.contiguous(), generator=self.generator).clamp(min=1e-12) / rate

    def categorical(self, logits: Tensor) -> Tensor:
        """An index along the last axis."""
        return (logits + self.gumbel(*logits.shape)).argmax(-1)

    def bernoulli(self, probability: Tensor) -> Tensor:
        return self.uniform(*probability.shape) < probability


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Pyro draws from torch's global generator, so borrow it and put it back."""
    on_gpu = device.type == "cuda"
    with PYRO_LOCK, torch.random.fork_rng(devices=[device] if on_gpu else []):
        (torch.cuda.manual_seed if on_gpu else torch.default_generator.manual_seed)(seed)
        yield
