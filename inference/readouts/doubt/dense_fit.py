"""The SCM with every edge that its order allows, at some latents, and its log density to second order.

Its parameters form a `(d + 2, d)` matrix: the weights of all ordered pairs, the intercepts, and the noise's logarithm.
The pairs against the order are zero, and are kept so that the graph can still turn an edge round.
"""

import torch
from torch import Tensor

from biols.inference.algebra import count_up, eye
from biols.inference.readouts.doubt.evidence import WeightEvidence
from biols.inference.readouts.doubt.ordering import best_order
from biols.inference.readouts.neural.dense_scm import fit_mechanisms, free_scatters
from biols.inference.readouts.neural.regression import mean_where, with_ones
from biols.interventions import Interventions

MOST_PATTERNS = 256


class DenseFit:
    def __init__(
        self,
        z: Tensor,
        done: Interventions[Tensor],
        actuator: Tensor,
        order: Tensor | None = None,
        doubt: Tensor | None = None,
        row_weights: Tensor | float = 1.0,
    ) -> None:
        """`actuator` is a set variable's deviation, and `doubt` the `(n, d, d)` covariance of each row's latents.

        The `(n, 1)` `row_weights` multiply each row's precision.
        """
        self.z, self.done, d = z, done, z.shape[1]
        self.is_free = done.free.double()
        self.scatter = free_scatters(z, self.is_free * row_weights)
        if doubt is not None:
            self.scatter[:, :d, :d] += torch.einsum("nj,nab->jab", self.is_free, doubt)
        self.order = best_order(self.scatter, z, done) if order is None else order
        # Latents that are being fitted could make a noise vanish. Any prior would bias a small one that is real.
        mechanisms = fit_mechanisms(self.scatter, self.order, prior_variance=float(doubt is not None))
        self.weights, self.intercept, self.noise = (part.double() for part in mechanisms)
        self.to_residuals = eye(d, z) - self.weights
        self.goal = done.value.where(done.known, mean_where(z, done.unknown))
        unknown = mean_where((z - self.goal).square(), done.unknown).sqrt().maximum(actuator)
        self.precision = self.noise.where(done.free, actuator.where(done.known, unknown)).pow(-2) * row_weights
        """`(n, d)`, of the residuals."""
        self.residuals = self.residuals_of(z)

    def residuals_of(self, z: Tensor) -> Tensor:
        return (z @ self.to_residuals - self.intercept).where(self.done.free, z - self.goal)

    def attenuations(self, variances: Tensor) -> Tensor:
        """`(d * d, d)`: what noise of these variances in each latent's reading has taken from the weights.

        To first order, that is what as much noise again would take.
        """
        both_free = self.is_free.T @ self.is_free
        changes = []
        for latent, variance in enumerate(variances):
            noisier = self.scatter.clone()
            noisier[:, latent, latent] += variance * both_free[latent]
            changes.append(self.weights - fit_mechanisms(noisier, self.order).weights)
        return torch.stack(changes, dim=2).flatten(0, 1)

    def bounded(self, variances: Tensor) -> Tensor:
        """A reading's noise is part of its residual, so the doubt about its variance is at most that of a uniform."""
        return variances.minimum(self.noise.square() / 12**0.5)

    def row_precisions(self) -> Tensor:
        """`(n, d, d)`: the curvature in each row's latents."""
        natural = (self.to_residuals * (self.precision * self.is_free)[:, None]) @ self.to_residuals.T
        return natural + (self.precision * (1 - self.is_free)).diag_embed()

    def pull(self) -> Tensor:
        """`(n, d)`: the slope in them."""
        pulls = self.residuals * self.precision
        return (pulls * self.is_free) @ self.weights.T - pulls

    def cross(self, basis: Tensor | None = None) -> Tensor:
        """`(m, d, parameters)`: the curvature between moving the latents by a column of `basis`, and the parameters.

        Without an `(n, m)` basis, each row moves alone.
        """
        d, weighted = self.z.shape[1], self.is_free * self.precision
        causes = torch.cat([with_ones(self.z)[..., None].expand(-1, -1, d), 2 * self.residuals[:, None]], dim=1)
        moments = causes * weighted[:, None]
        moments = moments if basis is None else (basis.T @ moments.flatten(1)).unflatten(1, (d + 2, d))
        cross = -self.to_residuals[:, None] * moments[:, None]
        cross.diagonal(dim1=1, dim2=2).sub_(moments[:, -1, :, None] / 2)
        return cross.flatten(2)

    def evidence(self, lost: Tensor, shift: Tensor) -> WeightEvidence:
        """Given what integrating the latents out takes from the parameters' curvature, and from their slope."""
        d = self.z.shape[1]
        information, score = self._derivatives()
        is_self = eye(d + 2, score)[:, :d].flatten() > 0
        kept = (~is_self).nonzero()[:, 0]
        curvature, slope = (information - lost)[kept][:, kept], (score - shift)[kept]
        # Short of the mode, the log density need not be concave.
        unit = (information.diagonal()[kept] + 1).rsqrt()
        strengths, axes = torch.linalg.eigh(curvature * unit * unit[:, None])
        curvature = (axes * strengths.abs()) @ axes.T / unit / unit[:, None]
        step = WeightEvidence(curvature, slope, curvature[:, :0]).without(kept >= d * d, 1e-6)
        pairs, whole = kept[kept < d * d], score.new_zeros(d * d, d * d)
        whole[pairs[:, None], pairs] = step.curvature
        return WeightEvidence(whole, (whole @ self.weights.flatten()).index_add(0, pairs, step.slope), whole[:, :0])

    def _derivatives(self) -> tuple[Tensor, Tensor]:
        """The curvature and the slope in the parameters, were the latents known."""
        d, child = self.z.shape[1], count_up(self.z.shape[1], self.z.device)
        contrast = torch.cat([self.to_residuals, -self.intercept[None]]).T
        scatter, rows = self.scatter / self.noise.square()[:, None, None], self.scatter[:, -1, -1]
        along = (scatter @ contrast[..., None])[..., 0]
        squares = (along * contrast).sum(1)
        score = torch.cat([along.T, (squares - rows)[None]])
        information = score.new_zeros(d + 2, d, d + 2, d)
        blocks = torch.nn.functional.pad(scatter, (0, 1, 0, 1))
        blocks[:, -1, :-1] = blocks[:, :-1, -1] = 2 * along
        blocks[:, -1, -1] = 2 * squares
        information[:, child, :, child] = blocks
        # An edge against the order closes a loop, and so changes the volume: log det(I - W).
        patterns, counts = self.is_free.unique(dim=0, return_counts=True)
        common = counts.argsort(descending=True, stable=True)[:MOST_PATTERNS]
        patterns, counts = patterns[common], counts[common] * (counts.sum() / counts[common].sum()).double()
        total = torch.linalg.inv(eye(d, score) - self.weights * patterns[:, None]) * patterns[..., None]
        information[:d, :, :d] += torch.einsum("g,gjk,gli->ijkl", counts, total, total)
        score[:d] -= torch.einsum("g,gji->ij", counts, total)
        return information.flatten(2).flatten(0, 1), score.flatten()
