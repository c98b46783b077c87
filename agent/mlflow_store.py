"""Bringing an MLflow store up to date. Only the tracking process imports this, with MLflow's telemetry already off."""

import hashlib
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH
from sqlalchemy import make_url

from biols.agent.tracking import ARTIFACTS, DATABASE, database_uri

EXPERIMENT = "biols"
KEY_TAG = "biols.key"


def synchronise(directory: str, uri: str | None, runs: list[dict[str, Any]]) -> None:
    """Add to the store whatever it lacks of these runs. Repeating this, or being killed in it, does no harm."""
    folder = Path(directory)
    if not folder.is_dir():
        return
    with FileLock(folder / ".tracking.lock"):
        client = MlflowClient(uri) if uri else _local_client(folder)
        experiment = _experiment(client, uri or database_uri(folder / DATABASE))
        if not uri:
            _follow_folder(folder)
        found: dict[str, Run] = {}
        for wanted in runs:
            parent = found[wanted["parent"]].info.run_id if wanted["parent"] else None
            run = found[wanted["key"]] = _run(client, experiment, wanted["key"], wanted["name"], parent)
            _log(client, run, wanted)


def _local_client(folder: Path) -> MlflowClient:
    """MLflow cannot finish a database whose creation was cut short, so it is made aside and then moved in."""
    database = folder / DATABASE
    if not database.exists():
        for abandoned in folder.glob(f".{DATABASE}.*"):
            abandoned.unlink()
        draft = folder / f".{DATABASE}.{time.time_ns()}"
        MlflowClient(database_uri(draft)).search_experiments()
        draft.replace(database)
    with closing(sqlite3.connect(database, timeout=2)) as connection:  # on a broken file MLflow retries for minutes
        connection.execute("BEGIN IMMEDIATE")
    return MlflowClient(database_uri(database))


def _experiment(client: MlflowClient, uri: str) -> str:
    if experiment := client.get_experiment_by_name(EXPERIMENT):
        return experiment.experiment_id
    if not uri.startswith("sqlite:///"):
        return client.create_experiment(EXPERIMENT)
    beside = Path(make_url(uri).database or DATABASE).absolute().with_name(ARTIFACTS)  # not under the working folder
    return client.create_experiment(EXPERIMENT, beside.as_uri())


def _follow_folder(folder: Path) -> None:
    """MLflow keeps absolute artifact paths, and has no call to change them when the folder has moved."""
    root = (folder / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(folder / DATABASE)) as connection, connection:
        query = "SELECT experiment_id, artifact_location FROM experiments WHERE name = ?"
        experiment, location = connection.execute(query, [EXPERIMENT]).fetchone()
        if location != root:
            connection.execute("UPDATE experiments SET artifact_location = ? WHERE name = ?", [root, EXPERIMENT])
            query = "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?"
            connection.execute(query, [root, experiment])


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
