import dataclasses
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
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


@pytest.fixture
def no_waiting():
    """A context in which any call that would make the host wait for a GPU fails, on a CPU too."""
    import torch
    from torch.overrides import TorchFunctionMode
    from torch.utils._python_dispatch import TorchDispatchMode

    class NoReading(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            assert function.__name__ not in ("tolist", "numpy", "cpu", "tensor", "as_tensor", "new_tensor", "__array__")
            return function(*args, **kwargs or {})

    class NoWaiting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            waits = ("item", "scalar_dense", "nonzero", "masked_select", "errors")
            assert not any(name in function.__name__ for name in waits)
            is_indexing = function.__name__.split(".")[0] in ("index", "index_put", "index_put_")
            assert not (is_indexing and any(index is not None and index.dtype == torch.bool for index in args[1]))
            return function(*args, **kwargs or {})

    @contextmanager
    def watching(device="cpu"):
        with NoReading(), NoWaiting(), ExitStack() as undo:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("error")
                undo.callback(torch.cuda.set_sync_debug_mode, "default")
            yield

    return watching


@pytest.fixture
def altered():
    """A posterior with these fields changed, in whichever of its parts holds them."""

    def alter(posterior, **fields):
        for name in ("draws", "edges", "evidence", "diagnostics"):
            part = fields.get(name, getattr(posterior, name))
            fields[name] = dataclasses.replace(part, **{key: fields.pop(key) for key in vars(part) if key in fields})
        return dataclasses.replace(posterior, **fields)

    return alter
