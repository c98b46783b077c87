"""One campaign of a comparison, with all that a machine without a shared disk needs to run it."""

import ast
import hashlib
import json
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from biols.agent.campaign import Campaign
from biols.agent.compare.history import History, run_with_history
from biols.agent.config.changes import HOSTING, within
from biols.agent.config.keys import Config
from biols.agent.config.loading import PATH_KEYS, PLUGIN_KEYS, split_path
from biols.agent.store.folder import RECORD, Store
from biols.files import naming


@dataclass(frozen=True)
class Parcel:
    """What one key of a config names on disk."""

    path: Path
    suffix: str
    """The ":Class" after a plug-in's path."""
    files: dict[Path, bytes]
    digest: str

    @classmethod
    def read(cls, key: str, path: Path, suffix: str) -> Self:
        with naming(path):
            if key == "prior.from":
                needed = [path / str(Store(path).read().posterior)]
            else:
                needed = _with_imports(path) if key in PLUGIN_KEYS else [path]
            files = {file: file.read_bytes() for file in needed}
            digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
            if key == "prior.from":  # its record can change while its posterior stays
                files[path / RECORD] = (path / RECORD).read_bytes()
        return cls(path, suffix, files, digest)

    def unpacked(self, folder: Path) -> str:
        """The key's value on this machine: the user's own files if they are here, and otherwise copies in `folder`."""
        if all(file.is_file() and file.read_bytes() == content for file, content in self.files.items()):
            return f"{self.path}{self.suffix}"
        for file, content in self.files.items():
            copy = folder / file.relative_to(self.path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        return f"{folder / self.path.name}{self.suffix}"


@dataclass(frozen=True)
class Job:
    config: Config
    parcels: dict[str, Parcel]
    observational: int = 0
    """Rows with nothing set, to start from."""

    @classmethod
    def of(cls, config: Config, observational: int = 0) -> Self:
        flat = config.flat()
        named = {key: split_path(key, flat.get(key)) for key in PATH_KEYS}
        return cls(config, {key: Parcel.read(key, *found) for key, found in named.items() if found}, observational)

    def identity(self) -> dict[str, JsonValue]:
        """The keys that decide the result, with each file known by its content rather than its place."""
        keys = {k: value for k, value in self.config.flat().items() if not within(k, ("device", "tracking", *HOSTING))}
        keys["observational"] = self.observational
        return keys | {key: f"the file with digest {p.digest}{p.suffix}" for key, p in self.parcels.items()}

    def digest(self) -> str:
        return hashlib.sha256(json.dumps([version("biols"), self.identity()], sort_keys=True).encode()).hexdigest()[:16]

    def __call__(self) -> History:
        from biols.inference.devices import threads_for

        # One thread, as on a Ray worker: sums depend on the count, and so would the whole campaign.
        with threads_for(), tempfile.TemporaryDirectory(prefix="biols-") as scratch:
            changes = {key: parcel.unpacked(Path(scratch, key)) for key, parcel in self.parcels.items()}
            keys = {"environment.host": "local", "acquisition.options": self.config.acquisition.options}
            campaign = Campaign.create(Path(scratch, "run"), self.config, changes=changes | keys, outputs=False)
            return run_with_history(campaign, self.observational)


def _with_imports(plugin: Path) -> list[Path]:
    """A plug-in's file, and the modules and packages beside it that it imports, directly or not."""
    files = [plugin]
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
            for place in (plugin.parent / name.partition(".")[0] for name in names):
                found = sorted(place.rglob("*.py")) if (place / "__init__.py").is_file() else [place.with_suffix(".py")]
                files += [other for other in found if other.is_file() and other not in files]
    return files
