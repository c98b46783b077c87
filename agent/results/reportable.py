"""What the report reads of a campaign. `Campaign` writes reports, so they cannot import it."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from biols.agent.config.keys import Config
from biols.agent.store.record import ExperimentRecord, Round
from biols.dataset import Dataset
from biols.design import DesignSpace, Experiment

if TYPE_CHECKING:
    from biols.inference import Posterior


class Reportable(Protocol):
    directory: Path

    @property
    def config(self) -> Config: ...
    @property
    def posterior(self) -> "Posterior": ...
    @property
    def space(self) -> DesignSpace: ...
    @property
    def data(self) -> Dataset: ...
    @property
    def rounds(self) -> list[Round]: ...
    @property
    def experiments(self) -> list[ExperimentRecord]: ...
    @property
    def pending(self) -> list[Experiment]: ...
    def preview(self) -> Experiment: ...
