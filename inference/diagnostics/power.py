"""The least share of each child's evidence that a readout's error leaves. It says when that error must be modelled.

An error that could fake a partial correlation of `r` in a child's residual is as blinding as having only `1 / r^2`
rows. So the child's `n` rows count as at least `1 / (1 / n + r^2)`.
"""

import torch
from torch import Tensor

from biols.inference.algebra import eye


def least_power(rows: Tensor, weights: Tensor, noise: Tensor, random_error: Tensor, systematic_error: Tensor) -> Tensor:
    """`(d,)`, from each child's rows, the `[source, target]` weights, and the variables' root mean square errors.

    A child's residual carries its own error and its parents'. Error that is independent from row to row correlates
    with another variable only through that variable's own error, so it enters twice. Systematic error may correlate
    in full.
    """

    def in_residual(error: Tensor) -> Tensor:
        return ((error.square() + error.square() @ weights.square()).sqrt() / noise).clamp(max=1.0)

    blur = (random_error / noise).clamp(max=1.0)
    related = (weights != 0) | (weights != 0).T | eye(len(noise), noise).bool()
    from_random = 0.5 * in_residual(random_error) * (related * blur).amax(1)
    return 1 / (1 + rows * torch.hypot(from_random, in_residual(systematic_error)).square())
