"""Run every benchmark's parts in turn, at their default sizes and on one core, and save each.

A part whose file is in experiments/results is skipped, so this resumes; delete a file to measure that part again.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from figures_page import BENCHMARKS, benchmarks
from records import needs_data, result_file


def commands(names: list[str], data: Path | None) -> list[list[str]]:
    """The script and arguments of each part that is still to do."""
    found = []
    for benchmark in benchmarks():
        for part in benchmark.PARTS if benchmark.__name__ in names else ():
            if result_file(benchmark.__name__, part.__name__).exists():
                continue
            if needs_data(part) and data is None:
                print(f"Skipping {benchmark.__name__} {part.__name__}, which needs --data.")
                continue
            folder = ["--data", str(data)] if needs_data(part) else []
            found.append([str(benchmark.__file__), part.__name__, *folder, "--save"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=BENCHMARKS, help=f"{', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="docs/figures.md says what it holds")
    options = parser.parse_args()
    if unknown := set(options.benchmarks) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}, only {', '.join(BENCHMARKS)}")
    failed = []
    for command in commands(options.benchmarks, options.data):
        name = f"{Path(command[0]).stem} {command[1]}"
        print(f"\n== {name}", flush=True)
        # A process for each part keeps its peak memory its own, and a failure from ending the others.
        if subprocess.run([sys.executable, *command], env=os.environ | {"OMP_NUM_THREADS": "1"}).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
