import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

# Otherwise a stray call such as `ray.get_runtime_context()` starts Ray with its defaults, which contact outside hosts.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"


@pytest.fixture
def two_machines(tmp_path_factory, monkeypatch):
    """The cluster of `two_machines.py`. Its workers can import that file and what is installed, and nothing else."""
    pytest.importorskip("ray")
    from biols.environments.driver import SAFEGUARDS

    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
    home, tests = tmp_path_factory.mktemp("cluster"), Path(__file__).parent
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as scratch,  # Ray's socket paths must be short
        subprocess.Popen(
            [sys.executable, tests / "two_machines.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | SAFEGUARDS | {"HOME": str(home), "RAY_TMPDIR": scratch, "PYTHONPATH": str(tests)},
        ) as cluster,
    ):
        address = cluster.stdout.readline().strip()
        assert address, "The cluster did not start."
        yield SimpleNamespace(address=address, check_ins=lambda: sorted((home / "check-ins").read_text().splitlines()))
        assert cluster.poll() is None, "Leaving the cluster has ended it."
        cluster.communicate()
