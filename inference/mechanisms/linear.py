"""Linear-Gaussian mechanisms."""

from typing import NamedTuple

from torch import Tensor


class Mechanisms(NamedTuple):
    """`z = z @ weights + intercept + noise * e`, shaped `(..., d, d)`, `(..., d)` and `(..., d)`."""

    weights: Tensor
    intercept: Tensor
    noise: Tensor
