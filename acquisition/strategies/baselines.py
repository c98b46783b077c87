"""Strategies that ignore what was learned: `random` and `cover`."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt, validate_call

from biols.acquisition.contract import Acquisition
from biols.acquisition.gains.legibility import CAREFUL_STRENGTH, is_curved
from biols.design import Design, DesignSpace

if TYPE_CHECKING:
    from biols.inference import Posterior

ENDS = 1e9
"""A strength at which clipping sends every value to one end of the range or the other."""


class Random(Acquisition):
    """Sets variables picked at random.

    `strength` is the values' deviation about the middle of the range, in half-widths of the range; "ends" puts every
    value at one of its two ends, and is the default unless the readout is curved. `targets` is how many variables to
    set, by default `max_targets`.
    """

    reason = "The targets were picked at random."

    @validate_call
    def __init__(self, *, strength: PositiveFloat | Literal["ends"] | None = None, targets: PositiveInt | None = None):
        self.strength = ENDS if strength == "ends" else strength
        self.targets = targets

    def ranking(self, posterior: "Posterior") -> np.ndarray:
        return self.rng.permutation(len(posterior.names))

    def propose(self, posterior: "Posterior", space: DesignSpace) -> Design:
        targets = np.zeros(len(space.names), dtype=bool)
        targets[self.ranking(posterior)[: space.max_targets][: self.targets]] = True
        strength = min(self.strength or (CAREFUL_STRENGTH if is_curved(posterior) else ENDS), ENDS)
        return Design(targets, (space.low + space.high) / 2, strength * (space.high - space.low) / 2, self.reason)


class Cover(Random):
    """Sets the variables that have been set in the fewest rows, with ties broken at random."""

    reason = "These variables have been set in the fewest rows."

    def ranking(self, posterior: "Posterior") -> np.ndarray:
        shuffled = super().ranking(posterior)
        return shuffled[np.argsort(posterior.clamped_rows.cpu().numpy()[shuffled], kind="stable")]
