"""The `[environment]` table of a campaign file."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from biols.dataset import MAX_VARIABLES
from biols.settings import Settings

SIMULATORS = ("identity", "rotation", "linear", "mlp", "chemistry")
HOSTING_KEYS = ("host", "address", "actors", "timeout")


class EnvironmentSettings(Settings):
    kind: str = "linear"
    options: dict[str, Any] = Field(default_factory=dict)
    """Keywords for a plug-in's constructor."""

    host: Literal["ray", "local"] = "ray"
    address: str | None = None
    """A running Ray cluster to join, as "host:port"; without one, Ray starts here, on loopback."""
    actors: Annotated[int, Field(ge=1, le=1024)] = 2
    """The most actors that share a large experiment."""
    timeout: PositiveFloat = 600.0
    """Seconds after which an actor that has not answered counts as hung."""

    nodes: Annotated[int, Field(ge=2, le=MAX_VARIABLES)] = 10
    graph: Literal["erdos_renyi", "scale_free"] = "erdos_renyi"
    degree: NonNegativeFloat = 1.0
    weights: tuple[PositiveFloat, PositiveFloat] = (0.5, 2.0)
    """The range of the weights' sizes; their signs are random."""
    network: str | None = None
    """A file that gives the graph and weights, in place of the four keys above."""
    noise: tuple[PositiveFloat, PositiveFloat] | None = None
    """The range of the variables' noise deviations: by default 1 to e^2, or 1 to 2 for chemistry."""
    noise_scale: PositiveFloat = 1.0
    actuator_noise: NonNegativeFloat = 0.1
    safe_range: tuple[float, float] | None = None
    readout_size: Annotated[int, Field(ge=1, le=20_000)] | None = None
    """Columns for linear and mlp (100 by default), or pixels a side for chemistry (50)."""
    readout_noise: NonNegativeFloat | None = None
    """By default 0.1; 0 for identity; for chemistry 0.05, as a share of the full intensity."""

    confounder: NonNegativeFloat = 0.0
    """A hidden cause of two variables, in units of their noise."""
    clamp_strength: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the way to its value that a target moves."""
    off_target: float = 0.0
    """The share of a set value that is also added to one other variable, fixed for each target."""
    feedback: Annotated[float, Field(ge=-0.95, le=0.95)] = 0.0
    """The gain of a loop made by adding one edge's reverse; rows show the equilibrium."""
    drift: NonNegativeFloat = 0.0
    """The typical movement of an intercept per 1,000 rows, in units of its variable's noise."""
    offsets: NonNegativeFloat = 0.0
    """The deviation of each experiment's shift of an intercept, in units of its variable's noise."""
    tail_degrees: Annotated[float, Field(gt=2)] | None = None
    """Student-t noise with these degrees of freedom, at the same variance."""
    nonlinearity: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of each parent's effect that passes through a tanh."""
    saturation: PositiveFloat | None = None
    """Each readout column levels off this many of its observational deviations from its mean."""
    nuisance: Annotated[int, Field(ge=0, le=100)] = 0
    """Independent factors outside the graph that also move the readout."""
    nuisance_strength: PositiveFloat = 1.0
    """Each factor's effect on the readout, relative to an average variable's."""

    @model_validator(mode="after")
    def _check_forms(self) -> Self:
        if self.address is not None and not re.fullmatch(r"[^/\s]+:\d+", self.address):
            raise ValueError(f'address must be "host:port" of the head of a Ray cluster, not {self.address!r}')
        for key in ("weights", "noise", "safe_range"):
            ends = getattr(self, key)
            if ends and (ends[0] > ends[1] or (key == "safe_range" and ends[0] == ends[1])):
                raise ValueError(f"{key} must be [low, high], not {list(ends)}")
        return self

    @model_validator(mode="after")
    def _refuse_keys_without_effect(self) -> Self:
        if self.kind in SIMULATORS:
            self._refuse(["options"], f"is for plug-ins, and {self.kind} is built in")
        if self.kind in ("identity", "rotation"):
            self._refuse(["readout_size"], f"does not apply to {self.kind}, which has one column a variable")
        if self.network:
            self._refuse(["graph", "degree", "weights"], "does not apply when a network file gives the graph")
        return self

    def simulator_keys(self) -> list[str]:
        """The changed keys that only a built-in simulator reads."""
        return [key for key in self.model_dump(exclude_defaults=True) if key not in ("kind", "options", *HOSTING_KEYS)]

    def _refuse(self, keys: list[str], reason: str) -> None:
        changed = self.model_dump(exclude_defaults=True)
        for key in keys:
            if key in changed:
                raise ValueError(f"{key} {reason}")
