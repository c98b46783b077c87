"""Files that a config names. The folder keeps copies, so that it can be moved and resumed."""

import io
from collections.abc import Collection, Mapping
from pathlib import Path

from biols.agent.config.keys import Config
from biols.agent.config.loading import PATH_KEYS, PLUGIN_KEYS, load_config, split_path
from biols.agent.store.folder import Store, digest
from biols.errors import InputError


def keep_copies(store: Store, config: Config, kept: Mapping[str, str], *, renew: Collection[str]) -> dict[str, str]:
    """Copy the files that have no copy yet, and those of the `renew` keys that can still be found."""
    flat, copies = config.flat(), {}
    for key in PATH_KEYS:
        if named := split_path(key, flat.get(key)):
            is_kept = key in kept and (key not in renew or not named[0].exists())
            copies[key] = kept[key] if is_kept else store.add("files", *_read(key, named[0]))
    return copies


def with_copies(store: Store, config: Config, copies: Mapping[str, str]) -> Config:
    """The config to work from. A plug-in's own file is used while it exists, so that a fix to it takes effect."""
    flat, table = config.flat(), config.written()
    for key, copy in copies.items():
        named = split_path(key, flat.get(key))
        if named and not (key in PLUGIN_KEYS and named[0].is_file()):
            store.load(copy)
            section, name = key.split(".")
            table[section][name] = f"{store.directory / copy}{named[1]}"
    return load_config(table) if copies else config


def is_same_file(key: str, old: object, new: object, copies: Mapping[str, str]) -> bool:
    """Whether two values of a key name one file, wherever it has moved. Only a world's must keep its content."""
    before, after = split_path(key, old), split_path(key, new)
    if before is None or after is None or before[1] != after[1]:
        return old == new
    if not after[0].exists():
        return before[0].name == after[0].name
    if before == after and key not in ("environment.network", "environment.data"):
        return True
    return digest(io.BytesIO(_read(key, after[0])[0])) == Path(copies[key]).stem


def _read(key: str, path: Path) -> tuple[bytes, str]:
    """The content to keep, and its suffix."""
    if key == "prior.from":
        earlier = Store(path)
        if not earlier.exists():
            raise InputError(f"prior.from must name a campaign folder, and {path} is not one.")
        record = earlier.read()
        if record.posterior is None or record.owed:
            raise InputError(f"prior.from: the last update of {path} is unfinished. Run `biols report` on it first.")
        if damage := earlier.damage(record.posterior):
            raise InputError(f"prior.from: {damage}. Run `biols report` on {path} first, which rebuilds it.")
        return earlier.load(record.posterior), ".safetensors"
    try:
        return path.read_bytes(), path.suffix
    except OSError as error:
        raise InputError(f"{key}: cannot read {path}: {error.strerror}.") from error
