"""From a campaign file, a mapping and `--set` to a validated `Config`."""

import csv
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from biols.agent.config.keys import Config
from biols.errors import InputError, suggestion
from biols.plugins import file_reference

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str]
Changes = Mapping[str, Any]
"""Dotted keys and their new values; None restores a key's default."""

PLUGIN_KEYS = ("acquisition.kind", "environment.kind", "posterior.readout")
PATH_KEYS = (*PLUGIN_KEYS, "environment.network", "environment.data", "prior.from")


def load_config(source: ConfigSource, changes: Changes | None = None) -> Config:
    """Paths become absolute: those in a file are relative to it, and all others to the working folder."""
    where = ""
    if isinstance(source, Config):
        table = source.written()
    elif isinstance(source, Mapping):
        table = _plain(source)
    else:
        table, where = _read(Path(source)), "" if changes else f"{source}: "
        _anchor(table, Path(source).parent)
    for path, value in _leaves(changes or {}):
        _assign(table, path, _plain(value))
    _anchor(table, Path.cwd())
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        raise InputError(where + "\n".join(map(_explain, error.errors()[:5]))) from None


def parse_changes(assignments: Sequence[str]) -> dict[str, Any]:
    """Read `key.path=value`. A value is TOML, `none`, or else bare text."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise InputError(f"--set takes key.path=value, as in design.samples=20, not {assignment!r}.")
        try:
            changes[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            if text.startswith(("[", "{")):
                raise InputError(
                    f"--set {key}: {text} is not a TOML list or table. Text inside one needs quotes, "
                    f"""as in --set 'design.variables=["a", "b"]'."""
                ) from error
            changes[key] = None if text.lower() == "none" and not key.endswith(".action") else text
    return changes


def split_path(key: str, value: object) -> tuple[Path, str] | None:
    """The absolute path that one of `PATH_KEYS` names, and the ":Class" that follows a plug-in's."""
    if not isinstance(value, str):
        return None
    if key not in PLUGIN_KEYS:
        return Path(value), ""
    reference = file_reference(value)
    return (reference[0], f":{reference[1]}") if reference else None


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the campaign file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires. Save it with the UTF-8 encoding.") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = f" The line reads {text.split(chr(10))[int(place[1]) - 1][:200]!r}." if place else ""
        raise InputError(f"{path} is not valid TOML: {error}.{line}") from error


def _plain(value: Any) -> Any:
    """A copy made of the types that TOML has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _leaves(changes: Changes) -> Iterator[tuple[list[str], Any]]:
    """A dotted key replaces its value. A whole table, as in `{"stop": {"cost": 9}}`, changes only the keys in it."""

    def descend(path: list[str], value: Any) -> Iterator[tuple[list[str], Any]]:
        if isinstance(value, Mapping) and value and path[-1] != "options":
            for key, item in value.items():
                yield from descend([*path, key], item)
        else:
            yield path, value

    leaves: list[tuple[list[str], Any]] = []
    for key, value in changes.items():
        path = next(csv.reader([key], delimiter="."))
        leaves += descend(path, value) if len(path) == 1 else [(path, value)]
    yield from sorted(leaves, key=lambda leaf: leaf[0][-1] != "kind")  # a new kind drops the old options, not the new


def _assign(table: dict[str, Any], path: list[str], value: Any) -> None:
    for depth, key in enumerate(path[:-1], start=1):
        if table.get(key) is None:
            table[key] = {}
        table = table[key]
        if not isinstance(table, dict):
            raise InputError(f"Cannot set {'.'.join(path)}: {'.'.join(path[:depth])} is not a table. Set it whole.")
    if path == ["acquisition", "kind"] and table.get("kind", value) != value:
        table.pop("options", None)
    table[path[-1]] = value
    if value is None:
        del table[path[-1]]


def _anchor(table: dict[str, Any], base: Path) -> None:
    for key in PATH_KEYS:
        section, name = key.split(".")
        value = table[section].get(name) if isinstance(table.get(section), dict) else None
        if not isinstance(value, str):
            continue
        if key not in PLUGIN_KEYS:
            table[section][name] = str((base / Path(value).expanduser()).resolve())
        elif reference := file_reference(value, base):
            table[section][name] = f"{reference[0]}:{reference[1]}"


def _explain(error: ErrorDetails) -> str:
    location = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    match error["type"]:
        case "extra_forbidden":
            return f"Unknown key {key!r}. {_nearest(location)}"
        case "missing":
            return f"{key} is missing."
        case "value_error":
            return f"{key}: {error['msg'].removeprefix('Value error, ')}."
        case "model_type" | "dict_type":
            return f"{key} must be a table of keys, not {error['input']!r}."
        case "tuple_type":
            return f"{key} must be a list in square brackets, not {error['input']!r}."
        case "too_short":
            return f"{key} needs at least {error['ctx']['min_length']} entries, not {error['input']!r}."
    return f"{key} = {error['input']!r}: {error['msg'].replace('Input should', 'it should')}."


def _nearest(location: tuple[int | str, ...]) -> str:
    """Where an unknown key belongs, if another table has it; otherwise its own table's most similar key."""
    model: type[BaseModel] = Config
    for part in location[:-1]:
        model = _keys(model).get(str(part)) or model
    name = str(location[-1]).lower()
    homes = [f"under [{section}]" for section, table in _keys(Config).items() if table and name in _keys(table)]
    homes += ["at the top of the file, above every [table]"] if name in _keys(Config) else []
    if homes and name not in _keys(model):
        return f"It belongs {' or '.join(homes)}."
    return suggestion(name, _keys(model))


def _keys(model: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    """A table's keys, each with the kind of table that it holds, if any."""

    def table(annotation: Any) -> type[BaseModel] | None:
        options = [annotation, *get_args(annotation)]
        return next((kind for kind in options if isinstance(kind, type(BaseModel))), None)

    return {field.alias or name: table(field.annotation) for name, field in model.model_fields.items()}
