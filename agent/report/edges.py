"""A posterior's edges, as the report lists and draws them."""

from dataclasses import dataclass

import numpy as np

from biols.agent.results.tables import RULED_OUT, SETTLED
from biols.inference import Posterior


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    probability: float
    reverse: float
    """The probability of the opposite edge."""
    weight: float
    low: float
    high: float
    identified: bool
    """Both ends are."""

    @property
    def settled(self) -> bool:
        return self.probability >= SETTLED

    @property
    def doubtful(self) -> bool:
        """With an end that is not identified, an edge is unknown instead."""
        return self.identified and not self.settled

    @property
    def direction_open(self) -> bool:
        """The opposite edge is a rival to this one, and not the other half of a loop."""
        are_rivals = self.probability + self.reverse - 1 <= RULED_OUT and max(self.probability, self.reverse) < SETTLED
        return self.reverse > RULED_OUT and are_rivals

    @property
    def sign(self) -> int:
        """0 where the interval includes zero, or the scale is unknown."""
        return int(self.low > 0) - int(self.high < 0)


def open_edges(posterior: Posterior) -> list[Edge]:
    """Those likely enough to list, the likeliest first; those that only repeat the prior come last."""
    probabilities = posterior.edge_probabilities()
    numbers = np.stack([probabilities, probabilities.T, *posterior.weight_intervals()], axis=-1)
    identified = [verdict.identified for verdict in posterior.verdicts]
    edges = []
    for source, target in np.argwhere(probabilities > RULED_OUT).tolist():
        probability, reverse, weight, low, high = numbers[source, target].tolist()
        edges.append(
            Edge(source, target, probability, reverse, weight, low, high, identified[source] and identified[target])
        )
    return sorted(edges, key=lambda edge: (not (edge.identified or edge.settled), -round(edge.probability, 2)))
