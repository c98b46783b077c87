"""Neural readouts.

`mlp` and `chemistry` are the [simulators](environments.md#built-in-simulators) of those names. Set values have a
deviation of 2, or 1 for `chemistry`.
"""

import time
from collections import Counter
from pathlib import Path

import numpy as np
from measuring import fresh_seeds, peak_megabytes, thesis_data, world
from records import Row, Table
from runner import main
from tallies import EdgeTally

from biols.agent.loop.scoring import Scorer
from biols.environments.sampling import random_experiments
from biols.files import read_data
from biols.inference import fit
from biols.metrics import expected_shd, mcc, shd
from biols.settings import PosteriorSettings

SET_ROWS = 100
DEVIATION = {"mlp": 2, "chemistry": 1}


def graphs(scratch: Path, *, seeds: range = fresh_seeds(4)) -> list[Table]:
    """Graphs behind curved vectors and pictures.

    Half of the rows set nothing, and the rest are random target sets of 100 rows. Figures are means over the worlds.
    MCC is on fresh observational rows, where a variable that is not identified scores 0. Times are CPU seconds, and
    memory is the peak of the process so far. `auto` reads pictures that do not saturate linearly.
    """
    ample = [("mlp", 5, 4000), ("chemistry", 5, 4000), ("chemistry", 10, 8000), ("mlp", 20, 12_000)]
    scarce = [("chemistry", 5, 1000), ("mlp", 20, 2000)]
    return [
        Table([_recover(*setting, (1, 2), seeds) for setting in ample], "ER-1 and ER-2 in turn:"),
        Table([_recover(*setting, (1,), seeds) for setting in scarce], "Few rows, ER-1:"),
    ]


def _recover(kind: str, nodes: int, rows: int, degrees: tuple[int, ...], seeds: range) -> Row:
    numbers, readouts = [], Counter[str]()
    for seed in seeds:
        environment = world(seed, kind=kind, nodes=nodes, degree=degrees[seed % len(degrees)])
        data, _ = thesis_data(environment, rows, DEVIATION[kind], sets=rows // 2 // SET_ROWS, seed=seed)
        started = time.process_time()
        posterior = fit(data, seed=seed)
        seconds, scores = time.process_time() - started, Scorer(environment, seed=0)(posterior)
        probabilities, truth = posterior.edge_probabilities(), environment.truth.adjacency
        errors = shd(probabilities > 0.5, truth), scores["eshd"], posterior.expected_errors()
        numbers.append((*errors, scores["mcc"], (probabilities[~truth] > 0.95).sum(), seconds))
        readouts[posterior.readout.kind] += 1
        print(f"{kind}, {nodes} variables, {rows} rows, seed {seed}: {np.round(numbers[-1], 3).tolist()}", flush=True)
    wrong, error, expected, match, sure_and_false, seconds = np.transpose(numbers)
    return {
        "World": f"`{kind}`",
        "Variables": nodes,
        "Rows": f"{rows:,}",
        "SHD": f"{wrong.mean():.1f}",
        "E-SHD": f"{error.mean():.2f}",
        "`expected_errors`": f"{expected.mean():.2f}",
        "MCC (lowest)": f"{match.mean():.3f} ({match.min():.3f})",
        "False edges above 0.95, in all": int(sure_and_false.sum()),
        "Read as": ", ".join(f"`{readout}` {count}" for readout, count in readouts.most_common()),
        "Fit": f"{seconds.mean():.1f} s, {peak_megabytes():,.0f} MB",
    }


def reference(scratch: Path, *, data: Path, seeds: range = fresh_seeds(1)) -> list[Table]:
    """The thesis author's nonlinear data.

    5 and 10 variables, with 2,000 rows each. MCC is on the files' own rows, and the seeds are those of the fit.
    """
    table: list[Row] = []
    for name in ("nonlinear_d5_er1_seed0", "nonlinear_d10_er1_seed4"):
        path = data / f"reference/{name}.npz"
        rows, truth = read_data(path), np.load(path.with_suffix(".truth.npz"))
        for seed in seeds:
            posterior = fit(rows, seed=seed)
            probabilities, edges = posterior.edge_probabilities(), truth["weights"] != 0
            table.append(
                {
                    "Data": f"`{name}`",
                    "Seed": seed,
                    "SHD": shd(probabilities > 0.5, edges),
                    "E-SHD": f"{expected_shd(probabilities, edges):.2f}",
                    "MCC": f"{mcc(posterior.latents(rows.x), truth['z']):.3f}",
                }
            )
    return [Table(table)]


def mlp_calibration(scratch: Path, *, seeds: range = fresh_seeds(16)) -> list[Table]:
    """Calibration behind curved vectors.

    Worlds of 10 variables, ER-1 and ER-2 in turn, with weights from 0.05 to 2, and 1,000 rows in 20 random target sets.
    The middle bins hold about one pair in a hundred, so their sampling error is large.
    """
    return _calibrate("auto", seeds, kind="mlp")


def conv_calibration(scratch: Path, *, seeds: range = fresh_seeds(30)) -> list[Table]:
    """Calibration behind pictures.

    The same for `chemistry` at 24 x 24 pixels. The readout is set to `conv`, since `auto` would read the worlds that do
    not saturate linearly.
    """
    return _calibrate("conv", seeds, kind="chemistry", readout_size=24)


def _calibrate(readout: str, seeds: range, *, kind: str, **settings: int) -> list[Table]:
    edges = EdgeTally()
    for seed in seeds:
        environment = world(seed, kind=kind, nodes=10, degree=1 + seed % 2, weights=(0.05, 2), **settings)
        data = random_experiments(environment, sets=20, rows=50, deviation=DEVIATION[kind], seed=seed, observational=0)
        edges.add(fit(data, settings=PosteriorSettings(readout=readout), seed=seed), environment)
    return [edges.bins(), edges.summary()]


PARTS = (graphs, reference, mlp_calibration, conv_calibration)

if __name__ == "__main__":
    main(__file__, PARTS)
