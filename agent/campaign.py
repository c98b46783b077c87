"""A campaign: `ask` and `tell`, and the closed loop over them.

Only the steps that compute import torch, so looking at a campaign is quick.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from biols.agent.config.keys import Config
from biols.agent.config.loading import Changes, ConfigSource, load_config
from biols.agent.intake.assignment import Receipt
from biols.agent.intake.sources import FilePath, Source, read_files, stands_for_file
from biols.agent.loop import steps, stopping
from biols.agent.loop.querying import check_first_row, query
from biols.agent.loop.setup import Objects
from biols.agent.loop.state import State
from biols.agent.loop.stopping import CampaignFinished
from biols.agent.results.outputs import Outputs
from biols.agent.store.folder import REPORT, SHEETS, Store
from biols.agent.store.record import ExperimentRecord, Overview, Record, Round
from biols.dataset import Dataset
from biols.design import DesignSpace, Experiment
from biols.environments import Environment, EnvironmentSettings, Host, host
from biols.errors import InputError
from biols.files import write_sheet

if TYPE_CHECKING:
    from biols.acquisition import Acquisition
    from biols.inference import Posterior

NO_ENVIRONMENT = "This campaign has no [environment] to run on. For a lab, use init, ask and tell."

log = logging.getLogger(__name__)


class Campaign:
    """A view of a campaign folder, which holds all the state; several processes may have one open.

    Get one from `create`, `fit` or `open`. Then alternate `ask` and `tell`, or let `run` do so. Every method that
    changes the folder either completes, or raises `InputError` and changes nothing, or is interrupted and leaves work
    that the next call finishes.
    """

    def __init__(self, directory: FilePath, objects: Objects, *, outputs: bool = True) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self._store = Store(self.directory)
        self._state = State(self._store, objects, outputs=outputs)
        self._outputs = Outputs(self._store, enabled=outputs)
        self._is_running = False

    @classmethod
    def create(
        cls,
        directory: FilePath,
        config: ConfigSource,
        *,
        changes: Changes | None = None,
        acquisition: "Acquisition | None" = None,
        environment: Environment | None = None,
        outputs: bool = True,
    ) -> Self:
        """Start a campaign, or resume the same one; a folder that holds a different one is refused.

        `changes` are dotted keys laid over `config`. Without `outputs` only the record is kept: there are no CSV
        results, sheets, report or tracking.
        """
        campaign = cls(directory, Objects(acquisition, environment), outputs=outputs)
        campaign._start(load_config(config, changes), explicit=changes or ())
        return campaign

    @classmethod
    def fit(
        cls,
        directory: FilePath,
        files: Any,
        config: ConfigSource | None = None,
        *,
        changes: Changes | None = None,
        report: bool = True,
    ) -> Self:
        """Start a campaign from a list of data files, or from a data frame or an AnnData object.

        A variable without a range takes the one that it has in the data.
        """
        campaign = cls(directory, Objects())
        used = campaign._state.record if campaign._store.exists() else None
        wanted = load_config((used.config if used else {}) if config is None else config, changes)
        campaign._outputs.start_tracking(wanted)
        names = used.names if used else wanted.design.variables
        sources = read_files(files, wanted, names, campaign._state.columns(wanted), are_first=not (used and used.told))
        campaign._start(wanted, explicit=changes or (), sources=sources)
        campaign._track(wait=not report)
        if report:
            campaign.report()
        return campaign

    @classmethod
    def open(
        cls, directory: FilePath, *, acquisition: "Acquisition | None" = None, environment: Environment | None = None
    ) -> Self:
        campaign = cls(directory, Objects(acquisition, environment))
        campaign._store.read()
        return campaign

    def run(self, on_round: Callable[[Round], None] = lambda row: None) -> None:
        """Experiment on the environment until a stop rule is met."""
        if self.environment is None:
            raise InputError(NO_ENVIRONMENT)
        with self._store.running():
            self._is_running = True
            try:
                with self._store.writing():
                    self._state.updated()
                self._track(wait=False)
                if self.pending or not self.finished:
                    with host(self.environment, self.config.environment or EnvironmentSettings(host="local")) as hosted:
                        self._loop(hosted, on_round)
            finally:
                self._is_running = False
            if self._outputs.enabled:
                self.report()

    def _loop(self, hosted: Host, on_round: Callable[[Round], None]) -> None:
        """Choose, run, record, update, log."""
        with suppress(CampaignFinished):
            check_first_row(hosted, self._state, self.preview)
            while True:
                experiment = self.ask()
                rows, seconds = query(hosted, self._state, experiment)
                self._receive([("", rows)], seconds)
                self._track(wait=False)
                on_round(self.rounds[-1])

    def ask(self) -> Experiment:
        """The oldest pending experiment, or else a new one. Raises `CampaignFinished` once a stop rule is met."""
        return self.ask_many(1)[0]

    def ask_many(self, count: int) -> list[Experiment]:
        """Top the pending experiments up to `count`, each chosen knowing the others; a stop rule may leave fewer."""
        if count < 1:
            raise InputError(f"The number of experiments must be at least 1, not {count}.")
        with self._changing():
            self._state.updated()
            try:
                while len(self._state.record.pending) < count:
                    self._state.propose()
            except CampaignFinished:
                if not self._state.record.pending:
                    raise
            experiments = self.pending[:count]
            for experiment in experiments if self._outputs.enabled else ():
                if not self.sheet(experiment.id).exists():  # the lab may be filling it in
                    write_sheet(self.sheet(experiment.id), experiment)
        return experiments

    def preview(self) -> Experiment:
        """What `ask` would return, without making it pending."""
        if pending := self.pending:
            return pending[0]
        with self._changing():
            return steps.choose_experiment(self._store, self._state.setup(), self._state.updated())

    def tell(
        self,
        id: str | None,
        x: Any,
        *,
        values: Any = None,
        targets: Any = None,
        rows: Sequence[int] | None = None,
        covariates: Any = None,
    ) -> list[Receipt]:
        """Add an experiment's readouts, `(n, ...)`, and update the posterior.

        `values` gives what was really applied, `(n, d)` with NaN where a variable was left alone. `rows` says which
        of the rows asked for these are, if not all. For rows that nobody asked for, give `values` and None as `id`.
        A data frame or a mapping is matched by name. The columns that `data.covariates` names may be in `x`, in
        `values` or in `covariates`. `targets` gives what was knocked, or set to unknown values: a list of names for
        all the rows, a label such as "a+b" for each row, or `(n, d)` booleans. A data frame or an AnnData object
        that has the column `data.perturbation` needs neither.
        """
        is_labelled = self.config.data.perturbation and stands_for_file(x)
        if is_labelled and all(each is None for each in (id, values, targets, rows, covariates)):
            return self.tell_files([x])
        with self._changing(track=False):
            receipts = self._receive(
                [("", self._state.rows(id, x, values, rows, targets=targets, covariates=covariates))]
            )
        for receipt in receipts:
            if receipt.corrected or not receipt.changed:
                log.warning(receipt.message)
        self._track(hurried=True)
        return receipts

    def tell_files(
        self, files: Sequence[FilePath], *, changes: Changes | None = None, wait: bool = True
    ) -> list[Receipt]:
        """Add the results in data files, all in one round, or none of them if one is refused.

        Without `wait`, MLflow is only sure to be up to date after the next `report`.
        """
        with self._changing(track=False):
            if changes:
                self._state.adopt(load_config(self.config, changes))
            record, config = self._state.record, self.config
            sources = read_files(files, config, record.names, self._state.columns(config), are_first=not record.told)
            receipts = self._receive(sources)
        self._track(wait=wait, hurried=True)
        return receipts

    def withdraw(self, id: str) -> ExperimentRecord:
        """Cancel a pending experiment, or leave a told one out. Its data stays in the folder."""
        return self._move(id, "withdrawn")

    def restore(self, id: str) -> ExperimentRecord:
        """Take a withdrawn experiment's results back in."""
        return self._move(id, "told")

    def configure(self, changes: Changes | None = None, *, config: ConfigSource | None = None) -> list[str]:
        """Change keys between rounds, or take a whole new `config`. Returns the keys that changed."""
        with self._changing():
            changed = self._state.adopt(load_config(self.config if config is None else config, changes))
            self._state.updated()
        return changed

    def report(self) -> Path:
        """Write the results, the report and the graph files anew, and log them."""
        self._outputs.write_report(self)
        self._track()
        return self.directory / REPORT

    def sheet(self, id: str) -> Path:
        return self.directory / SHEETS / f"{id}.csv"

    @property
    def config(self) -> Config:
        return self._state.setup().config

    @property
    def space(self) -> DesignSpace:
        return self._state.setup().space

    @property
    def environment(self) -> Environment | None:
        return self._state.setup().environment

    @property
    def data(self) -> Dataset:
        """The rows in use; `.experiment` holds their experiments' ids."""
        return self._store.data(self._state.record)

    @property
    def experiments(self) -> list[ExperimentRecord]:
        return list(self._state.record.experiments)

    @property
    def pending(self) -> list[Experiment]:
        record = self._state.record
        return [self._store.proposal(record, experiment) for experiment in record.pending]

    @property
    def rounds(self) -> list[Round]:
        """The rows of `rounds.csv`."""
        return [dict(row) for row in self._state.record.rounds]

    @property
    def round_limit(self) -> int | None:
        return stopping.round_limit(self.config, self._state.record, self.space)

    @property
    def finished(self) -> str | None:
        """The stop rule that is met, in a sentence."""
        return stopping.stop_reason(self.config, self._state.record, self._state.setup().space_left(self._state.record))

    @property
    def posterior(self) -> "Posterior":
        """Given all the rows in use; with none, draws from the prior."""
        record = self._state.record
        if record.owed or self._store.damage(record.posterior, record.findings):
            with self._changing():
                self._state.updated()
        return self._state.posterior()

    def snapshot(self) -> tuple[Record, Overview | None]:
        """The record and its posterior's overview, without torch and without waiting for a writer."""
        return self._state.snapshot()

    @contextmanager
    def _changing(self, *, track: bool = True) -> Iterator[None]:
        """Hold the write lock, and then renew a report that is outdated. The closed loop renews it only at its end."""
        renews, finished = not self._store.is_writing and not self._is_running, None
        try:
            with self._store.writing():
                yield
        except CampaignFinished as reason:
            finished = reason
        if renews and self._outputs.renew_report(self) and track:
            self._track(hurried=True)
        if finished:
            raise finished

    def _start(self, config: Config, *, explicit: Collection[str], sources: Sequence[Source] = ()) -> None:
        first = self._state.plan(config, sources)
        with self._changing():
            if first is None or self._store.exists():
                self._state.resume(config, explicit, sources)
            else:
                self._state.start(first, config, sources)
            self._state.updated()

    def _receive(self, sources: Sequence[Source], seconds: float = 0.0) -> list[Receipt]:
        """Validate, store, and only then compute."""
        with self._store.writing():
            receipts = self._state.receive(sources, seconds)
            self._outputs.start_tracking(self.config)
            self._state.updated()
        return receipts

    def _move(self, id: str, state: str) -> ExperimentRecord:
        with self._changing(track=False):
            experiment = self._state.move(id, state)
            if has_news := self._state.record.owed or self._store.has_outdated_report():
                self._outputs.start_tracking(self.config)
            self._state.updated()
        if has_news:
            self._track(hurried=True)
        return experiment

    def _track(self, *, wait: bool = True, hurried: bool = False) -> None:
        self._outputs.track(self._state.record, self._state.setup(), wait=wait, hurried=hurried)
