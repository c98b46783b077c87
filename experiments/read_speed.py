"""Time `read_data` on one large table in each format, each in a fresh process."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measuring import peak_megabytes

from biols.files import read_data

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
    start, start_cpu = time.perf_counter(), time.process_time()
    read_data(path)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - start_cpu
    peak = peak_megabytes() / 1000
    return f"| {path.name} | {path.stat().st_size / 1e9:.2f} | {seconds:.1f} | {cpu_seconds:.1f} | {peak:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=1_000)
    arguments = parser.parse_args()
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        paths = processes.submit(write_files, Path(folder), arguments.rows, arguments.columns).result()
        print("| File | Size (GB) | Seconds | CPU seconds | Peak memory (GB) |\n|---|---|---|---|---|")
        for line in processes.map(measure, paths):
            print(line, flush=True)


if __name__ == "__main__":
    main()
