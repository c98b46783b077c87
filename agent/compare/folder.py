"""A comparison's folder: the campaign file that it is for, each finished campaign's rounds, and the results."""

import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from biols.agent.compare.history import DESIGN_COLUMNS, EDGE_COLUMNS, History, edge_rows
from biols.agent.compare.jobs import Job
from biols.agent.compare.summary import Comparison, Mean, Saving
from biols.agent.config.changes import FREE, within
from biols.agent.results.tables import write_records, write_rounds
from biols.agent.store.folder import RECORD
from biols.errors import InputError
from biols.files import atomic_write, naming, write_csv

FORMAT = 1
MANIFEST = "comparison.json"
SUMMARIES = ("curves.png", "means.csv", "summary.csv", "summary.txt")
OUTPUTS = ("curves.csv", "designs.csv", "probabilities.csv", *SUMMARIES)
PLACE = ("arm", "seed")


class Folder:
    def __init__(self, directory: Path, base: Job) -> None:
        """Claim the folder for comparisons on `base`. Arms, seeds and stop rules may change between calls."""
        self.directory = directory
        identity = {k: value for k, value in base.identity().items() if not within(k, ("seed", "acquisition", *FREE))}
        for key in ("environment.kind", "posterior.readout"):
            if plugin := base.parcels.get(key):  # once edited, its campaigns are simply run again
                identity[key] = f"{plugin.path.name}{plugin.suffix}"
        with naming(directory):
            if not (directory / MANIFEST).exists():
                if taken := [name for name in (*OUTPUTS, RECORD) if (directory / name).exists()]:
                    raise InputError(f"This folder already has {taken[0]}. A comparison needs one of its own.")
                manifest = {"format": FORMAT, "key": uuid.uuid4().hex, "config": identity}
                atomic_write(directory / MANIFEST, json.dumps(manifest, indent=1).encode())
            manifest = _read(directory / MANIFEST)
            if manifest["format"] > FORMAT:
                raise InputError(f"This comparison has format {manifest['format']}. Upgrade biols.")
            stored: Any = manifest["config"]
            if changed := [f"{k} was {stored[k]} and is now {v}" for k, v in identity.items() if stored.get(k, v) != v]:
                raise InputError(f"This folder holds a different comparison: {'; '.join(changed)}. Use another one.")
        self.key = str(manifest["key"])

    def history(self, digest: str) -> History | None:
        path = self._campaign(digest)
        return _read(path) if path.exists() else None

    def keep(self, job: Job, history: History) -> None:
        atomic_write(self._campaign(job.digest()), json.dumps({"config": job.identity(), **history}).encode())

    def write_rounds(self, histories: Mapping[str, Mapping[int, History]]) -> None:
        """Replace the files that list every round, and remove the results that were drawn from the last ones."""
        for name in SUMMARIES:
            (self.directory / name).unlink(missing_ok=True)
        runs = [(arm, seed, history) for arm, seeds in histories.items() for seed, history in seeds.items()]
        rows = [{"arm": arm, "seed": seed, **row} for arm, seed, history in runs for row in history["rounds"]]
        write_rounds(self.directory / "curves.csv", rows, first=PLACE)
        designs = ([arm, seed, *row] for arm, seed, history in runs for row in history["designs"])
        write_csv(self.directory / "designs.csv", [*PLACE, *DESIGN_COLUMNS], designs)
        edges = ([arm, seed, *row] for arm, seed, history in runs for row in edge_rows(history))
        write_csv(self.directory / "probabilities.csv", [*PLACE, *EDGE_COLUMNS], edges)

    def write_summary(self, comparison: Comparison) -> None:
        from biols.agent.compare.plot import plot_curves  # matplotlib is slow to import

        write_records(self.directory / "means.csv", Mean, comparison.means())
        write_records(self.directory / "summary.csv", Saving, comparison.savings())
        atomic_write(self.directory / "summary.txt", f"{comparison}\n".encode())
        atomic_write(self.directory / "curves.png", plot_curves(comparison))

    def _campaign(self, digest: str) -> Path:
        return self.directory / "campaigns" / f"{digest}.json"


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged. Delete it, and it is made again.") from None
