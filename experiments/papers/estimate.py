"""What a method hands to scoring."""

from dataclasses import dataclass, field

import numpy as np

from biols.inference import Posterior


@dataclass(frozen=True)
class Estimate:
    """Matrices are `(d, d)`, `[source, target]`."""

    probabilities: np.ndarray
    ranking: np.ndarray | None = None
    """Scores for AUROC and AUPRC, where they order the edges more finely than `probabilities`."""
    weights: np.ndarray | None = None
    latents: np.ndarray | None = None
    """`(n, d)`, from a method whose variables have no names. Scoring matches them to the true ones."""
    posterior: Posterior | None = None
    figures: dict[str, float] = field(default_factory=dict)
    """What the method measured itself."""

    @classmethod
    def of(cls, posterior: Posterior) -> "Estimate":
        return cls(posterior.edge_probabilities(), weights=posterior.mean_weights(), posterior=posterior)
