"""The ways in which a real system departs from linear mechanisms under exact clamps, and rows simulated with them."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye, reachable
from biols.inference.mechanisms.curves import KNOTS, SHAPES, Curves
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.model.priors import GAUSSIAN_TAILS
from biols.interventions import Interventions

MOST_PASSES = 1024
DAMPING = 0.5
"""Round a loop, each pass goes only this far. Negative feedback would otherwise overshoot without end."""
SHARED = ("centre", "knots", "basis", "bent")


@dataclass(frozen=True)
class Flaws:
    """`(p, ...)` draws, but for the last four, which the draws share. A feedback loop is in the weights."""

    correlation: Tensor
    """`(p, d, d)`: what hidden causes add to the identity in the noise's correlation matrix."""
    leak: Tensor
    """`(p, d)`: the share of its natural value that a set variable keeps."""
    off_target: Tensor
    """`(p, d, d)`: what setting the source adds to the target, per unit from `centre`."""
    bends: Tensor
    """`(p, m, SHAPES)`: how much of each of the source's curves each of the `bent` edges adds."""
    actuator: Tensor
    """`(p, d)`: the deviation of a set variable, besides its leak."""
    blur: Tensor
    """`(p, d)`: the deviation of a variable's reading, besides the readout's own noise."""
    tails: Tensor
    """`(p,)`: the Student-t degrees of freedom of a row's noise."""
    centre: Tensor
    knots: Tensor
    basis: Tensor
    bent: Tensor
    """`(m, 2)` sources and targets."""

    @classmethod
    def none(cls, noise: Tensor, actuator: Tensor) -> "Flaws":
        """For `(p, d)` draws of the noise."""
        (p, d), zeros = noise.shape, noise.new_zeros
        matrix, vector = zeros(()).expand(p, d, d), zeros(p, d)
        shared = zeros(d), zeros(d, KNOTS), zeros(d, 2 + KNOTS, SHAPES), zeros(0, 2).long()
        tails = noise.new_full((p,), GAUSSIAN_TAILS)
        return cls(matrix, vector, matrix, zeros(p, 0, SHAPES), actuator.expand(p, d), vector, tails, *shared)

    @property
    def curves(self) -> Curves:
        """Those of each bent edge's source."""
        return Curves(self.knots, self.basis).take(self.bent[:, 0])

    def take(self, draws: Tensor) -> "Flaws":
        return replace(self, **{f.name: getattr(self, f.name)[draws] for f in fields(self) if f.name not in SHARED})

    def bending(self, curves: Tensor) -> Tensor:
        """What the bends add to each variable, `(..., p, n, d)`, where their curves are `(..., p, n, m, SHAPES)`."""
        return (curves * self.bends[..., None, :, :]).sum(-1) @ eye(len(self.centre), curves)[self.bent[:, 1]]

    def noise_root(self, noise: Tensor) -> Tensor:
        """`(p, d, d)`: white rows times this have the natural noise's covariance."""
        return torch.linalg.cholesky_ex(self.correlation + eye(noise.shape[-1], noise)).L.mT * noise[..., None, :]


class Shocks(NamedTuple):
    """`(..., p, n, d)` noise of unit scale."""

    natural: Tensor
    actuator: Tensor
    reading: Tensor


def simulate(
    mechanisms: Mechanisms, flaws: Flaws, done: Interventions[Tensor], shocks: Shocks
) -> tuple[Tensor, Tensor]:
    """The variables, and their readings. A loop shows its equilibrium, and each row may have its own intercept.

    natural = z W + bends(z) + intercept + off-target effects + noise
    z = natural if left alone, else leak * natural + (1 - leak) * value + actuator noise
    """
    is_set = done.targets.to(shocks.natural)
    held = is_set * (1 - flaws.leak[..., None, :])
    by_row = mechanisms.intercept.dim() > mechanisms.noise.dim()
    intercept = mechanisms.intercept if by_row else mechanisms.intercept[..., None, :]
    inputs = shocks.natural @ flaws.noise_root(mechanisms.noise) + intercept
    inputs = inputs + done.in_units(flaws.centre).value @ flaws.off_target
    applied = held * done.value + is_set * flaws.actuator[..., None, :] * shocks.actuator
    z, curves, tolerance = applied + (1 - held) * inputs, flaws.curves, 1e-9 * mechanisms.noise[..., None, :]
    step = DAMPING if reachable(mechanisms.weights != 0).diagonal(dim1=-2, dim2=-1).any() else 1.0
    for _ in range(z.shape[-1] + MOST_PASSES):  # each pass settles one more generation, or goes once round a loop
        natural = inputs + z @ mechanisms.weights
        if len(flaws.bent):
            natural = natural + flaws.bending(curves.at(z[..., flaws.bent[:, 0]]))
        z, before = z.lerp(applied + (1 - held) * natural, step), z
        if ((z - before).abs() <= tolerance).all():
            break
    return z, z + flaws.blur[..., None, :] * shocks.reading


def settles(weights: Tensor) -> Tensor:
    """`(p,)`: whether the loops of `(p, d, d)` weights reach an equilibrium in the passes of `simulate`."""
    if not reachable(weights != 0).diagonal(dim1=-2, dim2=-1).any():
        return torch.ones_like(weights[:, 0, 0], dtype=torch.bool)
    change = torch.linalg.matrix_power(eye(weights.shape[-1], weights).lerp(weights, DAMPING), MOST_PASSES)
    return change.diagonal(dim1=1, dim2=2).abs().amax(1) < 1e-3
