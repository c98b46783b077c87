"""What an acquisition is, and how a campaign calls one."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from biols.acquisition.gains.legibility import legible_values
from biols.acquisition.search.greedy import ANY_VALUES, BATCH, THOROUGH, Search
from biols.acquisition.search.snapping import Snapping
from biols.acquisition.validation import check_best_score, valid_design, valid_scores
from biols.design import Design, DesignSpace, Experiment, Stock
from biols.errors import InputError
from biols.inference.forecasts.designs import Designs
from biols.plugins import refusing_exit

if TYPE_CHECKING:
    from biols.inference import Posterior


class Acquisition:
    """Chooses the next experiment. Override `score`, or `propose` for a strategy that needs no search.

    Every round, the first too (when the posterior holds prior draws), the campaign sets `rng`, `pending` and `budget`,
    then calls `check` and `propose`. By default that calls `prepare` once, `score` on many batches of candidates, and
    `explain` on the winner. Keep nothing from one round to the next: a resumed campaign builds a new object.
    """

    rng: np.random.Generator
    """Seeded by the campaign's seed and the round."""
    pending: Designs
    """The experiments that were asked for and have no results yet."""
    budget: float
    """The cost that may still be spent; infinite without a stop rule."""
    effort = THOROUGH
    """How long the search over designs goes on."""
    legible = False
    """Whether the search keeps to values from which the readout can be learned."""

    def score(self, posterior: "Posterior", designs: Designs) -> torch.Tensor | np.ndarray:
        """`(c,)` numbers; higher is better, and minus infinity rules a design out."""
        raise InputError(f"{type(self).__name__} must define score(posterior, designs) or propose(posterior, space).")

    def check(self, space: DesignSpace) -> None:
        """Raise `InputError` if the options do not fit this space; called before anything is written."""

    def prepare(self, posterior: "Posterior", space: DesignSpace) -> None:
        """Do here what all of this round's calls of `score` share."""

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        """One sentence on why the one design in `chosen` won."""
        return f"It has the highest {type(self).__name__} score."

    def propose(self, posterior: "Posterior", space: DesignSpace) -> Design:
        """The design to run."""

        def score(designs: Designs) -> torch.Tensor:
            scores = valid_scores(type(self).__name__, self.score(posterior, designs), designs)
            if not space.exclude and space.stock is None:
                return scores
            is_allowed = torch.as_tensor(space.permits(designs.targets.cpu().numpy()), device=scores.device)
            return scores.where(is_allowed, -math.inf)

        self.prepare(posterior, space)
        snapping = Snapping(space, posterior.weights.device)
        if space.stock is not None:
            return self._best_in_stock(posterior, space.stock, snapping, score)
        bounds = legible_values(posterior) if self.legible else ANY_VALUES
        search = Search(score, snapping, self.rng, self.budget, self.effort, bounds)
        targets, mean, deviation = (part.cpu().numpy() for part in search.run())
        check_best_score(type(self).__name__, float(search.best_score), targets)
        design = Design(targets, mean * targets, deviation * targets)
        return dataclasses.replace(design, reason=self.explain(posterior, snapping.of_design(design)))

    def _best_in_stock(
        self, posterior: "Posterior", stock: Stock, snapping: Snapping, score: Callable[[Designs], torch.Tensor]
    ) -> Design:
        """A replay has few conditions, so all are scored. Ties fall at random."""
        order = self.rng.permutation(len(stock.rows))
        values, left = (snapping.low.new_tensor(part[order]) for part in (stock.values, stock.rows))
        designs = snapping.designs(~values.isnan(), values.nan_to_num(), torch.zeros_like(values))
        share = (left / designs.rows).clamp(max=1)
        designs = dataclasses.replace(designs, rows=designs.rows * share, cost=designs.cost * share)
        scores = torch.cat([score(batch).detach() for batch in designs.split(BATCH)]).where(
            designs.cost <= self.budget, -math.inf
        )
        top, best = scores.nan_to_num(math.inf, math.inf, -math.inf).max(0)
        chosen = designs.take(slice(int(best), int(best) + 1))
        targets, mean, deviation = (part[0].cpu().numpy() for part in (chosen.targets, chosen.mean, chosen.deviation))
        check_best_score(type(self).__name__, float(top), targets)
        return Design(targets, mean, deviation, self.explain(posterior, chosen))


@refusing_exit()
def choose(
    acquisition: Acquisition,
    posterior: "Posterior",
    space: DesignSpace,
    *,
    pending: Sequence[Experiment] = (),
    rng: np.random.Generator,
    budget: float | None = None,
) -> Design:
    """The acquisition's next design, within the space's limits and the cost that may still be spent.

    The acquisition sees the space `in_logs`, and so is the design.
    """
    pending = [dataclasses.replace(each, values=space.logged(each.values)) for each in pending]
    space = space.in_logs()
    if budget is not None and budget < space.samples:
        raise InputError(f"An experiment costs at least {space.samples}, and only {budget:g} may still be spent.")
    acquisition.check(space)
    acquisition.rng = rng
    acquisition.budget = math.inf if budget is None else budget
    acquisition.pending = Designs.of_experiments(pending, space, posterior.weights.device)
    waiting = sum((~np.isnan(experiment.values)).sum(0) for experiment in pending)
    clamped_rows = posterior.clamped_rows + torch.as_tensor(waiting).to(posterior.clamped_rows)
    evidence = dataclasses.replace(posterior.evidence, clamped_rows=clamped_rows)
    proposed = acquisition.propose(dataclasses.replace(posterior, evidence=evidence), space)
    return _within_budget(valid_design(type(acquisition).__name__, proposed, space), space, acquisition.budget)


def _within_budget(design: Design, space: DesignSpace, budget: float) -> Design:
    """Drops the dearest targets from a proposal that ignored the budget."""
    targets = design.targets.copy()
    while space.samples * (1 + targets @ space.costs) > budget:
        targets[(targets * space.costs).argmax()] = False
    dropped = ", ".join(np.array(space.names)[design.targets & ~targets])
    reason = f"{design.reason} The budget does not cover {dropped}." if dropped else design.reason
    return dataclasses.replace(design, targets=targets, reason=reason)
