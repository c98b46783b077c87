"""Real Ray actors. Starting Ray takes seconds, so the tests of one pool share it."""

import ipaddress
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from biols.environments import EnvironmentSettings, Host, driver, host, make_environment
from biols.errors import InputError
from biols.memory import OutOfMemory

pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")

HANG = "import time; time.sleep(999)"
PLUGIN = """
import os, pathlib
import numpy as np
import unreliable_physics
from biols.design import Limits
from biols.environments import Environment

class Unreliable(Environment):
    names, limits = ("a", "b"), (Limits(0, 1),) * 2

    def __init__(self, folder):
        self.folder = pathlib.Path(folder)

    def query(self, values, seed):
        (self.folder / f"{os.getpid()}.pid").touch()
        fault = self.folder / "fault"
        if fault.exists():
            code = fault.read_text()
            fault.unlink()
            exec(code)
        return unreliable_physics.noise(values, seed)
"""
PHYSICS = "import numpy as np\ndef noise(values, seed): return np.random.default_rng(seed).normal(size=values.shape)"


def write_plugin(folder, **keys):
    (folder / "unreliable.py").write_text(PLUGIN)
    (folder / "unreliable_physics.py").write_text(PHYSICS)
    return EnvironmentSettings(kind=f"{folder}/unreliable.py:Unreliable", options={"folder": str(folder)}, **keys)


def actors_in(folder):
    return {int(file.stem) for file in folder.glob("*.pid")} - {os.getpid()}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class TestOnePool:
    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, tmp_path_factory):
        return tmp_path_factory.mktemp("plugin")

    @pytest.fixture(scope="class")
    @classmethod
    def pool(cls, folder):
        settings = write_plugin(folder, actors=2, timeout=3)
        environment = make_environment(settings, seed=0)
        for file in folder.glob("*.py"):
            file.unlink()  # as on a cluster without a shared disk
        (folder / "home").mkdir()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(folder / "home"))
            with host(environment, settings) as pool:
                yield pool

    def test_actors_share_a_large_experiment_without_changing_it(self, pool, folder, unset):
        assert np.array_equal(pool.query(unset(700, 2), 4), Host(pool.environment).query(unset(700, 2), 4))
        assert len(actors_in(folder)) == 2

    def test_ray_keeps_to_loopback_and_out_of_the_home_folder(self, pool, folder, unset):
        pool.query(unset(1, 2), 0)
        processes = [process for process in psutil.Process().children(recursive=True) if is_alive(process)]
        ends = [end for process in processes for c in process.net_connections() for end in (c.laddr, c.raddr) if end]
        assert any(process.name() == "raylet" for process in processes)
        assert ends and all(ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback for end in ends)
        assert not any(part.endswith("dashboard.py") for process in processes for part in process.cmdline())
        assert not list((folder / "home").iterdir())

    @pytest.mark.parametrize("fault", ["os._exit(1)", HANG])
    def test_a_dead_or_hung_actor_is_replaced(self, pool, folder, unset, fault):
        expected = pool.query(unset(5, 2), 4)
        (folder / "fault").write_text(f"(self.folder / 'victim').write_text(str(os.getpid())); {fault}")
        assert np.array_equal(pool.query(unset(5, 2), 4), expected)
        wait_for(lambda: not psutil.pid_exists(int((folder / "victim").read_text())))

    def test_an_actor_that_always_dies_is_given_up(self, pool, folder, unset):
        (folder / "fault").write_text("fault.write_text(code); os._exit(1)")
        with pytest.raises(InputError, match="died during a query, 3 times in a row"):
            pool.query(unset(5, 2), 4)

    @pytest.mark.parametrize(
        ("fault", "kind", "message"),
        [
            ("raise SystemExit(0)", InputError, r"Unreliable.query failed: A plug-in called sys.exit\(0\)"),
            ("values.repeat(2**50)", OutOfMemory, "ran out of memory. Lower design.samples"),
        ],
    )
    def test_an_exit_or_a_lack_of_memory_is_explained_as_it_is_in_process(
        self, pool, folder, unset, fault, kind, message
    ):
        for hosted in (pool, Host(pool.environment)):
            (folder / "fault").write_text(fault)
            with pytest.raises(kind, match=message):
                hosted.query(unset(5, 2), 4)


@pytest.mark.parametrize(
    ("usual", "longest", "expected"),
    [
        ("short", 43, "short"),
        ("\N{SNOWMAN}" * 10, 43, "spare"),
        ("long" * 9, 43, "spare"),
        ("long" * 9, math.inf, "long" * 9),
    ],
)
def test_rays_files_leave_the_temporary_folder_only_if_its_sockets_need_that(
    tmp_path, monkeypatch, usual, longest, expected
):
    monkeypatch.chdir(tmp_path)
    for name in (usual, "spare"):
        Path(name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", usual)
    monkeypatch.setattr(driver, "LONGEST_FOLDER", longest)
    monkeypatch.setattr(driver, "SHORT_ROOTS", ("absent", "spare"))
    assert driver._temporary_root() == expected


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_ending_the_caller_during_a_hung_query_leaves_nothing_behind(tmp_path, number):
    settings = write_plugin(tmp_path)
    (tmp_path / "fault").write_text(HANG)
    script = f"""
import signal, numpy as np
from biols.environments import *
signal.signal(signal.SIGINT, signal.default_int_handler)
settings = EnvironmentSettings.model_validate_json({settings.model_dump_json()!r})
with host(make_environment(settings, seed=0), settings) as pool:
    pool.query(np.zeros((1, 2)), 0)
"""
    caller = psutil.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: actors_in(tmp_path))
        started = caller.children(recursive=True)
        raylet = next(process for process in started if process.name() == "raylet")
        scratch = next(Path(part.partition("=")[2]) for part in raylet.cmdline() if part.startswith("--temp_dir="))
        assert scratch.exists()
    finally:
        caller.send_signal(number)
    caller.wait(60)
    wait_for(lambda: not any(map(is_alive, started)))
    assert not scratch.exists()


def test_a_cluster_that_is_not_there_is_named(world, unset):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with host(world(), EnvironmentSettings(address=address)) as pool, pytest.raises(InputError, match=address):
            pool.query(unset(1), 0)
