"""Bringing an MLflow store up to date. Only the tracking process imports this, with MLflow's telemetry already off."""

import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import mlflow.store.db.utils
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH
from sqlalchemy import make_url

from biols.agent.tracking.database import prepare, set_aside_if_unusable
from biols.agent.tracking.layout import ARTIFACTS, DATABASE, database_uri

KEY_TAG = "biols.key"

mlflow.store.db.utils.MAX_RETRY_COUNT = 1  # it would retry a database that is down for minutes, and has no setting


def synchronise(
    directory: str, uri: str | None, experiment: str, runs: list[dict[str, Any]], note: Callable[[str], None]
) -> None:
    """Add to the store whatever it lacks of these runs. Repeating this, or being killed in it, does no harm.

    Only the folder's own store is repaired, with a `note` to the user: one at `uri` may hold other people's work.
    """
    folder = Path(directory)
    if not folder.is_dir():
        return
    store = uri or database_uri(folder / DATABASE)
    database = Path(make_url(store).database or DATABASE).absolute() if store.startswith("sqlite:///") else None
    with FileLock((database.parent if database else folder) / ".tracking.lock"):
        if not uri and (news := set_aside_if_unusable(folder / DATABASE)):
            note(news)
        if database:
            prepare(database)
        client = MlflowClient(store)
        artifacts = database.with_name(ARTIFACTS).as_uri() if database else None  # not under the working folder
        existing = client.get_experiment_by_name(experiment)
        id = existing.experiment_id if existing else client.create_experiment(experiment, artifacts)
        if not uri:
            if existing and existing.lifecycle_stage == "deleted":  # it would refuse new runs, and block its name
                client.restore_experiment(id)
            _follow_folder(folder, id)
        found: dict[str, Run] = {}
        for wanted in runs:
            parent = found[wanted["parent"]].info.run_id if wanted["parent"] else None
            run = found[wanted["key"]] = _run(client, id, wanted["key"], wanted["name"], parent)
            _log(client, run, wanted)


def _follow_folder(folder: Path, experiment: str) -> None:
    """MLflow keeps absolute artifact paths, and has no call to change them when the folder has moved."""
    place = {"root": (folder / ARTIFACTS).as_uri(), "experiment": experiment}
    with closing(sqlite3.connect(folder / DATABASE)) as connection, connection:
        moved = connection.execute(
            "UPDATE experiments SET artifact_location = :root "
            "WHERE experiment_id = :experiment AND artifact_location != :root",
            place,
        )
        if moved.rowcount:
            connection.execute(
                "UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts' "
                "WHERE experiment_id = :experiment",
                place,
            )


def _run(client: MlflowClient, experiment: str, key: str, name: str, parent: str | None) -> Run:
    tag = hashlib.sha256(key.encode()).hexdigest()[:32]  # a key may hold a user's text, which must stay out of a query
    if runs := client.search_runs([experiment], f"tags.`{KEY_TAG}` = '{tag}'", ViewType.ACTIVE_ONLY):
        return runs[0]
    tags = {KEY_TAG: tag} | ({MLFLOW_PARENT_RUN_ID: parent} if parent else {})
    return client.create_run(experiment, tags=tags, run_name=name)


def _log(client: MlflowClient, run: Run, wanted: dict[str, Any]) -> None:
    """A metric logged again with the same timestamp is stored once, so each round gets a fixed one."""
    id, logged = run.info.run_id, run.data.metrics.get("round", 0)
    rounds = [row for row in wanted["rounds"] if row["round"] > logged]

    def metrics(names: Callable[[str], bool]) -> list[Metric]:
        return [
            Metric(name, value, run.info.start_time + row["round"], row["round"])
            for row in rounds
            for name, value in row.items()
            if value is not None and names(name)
        ]

    # A parameter cannot change once it is logged, so its later values go into a tag of the same name.
    parameters = {key: value[:MAX_PARAM_VAL_LENGTH] for key, value in wanted["parameters"].items()}
    current = run.data.params | run.data.tags
    new = [Param(key, value) for key, value in parameters.items() if key not in current]
    changed = [RunTag(key, value) for key, value in parameters.items() if current.get(key, value) != value]
    if rounds or new or changed:
        client.log_batch(id, metrics(lambda name: name != "round"), new, changed)
        client.log_batch(id, metrics(lambda name: name == "round"))  # last, since it marks the rounds as logged
    for path in filter(Path.is_file, map(Path, wanted["artifacts"])):
        # The client's own call remembers where a run's artifacts were before the folder moved.
        get_artifact_repository(run.info.artifact_uri, tracking_uri=client.tracking_uri).log_artifact(str(path))
    if wanted["finished"] and (rounds or run.info.status != "FINISHED"):
        client.set_terminated(id)
    elif not wanted["finished"] and run.info.status != "RUNNING":
        client.update_run(id, status="RUNNING")
