"""A comparison in MLflow: a parent run, with a child for each finished campaign."""

from collections.abc import Sequence
from dataclasses import replace

from biols.agent.compare.folder import OUTPUTS, Folder
from biols.agent.compare.jobs import Job
from biols.agent.config.keys import Config
from biols.agent.store.record import Round
from biols.agent.tracking.tracker import Run, flat_parameters, start_tracking, track

BATCH = 20
"""Children in one request. MLflow looks each one up, so requests that held them all would slow a long comparison."""

Finished = tuple[str, Job, list[Round]]
"""An arm's label, its job for one seed, and the rounds that came of it."""


class Tracking:
    def __init__(self, folder: Folder, config: Config) -> None:
        self._directory, self._enabled = folder.directory, config.tracking.enabled
        self._parent = Run(folder.key, folder.directory.name, flat_parameters(config), finished=False)
        if self._enabled:
            start_tracking(self._directory)

    def show(self, campaigns: Sequence[Finished]) -> None:
        """Log the latest campaigns, unless MLflow is busy."""
        if self._enabled:
            track(self._directory, [self._parent, *map(self._child, campaigns[-BATCH:])], wait=False)

    def finish(self, campaigns: Sequence[Finished]) -> None:
        """Log whatever is missing, and the result files."""
        if not self._enabled:
            return
        for first in range(0, len(campaigns), BATCH):
            children = map(self._child, campaigns[first : first + BATCH])
            track(self._directory, [self._parent, *children], wait=True, hurried=first > 0)
        artifacts = [self._directory / name for name in OUTPUTS]
        track(self._directory, [replace(self._parent, artifacts=artifacts, finished=True)], wait=True, hurried=True)

    def _child(self, campaign: Finished) -> Run:
        label, job, rounds = campaign
        key, parameters = f"{self._parent.key}-{job.digest()}-{label}", flat_parameters(job.config) | {"arm": label}
        return Run(key, f"{label}, seed {job.config.seed}", parameters, rounds, parent=self._parent.key)
