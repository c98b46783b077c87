"""The default acquisition: the entropy that a design should remove from the graph, per unit of cost."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.special import entr

from biols.acquisition.contract import Acquisition
from biols.acquisition.designs import Designs, Snapping
from biols.acquisition.precision import EdgePrecision
from biols.acquisition.reasons import leading_edges, listed
from biols.acquisition.search import QUICK
from biols.acquisition.unidentified import Unidentified, identified
from biols.acquisition.visibility import Visibility
from biols.design import DesignSpace

if TYPE_CHECKING:
    from biols.inference import Posterior

DIP = 2.0
"""What the prior's dip at zero adds to the mean square of a real weight, in units of its error."""


class InformationGain(Acquisition):
    """Adds up three gains, in nats: variables pinned down, edges confirmed or ruled out, and directions settled.

    A yes-or-no question with entropy `H` keeps about `H exp(-B)` of it, where `B` is the Bhattacharyya distance between
    what its two answers predict for the experiment. That is closed form, and unlike nested Monte Carlo it has no
    ceiling set by the number of draws.
    """

    effort, legible = QUICK, True

    def prepare(self, posterior: "Posterior", space: DesignSpace) -> None:
        probability = posterior.probabilities
        known = identified(posterior)
        answerable = known & known[:, None]
        linked = (probability + probability.T).clamp(max=1)
        forward = probability / (probability + probability.T).clamp(min=1e-300)
        existence, direction = entropy(linked) * forward, entropy(forward) * linked

        snapping = Snapping(space, probability.device)
        self.unidentified = Unidentified(posterior, snapping, self.pending)
        # A hidden variable may confound any pair, so all of the graph's entropy waits on it.
        self.hidden_stake = existence.sum() + direction.sum() / 2 + 1
        self.visibility = Visibility(posterior, snapping)

        self.edges = EdgePrecision(posterior, existence * answerable, self.pending, self.rng)
        size = posterior.weight_mean**2 + posterior.weight_deviation**2
        self.surprise = size[self.edges.source, self.edges.child] / self.edges.variance + DIP
        self.open_after_pending = overlap(self.edges.pending_sharpening, self.surprise)

        present = (posterior.weights != 0).sum(0).clamp(min=1)
        self.signal = (posterior.weights / posterior.noise[:, None]).square().sum(0) / present
        self.direction_stake = direction * answerable
        if len(self.pending):
            index, distance = self._direction_distance(posterior, self.pending)
            total = torch.zeros_like(direction).index_add(0, index.flatten(), distance.flatten(0, 1))
            self.direction_stake = self.direction_stake * (-total - total.T).exp()

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        variables, existence, direction = self._gains(posterior, designs)
        return (variables.sum(1) + existence.sum(1) + direction.sum((1, 2))) / designs.cost

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        variables, existence, direction = (gain[0] for gain in self._gains(posterior, chosen))
        if variables.any():
            names = [name for name, gain in zip(posterior.names, variables.tolist(), strict=True) if gain > 0]
            return f"It should help to pin down how the readout shows {listed(names)}."
        if direction.sum() > existence.sum():
            by_edge = torch.zeros_like(self.signal).index_add(0, chosen.slots[0], direction)
            return f"It should settle the direction of {leading_edges(by_edge, posterior.names, '--')}."
        if existence.sum() > 0:
            edges = leading_edges(self.edges.by_edge(existence), posterior.names)
            return f"It should confirm or rule out {edges}."
        return "No design is expected to settle anything more; this one costs least."

    def _gains(self, posterior: "Posterior", designs: Designs) -> tuple[Tensor, Tensor, Tensor]:
        """By variable `(c, d)`, by sampled edge `(c, m)`, and by target and other variable `(c, k, d)`."""
        variables = self.hidden_stake * self.unidentified.progress(designs)
        designs = self.visibility.discounted(designs)
        left_open = overlap(self.edges.sharpening(designs), self.surprise)
        existence = self.edges.stake * (self.open_after_pending - left_open)
        index, distance = self._direction_distance(posterior, designs)
        return variables, existence, -self.direction_stake[index] * (-distance).expm1()

    def _direction_distance(self, posterior: "Posterior", designs: Designs) -> tuple[Tensor, Tensor]:
        """Each design's targets `(c, k)`, and `B` `(c, k, d)` for whether a variable left alone follows that target."""
        index, used = designs.slots, designs.used
        moved = (designs.deviation**2 + (designs.mean - posterior.centre) ** 2).gather(1, index) * used
        per_row = (moved[..., None] * self.signal[index]).log1p() / 8
        return index, designs.rows[:, None, None] * per_row * ~designs.targets[:, None]


def overlap(sharpening: Tensor, surprise: Tensor) -> Tensor:
    """`exp(-B)` for an edge's existence, when its weight's precision grows by the factor `1 + r`.

    `surprise` is `z^2`, the mean square that the weight would have, in units of its error. The new estimate,
    standardised, is `N(0, 1)` without the edge and about `N(z sqrt(r), 1 + r)` with it.
    """
    wider = 2 + sharpening
    return (2 * (1 + sharpening).sqrt() / wider).sqrt() * (-surprise * sharpening / (4 * wider)).exp()


def entropy(probability: Tensor) -> Tensor:
    return entr(probability) + entr(1 - probability)
