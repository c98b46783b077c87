"""Stochastic variational inference for the decoder, with the SCM as the prior on the latents.

Training runs in blocks. A block fits a Laplace guide to each of a few thousand rows, takes gradient steps on their
ELBO, and then updates in closed form all that has one: the latents' axes, the clamps' precision, the noise and the SCM.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from biols.inference.algebra import affine, eye
from biols.inference.model.scm import IntervenedSCM, draw_latents, draw_readout, negative_elbo
from biols.inference.randomness import Randomness
from biols.inference.readouts.neural.decoder import Decoder
from biols.inference.readouts.neural.dense_scm import fit_mechanisms, free_scatters, scatters
from biols.inference.readouts.neural.inversion import Laplace, energy, invert, misfit, noisiness_of
from biols.inference.readouts.neural.regression import with_ones
from biols.inference.readouts.neural.soap import Soap, differentiable
from biols.interventions import Interventions

BATCH = 256
BLOCK_ROWS = 4096
FIRST_LAYER_SPEED = 3.0
LATENT_STEP = 0.7
"""The share of a Newton step that a row takes at each visit; its curvature is up to a block old."""
FINEST_CLAMP = 0.02
ISOTROPY = 0.05
SLACK = 0.15


@dataclass(frozen=True)
class Descent:
    """How long and how fast the decoder is trained."""

    steps: int
    rate: float
    decay: float
    """The share of the weights lost in a step at the full rate."""
    cold: bool = False

    def speed(self, step: int) -> float:
        return min(1.0, (step + 1) / (20 if self.cold else 5), (3.0 if self.cold else 1.5) * (1 - step / self.steps))

    def temperature(self, step: int) -> float:
        """How much of its spread the guide uses. While the decoder is poor, wide draws would blur its kinks."""
        return min(1.0, max(0.0, 5 * (step / self.steps - 0.7))) if self.cold else 1.0


def model(decoder: Decoder, prior: IntervenedSCM, codes: Tensor, guide: Laplace, _: Tensor) -> None:
    z = draw_latents(prior)
    draw_readout(decoder(z) @ decoder.whitener, guide.noisiness.sqrt()[:, None], codes @ decoder.whitener)


def laplace_guide(_: Decoder, __: object, ___: Tensor, guide: Laplace, white: Tensor) -> None:
    """`white` comes from the trainer's own generator; Pyro's samplers would use the global one."""
    standard = dist.Normal(torch.zeros_like(white), torch.ones_like(white))
    log_density = standard.log_prob(white).sum() - guide.root.diagonal(dim1=1, dim2=2).log().sum()
    pyro.sample("z", dist.Delta(guide.displaced(white), log_density, event_dim=2))


class Trainer:
    """Holds the decoder and `z`, every row's latents, and changes both in place."""

    def __init__(
        self,
        decoder: Decoder,
        codes: Tensor,
        done: Interventions[Tensor],
        z: Tensor,
        actuator: Tensor,
        random: Randomness,
    ) -> None:
        self.decoder, self.codes, self.done, self.z = decoder, codes, done, z
        self.actuator, self.random = actuator, random
        self.unscaled = (done.value == 0).all(0)
        self.layers = decoder.layers
        self.optimisers = [Soap(layer) for layer in self.layers]

    def prior(self, rows: Tensor) -> IntervenedSCM:
        return IntervenedSCM(self.mechanisms, self.done[rows], self.actuator)

    def settle(self, rows: Tensor, steps: int) -> Laplace:
        """Move these rows' latents to their mode."""
        found = invert(self.decoder, self.codes[rows], self.z[rows], lambda part: self.prior(rows[part]), steps)
        self.z[rows] = found.mode
        return found

    def imitate(self, rows: Tensor, steps: int, rate: float) -> None:
        """Fit the decoder to the latents as they stand, so that it has slopes to refine them by."""
        size = self.codes[rows].square().mean(1) + 0.1
        for step, batch in zip(range(steps), self._batches(len(rows)), strict=False):
            with differentiable(self.layers):
                squares = misfit(self.decoder, self.codes[rows[batch]], self.z[rows[batch]]).square().sum(1)
                gradients = torch.autograd.grad((squares / size[batch]).mean(), self.layers)
            self._descend(gradients, rate * min(1.0, (step + 1) / 20), 0.0)
        self._fit_noise(rows, self.z[rows])

    def train(self, pool: Tensor, descent: Descent) -> None:
        block_steps = 25 if len(pool) <= BLOCK_ROWS // 2 else 50
        blocks = self._batches(len(pool), BLOCK_ROWS)
        for first in range(0, descent.steps, block_steps):
            rows = pool[next(blocks)]
            guide = self.settle(rows, 1)
            steps = range(first, min(first + block_steps, descent.steps))
            for step, batch in zip(steps, self._batches(len(rows)), strict=False):
                local = Laplace(self.z[rows[batch]], guide.root[batch], guide.noisiness[batch])
                self._step(rows[batch], local, descent, step)
            self._realign(rows, guide.variance())
            drawn = guide._replace(mode=self.z[rows]).displaced(self.random.normal(*guide.mode.shape).float())
            self._fit_noise(rows, drawn)
            self.fit_scm(rows, drawn)

    def fit_scm(self, rows: Tensor, z: Tensor) -> None:
        self.mechanisms = fit_mechanisms(free_scatters(z, ~self.done.known[rows]))

    def _step(self, rows: Tensor, guide: Laplace, descent: Descent, step: int) -> None:
        """One step on the ELBO. The guide's mean first catches up with the decoder, or it would hold it back."""
        codes, prior, mode = self.codes[rows], self.prior(rows), guide.mode
        with differentiable([mode]):
            energies = energy(misfit(self.decoder, codes, mode), guide.noisiness, prior, mode)
            (gradient,) = torch.autograd.grad(energies.sum(), mode)
        guide = guide._replace(mode=_newton(guide, gradient, energies.detach()))

        white = descent.temperature(step) * self.random.normal(*mode.shape).float()
        with differentiable([guide.mode, *self.layers]):
            loss = negative_elbo(model, laplace_guide, self.decoder, prior, codes, guide, white)
            gradient, *gradients = torch.autograd.grad(loss, [guide.mode, *self.layers])
        self.z[rows] = _newton(guide, gradient, energies.detach(), white)
        # The loss sharpens as the noise is learned; the optimiser's memory of it should not.
        size = len(rows) * self.decoder.whitener.norm()
        speed = descent.speed(step)
        self._descend([each / size for each in gradients], descent.rate * speed, descent.decay * speed)

    def _descend(self, gradients: list[Tensor] | tuple[Tensor, ...], rate: float, decay: float) -> None:
        for optimiser, gradient in zip(self.optimisers, gradients, strict=True):
            optimiser.step(gradient, rate * (FIRST_LAYER_SPEED if optimiser.matrix is self.decoder.first else 1), decay)

    def _realign(self, rows: Tensor, variance: Tensor) -> None:
        """Turn and scale the latents so that set values read back as set, and learn how exactly they do.

        The prior holds a set latent near its value, so gradient steps hardly feel a tilted axis. The readout's own
        estimate is off by `gap / say`, where `say` is its share of the precision: regress that on the latents.
        """
        z, is_set = self.z[rows], self.done.known[rows]
        say = (1 - variance / self.actuator.square()).clamp(min=1e-3) * is_set
        gap = (z - self.done.value[rows]) * is_set
        identity = eye(z.shape[1] + 1, z)
        tilt = torch.linalg.solve(scatters(z, say) + identity, (gap.T @ with_ones(z)).double()).T.float()
        tilt /= (2 * torch.linalg.matrix_norm(tilt, 2)).clamp(min=1)  # so that the change can be undone
        # Nothing fixes the scale of a latent that was not set to differing values, and it would shrink away.
        tilt.diagonal().add_(torch.where(self.unscaled, z.std(0).clamp(0.5, 2) - 1, 0.0))
        measured = (gap.square().sum(0) + self.actuator.square()) / (say.sum(0) + 1)
        reading = (variance * is_set).sum(0) / say.sum(0).clamp(min=1e-3)
        self.actuator = measured.maximum((SLACK * reading).clamp(max=0.1)).sqrt().clamp(FINEST_CLAMP, 1)

        change = identity[:, :-1] + tilt
        self.decoder.absorb(change)
        moved = torch.linalg.solve(change[:-1], self.z - change[-1], left=False)
        moved[rows] = torch.where(is_set, z - say * affine(z, tilt), moved[rows])
        elsewhere = self.done.known.clone()
        elsewhere[rows] = False
        self.z = torch.where(elsewhere, self.z, moved)

    def _fit_noise(self, rows: Tensor, z: Tensor) -> None:
        """A full covariance, so that nuisance variation is noise. It is shrunk towards white noise."""
        residual, whitener = self.decoder(z) - self.codes[rows], self.decoder.whitener
        n, c = residual.shape
        squares = (residual @ whitener).square().sum(1)
        weighted = (residual / noisiness_of(c * squares / squares.median(), c, 0).sqrt()[:, None]).double()
        covariance = weighted.T @ weighted / n
        # What a straight decoder misses lies in a few directions, and must not drown the faint latents in the others.
        level = covariance.diagonal().mean() if self.decoder.width else torch.linalg.eigvalsh(covariance).median()
        covariance.diagonal().add_((ISOTROPY + c / n) * level + 1e-10)
        whitener = torch.linalg.inv(torch.linalg.cholesky(covariance)).T.float()
        typical = (residual @ whitener).square().mean(1).median().clamp(min=1e-2)
        self.decoder.whitener.copy_(whitener / typical.sqrt())

    def _batches(self, count: int, size: int = BATCH) -> Iterator[Tensor]:
        while True:
            yield from self.random.uniform(count).argsort().tensor_split(-(-count // size))


def _newton(guide: Laplace, gradient: Tensor, energies: Tensor, white: Tensor | float = 0.0) -> Tensor:
    """The natural-gradient step of the guide's mean. Where the guide is exact, `white` cancels the draw's noise."""
    pull = (gradient[:, None] @ guide.root)[:, 0] - white
    # No step can gain more than the row's energy, so one that promises to has met a kink.
    return guide.displaced(
        -LATENT_STEP * pull * (energies / pull.square().sum(1).clamp(min=1e-9)).clamp(max=1)[:, None]
    )
