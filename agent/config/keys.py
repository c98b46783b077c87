"""The keys of a campaign file."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from biols.dataset import name_key
from biols.environments import EnvironmentSettings
from biols.interventions import Scale, Verb
from biols.settings import PosteriorSettings, PriorSettings, Settings

MAX_SAMPLES = 100_000


def _ascending(ends: tuple[float, ...]) -> tuple[float, ...]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(f"a range is [low, high] with low below high, not {list(ends)}")
    return ends


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    keys = list(map(name_key, names))
    if "" in keys or len(set(keys)) < len(keys):
        raise ValueError(f"each name must be given once, and none may be blank, unlike in {list(names)}")
    return names


Range = Annotated[tuple[float, ...], AfterValidator(_ascending)]


class VariableSettings(Settings):
    range: Range | None = None
    step: PositiveFloat | None = None
    levels: Annotated[tuple[float, ...], Field(min_length=1)] | None = None
    cost: NonNegativeFloat | None = None
    action: Verb | None = None
    scale: Scale | None = None


class DesignSettings(Settings):
    variables: Annotated[tuple[str, ...], Field(min_length=2)] | None = None
    range: Range | None = None
    max_targets: Annotated[int, Field(ge=1)] | None = None
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] | None = None
    action: Verb | None = None
    scale: Scale | None = None
    exclude: tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...] = ()
    variable: dict[str, VariableSettings] = Field(default_factory=dict)


class StopSettings(Settings):
    cost: PositiveFloat | None = None
    expected_errors: NonNegativeFloat | None = None


class AcquisitionSettings(Settings):
    kind: str = "information_gain"
    options: dict[str, JsonValue] = Field(default_factory=dict)


class DataSettings(Settings):
    readout: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    covariates: Annotated[tuple[str, ...], AfterValidator(_distinct)] = ()
    perturbation: str | None = None
    controls: tuple[str, ...] = ()
    dose: str | None = None

    @model_validator(mode="after")
    def _need_labels(self) -> Self:
        if self.perturbation is None and (self.controls or self.dose):
            raise ValueError("controls and dose need perturbation, the column of labels that they go with")
        return self

    @property
    def action(self) -> Verb | None:
        """What the labels imply."""
        return "shift" if self.dose else "knock" if self.perturbation else None


class TrackingSettings(Settings):
    enabled: bool = True


class Config(Settings):
    seed: NonNegativeInt = 0
    rounds: NonNegativeInt | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    environment: EnvironmentSettings | None = None
    design: DesignSettings = DesignSettings()
    stop: StopSettings = StopSettings()
    acquisition: AcquisitionSettings = AcquisitionSettings()
    posterior: PosteriorSettings = PosteriorSettings()
    prior: PriorSettings = PriorSettings()
    data: DataSettings = DataSettings()
    tracking: TrackingSettings = TrackingSettings()

    def written(self) -> dict[str, Any]:
        """The keys that were given, as a campaign file spells them."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def flat(self) -> dict[str, JsonValue]:
        """Every key with its value, defaults included: `{"seed": 0, "design.samples": 20, ...}`."""
        flat: dict[str, JsonValue] = {}
        for name, value in self.model_dump(mode="json", by_alias=True).items():
            flat |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
        return flat
