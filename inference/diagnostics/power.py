"""The power of each child's likelihood, given a trained readout's error.

An error that could fake a partial correlation of `r` in a child's residual is as blinding as having only `1 / r^2`
rows. So the child's `n` rows count as `1 / (1 / n + r^2)`: an edge that explains less than the error could is not
believed, however many rows there are, and a stronger one still is. No weight is cut off, and no unit enters.
"""

import torch
from torch import Tensor

from biols.inference.algebra import eye

SYSTEMATIC_OVERLAP = 0.15
"""How strongly a systematic readout error is taken to correlate with any one variable."""


def readout_power(
    rows: Tensor, weights: Tensor, noise: Tensor, random_error: Tensor, systematic_error: Tensor, overlap: float
) -> Tensor:
    """`(d,)`, from each child's rows, the `[source, target]` weights, and the variables' root mean square errors.

    A child's residual carries its own error and its parents'. Error that is independent from row to row correlates
    with another variable only through that variable's own error, so it enters twice. Systematic error correlates by
    `overlap`.
    """

    def in_residual(error: Tensor) -> Tensor:
        return ((error.square() + error.square() @ weights.square()).sqrt() / noise).clamp(max=1.0)

    blur = (random_error / noise).clamp(max=1.0)
    related = (weights != 0) | (weights != 0).T | eye(len(noise), noise).bool()
    from_random = 0.5 * in_residual(random_error) * (related * blur).amax(1)
    return 1 / (1 + rows * torch.hypot(from_random, overlap * in_residual(systematic_error)).square())
