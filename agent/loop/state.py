"""A campaign's stored state, and the order in which steps are committed to it."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from biols.agent.config.attachments import keep_copies
from biols.agent.config.changes import check_same_campaign, differences
from biols.agent.config.keys import Config
from biols.agent.config.loading import PLUGIN_KEYS
from biols.agent.intake.assignment import Intake, Receipt
from biols.agent.intake.sources import Layout, Source, rows_of
from biols.agent.loop import steps
from biols.agent.loop.setup import Objects, Setup, first_record
from biols.agent.store.columns import Columns
from biols.agent.store.folder import Store
from biols.agent.store.record import ExperimentRecord, Overview, Record
from biols.dataset import Dataset, name_key
from biols.errors import InputError, suggestion

if TYPE_CHECKING:
    from biols.inference import Posterior

log = logging.getLogger(__name__)


class State:
    """Whoever calls a method that commits holds the store's write lock."""

    def __init__(self, store: Store, objects: Objects, *, outputs: bool) -> None:
        self._store, self._objects, self._outputs = store, objects, outputs
        self._last_setup: Setup | None = None

    @property
    def record(self) -> Record:
        return self._store.read()

    @property
    def config(self) -> Config:
        return self.setup().config

    def setup(self, record: Record | None = None) -> Setup:
        record = record or self.record
        if self._last_setup is None or not self._last_setup.fits(record):
            self._last_setup = Setup(self._store, record, self._objects)
        return self._last_setup

    def columns(self, config: Config) -> Columns:
        return Columns.of(self._store.columns(self.record) if self._store.exists() else (), config.data)

    def find(self, id: str) -> ExperimentRecord:
        experiments = self.record.experiments
        for experiment in experiments:
            if name_key(experiment.id) == name_key(str(id)):
                return experiment
        hint = suggestion(str(id), [experiment.id for experiment in experiments]) if experiments else "There are none."
        raise InputError(f"This campaign has no experiment {id!r}. {hint}")

    def rows(
        self,
        id: str | None,
        x: Any,
        values: Any = None,
        rows: Sequence[int] | None = None,
        *,
        header: tuple[str, ...] | None = None,
        targets: Any = None,
        covariates: Any = None,
    ) -> Dataset:
        """What `Campaign.tell` is given, as rows of this campaign."""
        record, known = self.record, None if id is None else self.find(id)
        sheet = self._store.proposal(record, known) if known and known.asked else None
        label = known.id if known else None
        layout = Layout(record.names, self.columns(self.config), self.config.data, self.setup().space.limits)
        return rows_of(
            x, values, rows, layout, label=label, sheet=sheet, header=header, targets=targets, covariates=covariates
        )

    def posterior(self) -> "Posterior":
        """The stored one, whatever it is owed."""
        return self._store.latest(lambda record: self.setup().shared_posterior(record.posterior))

    def snapshot(self) -> tuple[Record, Overview | None]:
        while True:
            record = self.record
            with suppress(InputError, FileNotFoundError):
                if not self._store.damage(record.posterior, record.findings):
                    return record, self._store.overview(record)
            if (damage := self._store.damage(record.posterior, record.findings)) and self.record == record:
                log.warning("%s. `biols report %s` rebuilds it from the stored data.", damage, self._store.directory)
                return record, None if self._store.damage(record.findings) else self._store.overview(record)

    def plan(self, config: Config, sources: Sequence[Source]) -> Record | None:
        """A checked first record, made before anything is written; None if the folder already holds a campaign."""
        self._store.check_free()
        if self._store.exists():
            return None
        first = first_record(config, self._objects, sources)
        self.setup(first).check()
        return first

    def start(self, first: Record, config: Config, sources: Sequence[Source]) -> None:
        record = first.but(copies=keep_copies(self._store, config, {}, renew=()))
        self._store.commit(steps.receive(self._store, self.setup(record), record, sources)[0])

    def resume(self, config: Config, explicit: Collection[str], sources: Sequence[Source]) -> None:
        """Refuse a config or rows that are another campaign's."""
        check_same_campaign(differences(self.config, config, self.record.copies), explicit)
        for name, data in sources:
            intake, is_told = Intake(self.record, self._store, self.columns(config)), False
            with suppress(InputError):  # rows that `tell` would refuse are not the campaign's either
                intake.take(data, name)
                is_told = not intake.changed
            if not is_told:
                raise InputError(
                    f"{self._store.directory} holds a different campaign, without the rows of {name}. "
                    "Use another folder, or add them to this one with `biols tell`."
                )
        self.adopt(config)

    def adopt(self, config: Config) -> list[str]:
        """Returns the keys that changed."""
        found = differences(self.config, config, self.record.copies)
        if "acquisition.kind" in found:
            self._objects = replace(self._objects, acquisition=None)
        self._store.commit(steps.reconfigure(self._store, self.record, self._objects, config, found))
        for phrase in found.values():
            log.info("Changed: %s.", phrase)
        return list(found)

    def propose(self) -> None:
        record = self.record
        renewed = set(PLUGIN_KEYS) - {"posterior.readout"}  # that copy stays the one behind the last fit
        record = record.but(copies=keep_copies(self._store, self.config, record.copies, renew=renewed))
        self._store.commit(steps.propose(self._store, self.setup(record), record))

    def receive(self, sources: Sequence[Source], seconds: float) -> list[Receipt]:
        record, receipts = steps.receive(self._store, self.setup(), self.record, sources, seconds)
        self._store.commit(record)
        return receipts

    def move(self, id: str, state: str) -> ExperimentRecord:
        """Put an experiment in a state. Returns it as it was."""
        experiment = self.find(id)
        if state == "told" and not experiment.versions:
            raise InputError(f"{experiment.id} has no results to restore. Tell them, if it was run.")
        self._store.commit(steps.move(self._store, self.config, self.record, experiment, state))
        return experiment

    def updated(self) -> Record:
        """The record, once its posterior is up to date."""
        if self._store.damage(self.record.posterior, self.record.findings):
            self._store.commit(steps.rebuild(self._store, self.setup(), self.record))
        if self.record.owed:
            self._store.commit(steps.update(self._store, self.setup(), self.record, outputs=self._outputs))
        return self.record
