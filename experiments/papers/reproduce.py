"""Reproduce figures of the BIOLS thesis and the DPM-DAG slides. The same call again resumes."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from cells import Cell
from figures import FIGURES
from jobs import Job, Result
from measuring import FIRST_SEED
from results import Results

from biols.environments.cluster import Cluster
from biols.environments.shipping import pack
from biols.errors import InputError, suggestion


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", choices=FIGURES, metavar="FIGURE", help=", ".join(FIGURES))
    parser.add_argument("--out", type=Path, default=Path("runs/papers"))
    sizes = parser.add_mutually_exclusive_group()
    for size, text in {"reduced": "all the data, shorter training", "quick": "tiny; its scores mean nothing"}.items():
        sizes.add_argument(f"--{size}", dest="size", action="store_const", const=size, default="full", help=text)
    parser.add_argument("--seeds", type=int, help="how many; 5 by default, and 1 with --quick")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--where", action="append", default=[], metavar="KEY=A,B", help="run only these cells")
    hosts = parser.add_mutually_exclusive_group()
    hosts.add_argument("--address", metavar="HOST:PORT", help="the head of a running Ray cluster")
    hosts.add_argument("--workers", type=int, help="Ray workers on this machine; 0 runs in this process")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--no-tracking", dest="tracking", action="store_false")
    try:
        reproduce(parser.parse_args(arguments))
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


def reproduce(options: argparse.Namespace) -> None:
    count = (1 if options.size == "quick" else 5) if options.seeds is None else options.seeds
    if count < 1 or options.first_seed < 0 or (options.workers or 0) < 0:
        raise InputError("--seeds must be at least 1, and neither --first-seed nor --workers can be negative.")
    seeds = range(options.first_seed, options.first_seed + count)
    plans = {name: FIGURES[name].cells(options.size, seeds) for name in options.figures}
    chosen = _chosen(list(dict.fromkeys(cell for plan in plans.values() for cell in plan.values())), options.where)
    results = Results(options.out.expanduser().absolute())
    jobs = [Job(cell, options.device) for cell in chosen if results.get(cell) is None]

    failures = []
    for finished, (index, result, problem) in enumerate(_run(jobs, options), start=1):
        cell = jobs[index].cell
        if result is None:
            failures.append(f"{cell}: {problem}")
        else:
            results.keep(cell, result)
        outcome = f"E-SHD {result['scores']['eshd']:.2f}" if result else problem
        name = f"{cell.method}, {cell.kind}, {cell.nodes} nodes, ER-{cell.degree}, seed {cell.seed}"
        print(f"{finished}/{len(jobs)} {name}: {outcome}", flush=True)
    for name, plan in plans.items():
        done = results.publish(name, FIGURES[name], plan, tracking=options.tracking)
        print(f"{name}: {done} of {len(plan)} cells, in {results.directory / name}.csv and .png")
    if failures:
        raise InputError(f"{len(failures)} of {len(jobs)} cells failed; the others are kept. {failures[0]}")


def _chosen(cells: list[Cell], conditions: Sequence[str]) -> list[Cell]:
    for condition in conditions:
        key, _, wanted = condition.partition("=")
        if key not in (keys := list(asdict(Cell()))):
            raise InputError(f"--where has no key {key!r}. {suggestion(key, keys)}")
        present = list(dict.fromkeys(str(getattr(cell, key)) for cell in cells))
        if missing := [value for value in wanted.split(",") if value not in present]:
            raise InputError(f"No cell here has {key}={missing[0]}. There are: {', '.join(present)}.")
        cells = [cell for cell in cells if str(getattr(cell, key)) in wanted.split(",")]
    return cells


def _run(jobs: Sequence[Job], options: argparse.Namespace) -> Iterator[tuple[int, Result | None, str | None]]:
    """Each job's position, and its result or else why it failed."""
    if options.workers == 0 or not jobs:
        yield from ((index, job(), None) for index, job in enumerate(jobs))
        return
    with closing(Cluster(options.address, cpus=options.workers)) as cluster:
        cluster.send("run_jobs", [pack(job) for job in jobs], options.device != "cpu")
        yield from cluster.receive(len(jobs))


if __name__ == "__main__":
    sys.exit(main())
