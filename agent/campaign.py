"""A campaign: `ask` and `tell`, and the closed loop over them.

Only the steps that compute import torch, so looking at a campaign is quick.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from biols.agent.config.attachments import keep_copies
from biols.agent.config.changes import check_same_campaign, differences
from biols.agent.config.keys import Config
from biols.agent.config.loading import PLUGIN_KEYS, Changes, ConfigSource, load_config
from biols.agent.intake.assignment import Intake, Receipt
from biols.agent.intake.sources import FilePath, Layout, Source, read_files, rows_of
from biols.agent.loop import steps, stopping
from biols.agent.loop.seeds import Stream, derive_seed
from biols.agent.loop.setup import Objects, Setup, first_record
from biols.agent.loop.space import check_room
from biols.agent.loop.stopping import CampaignFinished
from biols.agent.results.outputs import Outputs
from biols.agent.store.columns import Columns
from biols.agent.store.folder import REPORT, SHEETS, Store
from biols.agent.store.record import ExperimentRecord, Overview, Record, Round
from biols.dataset import Dataset, name_key
from biols.design import DesignSpace, Experiment
from biols.environments import Environment, EnvironmentSettings, Host, host
from biols.errors import InputError, suggestion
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
        self._objects, self._outputs = objects, Outputs(self._store, enabled=outputs)
        self._is_running = False
        self._last_setup: Setup | None = None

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
        files: Sequence[FilePath],
        config: ConfigSource | None = None,
        *,
        changes: Changes | None = None,
        report: bool = True,
    ) -> Self:
        """Start a campaign from data files. A variable without a range takes the one that it has in the data."""
        campaign = cls(directory, Objects())
        used = campaign._record if campaign._store.exists() else None
        wanted = load_config((used.config if used else {}) if config is None else config, changes)
        campaign._outputs.start_tracking(wanted)
        names = used.names if used else wanted.design.variables
        sources = read_files(files, wanted, names, campaign._columns(wanted), are_first=not (used and used.told))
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
                    self._updated()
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
            self._check_room(hosted)
            while True:
                experiment = self.ask()
                rows, seconds = self._query(hosted, experiment)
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
            self._updated()
            try:
                while len(self._record.pending) < count:
                    record = self._record
                    renewed = set(PLUGIN_KEYS) - {"posterior.readout"}  # that copy stays the one behind the last fit
                    record = record.but(copies=keep_copies(self._store, self.config, record.copies, renew=renewed))
                    self._store.commit(steps.propose(self._store, self._setup(record), record))
            except CampaignFinished:
                if not self._record.pending:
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
            return steps.choose_experiment(self._store, self._setup(), self._updated())

    def tell(
        self, id: str | None, x: Any, *, values: Any = None, rows: Sequence[int] | None = None, covariates: Any = None
    ) -> list[Receipt]:
        """Add an experiment's readouts, `(n, ...)`, and update the posterior.

        `values` gives what was really applied, `(n, d)` with NaN where a variable was left alone. `rows` says which
        of the rows asked for these are, if not all. For rows that nobody asked for, give `values` and None as `id`.
        A data frame or a mapping is matched by name. The columns that `data.covariates` names may be in `x`, in
        `values` or in `covariates`.
        """
        with self._changing(track=False):
            receipts = self._receive([("", self._rows(id, x, values, rows, covariates=covariates))])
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
                self._adopt(load_config(self.config, changes))
            record, config = self._record, self.config
            sources = read_files(files, config, record.names, self._columns(config), are_first=not record.told)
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
            changed = self._adopt(load_config(self.config if config is None else config, changes))
            self._updated()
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
        return self._setup().config

    @property
    def space(self) -> DesignSpace:
        return self._setup().space

    @property
    def environment(self) -> Environment | None:
        return self._setup().environment

    @property
    def data(self) -> Dataset:
        """The rows in use; `.experiment` holds their experiments' ids."""
        return self._store.data(self._record)

    @property
    def experiments(self) -> list[ExperimentRecord]:
        return list(self._record.experiments)

    @property
    def pending(self) -> list[Experiment]:
        record = self._record
        return [self._store.proposal(record, experiment) for experiment in record.pending]

    @property
    def rounds(self) -> list[Round]:
        """The rows of `rounds.csv`."""
        return [dict(row) for row in self._record.rounds]

    @property
    def round_limit(self) -> int | None:
        return stopping.round_limit(self.config, self._record, self.space)

    @property
    def finished(self) -> str | None:
        """The stop rule that is met, in a sentence."""
        return stopping.stop_reason(self.config, self._record, self.space)

    @property
    def posterior(self) -> "Posterior":
        """Given all the rows in use; with none, draws from the prior."""
        record = self._record
        if record.owed or self._store.damage(record.posterior, record.findings):
            with self._changing():
                self._updated()
        return self._store.latest(lambda record: self._setup().shared_posterior(record.posterior))

    def snapshot(self) -> tuple[Record, Overview | None]:
        """The record and its posterior's overview, without torch and without waiting for a writer."""
        while True:
            record = self._record
            with suppress(InputError, FileNotFoundError):
                if not self._store.damage(record.posterior, record.findings):
                    return record, self._store.overview(record)
            if (damage := self._store.damage(record.posterior, record.findings)) and self._record == record:
                log.warning("%s. `biols report %s` rebuilds it from the stored data.", damage, self.directory)
                return record, None if self._store.damage(record.findings) else self._store.overview(record)

    @property
    def _record(self) -> Record:
        return self._store.read()

    def _setup(self, record: Record | None = None) -> Setup:
        record = record or self._record
        if self._last_setup is None or not self._last_setup.fits(record):
            self._last_setup = Setup(self._store, record, self._objects)
        return self._last_setup

    def _columns(self, config: Config) -> Columns:
        return Columns.of(self._store.columns(self._record) if self._store.exists() else (), config.data)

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
        self._store.check_free()
        first = None if self._store.exists() else first_record(config, self._objects, sources)
        if first is not None:
            self._setup(first).check()
        with self._changing():
            if first is None or self._store.exists():
                self._resume(config, explicit, sources)
                return
            record = first.but(copies=keep_copies(self._store, config, {}, renew=()))
            self._store.commit(steps.receive(self._store, self._setup(record), record, sources)[0])
            self._updated()

    def _resume(self, config: Config, explicit: Collection[str], sources: Sequence[Source]) -> None:
        check_same_campaign(differences(self.config, config, self._record.copies), explicit)
        for name, data in sources:
            intake, is_told = Intake(self._record, self._store, self._columns(config)), False
            with suppress(InputError):  # rows that `tell` would refuse are not the campaign's either
                intake.take(data, name)
                is_told = not intake.changed
            if not is_told:
                raise InputError(
                    f"{self.directory} holds a different campaign, without the rows of {name}. "
                    "Use another folder, or add them to this one with `biols tell`."
                )
        self._adopt(config)
        self._updated()

    def _adopt(self, config: Config) -> list[str]:
        found = differences(self.config, config, self._record.copies)
        if "acquisition.kind" in found:
            self._objects = replace(self._objects, acquisition=None)
        self._store.commit(steps.reconfigure(self._store, self._record, self._objects, config, found))
        for phrase in found.values():
            log.info("Changed: %s.", phrase)
        return list(found)

    def _updated(self) -> Record:
        """The record, once its posterior is up to date. The caller holds the write lock."""
        if self._store.damage(self._record.posterior, self._record.findings):
            self._store.commit(steps.rebuild(self._store, self._setup(), self._record))
        if self._record.owed:
            self._store.commit(steps.update(self._store, self._setup(), self._record, outputs=self._outputs.enabled))
        return self._record

    def _receive(self, sources: Sequence[Source], seconds: float = 0.0) -> list[Receipt]:
        """Validate, store, and only then compute."""
        with self._store.writing():
            record, receipts = steps.receive(self._store, self._setup(), self._record, sources, seconds)
            self._store.commit(record)
            self._outputs.start_tracking(self.config)
            self._updated()
        return receipts

    def _move(self, id: str, state: str) -> ExperimentRecord:
        """Put an experiment in a state. Returns it as it was."""
        with self._changing(track=False):
            experiment = self._find(id)
            if state == "told" and not experiment.versions:
                raise InputError(f"{experiment.id} has no results to restore. Tell them, if it was run.")
            self._store.commit(steps.move(self._store, self.config, self._record, experiment, state))
            if has_news := self._record.owed or self._store.has_outdated_report():
                self._outputs.start_tracking(self.config)
            self._updated()
        if has_news:
            self._track(hurried=True)
        return experiment

    def _find(self, id: str) -> ExperimentRecord:
        experiments = self._record.experiments
        for experiment in experiments:
            if name_key(experiment.id) == name_key(str(id)):
                return experiment
        hint = suggestion(str(id), [experiment.id for experiment in experiments]) if experiments else "There are none."
        raise InputError(f"This campaign has no experiment {id!r}. {hint}")

    def _rows(
        self,
        id: str | None,
        x: Any,
        values: Any,
        rows: Sequence[int] | None,
        *,
        header: tuple[str, ...] | None = None,
        covariates: Any = None,
    ) -> Dataset:
        record, known = self._record, None if id is None else self._find(id)
        sheet = self._store.proposal(record, known) if known and known.asked else None
        label = known.id if known else None
        layout = Layout(record.names, self._columns(self.config), self.config.data)
        return rows_of(x, values, rows, layout, label=label, sheet=sheet, header=header, covariates=covariates)

    def _check_room(self, hosted: Host) -> None:
        """A plug-in's readout has no declared size, so one row is tried before an experiment of many blocks."""
        record, samples = self._record, self.space.samples
        size = self._setup().readout_size(record)
        if size is None and samples > hosted.environment.block_rows:
            size = hosted.query(self.preview().values[:1], derive_seed(self.config.seed, Stream.QUERY, 0)).size
        check_room(size, 0 if record.pending else samples, record)

    def _query(self, hosted: Host, experiment: Experiment) -> tuple[Dataset, float]:
        """The experiment's rows, and the seconds that they took."""
        started = time.perf_counter()
        asked = self._record.asked
        earlier = asked[: [known.id for known in asked].index(experiment.id)]
        seed = derive_seed(self.config.seed, Stream.QUERY, len(earlier) + 1)
        x = hosted.query(experiment.values, seed, start=sum(known.rows for known in earlier))
        return self._rows(experiment.id, x, None, None, header=self._setup().columns), time.perf_counter() - started

    def _track(self, *, wait: bool = True, hurried: bool = False) -> None:
        self._outputs.track(self._record, self._setup(), wait=wait, hurried=hurried)
