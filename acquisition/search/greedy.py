"""The search for the design that a score likes best: targets greedily, then exchanges, then each target's values.

A candidate is a `(d, 5)` tensor, with a *setting* for each variable: whether it is a target; a *position* from -1 (the
low end of its range) to 1 (the high end); a *spread* from 0 (one value) to 1 (nothing but the two ends); and the mean
and deviation of the values that those two lead to.

No shape and no branch depends on a score, so the host never waits for the device.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from biols.acquisition.search.ascent import ascend
from biols.acquisition.search.snapping import Snapping
from biols.inference.forecasts.designs import Designs, Variation

TARGET, POSITION, SPREAD, MEAN, DEVIATION = range(5)
VARYING = [(1, 0, 1), (1, -0.4, 1), (1, 0.4, 1), (1, 0, 0.45), (1, 0, 0.3), *((1, at, 0.2) for at in (-0.5, 0, 0.5))]
ROUGH = [(1, -1, 0), (1, 1, 0), (1, 0, 0)]
"""One value: the low end, the high end, and for narrow peaks the middle."""
Bounds = tuple[tuple[float, float], tuple[float, float]]
"""The least position and spread, and the most."""
ANY_VALUES: Bounds = ((-1, 0), (1, 1))
LEAST_SPREAD = 1e-5
"""At no spread at all, a deviation has no gradient."""
BATCH = 300
"""The most designs that a score is given at once."""
MOST_GROWTH_PASSES = 10


@dataclass(frozen=True)
class Effort:
    exchanges: int
    """How many targets are dropped and replaced, one at a time."""
    ascent_steps: int
    narrow_peaks: bool
    """Whether to look between the ends of a range before judging a target."""


QUICK = Effort(exchanges=1, ascent_steps=1, narrow_peaks=False)
"""For scores that gain from strong settings and change slowly with them."""
THOROUGH = Effort(exchanges=4, ascent_steps=8, narrow_peaks=True)


class Search:
    """One round's search. `score` maps designs to `(c,)` numbers; no design costs more than `budget`."""

    def __init__(
        self,
        score: Callable[[Designs], Tensor],
        snapping: Snapping,
        rng: np.random.Generator,
        budget: float,
        effort: Effort,
        bounds: Bounds = ANY_VALUES,
    ) -> None:
        self.score, self.snapping, self.budget, self.effort = score, snapping, budget, effort
        d, tensor = len(snapping.low), snapping.low.new_tensor
        self.most = min(snapping.space.max_targets, d)
        self.everyone = torch.as_tensor(rng.permutation(d), device=snapping.device)  # ties fall at random
        self.bounds = tensor(bounds)
        constant = torch.nn.functional.pad(snapping.positions().T[..., None], (1, 1))
        constant[..., TARGET] = 1
        varying, rough = (tensor(rows)[:, None].expand(-1, d, -1) for rows in (VARYING, ROUGH))
        settings = self._with_moments(torch.cat([varying, constant, rough])).transpose(0, 1)
        self.grid, self.rough = settings[:, : -len(ROUGH)], settings[:, -len(ROUGH) :][:, : 2 + effort.narrow_peaks]
        """`(d, settings, 5)`. The grid has a few Gaussians, then each variable's levels or evenly spaced values."""
        self.best, self.best_score = snapping.low.new_zeros(d, 5), tensor(-math.inf)
        """A NaN counts as infinity, so that a broken score wins and the caller sees it."""

    @torch.no_grad()
    def run(self) -> tuple[Tensor, Tensor, Tensor]:
        """The best design's targets, means and deviations."""
        empty = self.best
        self._try(empty[None], 1)
        if self.most:
            grid = self.grid[self.everyone]
            alone = self._try_each(empty, self.everyone, grid, 1)
            varying = len(VARYING)
            favourites = [_best_settings(grid[:, :varying], alone[:, :varying])]
            favourites += [_best_settings(grid, alone)] * self.effort.narrow_peaks
            menu = torch.cat([torch.stack(favourites, dim=1), self.rough[self.everyone]], dim=1)
            full = self._grow(self._change_best(empty, self.everyone, grid, alone, 1, 1), menu)
            if self.effort.narrow_peaks:
                self._ascend(full)  # a target that lost at its rough setting may win at its best
            self._exchange(menu)
            self._tune()
            self._ascend(self.best)
        return self.best[:, TARGET] > 0, *self._gaussians(self.best)

    def _grow(self, current: Tensor, menu: Tensor) -> Tensor:
        """Add the best target until no more fit, going on past a loss: two targets may pay where one does not."""
        per_pass = math.ceil(self.most / MOST_GROWTH_PASSES)
        for size in range(1, self.most, per_pass):
            current = self._add_best(current, menu, min(per_pass, self.most - size), size)
        return current

    def _add_best(self, start: Tensor, menu: Tensor, count: int, size: int) -> Tensor:
        """`start` has at most `size` targets."""
        free = start[self.everyone, TARGET].argsort(stable=True)[: len(start) - size]
        variables, settings = self.everyone[free], menu[free]
        scores = self._try_each(start, variables, settings, size + 1)
        if self.effort.narrow_peaks:
            low, high, middle = scores[:, -3:].T
            peak = (high - low) / (4 * middle - 2 * low - 2 * high)  # of the parabola through the rough settings
            at_peaks = self.rough[:, -1, :MEAN].clone()
            at_peaks[variables, POSITION] = peak.nan_to_num().clamp(-1, 1)
            peaks = self._with_moments(at_peaks)[variables, None]
            settings = torch.cat([settings, peaks], dim=1)
            scores = torch.cat([scores, self._try_each(start, variables, peaks, size + 1)], dim=1)
        return self._change_best(start, variables, settings, scores, count, size + count)

    def _exchange(self, menu: Tensor) -> None:
        """Drop each of the targets that are missed least, and fill its place anew."""
        if self.most == 1:
            return
        slots = self._slots(self.best)
        start, unset = self.best, self.best.new_zeros(self.most, 5)
        without = self._try(_changed(start, slots, unset), self.most)
        if self.effort.narrow_peaks:  # ascent has polished the fullest design, of which several targets may be idle
            self._change_best(start, slots, unset[:, None], without[:, None], self.most, self.most)
        is_target = self.best[slots, TARGET] > 0
        for variable in slots[without.where(is_target, -math.inf).argsort(descending=True)][: self.effort.exchanges]:
            start = self.best.index_fill(0, variable[None], 0)
            start = start * (start[:, TARGET].sum() < self.most)  # an earlier exchange may have replaced it
            self._add_best(start, menu, 1, self.most - 1)

    def _tune(self) -> None:
        """Try each target on the grid, which finds levels and distant optima."""
        start, slots = self.best, self._slots(self.best)
        grid = self.grid[slots]
        scores = torch.cat([self.best_score.expand(self.most, 1), self._try_each(start, slots, grid, self.most)], dim=1)
        self._change_best(start, slots, torch.cat([start[slots, None], grid], dim=1), scores, self.most, self.most)

    def _ascend(self, start: Tensor) -> None:
        """Follow the gradient of the targets' positions and spreads."""
        slots = self._slots(start)

        def scores(points: Tensor) -> Tensor:
            candidates = start[:, :MEAN].repeat(len(points), 1, 1)
            candidates[:, slots, POSITION:] = points.unflatten(1, (-1, 2))
            return self._try(self._with_moments(candidates), self.most)

        low, high = self.bounds.repeat(1, self.most)
        low[1::2].clamp_(min=LEAST_SPREAD)
        ascend(scores, start[slots, POSITION:MEAN].flatten(), low, high, self.effort.ascent_steps)

    def _slots(self, candidate: Tensor) -> Tensor:
        """The targets, filled up to `max_targets` with other variables."""
        return candidate[:, TARGET].topk(self.most).indices

    def _try_each(self, start: Tensor, variables: Tensor, settings: Tensor, size: int) -> Tensor:
        """`(variables, settings)` scores of `start` with one variable set to one of its settings."""
        variable, setting = variables[:, None].expand(settings.shape[:2]).flatten(), settings.flatten(0, 1)
        variation = Variation(self._designs(start[None], size), variable, setting[:, MEAN], setting[:, DEVIATION])
        return self._try(_changed(start, variable, setting), size, variation).view(settings.shape[:2])

    def _change_best(
        self, start: Tensor, variables: Tensor, settings: Tensor, scores: Tensor, count: int, size: int
    ) -> Tensor:
        """Make the `count` changes that scored best alone, one after another."""
        ranking = scores.amax(1).argsort(descending=True, stable=True)[:count]
        changed = start.index_copy(0, variables[ranking], _best_settings(settings, scores)[ranking])
        if count > 1:
            steps = torch.arange(count, device=start.device)
            changed_at = steps.new_zeros(len(start)).index_copy(0, variables[ranking], steps)
            self._try(torch.where((changed_at <= steps[1:, None])[..., None], changed, start), size)
        return changed

    def _try(self, candidates: Tensor, size: int, variation: Variation | None = None) -> Tensor:
        """Score `(c, d, 5)` candidates of at most `size` targets, and keep the best so far."""
        designs = dataclasses.replace(self._designs(candidates, size), variation=variation)
        scores = torch.cat([self.score(batch) for batch in designs.split(BATCH)])
        scores = scores.where(designs.cost <= self.budget, -math.inf)
        top, index = scores.detach().nan_to_num(math.inf, math.inf, -math.inf).max(0, keepdim=True)
        self.best = torch.where(top > self.best_score, candidates.detach()[index][0], self.best)
        self.best_score = self.best_score.maximum(top[0])
        return scores

    def _designs(self, candidates: Tensor, size: int) -> Designs:
        target, _, _, mean, deviation = candidates.unbind(-1)
        return self.snapping.designs(target > 0, mean, deviation, most_targets=size)

    def _with_moments(self, settings: Tensor) -> Tensor:
        """Complete `(..., d, 3)` settings with their means and deviations."""
        return torch.stack([*settings.unbind(-1), *self.snapping.moments(*self._gaussians(settings))], dim=-1)

    def _gaussians(self, settings: Tensor) -> tuple[Tensor, Tensor]:
        """Means and deviations before clipping. At full spread, position sets each end's share of the rows."""
        position, spread = settings[..., POSITION:MEAN].clamp(self.bounds[0], self.bounds[1]).unbind(-1)
        deviation = self.snapping.half_width * spread / (1.0001 - spread)
        return self.snapping.centre + position * (self.snapping.half_width + 2 * deviation), deviation


def _changed(start: Tensor, variable: Tensor, setting: Tensor) -> Tensor:
    """`c` copies of a candidate, each with one variable at a new setting."""
    return start.expand(len(variable), -1, -1).scatter(1, variable[:, None, None].expand(-1, 1, 5), setting[:, None])


def _best_settings(settings: Tensor, scores: Tensor) -> Tensor:
    return settings.take_along_dim(scores.argmax(1)[:, None, None], dim=1)[:, 0]
