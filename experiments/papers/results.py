"""The folder of a reproduction: a file for each finished cell, which figures share, and each figure's outputs."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cells import Cell
from figures import Figure
from jobs import Result
from plots import plot

from biols.agent.compare.tracking import BATCH
from biols.agent.tracking.tracker import Run, track
from biols.errors import InputError
from biols.files import atomic_write, naming, write_csv


class Results:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get(self, cell: Cell) -> Result | None:
        path = self._path(cell)
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except ValueError:
            raise InputError(f"{path} is damaged. Delete it, and it is made again.") from None

    def keep(self, cell: Cell, result: Result) -> None:
        with naming(self.directory):
            atomic_write(self._path(cell), json.dumps({"cell": asdict(cell), **result}).encode())

    def publish(self, name: str, figure: Figure, cells: Mapping[tuple[Any, ...], Cell], *, tracking: bool) -> int:
        """Write the table and the plot of those cells that are finished, and return their number."""
        found = {place: result for place, cell in cells.items() if (result := self.get(cell))}
        if not found:
            return 0
        columns = sorted({key for result in found.values() for key in result["scores"]})
        table, picture = self.directory / f"{name}.csv", self.directory / f"{name}.png"
        rows = ([*place, *map(result["scores"].get, columns)] for place, result in found.items())
        write_csv(table, [*figure.axes, "seed", *columns], rows)
        atomic_write(picture, plot(figure, found))
        if tracking:
            self._track(name, {cells[place]: result for place, result in found.items()}, [table, picture])
        return len(found)

    def _track(self, name: str, found: Mapping[Cell, Result], artifacts: list[Path]) -> None:
        """A run for the figure, with a child for each cell."""
        size = next(iter(found)).size
        parent = Run(f"papers-{name}-{size}", f"{name} ({size})", finished=False)
        children = [
            Run(
                f"{parent.key}-{cell.digest()}",
                f"{cell.method}, seed {cell.seed}",
                {key: str(value) for key, value in asdict(cell).items()},
                [{"round": 1} | {key: value for key, value in result["scores"].items() if not math.isnan(value)}],
                parent=parent.key,
            )
            for cell, result in found.items()
        ]
        for first in range(0, len(children), BATCH):
            track(self.directory, [parent, *children[first : first + BATCH]], wait=True, hurried=first > 0)
        track(self.directory, [replace(parent, artifacts=artifacts, finished=True)], wait=True, hurried=True)

    def _path(self, cell: Cell) -> Path:
        return self.directory / "cells" / f"{cell.digest()}.json"
