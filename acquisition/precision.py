"""How much more precisely a design will measure each edge's weight."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from biols.acquisition.designs import Designs, slots_of
from biols.acquisition.response import Response, spread_draws
from biols.acquisition.unidentified import identified
from biols.inference.devices import eye

if TYPE_CHECKING:
    from biols.inference import Posterior

DRAWS = 4
MOST_EDGES_PER_DRAW = 256
LIKELY_PARENT = 0.25
LEAK_LEFT = 0.3
"""Of the readout's error as set rows alone leave it, the share that remains once a sparse graph pins it too."""


class EdgePrecision:
    """A sample of `m` edges, present or not, that stands for all edges with a `(d, d)` stake.

    The weight of i -> j is measured on `r`, the part of i that j's other likely parents do not predict. Its variance is

        noise_j^2 / (scatter of r where j is free) + sum_k u_k^2 error_k + distrust,

    where `u` is 1 for j and the weight for a parent, and `error_k` is the variance of the share of `r` that leaks into
    k's readout. Its *direct* part, the leak of i and its effects, shrinks with rows that set k while i varies by
    itself. The *incidental* part comes from whatever else has so far moved with `r`. Any rows that set k shrink that,
    and new free rows dilute it.
    `distrust` is what failed checks and systematic readout error add, which no design removes.

    With `paths`, the `(d, d)` total effects, i -> j stands instead for the whole effect of i on j: the sum of j's
    weights, each times the effect of i on that parent. `r` is then the mix of parents that measures this sum.
    """

    def __init__(
        self,
        posterior: "Posterior",
        stakes: Tensor,
        pending: Designs,
        rng: np.random.Generator,
        paths: Tensor | None = None,
    ) -> None:
        evidence = posterior.evidence
        draws = spread_draws(posterior, DRAWS)
        self.source, self.child, self.stake = _sample_edges(stakes, len(draws), rng)
        self.noise = posterior.noise.median(0).values
        self.offset_variance = evidence.offsets[self.child]
        self.free_rows = evidence.free_rows[self.child].clamp(min=1e-9)  # a design may also add none that count

        parents = (posterior.probabilities > LIKELY_PARENT).T[self.child] & identified(posterior)
        self.mix = eye(len(stakes), stakes)[self.source]
        """`(m, d)`: each quantity is the child's weights times this."""
        if paths is not None:
            through_parents = paths[self.source] * parents
            self.mix = through_parents.where(through_parents.any(1, keepdim=True), self.mix)
        contrast, direction, self.scatter, residual = _regressions(posterior, self.mix, parents, self.child)
        self.centre = contrast @ posterior.centre
        self.response = Response(posterior, draws, contrast.unflatten(0, (len(draws), -1)).mT)

        leverage = residual.T**2 * evidence.actuator[:, None] ** 2 * (LEAK_LEFT * reads_latents(posterior))
        effects = self.response.total.mean(0)[self.source] * identified(posterior)
        directions = torch.cat([direction, effects]).T
        factors = torch.linalg.cholesky_ex(evidence.clamped_scatter + evidence.ridge.diag()).L
        leaks = [torch.linalg.solve_triangular(factor, directions, upper=False).square().sum(0) for factor in factors]
        whole, direct = torch.stack(leaks).chunk(2, dim=1)
        direct = direct.minimum(whole).clamp(min=1e-300)
        self.clamped, self.direct, self.incidental = 1 / direct, leverage * direct, leverage * (whole - direct)
        """`(d, m)`: the scatter of the source where k was set, and the two parts of `u_k^2 error_k`."""
        self.clamped_rows = posterior.clamped_rows.clamp(min=1)
        self.distrust = self.noise[self.child] ** 2 / self.scatter * (1 / evidence.trust[self.child] - 1)
        self.variance = self._variance()
        """`(m,)`: each weight's variance today."""
        if len(pending):
            free, own = self._added_scatter(pending)
            scatter, clamped = self.scatter + free.sum(0), self.clamped + pending.targets.double().T @ own
            told = (1 - pending.rows @ pending.targets.double() / self.clamped_rows)[:, None]
            self.direct = self.direct * self.clamped / clamped
            self.incidental = self.incidental * told * (self.scatter / scatter) ** 2
            self.scatter, self.clamped = scatter, clamped
        self.pending_sharpening = self.variance / self._variance() - 1

    def sharpening(self, designs: Designs) -> Tensor:
        """`(c, m)`: the precision that each design and the pending ones add, as a multiple of today's."""
        free, own = self._added_scatter(designs)
        index, rows, scatter = designs.slots, designs.rows[:, None], self.scatter + free
        removed = self.direct[index] * (own[:, None] / (self.clamped[index] + own[:, None]))
        direct = (self.direct.sum(0) - (designs.used[:, None] @ removed)[:, 0]).clamp(min=0)
        kept = self.clamped_rows / (self.clamped_rows + rows * designs.targets)
        incidental = (kept @ self.incidental) * (self.scatter / scatter) ** 2
        return self.variance / (self.noise[self.child] ** 2 / scatter + direct + incidental + self.distrust) - 1

    def by_edge(self, gains: Tensor) -> Tensor:
        """`(m,)` gains summed into a `(d, d)` matrix."""
        blank = gains.new_zeros(len(self.noise), len(self.noise))
        return blank.index_put((self.source, self.child), gains, accumulate=True)

    def _variance(self) -> Tensor:
        return self.noise[self.child] ** 2 / self.scatter + (self.direct + self.incidental).sum(0) + self.distrust

    def _added_scatter(self, designs: Designs) -> tuple[Tensor, Tensor]:
        """Two `(c, m)` sums of squares: of `r` where the child is free, and of the source's own variation."""
        mean, variance = (moment.transpose(0, 1).flatten(1) for moment in self.response.moments(designs))
        rows = designs.rows[:, None]
        # A shifted mean counts against the rows that there are to compare it with, and less if experiments drift.
        mean_rows = rows * self.free_rows / (rows + self.free_rows * (1 + rows * self.offset_variance))
        free = (rows * variance + mean_rows * (mean - self.centre) ** 2) * ~designs.targets[:, self.child]
        own = torch.where(designs.targets, designs.deviation.maximum(1e-6 * self.noise), self.noise) ** 2
        return free, rows / (own.reciprocal() @ self.mix.T**2)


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


def _regressions(
    posterior: "Posterior", mix: Tensor, parents: Tensor, child: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each edge: `r`; how all latents move with `r`; the scatter of `r`; and `u`. All but one are `(m, d)`."""
    evidence, regressors = posterior.evidence, parents | (mix != 0)
    index = slots_of(regressors)
    used = regressors.gather(1, index).double()
    rows = (evidence.free_scatter[child[:, None], index] + evidence.ridge.diag()[index]) * used[:, :, None]
    block = rows.gather(2, index[:, None].expand(-1, index.shape[1], -1)) * used[:, None]
    sides = torch.stack([mix.gather(1, index), rows[torch.arange(len(child), device=child.device), :, child]], dim=2)
    solved, weights = torch.linalg.solve_ex(block + torch.diag_embed(1 - used), sides).result.unbind(2)
    scatter = 1 / (solved * sides[..., 0]).sum(1)
    blank = torch.zeros_like(mix)
    contrast = blank.scatter(1, index, solved * scatter[:, None])
    residual = blank.scatter(1, index, -weights).scatter(1, child[:, None], 1.0)
    return contrast, (solved[:, None] @ rows)[:, 0], scatter, residual
