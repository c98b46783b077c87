"""What an acquisition is, and how a campaign calls one."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from biols.acquisition.gains.legibility import legible_values
from biols.acquisition.search.greedy import ANY_VALUES, THOROUGH, Search
from biols.acquisition.search.snapping import Snapping
from biols.acquisition.validation import check_best_score, valid_design, valid_scores
from biols.design import Design, DesignSpace, Experiment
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
            return valid_scores(type(self).__name__, self.score(posterior, designs), designs)

        self.prepare(posterior, space)
        snapping = Snapping(space, posterior.weights.device)
        bounds = legible_values(posterior) if self.legible else ANY_VALUES
        search = Search(score, snapping, self.rng, self.budget, self.effort, bounds)
        targets, mean, deviation = (part.cpu().numpy() for part in search.run())
        check_best_score(type(self).__name__, float(search.best_score), targets)
        design = Design(targets, mean * targets, deviation * targets)
        return dataclasses.replace(design, reason=self.explain(posterior, snapping.of_design(design)))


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
    """The acquisition's next design, within the space's limits and the cost that may still be spent."""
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
