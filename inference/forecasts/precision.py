"""How much more precisely a design will measure each edge's weight."""

import numpy as np
import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.forecasts.designs import Designs, slots_of
from biols.inference.forecasts.misreading import Misreading
from biols.inference.forecasts.response import Response, spread_draws, straightened
from biols.inference.posterior.effects import total_effects
from biols.inference.posterior.parts import Grounds

DRAWS = 4
MOST_EDGES_PER_DRAW = 256
LIKELY_PARENT = 0.25


class EdgePrecision:
    """A sample of `m` edges, present or not, that stands for all edges with a `(d, d)` stake.

    The weight of i -> j is measured on `r`, the part of i that j's other likely parents do not predict. Its variance is

        noise_j^2 / (scatter of r where j is free) + misreading + distrust + confusion.

    `Misreading` is the readout's error. `distrust` is what a likelihood's power below 1 adds, which no design removes.
    `confusion` is what the flaws add. Set values are free of those, so it shrinks with rows that set i and not j.

    With `paths`, the `(d, d)` total effects, i -> j stands instead for the whole effect of i on j: the sum of j's
    weights, each times the effect of i on that parent. `r` is then the mix of parents that measures this sum.
    """

    def __init__(
        self,
        grounds: Grounds,
        stakes: Tensor,
        pending: Designs,
        rng: np.random.Generator,
        paths: Tensor | None = None,
    ) -> None:
        evidence = grounds.evidence
        draws = straightened(spread_draws(grounds.draws, DRAWS))
        self.source, self.child, self.stake = _sample_edges(stakes, len(draws.weights), rng)
        self.variables = len(stakes)
        self.child_variance = evidence.scale[self.child] ** 2
        self.mean_doubt = (1 / evidence.free_rows.clamp(min=1e-9) + evidence.offsets)[self.child]
        """A shifted mean counts against the rows that there are to compare it with, and less if experiments drift."""

        parents = (grounds.edges.probabilities > LIKELY_PARENT).T[self.child] & grounds.identified
        mix = eye(len(stakes), stakes)[self.source]  # each quantity is the child's weights times this
        if paths is not None:
            through_parents = paths[self.source] * parents
            mix = through_parents.where(through_parents.any(1, keepdim=True), mix)
        contrast, direction, self.scatter, residual = _regressions(grounds, mix, parents, self.child)
        self.centre = contrast @ evidence.centre
        self.response = Response(draws, contrast.unflatten(0, (len(draws.weights), -1)).mT)

        effects = total_effects(draws.weights).mean(0)[self.source] * grounds.identified
        self.misreading = Misreading(grounds, residual, mix, direction, effects)
        self.distrust = self.child_variance / self.scatter * (1 / evidence.trust[self.child] - 1)
        if evidence.histograms is not None:  # a curved readout is learned better with every row
            self.child_variance, self.distrust = self.child_variance / evidence.trust[self.child], 0 * self.distrust
        self.variance = self._variance(self.scatter, self.misreading.now())
        self.confusion, self.set_scatter = (
            None,
            evidence.clamped_scatter[self.source, self.source, self.source] + evidence.ridge[self.source],
        )
        if draws.flaws is not None and paths is None:
            self.confusion = (grounds.edges.weight_deviation[self.source, self.child] ** 2 - self.variance).clamp(min=0)
            self.variance = self.variance + self.confusion
        """`(m,)`: each weight's variance today."""
        if len(pending):
            scatter = self.scatter + self._added_scatter(pending).sum(0)
            self.misreading.expect(pending, self.scatter / scatter)
            self.scatter = scatter
            if self.confusion is not None:
                set_scatter = self.set_scatter + self._added_set_scatter(pending).sum(0)
                self.confusion, self.set_scatter = self.confusion * self.set_scatter / set_scatter, set_scatter
        left = self.misreading.now() if self.confusion is None else self.misreading.now() + self.confusion
        self.pending_sharpening = self.variance / self._variance(self.scatter, left) - 1

    def sharpening(self, designs: Designs) -> Tensor:
        """`(c, m)`: the precision that each design and the pending ones add, as a multiple of today's."""
        scatter = self._added_scatter(designs).add_(self.scatter)
        left = self.misreading.after(designs, self.scatter / scatter)
        if self.confusion is not None:
            left = left + self.confusion * self.set_scatter / (self.set_scatter + self._added_set_scatter(designs))
        return self.variance / self._variance(scatter, left) - 1

    def by_edge(self, gains: Tensor) -> Tensor:
        """`(m,)` gains summed into a `(d, d)` matrix."""
        blank = gains.new_zeros(self.variables, self.variables)
        return blank.index_put((self.source, self.child), gains, accumulate=True)

    def _variance(self, scatter: Tensor, misreading: Tensor) -> Tensor:
        return (misreading + self.distrust).addcdiv_(self.child_variance, scatter)

    def _added_scatter(self, designs: Designs) -> Tensor:
        """`(c, m)`: the sum of squares of `r` in the rows where the child is free."""
        mean, variance = (moment.flatten(1) for moment in self.response.moments(designs))
        rows = designs.rows[:, None]
        per_row = variance.addcdiv((mean - self.centre).square(), 1 + rows * self.mean_doubt)
        return per_row * (rows * ~designs.targets).gather(1, self.child.expand_as(per_row))

    def _added_set_scatter(self, designs: Designs) -> Tensor:
        """`(c, m)`: the sum of squares of the source's set values, in the rows where the child is free."""
        return designs.rows[:, None] * designs.deviation.square()[:, self.source] * ~designs.targets[:, self.child]


def edges_per_draw(d: int) -> int:
    """Enough that each variable is the source of a dozen or more sampled edges."""
    return min(16 + 4 * d, MOST_EDGES_PER_DRAW)


def _sample_edges(stakes: Tensor, draws: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Systematic sampling by the root of the stake; an edge that is sampled often is dealt to several draws."""
    count = draws * edges_per_draw(len(stakes))
    chance = stakes.flatten().sqrt() + torch.finfo(stakes.dtype).tiny
    chance = chance / chance.sum()
    points = (torch.arange(count).to(stakes) + rng.random()) / count
    edge = torch.searchsorted(chance.cumsum(0), points).clamp(max=len(chance) - 1).view(-1, draws).T
    edge, stake = _merge_repeats(edge, stakes.flatten()[edge] / (count * chance[edge]))
    return edge // len(stakes), edge % len(stakes), stake


def _merge_repeats(edge: Tensor, stake: Tensor) -> tuple[Tensor, Tensor]:
    """Each draw's ascending edges once, with their stakes summed. The last one fills up, with no stake."""
    place = (edge.diff(prepend=edge[:, :1]) > 0).cumsum(1)
    merged = edge[:, -1:].expand(-1, int(place.max()) + 1).scatter(1, place, edge)
    return merged.flatten(), stake.new_zeros(merged.shape).scatter_add(1, place, stake).flatten()


def _regressions(
    grounds: Grounds, mix: Tensor, parents: Tensor, child: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each edge: `r`; how all latents move with `r`; the scatter of `r`; and `u`. All but one are `(m, d)`."""
    evidence, regressors = grounds.evidence, parents | (mix != 0)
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
