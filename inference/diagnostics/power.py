"""How far each child's evidence may be trusted, given the readout's error and the checks that failed.

An error that could fake a partial correlation of `r` in a child's residual is as blinding as having only `1 / r^2`
rows. So the child's `n` rows count as `1 / (1 / n + r^2)`: an edge that explains less than the error could is not
believed, however many rows there are, and a stronger one still is. No weight is cut off, and no unit enters.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

SYSTEMATIC_OVERLAP = 0.15
"""How strongly a systematic readout error is taken to correlate with any one variable."""


def readout_leak(weights: Tensor, noise: Tensor, random_error: Tensor, systematic_error: Tensor) -> Tensor:
    """`(d,)` values of `r`, from `weights` as `[child, source]` and the variables' root mean square errors.

    A child's residual carries its own error and its parents'. Error that is independent from row to row correlates
    with another variable only through that variable's own error, so it enters twice.
    """

    def in_residual(error: Tensor) -> Tensor:
        return ((error.square() + weights.square() @ error.square()).sqrt() / noise).clamp(max=1.0)

    blur = (random_error / noise).clamp(max=1.0)
    related = (weights != 0) | (weights != 0).T | torch.eye(len(noise), dtype=torch.bool, device=noise.device)
    from_random = 0.5 * in_residual(random_error) * (related * blur).amax(1)
    return torch.hypot(from_random, SYSTEMATIC_OVERLAP * in_residual(systematic_error))


@dataclass(frozen=True)
class Trust:
    """`(d,)` shares of each child's evidence that count."""

    readout: Tensor
    """Given the readout's error, which is measured and always applies."""
    worst: Tensor
    """Given also that the failed checks fake all that they could."""

    @classmethod
    def of(cls, rows: Tensor, readout_leak: Tensor, violation: Tensor) -> "Trust":
        blindness = 1 + rows * readout_leak.square()
        return cls(1 / blindness, 1 / (blindness + rows * violation.square()))

    @property
    def is_full(self) -> bool:
        return bool(self.worst.min() > 0.9)

    def at_step(self, step: int, chains: int) -> Tensor:
        """`(C, d)`. Real data fails checks that do no harm, so three draws in eight assume the worst, and not all.

        An edge that a violation could have faked thus stays the best guess, at a probability near two thirds.
        """
        fears_worst = (torch.arange(chains, device=self.worst.device) + 3 * step) % 8 < 3
        return torch.where(fears_worst[:, None], self.worst, self.readout)
