"""The codes as a Gaussian process over given latents, with the decoder integrated out.

    codes = [z, 1] A + f(z) + noise

`A` has a flat prior. The codes share one kernel, and both `f` and the noise have a covariance between codes. Along the
axes that make both diagonal, code `c` has the covariance `signal[c] * kernel + I`: one eigendecomposition serves all.
"""

from functools import cached_property

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.readouts.kernel.decoder import Kernel
from biols.inference.readouts.neural.regression import with_ones

QUIETEST = 1e-6
"""The least noise variance, in codes of size one."""
ROWS_AT_ONCE = 16


class Process:
    axes: Tensor
    signal: Tensor

    def __init__(self, codes: Tensor, z: Tensor, kernel: Kernel) -> None:
        self.codes, self.z, self.kernel, self.matrix = codes, z, kernel, kernel.matrix()
        design = with_ones(z)
        self.regress = torch.linalg.solve(design.T @ design + 1e-9 * eye(design.shape[1], z), design.T)
        projected = self.matrix - design @ (self.regress @ self.matrix)
        projected = projected - (projected @ self.regress.T + design) @ design.T  # the linear part's axes sort first
        strengths, basis = torch.linalg.eigh(projected)
        self.strengths, self.basis = strengths[design.shape[1] :].clamp(min=0), basis[:, design.shape[1] :]
        self._along = self.basis.T @ codes

    def first_covariances(self) -> tuple[Tensor, Tensor]:
        """Those of `f` and of the noise, to start from."""
        leftover = self._along.square().mean(0)
        return (leftover / self.strengths.mean()).diag(), (leftover / 4 + leftover.median() + QUIETEST).diag()

    def assume(self, of_signal: Tensor, of_noise: Tensor) -> None:
        white = torch.linalg.inv(torch.linalg.cholesky(of_noise)).T
        signal, turn = torch.linalg.eigh(white.T @ of_signal @ white)
        self.axes, self.signal = white @ turn, signal.clamp(min=1e-9)
        self.left = 1 / (1 + self.strengths[:, None] * self.signal)
        """The share of each code that is left to the noise, along each of the kernel's eigenvectors."""
        for name in ("residuals", "linear", "jacobian", "own"):
            vars(self).pop(name, None)

    def covariances(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Better ones, by MacKay's updates. `hidden` is the scatter of the noise that the latents have soaked up."""
        back, c = torch.linalg.inv(self.axes), len(self.signal)
        pulls = self._along @ self.axes * self.left
        bumps = pulls * self.signal * self.strengths.sqrt()[:, None] * ((1 - self.left).sum(0) + 1e-3).rsqrt()
        of_signal = back.T @ bumps.T @ bumps @ back
        rest = pulls * self.left.sum(0).rsqrt() @ back
        of_noise = rest.T @ rest + hidden / self.left.sum(0).mean()
        # Each covariance is worth few rows, so it is shrunk: that of the noise towards white noise.
        fitted, spare = (1 - self.left).sum(0).mean(), self.left.sum(0).mean()
        of_signal = of_signal.lerp(of_signal.diagonal().diag(), c / (c + 4 * fitted))
        level = of_noise.diagonal().median()
        return of_signal, of_noise.lerp(level * eye(c, level), c / (c + spare)) + QUIETEST * eye(c, level)

    def precision_times(self, columns: Tensor) -> Tensor:
        return self.basis @ (self.basis.T @ columns * self.left)

    @cached_property
    def residuals(self) -> Tensor:
        """`(n, c)` along the `axes`, like all that follows."""
        return self.basis @ (self._along @ self.axes * self.left)

    @cached_property
    def linear(self) -> Tensor:
        return self.regress @ self.codes @ self.axes - self.regress @ self.matrix @ (self.residuals * self.signal)

    @cached_property
    def slopes(self) -> Tensor:
        return self.kernel.slopes()

    @cached_property
    def jacobian(self) -> Tensor:
        """`(n, d, c)`."""
        return self.slopes @ (self.residuals * self.signal) + self.linear[:-1]

    @cached_property
    def own(self) -> Tensor:
        """`(n, c)`: the precision with which the other rows predict each row's codes."""
        return self.basis.square() @ self.left

    def row_curvatures(self) -> Tensor:
        """`(n, d, d)`: what each row's codes say of its latents, by the decoder that the other rows teach."""
        return (self.jacobian * self.own[:, None]) @ self.jacobian.mT

    def misfit_pull(self) -> Tensor:
        """`(n, d)`: the slope of the log likelihood in the latents, without its determinants."""
        return (self.jacobian @ self.residuals[..., None])[..., 0]

    def derivatives(self, doubt: Tensor) -> tuple[Tensor, Tensor]:
        """The slopes of the log likelihood in the latents and in the kernel's matrix.

        The first includes the volume that each row's `(d, d)` `doubt` fills. Without that, the mode would crowd the
        latents together, where the prior is highest.
        """
        complexity = (self.basis * (self.left @ self.signal)) @ self.basis.T
        flat = len(self.signal) * self.regress.T - complexity @ (self.matrix @ self.regress.T)
        pull = self.misfit_pull() - (self.slopes @ complexity[..., None])[..., 0] - flat[:, :-1]
        bumps = self.residuals * self.signal
        by_jacobian = doubt @ self.jacobian * self.own[:, None]
        through_linear = self.regress[:-1].T @ by_jacobian.sum(0)
        through_bumps = self.slopes.flatten(0, 1).T @ by_jacobian.flatten(0, 1) - self.matrix @ through_linear
        by_codes = through_linear + self.precision_times(through_bumps * self.signal)
        pull += (self.jacobian @ by_codes[..., None])[..., 0] - self.kernel.bends(by_jacobian @ bumps.T)
        return pull, (bumps @ self.residuals.T - complexity) / 2

    def curvature_times(self, steps: Tensor) -> Tensor:
        """The Gauss-Newton matrix of all the latents, times `(n, d)` steps."""
        return (self.jacobian @ self.precision_times((steps[:, None] @ self.jacobian)[:, 0])[..., None])[..., 0]

    def curvature(self) -> Tensor:
        """`(n, d, n, d)`: that matrix, on and below its diagonal."""
        n, d, _ = self.jacobian.shape
        whole = self.jacobian.new_zeros(n, d, n, d)
        for first in range(0, n, ROWS_AT_ONCE):
            rows, upto = slice(first, first + ROWS_AT_ONCE), slice(first + ROWS_AT_ONCE)
            precisions = self.basis[upto] @ (self.basis[rows, :, None] * self.left)
            others = (precisions[:, :, None] * self.jacobian[upto]).flatten(1, 2)
            whole[rows, :, upto] = (self.jacobian[rows] @ others.mT).unflatten(2, (-1, d))
        return whole
