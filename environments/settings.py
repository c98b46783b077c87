"""The `[environment]` table of a campaign file."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from biols.dataset import MAX_VARIABLES
from biols.settings import Settings

PICTURES = ("chemistry", "discs", "sprite")
SIMULATORS = ("identity", "rotation", "linear", "mlp", "spectrometer", "screen", *PICTURES)
HOSTING_KEYS = ("host", "address", "actors", "timeout")
FLAW_DETAILS = {
    "confounder": ["confounder_count", "confounder_size"],
    "off_target": ["off_target_share"],
    "bent_edges": ["bends"],
}

Bend = Literal["saturating", "threshold", "u_shaped"]
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]


class EnvironmentSettings(Settings):
    kind: str = "linear"
    options: dict[str, Any] = Field(default_factory=dict)
    """Keywords for a plug-in's constructor."""

    data: str | None = None
    """The finished data set that a replay hands out."""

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
    """The range of the variables' noise deviations: by default 1 to e^2, or 1 to 2 for pictures and spectra."""
    noise_scale: PositiveFloat = 1.0
    actuator_noise: NonNegativeFloat = 0.1
    safe_range: tuple[float, float] | None = None
    readout_size: Annotated[int, Field(ge=1, le=20_000)] | None = None
    """Columns (100 by default), or pixels a side (50 for chemistry, and otherwise 32)."""
    readout_noise: NonNegativeFloat | None = None
    """By default 0.1, or 0 for identity. For pictures and the spectrometer it is a share of the full intensity."""

    confounder: NonNegativeFloat = 0.0
    """The effect of a hidden cause on each of its variables, in units of their noise."""
    confounder_count: Annotated[int, Field(ge=1, le=MAX_VARIABLES)] = 1
    confounder_size: Annotated[int, Field(ge=2, le=MAX_VARIABLES)] = 2
    """How many variables each hidden cause moves."""
    clamp_strength: PositiveShare | tuple[PositiveShare, PositiveShare] = 1.0
    """The share of the way to its value that a target moves, or the range from which each variable draws its own."""
    off_target: float = 0.0
    """The share of a set value that is also added to one other variable, fixed for each target."""
    off_target_share: PositiveShare = 1.0
    """The share of the variables whose clamps do so."""
    feedback: Annotated[float, Field(ge=-0.95, le=0.95)] = 0.0
    """The gain of a loop made by adding one edge's reverse; rows show the equilibrium."""
    drift: NonNegativeFloat = 0.0
    """The typical movement of an intercept per 1,000 rows, in units of its variable's noise."""
    plate_drift: NonNegativeFloat = 0.0
    """The same from the first row of an experiment to its last. It starts again with each."""
    offsets: NonNegativeFloat = 0.0
    """The deviation of each experiment's shift of an intercept, in units of its variable's noise."""
    tail_degrees: Annotated[float, Field(gt=2)] | None = None
    """Student-t noise with these degrees of freedom, at the same variance."""
    nonlinearity: Share = 0.0
    """The share of each parent's effect that passes through a tanh."""
    bent_edges: Share = 0.0
    """The share of the edges that follow one of `bends` instead."""
    bends: Annotated[tuple[Bend, ...], Field(min_length=1)] = ("saturating", "threshold", "u_shaped")

    saturation: PositiveFloat | None = None
    """Each readout column levels off this many of its observational deviations from its mean."""
    nuisance: Annotated[int, Field(ge=0, le=100)] = 0
    """Independent factors outside the graph that also move the readout."""
    nuisance_strength: PositiveFloat = 1.0
    """Each factor's effect on the readout, relative to an average variable's."""
    plate_offsets: NonNegativeFloat = 0.0
    """The deviation of each experiment's shift of a readout column, in that column's observational deviations."""
    plate_gain: Annotated[float, Field(ge=0, le=2)] = 0.0
    """The deviation of the logarithm of the factor by which each experiment multiplies the whole readout."""
    failed_wells: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The chance that a row reads as wide noise, whatever the variables are."""
    missing_cells: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The chance that a readout cell is NaN."""
    detection_limit: NonNegativeFloat | None = None
    """A cell reads -inf beyond this many of its column's observational deviations below the mean."""

    @field_validator("clamp_strength", mode="wrap")
    @classmethod
    def _explain_both_forms(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(f"it must be a share above 0 and at most 1, or [low, high], not {given!r}") from None

    @model_validator(mode="after")
    def _check_forms(self) -> Self:
        if self.address is not None and not re.fullmatch(r"[^/\s]+:\d+", self.address):
            raise ValueError(f'address must be "host:port" of the head of a Ray cluster, not {self.address!r}')
        for key in ("weights", "noise", "safe_range", "clamp_strength"):
            ends = getattr(self, key)
            if isinstance(ends, tuple) and (ends[0] > ends[1] or (key == "safe_range" and ends[0] == ends[1])):
                raise ValueError(f"{key} must be [low, high], not {list(ends)}")
        return self

    @model_validator(mode="after")
    def _refuse_keys_without_effect(self) -> Self:
        if (self.kind == "replay") != (self.data is not None):
            raise ValueError('data names the file of kind = "replay", which needs one')
        if self.kind == "replay":
            self._refuse([*self.simulator_keys(), "options"], "does not apply to a replay")
        if self.kind in SIMULATORS:
            self._refuse(["options"], f"is for plug-ins, and {self.kind} is built in")
        if self.kind in ("identity", "rotation"):
            self._refuse(["readout_size"], f"does not apply to {self.kind}, which has one column a variable")
        if self.network:
            self._refuse(["graph", "degree", "weights"], "does not apply when a network file gives the graph")
        if self.kind in PICTURES:
            self._refuse(["missing_cells", "detection_limit"], f"is for vectors, and {self.kind} makes pictures")
        for flaw, details in FLAW_DETAILS.items():
            if not getattr(self, flaw):
                self._refuse(details, f"has no effect while {flaw} is 0")
        return self

    def simulator_keys(self) -> list[str]:
        """The changed keys that only a built-in simulator reads."""
        return [
            key
            for key in self.model_dump(exclude_defaults=True)
            if key not in ("kind", "options", "data", *HOSTING_KEYS)
        ]

    def _refuse(self, keys: list[str], reason: str) -> None:
        changed = self.model_dump(exclude_defaults=True)
        for key in keys:
            if key in changed:
                raise ValueError(f"{key} {reason}")
