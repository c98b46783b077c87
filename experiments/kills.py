"""Crashes."""

import contextlib
import csv
import json
import multiprocessing
import os
import shutil
import sqlite3
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from records import Row, Table
from runner import main

from biols.agent import Campaign
from biols.agent.cli import main as biols
from biols.environments import EnvironmentSettings, make_environment

KILLS_IN_A_ROW = 5
LATE_SHARE = 0.2
"""The report and MLflow take most of a small command's time, so only this share of kills is spread over all of it."""
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["biols.acquisition", "biols.agent.report", "biols.inference"])


def command_line(arguments: list[str]) -> None:
    sys.argv = ["biols", *arguments]
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    biols()


def execute(arguments: list[str], kill_after: float | None = None) -> bool:
    """Run a command. Returns whether it was killed; nothing that it started may outlive it."""
    process = processes.Process(target=command_line, args=(arguments,))
    process.start()
    process.join(kill_after)
    descendants = []
    with contextlib.suppress(psutil.NoSuchProcess):
        descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.join()
    deadline = time.monotonic() + 30
    while alive := list(filter(is_alive, descendants)):
        assert time.monotonic() < deadline, f"{arguments} left {alive} behind"
        time.sleep(0.05)
    assert process.exitcode in (0, -9), f"{arguments} ended with status {process.exitcode}"
    return process.exitcode == -9


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def outcome(folder: Path) -> dict[str, object]:
    """Everything that must not depend on a kill: all but the times."""
    stored = [path for path in folder.glob("store/*/*") if not path.name.startswith(".")]
    found: dict[str, object] = {path.name: path.read_bytes() for path in (*stored, *folder.glob("[ev]*.csv"))}
    with (folder / "rounds.csv").open() as file:
        found["rounds.csv"] = [row | {"seconds": ""} for row in csv.DictReader(file)]
    if (folder / "mlflow.db").exists():
        with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as database:
            found["MLflow's runs"] = database.execute("SELECT status FROM runs").fetchall()
            query = "SELECT key, step, value * (key != 'seconds') FROM metrics ORDER BY key, step"
            found["MLflow's metrics"] = database.execute(query).fetchall()
    return found


def stage(folder: Path) -> str:
    """How far a killed command had come."""
    if not (folder / "campaign.json").exists():
        return "before the first record"
    record = json.loads((folder / "campaign.json").read_text())
    doing = "update owed" if record["owed"] else "experiment pending" if Campaign.open(folder).pending else "up to date"
    return f"after round {len(record['rounds'])}, {doing}"


def prepare(work: Path, *, tracking: bool, host: str) -> dict[str, list[str]]:
    """The two commands, and under `work`/tell a lab campaign that waits for its second results."""
    shared = f"[tracking]\nenabled = {str(tracking).lower()}\n"
    (work / "loop.toml").write_text(
        f'rounds = 6\n[environment]\nnodes = 4\nreadout_size = 8\nhost = "{host}"\n{shared}'
    )
    world = make_environment(EnvironmentSettings(nodes=4, readout_size=8), seed=0)
    design = {"variables": world.names, "range": [-8, 8]}
    lab = Campaign.create(work / "tell", {"design": design, "tracking": {"enabled": tracking}})
    first, second = lab.ask_many(2)
    lab.tell(first.id, world.query(first.values, 1))
    labels = [second.id] * len(second.values)
    np.savez(work / "results.npz", x=world.query(second.values, 2), values=second.values, experiment=labels)
    folder = str(work / "campaign")
    return {
        "run": ["run", str(work / "loop.toml"), "--out", folder],
        "tell": ["tell", folder, str(work / "results.npz")],
    }


def kill_repeatedly(work: Path, name: str, arguments: list[str], kills: int, rng: np.random.Generator) -> Counter[str]:
    folder = work / "campaign"

    def reset() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if (work / name).exists():
            shutil.copytree(work / name, folder)

    reset()
    execute(["--version"])  # starts the fork server, which is not part of a command's duration
    started = time.time()
    execute(arguments)
    recording, whole = (folder / "campaign.json").stat().st_mtime - started, time.time() - started
    expected, last_stage, stages = outcome(folder), stage(folder), Counter[str]()
    while stages.total() < kills:
        reset()
        for _ in range(min(KILLS_IN_A_ROW, kills - stages.total())):
            window = whole if rng.uniform() < LATE_SHARE else recording
            if not execute(arguments, kill_after=rng.uniform(0, window)):
                break
            stages[reached := stage(folder)] += 1
            if reached == last_stage:
                break
        execute(arguments)
        found = outcome(folder)
        differing = [key for key in expected.keys() | found.keys() if expected.get(key) != found.get(key)]
        assert not differing, f"after killing {name}, these differ from an unbroken run: {differing}"
    return stages


def killed_commands(
    scratch: Path, *, kills: int = 40, host: str = "local", tracking: bool = True, seed: int = 0
) -> list[Table]:
    """Killed commands.

    `biols run` and `biols tell` get SIGKILL at random moments, up to five times in a row, and are then repeated. Every
    stored file and result must be that of an unbroken command, and with tracking MLflow's runs and metrics too. No
    process may stay behind. The benchmark fails at the first exception to either. Commands start from a process that
    has already imported torch, so that the kills land in the work and not in start-up.
    """
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    rng, commands = np.random.default_rng(seed), prepare(scratch, tracking=tracking, host=host)
    rows: list[Row] = []
    for name, count in (("run", kills - kills // 2), ("tell", kills // 2)):
        stages = kill_repeatedly(scratch, name, commands[name], count, rng)
        print(f"{name}: {stages.total()} kills changed no result and left no process", flush=True)
        rows += [{"Command": f"`{name}`", "Killed": moment, "Times": stages[moment]} for moment in sorted(stages)]
    return [Table(rows, f"None of these {kills} kills changed a result or left a process behind:")]


PARTS = (killed_commands,)

if __name__ == "__main__":
    main(__file__, PARTS)
