"""The `[posterior]` and `[prior]` tables of a campaign file."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat


class Settings(BaseModel):
    """A table of a campaign file: immutable, with unknown keys and non-finite numbers refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class VariationalSettings(Settings):
    method: Literal["auto", "algorithm4", "dpm_dag", "dp_dag"] = "auto"
    """auto is algorithm4 where the prior gives the whole order and no edges, and otherwise dpm_dag."""
    latents: Literal["auto", "sampled", "read"] = "auto"
    """Drawn from the SCM and decoded, or read from the readout beforehand; auto samples them for algorithm4."""
    mechanisms: Literal["linear", "mlp"] = "linear"
    schedule: Literal["fast", "thesis"] = "fast"
    steps: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    draws: Annotated[int, Field(ge=2, le=256)] | None = None
    """Posterior draws in each step."""
    beta: PositiveFloat = 1.0
    """The weight of dp_dag's KL term."""


class PosteriorSettings(Settings):
    kind: Literal["collapsed", "variational"] = "collapsed"
    readout: str = "auto"
    """Or identity, linear, mlp, conv, an entry point's name, or "file.py:Class"."""
    chains: Annotated[int, Field(ge=4, le=1024)] | None = None
    """By default 16, and more where the problem is so small that they cost nothing."""
    tolerance: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """Sampling goes on until every edge probability has a Monte Carlo standard error below this."""
    variational: VariationalSettings = VariationalSettings()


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
