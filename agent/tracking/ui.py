"""`biols ui`: MLflow's web interface for one folder, on loopback and without its telemetry."""

import errno
import os
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from biols.agent.campaign import Campaign
from biols.agent.compare.folder import MANIFEST
from biols.agent.store.folder import RECORD
from biols.agent.tracking.layout import DATABASE, EXPERIMENT, database_uri
from biols.agent.tracking.tracker import OFFLINE, stop_tracking, track
from biols.errors import InputError
from biols.processes import start_side_process

HOST = "127.0.0.1"
RUNS_PAGE = "#/experiments/{}/runs?workflowType=machine_learning"
"""MLflow's front page opens in a view for language models, which lists no runs."""


def serve_ui(directory: Path, port: int, on_ready: Callable[[str], None]) -> NoReturn:
    """Serve until interrupted. `on_ready` gets the address of the runs, once it answers."""
    _check_free(port)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    experiment = _filled_experiment(directory)
    stop_tracking()
    store = database_uri(directory.absolute() / DATABASE)
    options = [f"--backend-store-uri={store}", f"--host={HOST}", f"--port={port}", "--workers=1"]
    env = os.environ | OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile() as output:
        with start_side_process(
            "biols.agent.tracking.ui_process", "server", *options, env=env, stderr=output
        ) as server:
            if _comes_up(server, port):
                on_ready(f"http://{HOST}:{port}/{RUNS_PAGE.format(experiment)}")
            while server.poll() is None:  # on Windows, Ctrl-C does not interrupt `wait`
                time.sleep(0.5)
        output.seek(0)
        last_lines = output.read().decode(errors="replace").splitlines()[-3:]
    raise ChildProcessError(f"MLflow's server has stopped: {' | '.join(last_lines).rstrip('.')}")


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = "is in use, perhaps by another `biols ui`" if error.errno == errno.EADDRINUSE else "is not allowed"
        raise InputError(f"Port {port} {cause}. Choose another with --port.") from None


def _filled_experiment(directory: Path) -> int:
    """The id of the folder's experiment. A campaign whose run is lost logs it again."""
    if (directory / DATABASE).is_file():
        track(directory, [], wait=True)  # replaces an unusable database, and follows a folder that has moved
        if (experiment := _experiment_with_runs(directory)) is not None:
            return experiment
    lack = f"{directory} has {'no runs in its' if (directory / DATABASE).is_file() else 'no'} {DATABASE}."
    if (directory / MANIFEST).exists():
        raise InputError(f"{lack} Repeat its `biols compare`, with tracking enabled: no finished campaign runs again.")
    if not (directory / RECORD).exists():
        raise InputError(f"{lack} Give the folder of a campaign or a comparison.")
    campaign = Campaign.open(directory)
    if not campaign.config.tracking.enabled:
        raise InputError(f"{lack} To log the campaign: biols report {directory} --set tracking.enabled=true")
    if not campaign.rounds:
        raise InputError(f"{lack} The first results will be logged there.")
    campaign.report()
    if (experiment := _experiment_with_runs(directory)) is None:
        raise InputError(f"{lack} Repeat the command once MLflow can be updated.")
    return experiment


def _experiment_with_runs(directory: Path) -> int | None:
    query = (
        "SELECT max(experiment_id) FROM experiments JOIN runs USING (experiment_id) "
        "WHERE experiments.name = ? AND runs.lifecycle_stage = 'active'"
    )
    try:
        with closing(sqlite3.connect(f"{(directory.absolute() / DATABASE).as_uri()}?mode=ro", uri=True)) as connection:
            return connection.execute(query, [EXPERIMENT]).fetchone()[0]
    except sqlite3.Error:  # tracking has said what is wrong with it
        return None


def _comes_up(server: subprocess.Popen[bytes], port: int) -> bool:
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return True
        time.sleep(0.1)
    return False
