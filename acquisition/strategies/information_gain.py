"""The default acquisition: the entropy that a design should remove from the graph, per unit of cost."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.special import entr

from biols.acquisition.contract import Acquisition
from biols.acquisition.gains.mapping import Mapping
from biols.acquisition.gains.screening import ScreenGain
from biols.acquisition.gains.unidentified import Unidentified
from biols.acquisition.gains.visibility import Visibility
from biols.acquisition.search.greedy import QUICK
from biols.acquisition.search.snapping import Snapping
from biols.acquisition.strategies.reasons import leading_edges, listed
from biols.design import DesignSpace
from biols.inference.forecasts.designs import Designs

if TYPE_CHECKING:
    from biols.inference import Posterior

DIP = 2.0
"""What the prior's dip at zero adds to the mean square of a real weight, in units of its error."""
NOTHING_LEFT = "No design is expected to settle anything more; this one costs least."


class InformationGain(Acquisition):
    """Adds up gains in nats: variables pinned down, edges confirmed or ruled out, directions settled, curves learned.

    A yes-or-no question with entropy `H` keeps about `H exp(-B)` of it, where `B` is the Bhattacharyya distance between
    what its two answers predict for the experiment. That is closed form, and unlike nested Monte Carlo it has no
    ceiling set by the number of draws.
    """

    effort, legible = QUICK, True

    def prepare(self, posterior: "Posterior", space: DesignSpace) -> None:
        self.screen = ScreenGain(posterior, space, self.pending) if posterior.screen else None
        if self.screen:
            return
        probability = posterior.probabilities
        known = posterior.identified
        answerable = known & known[:, None]
        one_way, both = posterior.edges.one_way, posterior.edges.both_ways
        either = one_way + one_way.T
        forward = one_way / either.clamp(min=1e-300)
        existence, direction = entropy(either + both) * forward, entropy(forward) * either
        existence += entropy(probability) * (both > 0) * (probability <= probability.T)  # whether it closes a loop
        # Where a hidden cause is the rival, only setting the source can settle an edge, as it settles a direction.
        rivalry = (torch.as_tensor(posterior.hidden_causes()).to(both) / (1 - probability).clamp(min=1e-9)).clamp(max=1)
        self.rivalled = existence * rivalry
        existence, direction = existence - self.rivalled, direction + self.rivalled

        snapping = Snapping(space, probability.device)
        self.unidentified = Unidentified(posterior, snapping, self.pending)
        # A hidden variable may confound any pair, so all of the graph's entropy waits on it.
        self.hidden_stake = existence.sum() + direction.sum() / 2 + 1
        self.visibility = Visibility(posterior, snapping)

        is_mapped = posterior.evidence.histograms is not None
        self.mapping = Mapping(posterior, (existence + direction / 2) * answerable, self.pending) if is_mapped else None

        self.is_blind = not answerable.any()
        if self.is_blind:
            return
        self.edges = posterior.edge_precision(existence * answerable, self.pending, self.rng)
        size = posterior.edges.weight_mean**2 + posterior.edges.weight_deviation**2
        self.surprise = size[self.edges.source, self.edges.child] / self.edges.variance + DIP
        self.open_after_pending = overlap(self.edges.pending_sharpening, self.surprise)

        present = (posterior.weights != 0).sum(0).clamp(min=1)
        self.signal = (posterior.weights / posterior.noise[:, None]).square().sum(0) / present
        self.direction_stake = direction * answerable
        if len(self.pending):
            distance = self._distance(posterior, self.pending).flatten(0, 1)
            total = torch.zeros_like(direction).index_add(0, self.pending.slots.flatten(), distance)
            self.direction_stake = self.direction_stake * (-total - total.T).exp()

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        if self.screen:
            return self.screen.score(designs)
        if self.is_blind:
            return self.hidden_stake * self.unidentified.progress(designs).sum(1) / designs.cost
        with torch.inference_mode(not torch.is_grad_enabled()):  # it spares each small operation some bookkeeping
            visible = self.visibility.discounted(designs)
            batches = visible.batches(designs.slots.shape[1] * len(self.signal))
            direction = torch.cat([self._direction_gain(posterior, batch).sum((1, 2)) for batch in batches])
            gain = self._existence_gain(visible).sum(1) + direction
        if self.mapping:
            parts = designs.batches(self.mapping.apart.numel())
            gain = gain + torch.cat([self.mapping.gains(part).sum((0, 2)) for part in parts])
        if self.unidentified.is_open:
            gain = gain + self.hidden_stake * self.unidentified.progress(designs).sum(1)
        return gain / designs.cost

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        if self.screen:
            return self.screen.explain(chosen)
        variables = self.unidentified.progress(chosen)[0]
        if variables.any():
            names = [name for name, gain in zip(posterior.names, variables.tolist(), strict=True) if gain > 0]
            return f"It should help to pin down how the readout shows {listed(names)}."
        if self.is_blind:
            return NOTHING_LEFT
        visible = self.visibility.discounted(chosen)
        existence, direction = self._existence_gain(visible)[0], self._direction_gain(posterior, visible)[0]
        if self.mapping and (curves := self.mapping.gains(chosen)[:, 0]).sum() > existence.sum() + direction.sum():
            sense = int(curves.sum(1).argmax())
            leading = (curves[sense] >= curves[sense].max() / 3).nonzero()[:, 0].tolist()
            taught = listed([posterior.names[index] for index in leading])
            how = "apart from the variables so far set alongside" if sense else "at values where it is unsure"
            return f"It should teach the readout to read {taught} {how}."
        if direction.sum() > existence.sum():
            by_edge = torch.zeros_like(self.signal).index_add(0, chosen.slots[0], direction)
            rivalled = by_edge * self.rivalled / self.direction_stake.clamp(min=1e-300)
            if 2 * rivalled.sum() > by_edge.sum():
                return f"It should tell {leading_edges(rivalled, posterior.names)} from a hidden common cause."
            return f"It should settle the direction of {leading_edges(by_edge, posterior.names, '--')}."
        if existence.sum() > 0:
            edges = leading_edges(self.edges.by_edge(existence), posterior.names)
            return f"It should confirm or rule out {edges}."
        return NOTHING_LEFT

    def _existence_gain(self, designs: Designs) -> Tensor:
        """`(c, m)`, by sampled edge."""
        return self.edges.stake * (self.open_after_pending - overlap(self.edges.sharpening(designs), self.surprise))

    def _direction_gain(self, posterior: "Posterior", designs: Designs) -> Tensor:
        """`(c, k, d)`, by slot and other variable."""
        return self.direction_stake[designs.slots] * -(-self._distance(posterior, designs)).expm1()

    def _distance(self, posterior: "Posterior", designs: Designs) -> Tensor:
        """`(c, k, d)`: `B` for whether a variable that is left alone follows the target in each slot."""
        moved = (designs.deviation.square() + (designs.mean - posterior.centre).square()) * designs.targets
        per_row = (moved.gather(1, designs.slots)[..., None] * self.signal[designs.slots]).log1p()
        return per_row * (designs.rows[:, None] / 8 * ~designs.targets)[:, None]


def overlap(sharpening: Tensor, surprise: Tensor) -> Tensor:
    """`exp(-B)` for an edge's existence, when its weight's precision grows by the factor `1 + r`.

    `surprise` is `z^2`, the mean square that the weight would have, in units of its error. The new estimate,
    standardised, is `N(0, 1)` without the edge and about `N(z sqrt(r), 1 + r)` with it.
    """
    wider = 2 + sharpening
    return (wider * (4 + 4 * sharpening).rsqrt()).rsqrt() * (sharpening / wider * (-surprise / 4)).exp()


def entropy(probability: Tensor) -> Tensor:
    probability = probability.clamp(max=1)  # a sum of probabilities can round to more
    return entr(probability) + entr(1 - probability)
