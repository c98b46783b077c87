"""What a campaign keeps beside its record for people to look at: the report, and the run in MLflow."""

import logging

from biols.agent.config.keys import Config
from biols.agent.loop.setup import Setup
from biols.agent.results.reportable import Reportable
from biols.agent.results.responses import responses_of, write_responses
from biols.agent.results.tables import write_results
from biols.agent.store.folder import OUTPUTS, Store
from biols.agent.store.record import Record
from biols.agent.tracking.tracker import Run, flat_parameters, start_tracking, track

log = logging.getLogger(__name__)


class Outputs:
    def __init__(self, store: Store, *, enabled: bool) -> None:
        self._store, self.enabled = store, enabled

    def write_report(self, campaign: Reportable) -> None:
        self.start_tracking(campaign.config)
        from biols.agent.report import write_report

        with self._store.writing():
            write_results(campaign.directory, campaign.posterior, campaign.rounds)
            responses = responses_of(campaign.posterior, campaign.data, campaign.space.limits)
            write_responses(campaign.directory, campaign.posterior, responses)
            write_report(campaign)

    def renew_report(self, campaign: Reportable) -> bool:
        """Write the report if a change has outdated it, and say whether it was. The change stands either way."""
        if not self.enabled or not self._store.has_outdated_report():
            return False
        try:
            self.write_report(campaign)
        except Exception as error:
            log.warning("The report is out of date, and `biols report` renews it. %s: %s", type(error).__name__, error)
            return False
        return True

    def start_tracking(self, config: Config) -> None:
        """Call before importing torch, so that MLflow loads meanwhile."""
        if self.enabled and config.tracking.enabled:
            start_tracking(self._store.directory)

    def track(self, record: Record, setup: Setup, *, wait: bool, hurried: bool) -> None:
        if self.enabled and setup.config.tracking.enabled:
            directory = self._store.directory
            run = Run(
                key=record.key,
                name=directory.name,
                parameters=flat_parameters(setup.config) | setup.resolved_parameters(),
                rounds=record.rounds,
                artifacts=[directory / name for name in OUTPUTS] if wait else [],
                finished=wait,
            )
            track(directory, [run], wait=wait, hurried=hurried)
