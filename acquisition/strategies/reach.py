"""`reach`: find the setting that brings chosen variables to chosen values."""

import math
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, FiniteFloat, validate_call
from torch import Tensor

from biols.acquisition.strategies.opening import AfterOpening
from biols.acquisition.strategies.reasons import listed
from biols.dataset import variable_index
from biols.design import DesignSpace
from biols.inference.algebra import eye
from biols.inference.forecasts.designs import Designs

if TYPE_CHECKING:
    from biols.inference import Posterior

DRAWS, BENT_DRAWS = 64, 8


class Reach(AfterOpening):
    """Proposes the setting whose rows should land closest to `values`, without setting those variables themselves.

    Distance is the posterior's expected square, with each variable in units of its noise. Running the best setting is
    also what measures its remaining gap most directly, so the latest proposal is the answer so far.
    """

    @validate_call
    def __init__(self, *, values: Annotated[dict[str, FiniteFloat], Field(min_length=1)]) -> None:
        self.values = values

    def check(self, space: DesignSpace) -> None:
        super().check(space)
        self.goals = [variable_index(name, space.names, "acquisition.options.values") for name in self.values]

    def prepare(self, posterior: "Posterior", space: DesignSpace) -> None:
        self.wanted = posterior.scale.new_tensor(list(self.values.values()))
        contrasts = eye(len(space.names), self.wanted)[:, self.goals]
        self.response = posterior.response(contrasts, BENT_DRAWS if posterior.curves() else DRAWS)

    def score(self, posterior: "Posterior", designs: Designs) -> Tensor:
        mean, variance = self.response.moments(designs)
        distance = (((mean - self.wanted) ** 2 + variance).mean(1) / posterior.scale[self.goals] ** 2).sum(1)
        distance = distance * (1 + 1e-4 * designs.targets.sum(1))  # a target that changes nothing is left out
        return -distance.masked_fill(designs.targets[:, self.goals].any(1), math.inf)

    def explain(self, posterior: "Posterior", chosen: Designs) -> str:
        mean = self.response.moments(chosen)[0][0]
        landings = zip(self.values, mean.mean(0).tolist(), mean.std(0).tolist(), strict=True)
        return f"It should bring {listed([f'{name} to {at:.4g} (+/- {error:.2g})' for name, at, error in landings])}."
