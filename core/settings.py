"""The `[posterior]` and `[prior]` tables of a campaign file."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

ReadoutKind = Literal["auto", "identity", "linear", "mlp", "conv"]


class Settings(BaseModel):
    """A table of a campaign file: immutable, with unknown keys and non-finite numbers refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PosteriorSettings(Settings):
    kind: Literal["collapsed"] = "collapsed"
    readout: ReadoutKind = "auto"
    chains: Annotated[int, Field(ge=4, le=1024)] | None = None
    """By default 16, and more where the problem is so small that they cost nothing."""
    tolerance: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """Sampling goes on until every edge probability has a Monte Carlo standard error below this."""


class EdgePrior(Settings):
    source: str
    target: str
    probability: Annotated[float, Field(ge=0, le=1)]


class PriorSettings(Settings):
    edges: tuple[EdgePrior, ...] = ()
    order: dict[str, PositiveFloat] = Field(default_factory=dict)
    fixed_order: tuple[str, ...] = ()
    sparsity: Literal["erdos_renyi", "scale_free"] = "erdos_renyi"
    degree: PositiveFloat | None = None
    """Expected edges per variable; learned when absent."""
    earlier: str | None = Field(default=None, alias="from")
