"""Making, upgrading and replacing MLflow's SQLite file. Only the tracking process imports this, holding its lock."""

import itertools
import sqlite3
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient
from mlflow.store.db.utils import _get_latest_schema_revision, _upgrade_db

from biols.agent.tracking.layout import database_uri

DRAFT = ".mlflow-draft-"
TABLES = {"alembic_version", "experiments", "runs", "metrics", "latest_metrics", "params", "tags"}
JOURNALS = ("-journal", "-wal", "-shm")
LOCK_SECONDS = 2
"""MLflow itself waits 20 seconds for a locked database, in each call."""

installed_schema = cache(_get_latest_schema_revision)


@cache
def blank_database() -> sqlite3.Connection:
    """A new store, in memory: MLflow's migrations are slow, and can run here before the campaign has a folder."""
    name = "file:blank?mode=memory&cache=shared"
    connection = sqlite3.connect(name, uri=True)  # the database lasts as long as this does
    MlflowClient(f"sqlite:///{name}&uri=true").search_experiments()
    return connection


def prepare(database: Path) -> None:
    """Make the database if it is missing, and fail quickly if it is locked."""
    if not database.exists():
        _draft(database, blank_database()).replace(database)
    with closing(_connect(database)) as connection:
        connection.execute("BEGIN IMMEDIATE")


def set_aside_if_unusable(database: Path) -> str:
    """Rename a database that the installed MLflow cannot use or upgrade. Returns a note that says so, or nothing."""
    if not database.exists():
        return ""
    schema = _schema(database)
    if schema == installed_schema() or (schema and _upgrade(database)):
        return ""
    names = (database.with_name(f"{database.name}.old{number}") for number in itertools.count(1))
    kept = database.rename(next(name for name in names if not name.exists()))
    for suffix in JOURNALS:  # SQLite would play these into the next database of that name
        with suppress(FileNotFoundError):
            Path(f"{database}{suffix}").rename(f"{kept}{suffix}")
    fault = "from another version of MLflow" if schema else "damaged"
    return f"{database} was {fault}, so a new one is made. The old file is kept as {kept.name}."


def _schema(database: Path) -> str | None:
    """None if the file is damaged."""
    try:
        with closing(_connect(database)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if not tables >= TABLES or connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return None
            return connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]
    except sqlite3.OperationalError:  # locked or unreadable, and perhaps sound
        raise
    except (sqlite3.DatabaseError, UnicodeDecodeError):
        return None


def _upgrade(database: Path) -> bool:
    """As `mlflow db upgrade`, which keeps what users have added in the interface. It fails on a newer schema."""
    with closing(_connect(database)) as connection:
        draft = _draft(database, connection)
    try:
        _upgrade_db(sqlalchemy.create_engine(database_uri(draft), poolclass=sqlalchemy.NullPool))
    except Exception:
        draft.unlink()
        return False
    draft.replace(database)
    return True


def _draft(database: Path, source: sqlite3.Connection) -> Path:
    """A copy of `source` beside the database. MLflow cannot finish a creation or an upgrade that was cut short."""
    for abandoned in database.parent.glob(f"{DRAFT}*"):
        abandoned.unlink()
    draft = database.with_name(f"{DRAFT}{time.time_ns()}")
    with closing(sqlite3.connect(draft)) as connection:
        source.backup(connection)
    return draft


def _connect(database: Path) -> sqlite3.Connection:
    return sqlite3.connect(database, timeout=LOCK_SECONDS)
