"""Bringing an MLflow store up to date. Only the tracking process imports this, with MLflow's telemetry already off."""

import hashlib
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import cache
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

from biols.agent.tracking import ARTIFACTS, DATABASE, database_uri

KEY_TAG = "biols.key"

mlflow.store.db.utils.MAX_RETRY_COUNT = 1  # it would retry a database that is down for minutes, and has no setting


def synchronise(directory: str, uri: str | None, experiment: str, runs: list[dict[str, Any]]) -> None:
    """Add to the store whatever it lacks of these runs. Repeating this, or being killed in it, does no harm."""
    folder = Path(directory)
    if not folder.is_dir():
        return
    store = uri or database_uri(folder / DATABASE)
    database = Path(make_url(store).database or DATABASE).absolute() if store.startswith("sqlite:///") else None
    with FileLock((database.parent if database else folder) / ".tracking.lock"):
        if database:
            _prepare(database)
        client = MlflowClient(store)
        artifacts = database.with_name(ARTIFACTS).as_uri() if database else None  # not under the working folder
        existing = client.get_experiment_by_name(experiment)
        id = existing.experiment_id if existing else client.create_experiment(experiment, artifacts)
        if not uri:
            _follow_folder(folder, id)
        found: dict[str, Run] = {}
        for wanted in runs:
            parent = found[wanted["parent"]].info.run_id if wanted["parent"] else None
            run = found[wanted["key"]] = _run(client, id, wanted["key"], wanted["name"], parent)
            _log(client, run, wanted)


@cache
def blank_database() -> sqlite3.Connection:
    """A new store, in memory: MLflow's migrations are slow, and can run here before the campaign has a folder."""
    name = "file:blank?mode=memory&cache=shared"
    connection = sqlite3.connect(name, uri=True)  # the database lasts as long as this does
    MlflowClient(f"sqlite:///{name}&uri=true").search_experiments()
    return connection


def _prepare(database: Path) -> None:
    """MLflow cannot finish a database whose creation was cut short, so it is made aside and then moved in."""
    if not database.exists():
        prefix = ".mlflow-draft-"
        for abandoned in database.parent.glob(f"{prefix}*"):
            abandoned.unlink()
        draft = database.with_name(f"{prefix}{time.time_ns()}")
        with closing(sqlite3.connect(draft)) as connection:
            blank_database().backup(connection)
        draft.replace(database)
    with closing(sqlite3.connect(database, timeout=2)) as connection:  # MLflow waits 20 s for a locked one, each call
        connection.execute("BEGIN IMMEDIATE")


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
