"""How well do the neural readouts do? `python experiments/neural_readouts.py [PART ...]`.

Settings are the defaults. Times are this process's CPU seconds, and memory is its peak so far.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from calibration import report_calibration
from measuring import parts_parser, peak_megabytes, seeds, thesis_data, world

from biols.agent import Campaign
from biols.agent.loop.scoring import Scorer
from biols.dataset import Dataset
from biols.environments import Environment
from biols.environments.sampling import random_experiments
from biols.files import read_data
from biols.inference import Posterior, fit
from biols.metrics import expected_shd, mcc, shd
from biols.settings import PosteriorSettings

SET_ROWS = 100
DEVIATION = {"mlp": 2, "chemistry": 1}


def case(kind: str, nodes: int, rows: int, degree: int, seed: int) -> tuple[Environment, Dataset]:
    environment = world(seed, kind=kind, nodes=nodes, degree=degree)
    return environment, thesis_data(environment, rows, DEVIATION[kind], sets=rows // 2 // SET_ROWS, seed=seed)[0]


def timed_fit(data: Dataset, seed: int) -> tuple[Posterior, float]:
    started = time.process_time()
    return fit(data, seed=seed), time.process_time() - started


def memory() -> str:
    return f"{peak_megabytes():.0f} MB"


def recover(kind: str, nodes: int, rows: int, degrees: tuple[int, ...], count: int) -> None:
    """One row of a table; the seeds take the degrees in turn."""
    numbers, readouts = [], Counter()
    for seed in seeds(count):
        environment, data = case(kind, nodes, rows, degrees[seed % len(degrees)], seed)
        posterior, seconds = timed_fit(data, seed)
        probabilities, truth = posterior.edge_probabilities(), environment.truth.adjacency
        errors = shd(probabilities > 0.5, truth), expected_shd(probabilities, truth), posterior.expected_errors()
        match = Scorer(environment, seed=0)(posterior)["mcc"]
        numbers.append((*errors, match, (probabilities[~truth] > 0.95).sum(), seconds))
        readouts[posterior.readout.kind] += 1
        failed = [check.name for check in posterior.checks if not check.passed]
        print(f"  seed {seed}: {np.round(numbers[-1], 3).tolist()} {failed}", flush=True)
    mean, (*_, lowest, _, _), (*_, false, _) = np.mean(numbers, 0), np.min(numbers, 0), np.sum(numbers, 0)
    print(
        f"{kind}, {nodes} nodes, {rows} rows: SHD {mean[0]:.1f}, E-SHD {mean[1]:.2f}, expected errors {mean[2]:.2f}, "
        f"MCC {mean[3]:.3f} (lowest {lowest:.3f}), {false:.0f} false edges above 0.95, {mean[5]:.0f} s, {memory()}, "
        f"{dict(readouts)}",
        flush=True,
    )


def table(options: argparse.Namespace) -> None:
    for setting in [("mlp", 5, 4000), ("chemistry", 5, 4000), ("chemistry", 10, 8000), ("mlp", 20, 12000)]:
        recover(*setting, (1, 2), options.seeds)


def large(options: argparse.Namespace) -> None:
    recover("mlp", 50, 40000, (1, 2), min(options.seeds, 3))


def scarce(options: argparse.Namespace) -> None:
    for setting in [("chemistry", 5, 1000), ("mlp", 20, 2000)]:
        recover(*setting, (1,), options.seeds)


def reference(options: argparse.Namespace) -> None:
    """The thesis author's own nonlinear data; MCC is on its rows."""
    for name in ("nonlinear_d5_er1_seed0", "nonlinear_d10_er1_seed4"):
        path = options.data / f"reference/{name}.npz"
        data, truth = read_data(path), np.load(path.with_suffix(".truth.npz"))
        numbers = []
        for seed in seeds(options.seeds):
            posterior = fit(data, seed=seed)
            probabilities, edges = posterior.edge_probabilities(), truth["weights"] != 0
            match = mcc(posterior.latents(data.x), truth["z"])
            numbers.append((shd(probabilities > 0.5, edges), expected_shd(probabilities, edges), match))
        print(f"{name}, (SHD, E-SHD, MCC): {np.round(numbers, 3).tolist()}, {memory()}", flush=True)


def run_campaigns(kind: str, rounds: int, count: int) -> None:
    """Closed loops on 5 nodes, ER-1 and ER-2 in turn, with 100 rows a round."""
    ends = []
    for seed in seeds(count):
        environment = {"kind": kind, "nodes": 5, "degree": 1 + seed % 2, "host": "local"}
        config = {"seed": seed, "rounds": rounds, "environment": environment, "design": {"samples": SET_ROWS}}
        with tempfile.TemporaryDirectory() as folder:
            campaign = Campaign.create(Path(folder) / "campaign", config, outputs=False)
            campaign.run()
            history = campaign.rounds
        last_above = max((row["samples"] for row in history if row["eshd"] > 1), default=0)
        ends.append((history[-1]["eshd"], history[-1]["mcc"], last_above + SET_ROWS))
        print(f"  seed {seed}: {np.round(ends[-1], 3).tolist()}", flush=True)
    error, match, rows = np.mean(ends, 0)
    print(f"{kind}: E-SHD {error:.2f} and MCC {match:.3f} at the end, at most 1 from {rows:.0f} rows on, {memory()}")


def chemistry_loop(options: argparse.Namespace) -> None:
    run_campaigns("chemistry", 20, options.seeds)


def mlp_loop(options: argparse.Namespace) -> None:
    run_campaigns("mlp", 10, options.seeds)


def calibrate(readout: str, count: int, kind: str, **settings: int) -> None:
    """10 nodes, ER-1 and ER-2 in turn, weights from 0.05; 1,000 rows in 20 random target sets."""
    results = []
    for seed in seeds(count):
        environment = world(seed, kind=kind, nodes=10, degree=1 + seed % 2, weights=(0.05, 2), **settings)
        data = random_experiments(environment, sets=20, rows=50, deviation=DEVIATION[kind], seed=seed, observational=0)
        results.append((fit(data, settings=PosteriorSettings(readout=readout), seed=seed), environment.truth))
        if len(results) % 5 == 0 or len(results) == count:
            print(f"{len(results)} worlds, {memory()}:", flush=True)
            report_calibration(results)


def mlp_calibration(options: argparse.Namespace) -> None:
    calibrate("auto", options.worlds, "mlp")


def conv_calibration(options: argparse.Namespace) -> None:
    """`auto` would read the worlds that do not saturate linearly."""
    calibrate("conv", options.worlds, "chemistry", readout_size=24)


if __name__ == "__main__":
    others = [large, reference, chemistry_loop, mlp_loop, mlp_calibration, conv_calibration]
    parser = parts_parser(__doc__, [table, scarce], others)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--worlds", type=int, default=100)
    parser.add_argument("--data", type=Path, help="holds reference/, for the part of that name")
    options = parser.parse_args()
    for part in options.parts:
        part(options)
