"""Large inputs."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measuring import FIRST_SEED, biols, peak_megabytes, timed, world
from records import Row, Table
from runner import main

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


def measure(path: Path) -> Row:
    seconds, _ = timed(lambda: read_data(path))
    size, memory = f"{path.stat().st_size / 1e6:,.0f} MB", f"{peak_megabytes():,.0f} MB"
    return {"File": f"`{path.name}`", "Size": size, "Time": f"{seconds:.1f} s", "Peak memory": memory}


def files(scratch: Path, *, rows: int = 100_000) -> list[Table]:
    """Reading files.

    Rows of 1,000 readout columns, in each format and each in a fresh process.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        paths = processes.submit(write_files, scratch, rows, 1000).result()
        return [Table(list(processes.map(measure, paths)), f"{rows:,} rows:")]


def pictures(scratch: Path, *, rows: int = 50_000) -> list[Table]:
    """Fitting many pictures.

    `biols fit` on 8-bit pictures of 128 x 128, read as `conv` and without tracking. They are
    [held twice](storage.md#memory), because their experiments are interleaved. As float32 they would take four times
    their size.
    """
    environment = world(FIRST_SEED, kind="chemistry", nodes=5, degree=2, readout_size=128)
    x, values = np.empty((rows, 128, 128, 1), np.uint8), np.empty((rows, 5))
    for first in range(0, rows, 200):
        part = random_experiments(environment, sets=1, rows=100, deviation=1, seed=first).take(slice(rows - first))
        x[first : first + 200] = (0.6 * part.x + 51).clip(0, 255).round()
        values[first : first + 200] = part.values
    row: Row = {"Pictures": f"{rows:,}", "Size": f"{x.nbytes / 1e6:,.0f} MB"}
    path, out = scratch / "pictures.npz", scratch / "campaign"
    np.savez(path, x=x, values=values)
    del x
    cost = biols("fit", path, "--out", out, "--set", "posterior.readout=conv", "--set", "tracking.enabled=false")
    error = expected_shd(Campaign.open(out).posterior.edge_probabilities(), environment.truth.adjacency)
    return [Table([row | {"E-SHD": f"{error:.2f}", "Command": str(cost)}])]


PARTS = (files, pictures)

if __name__ == "__main__":
    main(__file__, PARTS)
