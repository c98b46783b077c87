"""What the benchmarks share: seeds, times, peak memory, and worlds to measure on."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from biols.agent import Campaign
from biols.dataset import Dataset
from biols.environments import Environment, EnvironmentSettings, make_environment
from biols.environments.sampling import random_experiments_with_latents

Result = TypeVar("Result")
FIRST_SEED = 1000
"""Methods are developed on lower seeds."""


def fresh_seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
"""A process counts its parent's memory in its own peak, so a small parent stands between."""


def biols(*arguments: object) -> Cost:
    """Run the command line. The memory is the peak of its largest process."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "biols.agent", *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return Cost(*map(float, ended.stdout.split()))


def peak_megabytes() -> float:
    """The most memory that this process has held so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def world(seed: int, **settings: Any) -> Environment:
    return make_environment(EnvironmentSettings(**{"kind": "linear", **settings}), seed=seed, base_dir=Path())


def save(data: Dataset, path: Path) -> Path:
    np.savez(path, x=data.x, values=data.values, experiment=data.experiment)
    return path


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def thesis_data(
    environment: Environment, rows: int, deviation: float = 2, *, sets: int | None = None, seed: int = FIRST_SEED
) -> tuple[Dataset, np.ndarray]:
    """The rows and their latents: half observational, and half in random target sets, by default 20 to 60."""
    sets = sets or min(max(rows // 200, 20), 60)
    return random_experiments_with_latents(
        environment, sets=sets, rows=rows // 2 // sets, deviation=deviation, seed=seed
    )


def warm_up() -> None:
    """Make the imports that a fit makes late, which only whole commands should be timed with."""
    from biols.inference import fit  # torch would count in the memory of parts that only read files

    fit(thesis_data(world(0, kind="mlp", nodes=3), 400)[0])


def lab(
    scratch: Path, environment: Environment, data: Dataset, device: str = "auto", readout: str = "auto"
) -> Campaign:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    limits = environment.limits[0]
    config = {"device": device, "design": {"range": [limits.low, limits.high]}, "tracking": {"enabled": False}}
    config["posterior"] = {"readout": readout}
    return Campaign.fit(folder / "campaign", [save(data, folder / "data.npz")], config, report=False)


def round_seconds(campaign: Campaign, environment: Environment, rounds: int = 5) -> float:
    """The median time of `tell` and the next `ask`, storage included."""
    times, experiment = [], campaign.ask()
    for seed in range(rounds):
        x = environment.query(experiment.values, seed)
        started = time.perf_counter()
        campaign.tell(experiment.id, x)
        experiment = campaign.ask()
        times.append(time.perf_counter() - started)
    return float(np.median(times))
