"""Between the user's units and the search's, in which each variable's noise is about 1 and its mean 0."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import causal_order
from biols.inference.engines.laplace.chart import MOST_LEAK
from biols.inference.engines.laplace.drawing import Drawn
from biols.inference.engines.laplace.likelihood import Likelihood
from biols.inference.engines.laplace.search import Search
from biols.inference.mechanisms.curves import SHAPES
from biols.inference.mechanisms.flaws import Flaws
from biols.inference.posterior.parts import Draws, Edges

FEWEST_DRAWS = 16


class Flawed(NamedTuple):
    """The posterior of the identified variables. They now read `(their earlier reading - centre) @ mixing + origin`."""

    draws: Draws
    edges: Edges
    mixing: Tensor
    origin: Tensor


@dataclass(frozen=True)
class Units:
    """`(d,)`."""

    centre: Tensor
    scale: Tensor
    value_centre: Tensor
    follows_values: Tensor
    """Whether only its set values fix the variable's scale, so that a leak changes it."""

    def restore(self, search: Search, drawn: Drawn) -> Flawed:
        """A reading is `(z - origin) / unit`, where the unit differs a little from draw to draw."""
        terms, at, plates = drawn.terms, search.now.at, search.plates
        whole = Likelihood(plates.whole(), search.layout, search.now.vector)
        unit, units = self.unit(at), self.unit(terms)
        known = whole.sample.known
        ones = plates.tiles.scaled(whole.sample.ones, known)
        when_set = at["origin"] + (ones * whole.residuals).sum((0, 1)) / (plates.counts @ known).clamp(min=1e-9)
        origin = self.value_centre - unit * when_set / (1 - at["leak"].clamp(0, MOST_LEAK))
        origin = origin.where(self.follows_values, self.centre)

        ratio = units[:, None] / units[..., None]
        weights = terms["weights"] * ratio
        noise, widening = terms["variance"].sqrt(), (plates.tails / (plates.tails - 2)) ** 0.5
        intercept = units * self._intercepts(whole, terms, search) + origin - origin @ weights
        bends = terms["bends"].unflatten(1, (-1, SHAPES)).transpose(2, 3)
        bent = bends.any(3).any(0).nonzero()
        flaws = Flaws(
            correlation=(terms["hidden"] + terms["hidden"].mT) / noise[:, None] / noise[..., None],
            leak=terms["leak"],
            off_target=terms["off_target"] * units[:, None] / self.scale[:, None],
            bends=bends[:, bent[:, 0], bent[:, 1]] * units[:, bent[:, 1], None],
            actuator=terms["actuator"].sqrt() * units * widening,
            blur=terms["blur"].sqrt() * units * widening,
            tails=noise.new_full((len(noise),), plates.tails),
            centre=self.value_centre,
            **plates.curves.for_values(origin, unit)._asdict(),
            bent=bent,
        )
        is_edge = (weights != 0) | bends.any(3)
        draws = Draws(weights, intercept, noise * units * widening, causal_order(is_edge), flaws)
        mixing = plates.unmixing * unit / self.scale[:, None]
        return Flawed(draws, _edges(drawn.edges, unit / unit[:, None], weights, is_edge), mixing, origin)

    def unit(self, terms: dict[str, Tensor]) -> Tensor:
        held = 1 - terms["leak"].clamp(0, MOST_LEAK)
        follows = (1 - terms["leak"] + terms["gain"]).clamp(min=0.05)
        return self.scale * (held / follows).where(self.follows_values, 1.0)

    def _intercepts(self, whole: Likelihood, terms: dict[str, Tensor], search: Search) -> Tensor:
        """`(p, d)`: those that give each variable its mean where it was left alone, whatever the offsets."""
        sample, is_free = whole.sample, 1 - whole.is_set
        rows = (sample.counts @ is_free).clamp(min=1)

        def means(columns: Tensor) -> Tensor:
            """`[column, variable]`."""
            return sample.tiles.products(sample.ones, columns)[:, 0].T @ is_free / rows

        z, slopes = sample.readings, sample.tiles.each(sample.slopes)[:, None]
        curves = sample.curves + z.repeat_interleave(SHAPES, 2) * slopes
        causes = (("weights", z), ("off_target", sample.values), ("bends", curves))
        explained = torch.stack([(terms[name] * means(columns)).sum(1) for name, columns in causes]).sum(0)
        error = (terms["variance"] / rows).sqrt() * search.random.normal(*explained.shape)
        return means(z).diagonal() - explained + error


def _edges(edges: Edges, ratio: Tensor, weights: Tensor, is_edge: Tensor) -> Edges:
    """Where enough draws have an edge, they give its weight: they hold the doubt about the variables' scales too."""
    count = is_edge.sum(0)
    mean = weights.sum(0) / count.clamp(min=1)
    variance = ((weights - mean).square() * is_edge).sum(0) / (count - 1).clamp(min=1)
    is_drawn = count >= FEWEST_DRAWS
    deviation = variance.sqrt().where(is_drawn, edges.weight_deviation * ratio)
    return Edges(edges.probabilities, mean.where(is_drawn, edges.weight_mean * ratio), deviation)
