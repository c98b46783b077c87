"""`campaign.json`: the state of a campaign. Replacing this one file commits a step."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, JsonValue

from biols.design import Limits
from biols.findings import Check, Finding, Verdict

FORMAT = 3

Round = dict[str, int | float | None]
"""A row of `rounds.csv`."""


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Proposal(Stored):
    """What `ask` asked for."""

    file: str
    rows: int
    cost: float
    seconds: float
    """Spent on choosing it."""


class ExperimentRecord(Stored):
    id: str
    state: Literal["pending", "told", "withdrawn"]
    targets: tuple[str, ...]
    rows: int
    cost: float
    """With `targets` and `rows`: as asked for until results come, and from then on as run."""
    reason: str = ""
    proposal: Proposal | None = None
    versions: tuple[str, ...] = ()
    """The data files that hold its rows, oldest first; the last is in use."""
    round: int | None = None
    """The round that brought its first results."""

    @property
    def asked(self) -> bool:
        return self.proposal is not None


class Update(Stored):
    """Work that the posterior is owed; whichever command comes next does it."""

    new_round: bool
    """The rows in use changed, and not only the settings."""
    warm: bool
    """Rows were only added, so the last posterior is a sound start."""
    seconds: float = 0.0
    """Already spent on this round."""


class Overview(Stored):
    """What `status` shows of a posterior, readable without torch."""

    edges: tuple[tuple[str, str, float], ...]
    """Source, target and probability, for edges that are not ruled out."""
    verdicts: tuple[Verdict, ...]
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...] = ()
    active: tuple[str, ...] = ()
    """A screen's variables that have a response, strongest first."""


class Record(Stored):
    format: int = FORMAT
    key: str
    """Identifies the campaign in MLflow, wherever its folder moves."""
    config: dict[str, JsonValue]
    copies: dict[str, str] = {}
    """For each key of the config that names a file, the folder's copy of that file."""
    objects: dict[str, str] = {}
    """The classes of the acquisition and the environment, where Python objects were given for them."""
    names: tuple[str, ...]
    declared: tuple[Limits, ...] | None = None
    """The limits from the environment or from the first data, before the config changes them."""
    binding: bool = False
    """The declared limits are a plug-in's safe range."""
    dropped: tuple[str, ...] = ()
    """Readout columns that were told, and that `[data]` now leaves out."""
    covariates: tuple[str, ...] = ()
    """Those that the rows in use are given."""
    experiments: tuple[ExperimentRecord, ...] = ()
    rounds: tuple[Round, ...] = ()
    owed: Update | None = None
    posterior: str | None = None
    findings: str | None = None
    expected_errors: float | None = None

    @property
    def asked(self) -> list[ExperimentRecord]:
        return [experiment for experiment in self.experiments if experiment.asked]

    @property
    def pending(self) -> list[ExperimentRecord]:
        return [experiment for experiment in self.experiments if experiment.state == "pending"]

    @property
    def told(self) -> list[ExperimentRecord]:
        return [experiment for experiment in self.experiments if experiment.state == "told"]

    def with_experiments(self, *changed: ExperimentRecord) -> Self:
        by_id = {experiment.id: experiment for experiment in (*self.experiments, *changed)}
        return self.but(experiments=tuple(by_id.values()))

    def owing(self, *, new_round: bool, warm: bool, seconds: float = 0.0) -> Self:
        """Add to the work that the posterior is owed."""
        owed = self.owed or Update(new_round=False, warm=True)
        update = Update(new_round=new_round or owed.new_round, warm=warm and owed.warm, seconds=seconds + owed.seconds)
        return self.but(owed=update)
