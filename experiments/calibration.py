"""Can the probabilities be believed? `python experiments/calibration.py [calibration flaws sachs]`."""

import argparse
import csv
from collections import Counter
from pathlib import Path

import numpy as np
from measuring import parts_parser, seeds, world

from biols.environments.sampling import random_experiments
from biols.files import read_data
from biols.inference import Posterior, fit
from biols.metrics import expected_shd, shd
from biols.scm import SCM
from biols.settings import PosteriorSettings

FLAWS = [
    {},
    {"offsets": 0.5},
    {"tail_degrees": 3},
    {"confounder": 1},
    {"clamp_strength": 0.7},
    {"off_target": 0.5},
    {"feedback": 0.5},
    {"drift": 1},
    {"nonlinearity": 1},
    {"saturation": 2},
]


def report_calibration(results: list[tuple[Posterior, SCM]]) -> None:
    pairs = ~np.eye(len(results[0][1].names), dtype=bool)
    stated = np.concatenate([posterior.edge_probabilities()[pairs] for posterior, _ in results]).clip(1e-6, 1 - 1e-6)
    real = np.concatenate([truth.adjacency[pairs] for _, truth in results])
    bins = (stated * 5).astype(int)
    for index in np.unique(bins):
        chosen = bins == index
        print(f"  stated {stated[chosen].mean():.2f}, observed {real[chosen].mean():.2f}, {chosen.sum()} pairs")

    def log_loss(probability: np.ndarray) -> float:
        return -np.log(np.where(real, probability, 1 - probability)).mean()

    covered = []
    for posterior, truth in results:
        _, low, high = posterior.weight_intervals()
        covered.extend(((low <= truth.weights) & (truth.weights <= high))[truth.adjacency & ~np.isnan(low)])
    share = log_loss(stated) / log_loss(real.mean())
    print(f"  log-loss {share:.2f} of the base rate's; intervals cover {np.mean(covered):.1%}")


def calibration(options: argparse.Namespace) -> None:
    """10 nodes, ER-1 and ER-2 in turn, weights from 0.05; 100 rows in 10 random target sets."""
    results = []
    for seed in seeds(options.worlds):
        environment = world(seed, nodes=10, degree=1 + seed % 2, weights=(0.05, 2))
        data = random_experiments(environment, sets=10, rows=10, deviation=2, seed=seed, observational=0)
        results.append((fit(data, seed=seed), environment.truth))
    print(f"{options.worlds} worlds:")
    report_calibration(results)


def flaws(options: argparse.Namespace) -> None:
    """8 nodes, 12 expected edges, 4,000 rows, half of them in 20 sets of up to 3 targets, deviation 4."""
    print("flaw | E-SHD | expected errors | false edges above 0.95 | worlds with a failed check | checks")
    for flaw in FLAWS:
        numbers, failed = [], Counter()
        for seed in seeds(options.seeds):
            environment = world(seed, nodes=8, degree=1.5, **flaw)
            data = random_experiments(environment, sets=20, rows=100, deviation=4, seed=seed, max_targets=3)
            posterior = fit(data, settings=PosteriorSettings(readout=options.readout), seed=seed)
            probabilities, truth = posterior.edge_probabilities(), environment.truth.adjacency
            names = [check.name for check in posterior.checks if not check.passed]
            failed.update(names)
            sure_and_wrong = (probabilities[~truth] > 0.95).sum()
            numbers.append(
                (expected_shd(probabilities, truth), posterior.expected_errors(), sure_and_wrong, bool(names))
            )
        (error, expected, _, _), (_, _, wrong, flagged) = np.mean(numbers, 0), np.sum(numbers, 0)
        print(
            f"{flaw} | {error:.2f} | {expected:.2f} | {wrong:.0f} | {flagged:.0f} | {dict(failed.most_common())}",
            flush=True,
        )


def sachs(options: argparse.Namespace) -> None:
    data = read_data(options.data / "sachs/sachs.csv")
    truth = np.zeros((len(data.names),) * 2, dtype=bool)
    for edge in csv.DictReader((options.data / "sachs/graph.csv").read_text().splitlines()):
        truth[data.names.index(edge["source"]), data.names.index(edge["target"])] = True
    found = [fit(data, seed=seed).edge_probabilities() > 0.5 for seed in range(options.seeds)]
    print(
        "Sachs, (SHD, edges right, edges found):",
        Counter((shd(a, truth), int((a & truth).sum()), int(a.sum())) for a in found),
    )


if __name__ == "__main__":
    parser = parts_parser(__doc__, [calibration, flaws], [sachs])
    parser.add_argument("--worlds", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--readout", default="auto")
    parser.add_argument("--data", type=Path, help="holds sachs/, for the part of that name")
    options = parser.parse_args()
    for part in options.parts:
        part(options)
