"""Finding the latents under the Gaussian process and the dense SCM, and how much they leave in doubt."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.readouts.doubt.dense_fit import DenseFit
from biols.inference.readouts.doubt.evidence import WeightEvidence
from biols.inference.readouts.doubt.testing import untested_variance
from biols.inference.readouts.kernel.decoder import Kernel, KernelDecoder
from biols.inference.readouts.kernel.process import Process
from biols.inference.readouts.kernel.stretching import Stretching, stretched
from biols.inference.readouts.neural.regression import mean_where
from biols.inference.readouts.neural.state import VAGUENESS
from biols.interventions import Interventions

CLAMP = 0.03
"""A set latent's deviation, over that of its values. A looser one would excuse the decoder's errors."""
GRADIENT_STEPS = 24
LONGEST_STEP, DAMPING, KERNEL_RATE = 0.5, 0.7, 0.12
"""A latent's largest move in a step, the share of a Newton step that is taken, and the kernel's logs' usual move."""
LENGTHS = (0.3, 30.0)
STEPS_PER_ORDER = 4
STRETCHING_STEPS = 14
"""Only the last steps bend the latents' own curves: before, the latents are too far off to show any."""


class CrossReading(NamedTuple):
    """Each row read from its codes alone, by the decoder that the other rows teach."""

    z: Tensor
    variance: Tensor


