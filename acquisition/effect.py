"""`effect`: learn how much one variable's causes move it."""

from typing import TYPE_CHECKING

import torch
from pydantic import validate_call
from torch import Tensor

from biols.acquisition.designs import Designs, Snapping
from biols.acquisition.opening import AfterOpening
from biols.acquisition.precision import EdgePrecision
from biols.acquisition.reasons import leading_edges
from biols.acquisition.response import total_effects
from biols.acquisition.search import QUICK
from biols.acquisition.unidentified import identified
from biols.acquisition.validation import variable_index
from biols.acquisition.visibility import Visibility
from biols.design import DesignSpace
from biols.errors import InputError

if TYPE_CHECKING:
    from biols.inference import Posterior


class Effect(AfterOpening):
    """Shrinks the variance of the total effect of `source` on `target`, or without a source, of every variable's.

    The weight of i -> j moves the effect of s on t by `T[s, i] T[j, t]`, where `T` holds the total effects. So each
    edge's stake is the square of that times its weight's variance, and a design that adds `r` times the present
    precision removes `r / (1 + r)` of it.
    """

    effort, legible = QUICK, True

    @validate_call
    def __init__(self, *, target: str, source: str | None = None) -> None:
        if source is not None and source.casefold() == target.casefold():
            raise InputError(f"acquisition.options: source and target are both {target!r}; name two variables.")
        self.target, self.source = target, source

    def check(self, space: DesignSpace) -> None:
        self.target_index = variable_index(self.target, space, "target")
        self.source_index = None if self.source is None else variable_index(self.source, space, "source")

    def prepare(self, posterior: "Posterior", space: DesignSpace) -> None:
        known = identified(posterior)
        answerable = known & known[:, None]
        total = total_effects(posterior.weights * answerable).square()
        sources = torch.as_tensor((space.high - space.low) ** 2).to(total) + posterior.scale**2
        sources[self.target_index] = 0
        upstream = sources @ total if self.source_index is None else total[:, self.source_index]
        relevance = upstream.T @ total[:, :, self.target_index] / len(total)
        # Rare edges seldom show among the draws; their weight would be some three errors from zero.
        error = posterior.scale**2 / (posterior.evidence.free_scatter.diagonal(0, 1, 2) + posterior.evidence.ridge).T
        variance = posterior.weights.var(0).maximum(error * (9 * posterior.probabilities).clamp(max=1))
        self.edges = EdgePrecision(posterior, relevance * variance * answerable, self.pending, self.rng)
        self.visibility = Visibility(posterior, Snapping(space, total.device))

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        return self._gains(designs).sum(1) / designs.cost

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        gains = self.edges.by_edge(self._gains(chosen)[0])
        goal = f"the effect of {self.source or 'other variables'} on {self.target}"
        if gains.sum() <= 0:
            return f"No design is expected to say more about {goal}; this one costs least."
        return f"It should sharpen {goal} by measuring {leading_edges(gains, posterior.names)}."

    def _gains(self, designs: Designs) -> Tensor:
        designs = self.visibility.discounted(designs)
        return self.edges.stake * (1 / (1 + self.edges.pending_sharpening) - 1 / (1 + self.edges.sharpening(designs)))
