"""The opening rounds of acquisitions whose scores take the variables as identified."""

from typing import TYPE_CHECKING

from biols.acquisition.contract import Acquisition
from biols.acquisition.gains.unidentified import Unidentified
from biols.acquisition.search.snapping import Snapping
from biols.acquisition.strategies.information_gain import InformationGain
from biols.design import Design, DesignSpace, is_screen
from biols.errors import InputError

if TYPE_CHECKING:
    from biols.inference import Posterior


class AfterOpening(Acquisition):
    """An acquisition that lets `information_gain` choose for as long as a variable can still be identified."""

    def check(self, space: DesignSpace) -> None:
        if is_screen(space.limits):
            raise InputError(
                f"{type(self).__name__} forecasts variables that are held at a value, and these are knocked or dosed. "
                'Use "information_gain", "random" or "cover".'
            )

    def propose(self, posterior: "Posterior", space: DesignSpace) -> Design:
        if not Unidentified(posterior, Snapping(space, posterior.weights.device), self.pending).is_open:
            return super().propose(posterior, space)
        opening = InformationGain()
        opening.rng, opening.pending, opening.budget = self.rng, self.pending, self.budget
        return opening.propose(posterior, space)
