"""Time and peak memory of the command line, and worlds to measure on."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from biols.dataset import Dataset
from biols.environments import Environment, EnvironmentSettings, make_environment

FIRST_SEED = 1000
"""Methods are developed on lower seeds."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def biols(*arguments: object) -> Cost:
    """Run the command line. The memory is the peak of its largest process."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-m", "biols.agent", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            raise RuntimeError(output.read().decode())
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)


def world(seed: int, **settings: Any) -> Environment:
    return make_environment(EnvironmentSettings(**{"kind": "linear", **settings}), seed=seed, base_dir=Path())


def save(data: Dataset, path: Path) -> Path:
    np.savez(path, x=data.x, values=data.values, experiment=data.experiment)
    return path
