"""`effect`: learn how much one variable's causes move it."""

from typing import TYPE_CHECKING

import torch
from pydantic import validate_call
from torch import Tensor

from biols.acquisition.gains.visibility import Visibility
from biols.acquisition.search.greedy import QUICK
from biols.acquisition.search.snapping import Snapping
from biols.acquisition.strategies.opening import AfterOpening
from biols.acquisition.strategies.reasons import leading_edges
from biols.dataset import variable_index
from biols.design import DesignSpace
from biols.errors import InputError
from biols.inference.algebra import eye
from biols.inference.forecasts.designs import Designs
from biols.inference.forecasts.precision import LIKELY_PARENT
from biols.inference.posterior.effects import total_effects

if TYPE_CHECKING:
    from biols.inference import Posterior


class Effect(AfterOpening):
    """Shrinks the variance of the total effect of `source` on `target`, or without a source, of every variable's.

    The weight of i -> j moves the effect of s on t by `T[s, i] T[j, t]`, where `T` holds the total effects. The likely
    weights into one j err together, so they count as one sum; each unlikely edge counts alone. A design that adds `r`
    times the present precision removes `r / (1 + r)` of a variance.
    """

    effort, legible = QUICK, True

    @validate_call
    def __init__(self, *, target: str, source: str | None = None) -> None:
        if source is not None and source.casefold() == target.casefold():
            raise InputError(f"acquisition.options: source and target are both {target!r}; name two variables.")
        self.target, self.source = target, source

    def check(self, space: DesignSpace) -> None:
        super().check(space)
        self.target_index = variable_index(self.target, space.names, "acquisition.options.target")
        self.source_index = (
            None if self.source is None else variable_index(self.source, space.names, "acquisition.options.source")
        )

    def prepare(self, posterior: "Posterior", space: DesignSpace) -> None:
        known = posterior.identified
        answerable = known & known[:, None]
        total = total_effects(posterior.weights * answerable)
        paths, squares = total.mean(0), total.square().mean(0)
        sources = torch.as_tensor((space.high - space.low) ** 2).to(total) + posterior.scale**2
        sources = sources if self.source_index is None else eye(len(known), total)[self.source_index]
        sources[self.target_index] = 0
        onward, likely = squares[:, self.target_index], answerable & (posterior.probabilities > LIKELY_PARENT)

        is_on_the_way = paths.abs() @ likely.double() > 0
        sums = posterior.edge_precision(sources.outer(onward) * is_on_the_way, self.pending, self.rng, paths)
        sums.stake = sums.stake * sums.variance
        doubt = posterior.probabilities * (posterior.edges.weight_mean**2 + posterior.edges.weight_deviation**2)
        stakes = (sources @ squares).outer(onward) * doubt * (answerable & ~likely)
        self.parts = sums, posterior.edge_precision(stakes, self.pending, self.rng)
        self.visibility = Visibility(posterior, Snapping(space, total.device))

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        return torch.cat(self._gains(designs), dim=1).sum(1) / designs.cost

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        pairs = zip(self.parts, self._gains(chosen), strict=True)
        gains = torch.stack([part.by_edge(gain[0]) for part, gain in pairs]).sum(0)
        goal = f"the effect of {self.source or 'other variables'} on {self.target}"
        if gains.sum() <= 0:
            return f"No design is expected to say more about {goal}; this one costs least."
        return f"It should sharpen {goal}, by measuring the effect of {leading_edges(gains, posterior.names, 'on')}."

    def _gains(self, designs: Designs) -> list[Tensor]:
        designs = self.visibility.discounted(designs)
        return [
            part.stake * (1 / (1 + part.pending_sharpening) - 1 / (1 + part.sharpening(designs))) for part in self.parts
        ]
