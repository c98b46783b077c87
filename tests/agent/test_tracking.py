import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from biols.agent import Campaign
from biols.agent.tracking.tracker import Run, track


def query(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


def logged(database, metric):
    return query(database, f"SELECT step, value FROM metrics WHERE key = '{metric}' ORDER BY step")


def artifacts(database):
    [(uri,)] = query(database, "SELECT artifact_uri FROM runs")
    return Path(unquote(urlparse(uri).path))


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Creating a store takes seconds, so the tests copy this one."""
    folder = tmp_path_factory.mktemp("odd ?%20#name")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        track(folder, [], wait=True)
    return folder / "mlflow.db"


@pytest.fixture
def tracked_lab(lab, empty_store):
    shutil.copy(empty_store, lab.directory)
    lab.configure({"tracking.enabled": True, "design.variable.a.cost": 1})
    return lab


def test_each_round_is_logged_once_even_after_the_folder_moves(tmp_path, loop_config, empty_store):
    config = loop_config | {"rounds": 2, "tracking": {}}
    campaign = Campaign.create(tmp_path / "first", config)
    shutil.copy(empty_store, campaign.directory)
    campaign.run()
    campaign = Campaign.create(campaign.directory.rename(tmp_path / "second home"), config | {"rounds": 3})
    campaign.run()

    database = campaign.directory / "mlflow.db"
    for metric in campaign.rounds[0]:
        assert logged(database, metric) == [(row["round"], row[metric]) for row in campaign.rounds]
    assert query(database, "SELECT status FROM runs") == [("FINISHED",)]
    assert {("rounds", "2"), ("design.samples", "13")} <= set(query(database, "SELECT key, value FROM params"))
    assert query(database, "SELECT value FROM tags WHERE key = 'rounds'") == [("3",)]
    assert artifacts(database).is_relative_to(campaign.directory)
    for name in ("edges.csv", "rounds.csv", "variables.csv", "graph.png", "report.html"):
        assert (artifacts(database) / name).read_bytes() == (campaign.directory / name).read_bytes()
    assert not (tmp_path / "first").exists()


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "hanging"])
def test_a_server_that_is_down_stops_nothing_and_tracking_catches_up(
    tmp_path, tracked_lab, empty_store, measure, monkeypatch, caplog, listening
):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        tracked_lab.tell(tracked_lab.ask().id, measure(tracked_lab.ask().values))
    assert "MLflow was not updated" in caplog.text
    assert "no answer" not in caplog.text

    named = shutil.copy(empty_store, tmp_path / "named.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{named}")
    tracked_lab.tell(tracked_lab.ask().id, measure(tracked_lab.ask().values))
    assert logged(named, "samples") == [(1, 12), (2, 24)]


def execute(sql):
    def change(database):
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript(sql)

    return change


def overwrite_the_end(database):
    database.write_bytes(database.read_bytes()[:-20_000] + b"\xff" * 20_000)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda database: database.write_text("not a database" * 99), "damaged"),
        (lambda database: database.write_bytes(b""), "damaged"),
        (lambda database: database.write_bytes(database.read_bytes()[:50_000]), "damaged"),
        (overwrite_the_end, "damaged"),
        (execute("DROP TABLE metrics"), "damaged"),
        (execute("UPDATE alembic_version SET version_num = 'yet_to_come'"), "from another version of MLflow"),
    ],
    ids=["text", "empty", "cut short", "overwritten", "without a table", "newer"],
)
def test_an_unusable_store_is_kept_aside_and_rebuilt(tracked_lab, measure, caplog, spoil, fault):
    database, earlier = tracked_lab.directory / "mlflow.db", tracked_lab.directory / "mlflow.db.old1"
    tracked_lab.tell(tracked_lab.ask().id, measure(tracked_lab.ask().values))
    earlier.write_text("kept before")
    spoil(database)
    spoiled = database.read_bytes()
    tracked_lab.tell(tracked_lab.ask().id, measure(tracked_lab.ask().values))
    assert f"was {fault}, so a new one is made. The old file is kept as mlflow.db.old2." in caplog.text
    assert (earlier.read_text(), earlier.with_suffix(".old2").read_bytes()) == ("kept before", spoiled)
    assert logged(database, "samples") == [(1, 12), (2, 24)]


def test_a_deleted_store_or_experiment_comes_back(tracked_lab, measure):
    database, experiment = tracked_lab.directory / "mlflow.db", tracked_lab.ask()
    tracked_lab.tell(experiment.id, measure(experiment.values))
    database.unlink()
    tracked_lab.tell(experiment.id, measure(experiment.values))
    execute("UPDATE experiments SET lifecycle_stage = 'deleted' WHERE name = 'biols'")(database)
    tracked_lab.tell(tracked_lab.ask().id, measure(tracked_lab.ask().values))
    assert logged(database, "samples") == [(1, 12), (2, 24)]
    assert query(database, "SELECT lifecycle_stage FROM experiments WHERE name = 'biols'") == [("active",)]


def test_a_locked_store_is_left_in_place(tmp_path, empty_store, caplog):
    with closing(sqlite3.connect(shutil.copy(empty_store, tmp_path))) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        track(tmp_path, [], wait=True)
    assert "database is locked" in caplog.text
    assert [path.name for path in tmp_path.glob("mlflow*")] == ["mlflow.db"]


def test_a_broken_store_that_the_user_named_is_only_reported(tmp_path, monkeypatch, caplog):
    named = tmp_path / "named.db"
    named.write_text("not a database" * 99)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{named}")
    track(tmp_path, [], wait=True)
    assert "not a database" in caplog.text
    assert named.read_text() == "not a database" * 99


def test_children_hang_under_their_parent_and_keys_stay_text(tmp_path, empty_store):
    database = shutil.copy(empty_store, tmp_path)
    runs = [Run("all", "all"), Run("it's ' OR '", "arm", rounds=[{"round": 1, "eshd": 2.0}], parent="all")]
    for _ in range(2):
        track(tmp_path, runs, wait=True)
    ids = dict(query(database, "SELECT name, run_uuid FROM runs"))
    parents = query(database, "SELECT run_uuid, value FROM tags WHERE key = 'mlflow.parentRunId'")
    assert parents == [(ids["arm"], ids["all"])]
    assert logged(database, "eshd") == [(1, 2.0)]


def test_commands_leave_a_whole_store_and_bad_input_none(tmp_path, biols, lab, lab_file, fill_sheet, save_table):
    first, second = (save_table(fill_sheet(lab.sheet(asked.id)), f"{asked.id}.csv") for asked in lab.ask_many(2))
    out = tmp_path / "fitted"
    fit = ["fit", first, "--out", out, "--config", lab_file, "--set", "tracking.enabled=true"]
    biols(*fit, "--set", "posterior.readout=identity", status=2)
    assert not out.exists()

    biols(*fit)
    biols("tell", out, second)
    assert logged(out / "mlflow.db", "samples") == [(1, 12), (2, 24)]
    assert query(out / "mlflow.db", "SELECT status FROM runs") == [("FINISHED",)]
    assert (artifacts(out / "mlflow.db") / "report.html").read_bytes() == (out / "report.html").read_bytes()
