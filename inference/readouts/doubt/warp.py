"""A trained reading's smooth error, as a warp of the latents with a Gaussian prior.

The true latents are taken to be the reading plus a few smooth functions of it. Set values test these, and so does the
SCM, whose mechanisms must be straight and the same in every experiment. What both leave open may pass for edges.
"""

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.algebra import affine, eye
from biols.inference.model.priors import SLOPE_CHANGE
from biols.inference.model.tails import weigh_tails
from biols.inference.randomness import Randomness
from biols.inference.readouts.doubt.dense_fit import DenseFit
from biols.inference.readouts.doubt.evidence import WeightEvidence
from biols.inference.readouts.doubt.testing import untested_variance
from biols.inference.readouts.neural.regression import least_squares, mean_where, with_ones
from biols.inference.readouts.scatters import gram
from biols.interventions import Interventions

KNOTS, KNOT_WIDTH = (-2.0, -1.0, 0.0, 1.0, 2.0), 0.6
"""Of a latent's own curve, in its deviations."""
RIDGE_TERMS, FEWEST_RIDGES = 480, 16
MOST_STEPS, SETTLED = 6, 10.0
VOLUME_ROWS, SLOPE_ROWS, WEIGHINGS = 2048, 512, 2
FINEST_CLAMP = 0.01
"""Over the deviation of the set values."""
MOST_LATENTS = 32
"""The evidence has the fourth power of the latents in it."""


