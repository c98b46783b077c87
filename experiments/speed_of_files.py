"""The parts of `speed.py` that start from large files."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measuring import FIRST_SEED, biols, peak_megabytes, timed, world

from biols.agent import Campaign
from biols.environments.sampling import random_experiments
from biols.files import read_data
from biols.metrics import expected_shd

VARIABLES = 10


def write_files(folder: Path, rows: int, columns: int) -> list[Path]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((columns, rows)).round(5)
    values = np.where(rng.random((VARIABLES, rows)) < 0.2, rng.standard_normal((VARIABLES, rows)).round(5), np.nan)
    names = [f"do(z{index})" for index in range(VARIABLES)] + [f"x{index}" for index in range(columns)]
    table = pa.table([pa.array(column, mask=np.isnan(column)) for column in (*values, *x)], names=names)
    paths = [folder / name for name in ("points.csv", "decimal_commas.csv", "table.parquet", "arrays.npz")]
    pyarrow.csv.write_csv(table, paths[0])
    paths[1].write_bytes(paths[0].read_bytes().translate(bytes.maketrans(b",.", b";,")))
    pyarrow.parquet.write_table(table, paths[2], use_dictionary=False)
    np.savez(paths[3], x=np.ascontiguousarray(x.T), values=values.T)
    return paths


def measure(path: Path) -> str:
    seconds, _ = timed(lambda: read_data(path))
    return f"{path.name}, {path.stat().st_size / 1e9:.2f} GB: {seconds:.1f} s, {peak_megabytes():.0f} MB"


def files(scratch: Path) -> None:
    """Reading 100,000 rows of 1,000 columns in each format, each in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for line in processes.map(measure, processes.submit(write_files, scratch, 100_000, 1000).result()):
            print(line, flush=True)


def pictures(scratch: Path) -> None:
    """`biols fit` on 50,000 8-bit pictures of 128 x 128, which take 819 MB as bytes and 3,277 MB as float32."""
    environment = world(FIRST_SEED, kind="chemistry", nodes=5, degree=2, readout_size=128)
    x, values = np.empty((50_000, 128, 128, 1), np.uint8), np.empty((50_000, 5))
    for first in range(0, len(x), 200):
        part, rows = (
            random_experiments(environment, sets=1, rows=100, deviation=1, seed=first),
            slice(first, first + 200),
        )
        x[rows], values[rows] = (0.6 * part.x + 51).clip(0, 255).round(), part.values
    path, out = scratch / "pictures.npz", scratch / "campaign"
    np.savez(path, x=x, values=values)
    del x
    cost = biols("fit", path, "--out", out, "--set", "posterior.readout=conv", "--set", "tracking.enabled=false")
    error = expected_shd(Campaign.open(out).posterior.edge_probabilities(), environment.truth.adjacency)
    print(f"E-SHD {error:.2f}; {cost}")
