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
        if space.stock is not None:
            values = space.stock.values[self.condition(posterior, ~np.isnan(space.stock.values))]
            return Design(~np.isnan(values), np.nan_to_num(values), np.zeros(len(values)), self.reason)
        targets = np.zeros(len(space.names), dtype=bool)
        most = min(space.max_targets, self.targets or space.max_targets)
        if self.needs_controls(posterior):
            return Design(targets, 0 * space.low, 0 * space.low, "The controls have the fewest rows.")
        for variable in self.ranking(posterior):
            targets[variable] = targets.sum() < most
            targets[variable] &= space.permits(targets[None])[0]
        is_spread = is_curved(posterior) or (posterior.scales is not None and bool(posterior.scales.is_log.any()))
        strength = min(self.strength or (CAREFUL_STRENGTH if is_spread else ENDS), ENDS)
        return Design(targets, (space.low + space.high) / 2, strength * (space.high - space.low) / 2, self.reason)

    def condition(self, posterior: "Posterior", targets: np.ndarray) -> int:
        """Which of a replay's conditions, given their `(c, d)` targets."""
        is_control = ~targets.any(axis=1)
        if is_control.any() and not self._control_rows(posterior):
            return int(is_control.argmax())
        return int(self.rng.integers(len(targets)))

    def needs_controls(self, posterior: "Posterior") -> bool:
        """A screen's controls get as many rows as a variable has on average."""
        return posterior.screen is not None and self._control_rows(posterior) <= float(posterior.clamped_rows.mean())

    def _control_rows(self, posterior: "Posterior") -> float:
        responses = posterior.screen and posterior.screen.responses
        return float(self.pending.control_rows.sum() + (responses.control_rows if responses else 0))


class Cover(Random):
    """Sets the variables that have been set in the fewest rows, with ties broken at random."""

    reason = "These variables have been set in the fewest rows."

    def ranking(self, posterior: "Posterior") -> np.ndarray:
        shuffled = super().ranking(posterior)
        return shuffled[np.argsort(posterior.clamped_rows.cpu().numpy()[shuffled], kind="stable")]

    def condition(self, posterior: "Posterior", targets: np.ndarray) -> int:
        rows = targets @ posterior.clamped_rows.cpu().numpy() / targets.sum(axis=1).clip(1)
        rows = np.where(targets.any(axis=1), rows, self._control_rows(posterior))
        return int((rows + self.rng.random(len(rows)) / 2).argmin())