class Warp(torch.nn.Module):
    """Small steps, one after the other, each `u -> u + [u, 1, bends of u] @ step` on standardised latents."""

    centre: Tensor
    unit: Tensor
    ridges: Tensor
    steps: Tensor

    def __init__(self, latents: int) -> None:
        super().__init__()
        ridges = len(KNOTS) * latents + max(RIDGE_TERMS // latents, FEWEST_RIDGES)
        sizes = {"ridges": (latents + 1, ridges), "steps": (MOST_STEPS, latents + 1 + ridges, latents)}
        for name, size in {"centre": (latents,), "unit": (latents,), **sizes}.items():
            self.register_buffer(name, torch.full(size, float(name == "unit"), dtype=torch.float64))

    def forward(self, z: Tensor) -> Tensor:
        u = (z - self.centre) / self.unit
        for step in self.steps:
            u = u + self.basis(u) @ step
        return self.centre + self.unit * u

    def basis(self, u: Tensor) -> Tensor:
        return torch.cat([with_ones(u), (1 + affine(u, self.ridges).square()).sqrt() * KNOT_WIDTH], dim=1)

    def slopes(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of each of the basis's functions is its `(n, m)` slope times its `(d, m)` direction."""
        along, identity = affine(u, self.ridges), eye(u.shape[1] + 1, u)
        slopes = torch.cat([torch.ones_like(with_ones(u)), along * (1 + along.square()).rsqrt() * KNOT_WIDTH], dim=1)
        return slopes, torch.cat([identity, self.ridges], dim=1)[:-1]


def fit_warp(
    z: Tensor,
    done: Interventions[Tensor],
    error: Tensor,
    random: Randomness,
    *,
    noise: Tensor | None = None,
    extrapolates: bool = False,
) -> tuple[Warp, WeightEvidence | None]:
    """From readings `z` whose `(d,)` root mean square `error` was measured on rows that taught the readout nothing.

    A readout that is straight gives the variances of its `noise`, and only its axes are in doubt. One that
    `extrapolates` is fitted to all its rows as a decoder, and has counted its misfit beyond the set values as error.
    """
    d = z.shape[1]
    warp = Warp(d).to(z.device)
    if d > MOST_LATENTS:
        return warp, None
    warp.centre, warp.unit = z.mean(0), z.std(0).clamp(min=1e-12)
    knots, own = z.new_tensor(KNOTS).repeat(d), eye(d, z).repeat_interleave(len(KNOTS), 1)
    mixed = random.normal(d + 1, warp.ridges.shape[1] - len(knots))
    mixed[:-1] = torch.nn.functional.normalize(mixed[:-1], dim=0)
    warp.ridges = torch.cat([torch.cat([own, -knots[None]]), mixed], dim=1) / KNOT_WIDTH
    u, done, error = (z - warp.centre) / warp.unit, done.in_units(warp.centre, warp.unit), error / warp.unit

    # All of the measured error may be smooth.
    bends = warp.basis(u)[:, -mixed.shape[1] :]
    spread = (bends - affine(u, least_squares(u, bends))).square().sum(1).mean().sqrt()
    deviation = torch.cat([u.new_ones(d + 1, d), SLOPE_CHANGE * own.T, (error / spread).expand(mixed.shape[1], -1)])
    deviation[d + 1 :] *= noise is None
    terms = deviation.nonzero(as_tuple=True)
    finest = FINEST_CLAMP * done.deviation().where(done.deviation() > 0, 1.0)
    actuator = (error if noise is None else noise.sqrt() / warp.unit).maximum(finest)
    newton = _Newton(warp, terms, deviation[terms].pow(-2), done, actuator, u)
    for step in warp.steps:
        if newton.advance(step) < SETTLED:
            break
    # The warp stretches the error along with the latent.
    some, is_free, weights = (evenly(each, SLOPE_ROWS) for each in (z, done.free, newton.row_weights))
    nudged = warp((some + 1e-3 * warp.unit.diag()[:, None]).flatten(0, 1)).unflatten(0, (d, -1)) - warp(some)
    error = (
        error * mean_where((nudged.diagonal(dim1=0, dim2=2) / (1e-3 * warp.unit)).square() * weights, is_free).sqrt()
    )
    # It may also be noise, of which the cells that were left alone can have none, or much more.
    measured = error.square() if noise is None else noise / warp.unit.square()
    doubted = measured + newton.scm.bounded(untested_variance(newton.scm.z, done, beyond=not extrapolates)) * (
        noise is None
    )
    biases, (curvature, slope, _) = newton.scm.attenuations(doubted), newton.evidence()
    slope = slope + curvature @ biases @ (measured / doubted.clamp(min=1e-300))
    return warp, WeightEvidence(curvature, slope, biases).times(warp.unit)


def scale_error(z: Tensor, done: Interventions[Tensor], error: Tensor) -> Tensor:
    """`(d,)` for a curved readout. All of its `error` may be a tilt, and no set value tests the slope beyond them."""
    low, high = done.value.where(done.known, torch.inf).amin(0), done.value.where(done.known, -torch.inf).amax(0)
    centred = z - mean_where(z, done.free)
    untested = mean_where(centred * (z - z.clamp(low, high)), done.free) / mean_where(centred.square(), done.free)
    return (error / done.deviation()).hypot(untested).where(high > low, 0.0).nan_to_num().clamp(max=0.5)


class _Newton:
    """The log posterior of the warp's `terms`, its functions and their latents, to second order around `u`."""

    def __init__(
        self,
        warp: Warp,
        terms: tuple[Tensor, ...],
        precision: Tensor,
        done: Interventions[Tensor],
        error: Tensor,
        u: Tensor,
    ) -> None:
        self.warp, self.terms, self.precision, self.done, self.error = warp, terms, precision, done, error
        self.total, self.row_weights = torch.zeros_like(precision), torch.ones_like(u[:, :1])
        self._look(u)

    def advance(self, step: Tensor) -> float:
        """Write the next step, as long as pays, and take it. Returns what it promised, in nats."""
        full = torch.cholesky_solve(self.score[:, None], self.root)[:, 0]
        lengths, promised = (1.0, 0.5, 0.2, 0.05, 0.0), float(full @ self.score) / 2
        levels = torch.stack([self._level(length * full) for length in lengths])
        length = lengths[int(levels.nan_to_num(-torch.inf).argmax())]
        step[self.terms], self.total = length * full, self.total + length * full
        self._look(self.scm.z + self.basis @ step)
        return promised if length else 0.0

    def evidence(self) -> WeightEvidence:
        sides = torch.cat([self.scm.cross(self.basis)[self.terms], self.score[:, None]], dim=1)
        cross, pull = torch.linalg.solve_triangular(self.root, sides, upper=False).tensor_split([-1], dim=1)
        return self.scm.evidence(cross.T @ cross, pull[:, 0] @ cross)

    def _look(self, u: Tensor) -> None:
        (function, latent), done, n = self.terms, self.done, len(u)
        self.order: Tensor | None = None
        for _ in range(WEIGHINGS):  # a row that is read far off must not decide
            scm = self._fit(u)
            squares = (scm.residuals.square() * scm.precision / self.row_weights).sum(1)
            chances, weights = weigh_tails(squares, torch.ones_like(squares), u.shape[1])
            self.row_weights = (weights / weights.mean(1, True))[chances.argmax(), :, None]
        self.scm, self.basis = scm, basis = self._fit(u), self.warp.basis(u)
        slopes, self.directions = self.warp.slopes(u)
        self.slopes, weighted = evenly(slopes, VOLUME_ROWS), basis * self.row_weights.sqrt()
        whole, when_set = gram(weighted), torch.stack([gram(weighted[rows]) for rows in done.targets.T])
        held = mean_where(scm.precision / self.row_weights, done.targets)
        grams = torch.cat([(whole - when_set) / scm.noise.square()[:, None, None], when_set * held[:, None, None]])
        effects = torch.cat([scm.to_residuals, eye(len(held), held)], dim=1)
        curvature = torch.einsum("qkl,abq->klab", grams, effects[:, None] * effects)
        curvature = curvature[function[:, None], function, latent[:, None], latent]
        # A warp changes the volume that each row fills. Between two latents that curvature has either sign, and is
        # left out. Only differing set values give a latent a scale, so the others keep theirs.
        own, products = self.directions[latent, function], gram(self.slopes) * (n / len(self.slopes))
        stretch = ((basis.T @ (u - u.mean(0))) * (done.deviation() == 0))[self.terms]
        within = products[function][:, function] * own.outer(own) + stretch.outer(stretch)
        curvature += within * (latent == latent[:, None]) + self.precision.diag()
        score = basis.T @ scm.pull() + (self.directions * slopes.sum(0)).T
        self.score = score[self.terms] - self.precision * self.total
        curvature.diagonal().mul_(1 + 1e-10)
        self.root = torch.linalg.cholesky(curvature)

    def _fit(self, u: Tensor) -> DenseFit:
        actuator = mean_where((u - self.done.value).square() * self.row_weights, self.done.known).sqrt()
        scm = DenseFit(u, self.done, actuator.maximum(self.error), self.order, row_weights=self.row_weights)
        self.order = scm.order
        return scm

    def _level(self, change: Tensor) -> Tensor:
        scm, step = self.scm, torch.zeros_like(self.warp.steps[0]).index_put(self.terms, change)
        misfit = (scm.residuals_of(scm.z + self.basis @ step).square() * scm.precision).sum()
        jacobians = (self.slopes @ (self.directions.T[..., None] * step[:, None]).flatten(1)).unflatten(
            1, (-1, step.shape[1])
        )
        volumes = torch.linalg.det(jacobians + eye(step.shape[1], step)).clamp(min=1e-3).log()
        return len(scm.z) * volumes.mean() - (misfit + self.precision @ (self.total + change).square()) / 2
