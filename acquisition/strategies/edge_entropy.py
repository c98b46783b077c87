"""`edge_entropy`: push on the variables whose outgoing edges are most in doubt."""

from typing import TYPE_CHECKING

from torch import Tensor

from biols.acquisition.strategies.information_gain import entropy
from biols.acquisition.strategies.opening import AfterOpening
from biols.acquisition.strategies.reasons import leading_edges
from biols.inference.forecasts.designs import Designs

if TYPE_CHECKING:
    from biols.inference import Posterior


class EdgeEntropy(AfterOpening):
    """The entropy of the edges from a target to a variable left alone, weighed by how hard the target is pushed."""

    legible = True

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        tested = (self._push(posterior, designs) @ entropy(posterior.probabilities)) * ~designs.targets
        return tested.sum(1) / designs.cost

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        tested = self._push(posterior, chosen).T * entropy(posterior.probabilities) * ~chosen.targets
        return f"It tests {leading_edges(tested, posterior.names)}." if tested.any() else "No edge is left to test."

    def _push(self, posterior: "Posterior", designs: Designs) -> Tensor:
        moved = designs.deviation**2 + (designs.mean - posterior.centre) ** 2 / 2
        waiting = self.pending.targets.sum(0)
        return designs.targets * (moved / posterior.scale**2).log1p() / (1 + waiting)
