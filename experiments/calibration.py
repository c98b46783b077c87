"""Can the probabilities be believed?"""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
from measuring import fresh_seeds, world
from records import Table
from runner import main
from tallies import EdgeTally

from biols.environments.sampling import random_experiments
from biols.files import read_data
from biols.inference import fit
from biols.metrics import shd


def calibration(scratch: Path, *, seeds: range = fresh_seeds(200)) -> list[Table]:
    """Calibration on few rows.

    Worlds of 10 variables behind a linear readout, ER-1 and ER-2 in turn, with 100 rows in 10 random target sets.
    Weights are as small as 0.05, so that many edges stay in doubt.
    """
    edges = EdgeTally()
    for seed in seeds:
        environment = world(seed, nodes=10, degree=1 + seed % 2, weights=(0.05, 2))
        data = random_experiments(environment, sets=10, rows=10, deviation=2, seed=seed, observational=0)
        edges.add(fit(data, seed=seed), environment)
    return [edges.bins(), edges.summary()]


def sachs(scratch: Path, *, data: Path, seeds: range = fresh_seeds(5)) -> list[Table]:
    """Sachs.

    Real flow cytometry of 11 proteins in 7,466 cells, observed directly, with known targets and unknown values. The
    edges above 0.5 are held against the paper's network of 17. The seeds are those of the fit.
    """
    rows = read_data(data / "sachs/sachs.csv")
    truth = np.zeros((len(rows.names),) * 2, dtype=bool)
    for edge in csv.DictReader((data / "sachs/graph.csv").read_text().splitlines()):
        truth[rows.names.index(edge["source"]), rows.names.index(edge["target"])] = True
    graphs = [fit(rows, seed=seed).edge_probabilities() > 0.5 for seed in seeds]
    outcomes = Counter((shd(graph, truth), int(graph.sum()), int((graph & truth).sum())) for graph in graphs)
    headings = ("SHD", "Edges found", "Of those in the network", "Seeds")
    return [Table([dict(zip(headings, (*outcome, count), strict=True)) for outcome, count in sorted(outcomes.items())])]


PARTS = (calibration, sachs)

if __name__ == "__main__":
    main(__file__, PARTS)
