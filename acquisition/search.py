"""The search for the design that a score likes best: targets greedily, then exchanges, then each target's values.

A candidate is a `(d, 3)` array. For each variable it holds whether it is a target; a *position* from -1 (the low end
of its range) to 1 (the high end); and a *spread* from 0 (one value) to 1 (nothing but the two ends).
"""

import math
from collections.abc import Callable

import numpy as np
import scipy.optimize
import torch

from biols.acquisition.designs import MOST_STEPS, Designs, Snapping
from biols.design import Design

TARGET, POSITION, SPREAD = range(3)
EXTREMES = np.array([(1, 0, 1), (1, -1, 0), (1, 1, 0)])
"""Both ends, the low end and the high end."""
VARYING = np.array([(1, 0, 1), (1, -0.4, 1), (1, 0.4, 1), (1, 0, 0.45), *((1, at, 0.2) for at in (-0.5, 0, 0.5))])
LEAST_SPREAD = 1e-5
"""At no spread at all, a deviation has no gradient."""
BATCH = 256
MOST_GROWTH_PASSES = 10
MOST_EXCHANGES = 256
EXCHANGE_PASSES = 2
REFINEMENT_STEPS = 15


class Search:
    """One round's search. `score` maps designs to `(c,)` numbers; no design costs more than `budget`."""

    def __init__(
        self, score: Callable[[Designs], torch.Tensor], snapping: Snapping, rng: np.random.Generator, budget: float
    ) -> None:
        self.score = score
        self.snapping = snapping
        self.space = snapping.space
        self.rng = rng
        self.budget = budget
        self.best = np.zeros((len(self.space.names), 3))
        self.best_score = -math.inf

    def run(self) -> Design:
        self._try(self.best[None])
        grid = self._grid()
        everyone = self.rng.permutation(len(grid))  # ties fall at random
        alone = self._try_each(np.zeros_like(self.best), everyone, grid[everyone])[everyone.argsort()]
        favourite = grid[np.arange(len(grid)), alone.argmax(1)]
        menu = np.concatenate([favourite[:, None], np.tile(EXTREMES, (len(grid), 1, 1))], axis=1)
        full = self._grow(menu)
        if full[:, TARGET].sum() > self.best[:, TARGET].sum():
            self._refine_values(full)  # a target that lost at its rough setting may win at its best
        for _ in range(EXCHANGE_PASSES):
            if not self._exchange(menu):
                break
        targets = np.flatnonzero(self.best[:, TARGET])
        if len(targets):
            settings = np.concatenate([self.best[targets, None], grid[targets]], axis=1)
            self._change_best(self.best, targets, settings, len(targets))
            self._refine_values(self.best)
        chosen, mean, deviation = self._gaussians(torch.as_tensor(self.best, device=self.snapping.device))
        return Design(*(part.cpu().numpy() for part in (chosen, mean * chosen, deviation * chosen)))

    def _grid(self) -> np.ndarray:
        """`(d, settings, 3)`: each variable's levels, or evenly spaced values, and a few Gaussians."""
        snapping = self.snapping
        levels = ((snapping.levels - snapping.centre[:, None]) / snapping.half_width[:, None]).nan_to_num()
        count = min(max(levels.shape[1], 5), MOST_STEPS)
        constant = np.tile([1.0, 0, 0], (len(self.best), count, 1))
        constant[..., POSITION] = np.linspace(-1, 1, count)
        discrete = snapping.discrete.cpu().numpy()
        picked = np.linspace(0, levels.shape[1] - 1, min(count, levels.shape[1])).round().astype(int)
        constant[discrete, : len(picked), POSITION] = levels.cpu().numpy()[discrete][:, picked]
        return np.concatenate([np.tile(VARYING, (len(self.best), 1, 1)), constant], axis=1)

    def _grow(self, menu: np.ndarray) -> np.ndarray:
        """Add the best target until no more fit, going on past a loss: two targets may pay where one does not."""
        current = self.best
        per_pass = math.ceil(self.space.max_targets / MOST_GROWTH_PASSES)
        while (room := min(self.space.max_targets, len(current)) - int(current[:, TARGET].sum())) > 0:
            free = self.rng.permutation(np.flatnonzero(current[:, TARGET] == 0))
            current = self._change_best(current, free, menu[free], min(per_pass, room))
        return current

    def _exchange(self, menu: np.ndarray) -> bool:
        """Try dropping each target, alone or for another variable; says whether that helped."""
        inside, outside = np.flatnonzero(self.best[:, TARGET]), np.flatnonzero(self.best[:, TARGET] == 0)
        moves = np.stack(np.meshgrid(inside, outside, np.arange(menu.shape[1])), axis=-1).reshape(-1, 3)
        dropped, added, setting = self.rng.permutation(moves)[:MOST_EXCHANGES].T
        candidates = _changed(self.best, np.append(inside, dropped), np.zeros(3))
        candidates[len(inside) + np.arange(len(added)), added] = menu[added, setting]
        before = self.best_score
        self._try(candidates)
        return self.best_score > before

    def _try_each(self, start: np.ndarray, variables: np.ndarray, settings: np.ndarray) -> np.ndarray:
        """`(variables, settings)` scores of `start` with one variable at one of its settings."""
        candidates = _changed(start, variables.repeat(settings.shape[1]), settings.reshape(-1, 3))
        return self._try(candidates).reshape(settings.shape[:2])

    def _change_best(self, start: np.ndarray, variables: np.ndarray, settings: np.ndarray, count: int) -> np.ndarray:
        """Try each variable at each of its `settings` alone, then make the `count` best changes one after another."""
        scores = self._try_each(start, variables, settings)
        ranking = np.argsort(-scores.max(1), kind="stable")[:count]
        together = np.tile(start, (count, 1, 1))
        for step, index in enumerate(ranking):
            together[step:, variables[index]] = settings[index, scores[index].argmax()]
        self._try(together[1:])
        return together[-1]

    def _refine_values(self, start: np.ndarray) -> None:
        """L-BFGS-B on the targets' positions and spreads, by finite differences where the score has no gradient."""
        targets = np.flatnonzero(start[:, TARGET])
        low, high = np.tile([-1.0, LEAST_SPREAD], len(targets)), np.ones(2 * len(targets))
        unit = abs(self.best_score) if 0 < abs(self.best_score) < math.inf else 1.0
        if not self._affordable(start):
            return

        def candidates(points: np.ndarray) -> np.ndarray:
            filled = np.tile(start, (len(points), 1, 1))
            filled[:, targets, POSITION:] = points.reshape(len(points), -1, 2)
            return filled

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            candidate = candidates(point[None])
            leaf = torch.tensor(candidate, device=self.snapping.device, requires_grad=True)
            with torch.enable_grad():
                score = self._score(leaf)
                slope = torch.autograd.grad(score, leaf, allow_unused=True)[0] if score.requires_grad else None
            self._keep_best(candidate, score.detach().cpu().numpy())
            if not score.isfinite():
                return math.inf, np.zeros_like(point)
            if slope is not None and slope.isfinite().all():
                gradient = slope[0, targets, POSITION:].cpu().numpy().ravel()
            else:
                steps = 1e-3 * np.eye(len(point))
                up, down = np.minimum(point + steps, high), np.maximum(point - steps, low)
                above, below = self._try(candidates(np.concatenate([up, down]))).reshape(2, -1)
                rise = np.subtract(above, below, out=np.zeros_like(above), where=np.isfinite(above + below))
                gradient = rise / np.diag(up - down)
            return -score.item() / unit, -gradient / unit

        options = {"maxfun": REFINEMENT_STEPS, "maxls": 6, "ftol": 1e-6}
        first = np.maximum(start[targets, POSITION:].ravel(), low)
        bounds = scipy.optimize.Bounds(low, high)
        scipy.optimize.minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options)

    def _try(self, candidates: np.ndarray) -> np.ndarray:
        """Score `(c, d, 3)` candidates and keep the best so far; those over budget get minus infinity."""
        scores = np.full(len(candidates), -math.inf)
        affordable = np.flatnonzero(self._affordable(candidates))
        for first in range(0, len(affordable), BATCH):
            batch = affordable[first : first + BATCH]
            with torch.no_grad():
                found = self._score(torch.as_tensor(candidates[batch], device=self.snapping.device))
            scores[batch] = found.cpu().numpy()
        self._keep_best(candidates, scores)
        return scores

    def _affordable(self, candidates: np.ndarray) -> np.ndarray:
        return self.space.samples * (1 + candidates[..., TARGET] @ self.space.costs) <= self.budget

    def _keep_best(self, candidates: np.ndarray, scores: np.ndarray) -> None:
        if scores.max(initial=-math.inf) > self.best_score:
            self.best, self.best_score = candidates[scores.argmax()], scores.max()

    def _score(self, candidates: torch.Tensor) -> torch.Tensor:
        return self.score(self.snapping.designs(*self._gaussians(candidates)))

    def _gaussians(self, candidates: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Targets, means and deviations before clipping. At full spread, position sets each end's share of the rows."""
        target, position, spread = candidates.unbind(-1)
        deviation = self.snapping.half_width * spread / (1.0001 - spread)
        return target > 0, self.snapping.centre + position * (self.snapping.half_width + 2 * deviation), deviation


def _changed(start: np.ndarray, variables: np.ndarray, settings: np.ndarray) -> np.ndarray:
    """Copies of `start`, each with one of `variables` at its setting."""
    candidates = np.tile(start, (len(variables), 1, 1))
    candidates[np.arange(len(variables)), variables] = settings
    return candidates
