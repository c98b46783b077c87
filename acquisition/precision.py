"""How much more precisely a design will measure each edge's weight."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from biols.acquisition.designs import Designs, slots_of
from biols.acquisition.response import Response, spread_draws
from biols.acquisition.unidentified import identified

if TYPE_CHECKING:
    from biols.inference import Posterior

DRAWS = 4
MOST_EDGES_PER_DRAW = 256
LIKELY_PARENT = 0.25


class EdgePrecision:
    """A sample of `m` edges, present or not, that stands for all edges with a `(d, d)` stake.

    The weight of i -> j is measured on `r`, the part of i that j's other likely parents do not predict. Its variance is

        noise_j^2 / (scatter of r where j is free) + sum_k u_k^2 error_k + distrust,

    where `u` is 1 for j and the weight for a parent, and `error_k` is the variance of the share of i that leaks into
    k's readout. Only rows that set k shrink that, in proportion to how much i varies by itself in them.
    `distrust` is what failed checks and systematic readout error add, which no design removes.
    """

    def __init__(self, posterior: "Posterior", stakes: Tensor, pending: Designs, rng: np.random.Generator) -> None:
        evidence = posterior.evidence
        draws = spread_draws(posterior, DRAWS)
        self.source, self.child, self.stake = _sample_edges(stakes, len(draws), rng)
        self.noise = posterior.noise.median(0).values
        self.offset_variance = evidence.offsets[self.child]
        self.free_rows = evidence.free_rows[self.child]

        contrast, direction, self.scatter, residual = _regressions(posterior, self.source, self.child)
        self.centre = contrast @ posterior.centre
        self.response = Response(posterior, draws, contrast.unflatten(0, (len(draws), -1)).mT)

        self.leverage = residual.T**2 * evidence.actuator[:, None] ** 2 * reads_latents(posterior)
        """`(d, m)`: `u_k^2 error_k` is this over `clamped`."""
        factors = torch.linalg.cholesky_ex(evidence.clamped_scatter + evidence.ridge.diag()).L
        self.clamped = torch.stack(
            [1 / torch.linalg.solve_triangular(factor, direction.T, upper=False).square().sum(0) for factor in factors]
        )
        self.distrust = self.noise[self.child] ** 2 / self.scatter * (1 / evidence.trust[self.child] - 1)
        self.variance = self._variance()
        """`(m,)`: each weight's variance today."""
        if len(pending):
            free, own = self._added_scatter(pending)
            self.scatter = self.scatter + free.sum(0)
            self.clamped = self.clamped + pending.targets.double().T @ own
        self.pending_sharpening = self.variance / self._variance() - 1

    def sharpening(self, designs: Designs) -> Tensor:
        """`(c, m)`: the precision that each design and the pending ones add, as a multiple of today's."""
        free, own = self._added_scatter(designs)
        index, used = designs.slots, designs.used
        error = self.leverage / self.clamped
        removed = error[index] * (own[:, None] / (self.clamped[index] + own[:, None]))
        remaining = (error.sum(0) - (used[:, None] @ removed)[:, 0]).clamp(min=0)
        return self.variance / (self.noise[self.child] ** 2 / (self.scatter + free) + remaining + self.distrust) - 1

    def by_edge(self, gains: Tensor) -> Tensor:
        """`(m,)` gains summed into a `(d, d)` matrix."""
        blank = gains.new_zeros(len(self.noise), len(self.noise))
        return blank.index_put((self.source, self.child), gains, accumulate=True)

    def _variance(self) -> Tensor:
        return self.noise[self.child] ** 2 / self.scatter + (self.leverage / self.clamped).sum(0) + self.distrust

    def _added_scatter(self, designs: Designs) -> tuple[Tensor, Tensor]:
        """Two `(c, m)` sums of squares: of `r` where the child is free, and of the source's own variation."""
        mean, variance = (moment.transpose(0, 1).flatten(1) for moment in self.response.moments(designs))
        rows = designs.rows[:, None]
        # A shifted mean counts against the rows that there are to compare it with, and less if experiments drift.
        mean_rows = rows * self.free_rows / (rows + self.free_rows * (1 + rows * self.offset_variance))
        free = (rows * variance + mean_rows * (mean - self.centre) ** 2) * ~designs.targets[:, self.child]
        own = rows * torch.where(designs.targets, designs.deviation, self.noise) ** 2
        return free, own[:, self.source]


def reads_latents(posterior: "Posterior") -> bool:
    """False where the variables are observed directly."""
    return posterior.readout is not None and posterior.readout.kind != "identity"


def edges_per_draw(d: int) -> int:
    """Enough that each variable is the source of a dozen or more sampled edges."""
    return min(16 + 4 * d, MOST_EDGES_PER_DRAW)


def _sample_edges(stakes: Tensor, draws: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Systematic sampling by the root of the stake; an edge that is sampled often is dealt to several draws."""
    count = draws * edges_per_draw(len(stakes))
    chance = stakes.flatten().sqrt() + torch.finfo(stakes.dtype).tiny
    chance = chance / chance.sum()
    points = (torch.arange(count).to(stakes) + rng.random()) / count
    edge = torch.searchsorted(chance.cumsum(0), points).clamp(max=len(chance) - 1).view(-1, draws).T.flatten()
    share = 1 / (count * chance[edge])
    return edge // len(stakes), edge % len(stakes), stakes.flatten()[edge] * share


def _regressions(posterior: "Posterior", source: Tensor, child: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each edge: `r`; how all latents move with `r`; the scatter of `r`; and `u`. All but one are `(m, d)`."""
    evidence = posterior.evidence
    identity = torch.eye(len(posterior.names)).to(evidence.ridge)
    others = (posterior.probabilities > LIKELY_PARENT).T[child] & (identity[source] == 0) & identified(posterior)
    index = slots_of(others)
    used = others.gather(1, index).double()
    rows = evidence.free_scatter[child[:, None], index] + evidence.ridge.diag()[index]
    block = rows.gather(2, index[:, None].expand(-1, index.shape[1], -1)) * used[:, :, None] * used[:, None]
    inverse = torch.linalg.inv_ex(block + torch.diag_embed(1 - used)).inverse
    edges = torch.arange(len(child), device=child.device)

    def fitted_to(variable: Tensor) -> Tensor:
        return (inverse @ (rows[edges, :, variable] * used)[..., None])[..., 0]

    fit = fitted_to(source)
    covariance = evidence.free_scatter[child, source] + evidence.ridge.diag()[source] - (fit[:, None] @ rows)[:, 0]
    scatter = covariance[edges, source].clamp(min=evidence.ridge[source])
    contrast = identity[source].scatter_add(1, index, -fit)
    return contrast, covariance / scatter[:, None], scatter, identity[child].scatter_add(1, index, -fitted_to(child))