class Fit:
    """Of `u`, the latents in the kernel's coordinates. It changes the decoder in place."""

    def __init__(
        self, decoder: KernelDecoder, codes: Tensor, done: Interventions[Tensor], u: Tensor, unscaled: Tensor
    ) -> None:
        """`unscaled` marks the latents that were not set to differing values."""
        self.decoder, self.codes, self.done, self.u = decoder, codes, done, u
        self.actuator = torch.full_like(u[0], CLAMP)
        self.unscaled = unscaled
        self.doubt = u.new_zeros(*u.shape, u.shape[1])
        """`(n, d, d)`: the covariance of each row's latents, given the others'."""
        self.covariances: tuple[Tensor, Tensor] | None = None
        self.hidden = codes.new_zeros(codes.shape[1], codes.shape[1])
        self.order: Tensor | None = None
        self._look(8)

    def ascend(self, steps: int) -> None:
        logs = self.decoder.log_lengths, self.decoder.log_heights
        squares = [torch.zeros_like(each) for each in logs]
        for step in range(steps):
            pull, along = self._derivatives()
            move = DAMPING * self._newton(pull)
            self.u = self.u + move / (move.abs().amax(1, True) / LONGEST_STEP).clamp(min=1)
            # Nothing fixes the scale of a latent that was not set to differing values, and it would drift.
            self.u = self.u / self.u.std(0).clamp(min=1e-6).where(self.unscaled, 1.0)
            for each, gradient, square in zip(logs, self.process.kernel.gradients(along), squares, strict=True):
                square.lerp_(gradient.square(), max(0.3, 1 / (step + 1)))
                each += KERNEL_RATE * gradient / (square + 1).sqrt()
            logs[0].clamp_(*map(math.log, LENGTHS))
            if steps - step <= STRETCHING_STEPS:
                self._stretch()
            if (steps - step) % STEPS_PER_ORDER == 1:
                self.order = None
            self._look(2)

    def cross_reading(self) -> CrossReading:
        """Under a wide Gaussian that knows no graph and no set value, to first order."""
        centred = self.u - self.u.mean(0)
        vague = torch.linalg.inv(centred.T @ centred / len(centred) + 1e-6 * eye(self.u.shape[1], centred))
        covariance = torch.linalg.inv(self.rows + vague / VAGUENESS**2)
        pull = self.process.misfit_pull() - centred @ vague / VAGUENESS**2
        z = stretched(self.u + (covariance @ pull[..., None])[..., 0], self.decoder.log_slopes)
        return CrossReading(z, covariance.diagonal(dim1=1, dim2=2) * self.stretching.slope.square())

    def overconfidence(self) -> Tensor:
        """How many times its stated variance the error of the set values' cross-readings is."""
        reading, spread = self.cross_reading(), self.done.known & ~self.unscaled
        surprises = (reading.z - self.done.value).square() / (reading.variance + self.actuator.square())
        return mean_where(surprises.flatten(), spread.flatten()).clamp(min=1)

    def evidence(self) -> WeightEvidence:
        """By a Laplace approximation over all the rows' latents at once. Their joint error is what passes for edges."""
        (n, d), slope, basis = self.u.shape, self.stretching.slope, self.stretching.basis
        whole = self.process.curvature().div_(self.overconfidence())
        for latent in self.unscaled.nonzero()[:, 0].tolist():  # it keeps its scale
            centred = self.u[:, latent] - self.u[:, latent].mean()
            whole[:, latent, :, latent] += centred.outer(centred)
        whole.diagonal(dim1=0, dim2=2).add_(self.prior.permute(1, 2, 0))
        score, own, with_latents = self.stretching.derivatives(self.scm.pull(), self.scm.row_precisions())
        cross = self.scm.cross()
        sides = torch.cat([with_latents, cross], dim=2) * slope[..., None]
        sides = torch.cat([sides, self._derivatives()[0][..., None]], dim=2).flatten(0, 1)
        sides = torch.linalg.solve_triangular(torch.linalg.cholesky(whole.view(n * d, -1)), sides, upper=False)
        # First the latents are integrated out, and then their curves.
        lost, m = sides.T @ sides, len(score)
        curves = torch.cat([torch.einsum("nak,nap->akp", basis, cross).flatten(0, 1), score[:, None]], dim=1)
        curves -= lost[:m, m:]
        lost = lost[m:, m:] + curves.T @ torch.linalg.solve(own - lost[:m, :m], curves)
        biases = self.scm.attenuations(self.scm.bounded(untested_variance(self.z, self.done)))
        return self.scm.evidence(lost[:-1, :-1], lost[:-1, -1])._replace(biases=biases)

    def finish(self) -> None:
        process, decoder, back = self.process, self.decoder, torch.linalg.inv(self.process.axes)
        decoder.anchors, decoder.linear = self.u, process.linear @ back
        decoder.bumps = process.residuals * process.signal @ back
        decoder.whitener = (process.axes * process.own.median(0).values.sqrt()).float()

    def _look(self, updates: int) -> None:
        """Take the present latents and kernel, and update all that has a closed form."""
        kernel = Kernel.of(self.u, self.u, self.decoder.log_lengths, self.decoder.log_heights)
        self.process = process = Process(self.codes, self.u, kernel)
        process.assume(*(self.covariances or process.first_covariances()))
        for _ in range(updates):
            self.covariances = process.covariances(self.hidden)
            process.assume(*self.covariances)
        self._look_at_prior()
        self.rows = process.row_curvatures()
        self.doubt = torch.linalg.inv(self.rows + self.prior)
        soaked = process.jacobian * process.own[:, None] @ torch.linalg.inv(process.axes)
        self.hidden = soaked.flatten(0, 1).T @ (self.doubt @ soaked).flatten(0, 1)

    def _look_at_prior(self) -> None:
        self.stretching = Stretching(self.u, self.decoder.log_slopes, self.unscaled)
        self.z, slopes = self.stretching.z, self.stretching.slope[:, None] * self.stretching.slope[..., None]
        self.scm = DenseFit(self.z, self.done, self.actuator, self.order, self.doubt * slopes)
        self.order = self.scm.order
        self.prior = self.scm.row_precisions() * slopes

    def _stretch(self) -> None:
        self._look_at_prior()
        score, curvature, _ = self.stretching.derivatives(self.scm.pull(), self.scm.row_precisions())
        self.decoder.log_slopes += torch.linalg.solve(curvature, score).clamp(-0.2, 0.2).view(self.u.shape[1], -1)

    def _derivatives(self) -> tuple[Tensor, Tensor]:
        pull, along = self.process.derivatives(self.doubt)
        return pull + self.scm.pull() * self.stretching.slope, along

    def _newton(self, pull: Tensor) -> Tensor:
        """The Gauss-Newton step of all the latents, by conjugate gradients."""
        prior, step = self.prior, torch.zeros_like(pull)
        direction = (self.doubt @ pull[..., None])[..., 0]
        size = (pull * direction).sum()
        for _ in range(GRADIENT_STEPS):
            image = self.process.curvature_times(direction) + (prior @ direction[..., None])[..., 0]
            length = size / (direction * image).sum().clamp(min=1e-300)
            step, pull = step + length * direction, pull - length * image
            guess = (self.doubt @ pull[..., None])[..., 0]
            size, earlier = (pull * guess).sum(), size
            direction = guess + size / earlier.clamp(min=1e-300) * direction
        return step
