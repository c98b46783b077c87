"""A benchmark's command line: it runs the parts, prints their tables and, if asked, saves them.

A part is a function that takes a scratch folder and returns its tables. Its keywords are its options, their defaults
its size, and its docstring is its heading and method in docs/figures.md. A part that takes `data` needs that folder.
"""

import argparse
import inspect
import os
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from figures_page import write_page
from records import Part, Record, needs_data, options_of

FOLDER = "FOLDER"


def main(benchmark: str, parts: Sequence[Part], arguments: Sequence[str] | None = None) -> None:
    """`benchmark` is the script's `__file__`."""
    parser, by_name = _parser(parts), {part.__name__: part for part in parts}
    given = vars(parser.parse_args(arguments))
    names, save = given.pop("parts", None), given.pop("save", False)
    if unknown := [name for name in names or () if name not in by_name]:
        parser.error(f"there is no part {unknown[0]!r}, only {', '.join(by_name)}")
    chosen = [by_name[name] for name in names] if names else [p for p in parts if "data" in given or not needs_data(p)]
    if lacking := [part.__name__ for part in chosen if needs_data(part) and "data" not in given]:
        parser.error(f"{lacking[0]} needs --data")
    if unused := given.keys() - {key for part in chosen for key in _settings(part)}:
        parser.error(f"{_flag(min(unused))} does not apply to {', '.join(part.__name__ for part in chosen)}")
    if given.get("seeds", 1) < 1 or given.get("first_seed", 0) < 0:
        parser.error("--seeds must be at least 1, and --first-seed cannot be negative")
    for part in chosen:
        record = run(Path(benchmark).stem, part, given)
        print(f"\n{record.command}", *record.tables, f"({record.seconds:.0f} s)", sep="\n\n", flush=True)
        if save:
            record.save()
            write_page()


def run(benchmark: str, part: Part, given: Mapping[str, Any]) -> Record:
    settings = {key: given.get(key, default) for key, default in _settings(part).items()}
    keywords = dict(settings)
    if "seeds" in keywords:
        first = keywords.pop("first_seed")
        keywords["seeds"] = range(first, first + keywords["seeds"])
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        tables = part(Path(scratch), **keywords)
    return Record.now(benchmark, part, _command(benchmark, part, settings), time.perf_counter() - started, tables)


def _settings(part: Part) -> dict[str, Any]:
    """The part's defaults as the command line gives them, where a range of seeds is two options."""
    settings = options_of(part)
    if seeds := settings.get("seeds"):
        settings |= {"seeds": len(seeds), "first_seed": seeds.start}
    return settings


def _parser(parts: Sequence[Part]) -> argparse.ArgumentParser:
    description = inspect.getdoc(inspect.getmodule(parts[0]))
    parser = argparse.ArgumentParser(
        description=description, argument_default=argparse.SUPPRESS, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"{', '.join(part.__name__ for part in parts)}; by default all")
    parser.add_argument("--save", action="store_true", help="keep the result, and rewrite docs/figures.md")
    for key in dict.fromkeys(key for part in parts for key in _settings(part)):
        defaults = {part.__name__: _settings(part)[key] for part in parts if key in _settings(part)}
        example = next(iter(defaults.values()))
        usual = "\n".join(f"{name}: {shlex.join(_words(key, default))}" for name, default in defaults.items())
        if key == "data":
            parser.add_argument("--data", type=Path, metavar=FOLDER, help=f"for {', '.join(defaults)}")
        elif isinstance(example, bool):
            parser.add_argument(_flag(key), action=argparse.BooleanOptionalAction, help=usual)
        elif isinstance(example, tuple):
            parser.add_argument(_flag(key), nargs="+", help=usual)
        else:
            parser.add_argument(_flag(key), type=type(example), help=usual)
    return parser


def _command(benchmark: str, part: Part, settings: Mapping[str, Any]) -> str:
    """With every option spelt out, so that it stays exact when a default changes."""
    threads = [f"OMP_NUM_THREADS={count}"] if (count := os.environ.get("OMP_NUM_THREADS")) else []
    options = [word for key, value in settings.items() for word in _words(key, value)]
    return shlex.join([*threads, "python", f"experiments/{benchmark}.py", part.__name__, *options, "--save"])


def _words(key: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [_flag(key if value else f"no_{key}")]
    values = [FOLDER] if key == "data" else value if isinstance(value, tuple | list) else [value]
    return [_flag(key), *map(str, values)] if values else []


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
