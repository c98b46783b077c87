"""What a benchmark's part returns, and the file in experiments/results that keeps it."""

import inspect
import json
import platform
import re
import tomllib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments/results"

Row = dict[str, object]
"""A cell for each heading, already rounded."""


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    caption: str = ""

    def __str__(self) -> str:
        headings = list(dict.fromkeys(heading for row in self.rows for heading in row))
        cells = [headings, ["---"] * len(headings), *([str(row.get(key, "")) for key in headings] for row in self.rows)]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in cells) if self.rows else "None."
        return f"{self.caption}\n\n{grid}".lstrip()


Part = Callable[..., list[Table]]


def options_of(part: Part) -> dict[str, Any]:
    parameters = inspect.signature(part).parameters.values()
    return {option.name: option.default for option in parameters if option.kind is option.KEYWORD_ONLY}


def needs_data(part: Part) -> bool:
    return "data" in options_of(part)


@dataclass(frozen=True)
class Record:
    benchmark: str
    part: str
    command: str
    cpu: str
    version: str
    seconds: float
    tables: list[Table]

    @classmethod
    def now(cls, benchmark: str, part: Part, command: str, seconds: float, tables: list[Table]) -> Self:
        # An editable install's own metadata keeps the version that it was installed at.
        version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
        return cls(benchmark, part.__name__, command, _cpu_model(), version, round(seconds, 1), tables)

    @classmethod
    def load(cls, benchmark: str, part: Part) -> Self | None:
        path = result_file(benchmark, part.__name__)
        if not path.exists():
            return None
        saved = json.loads(path.read_text(encoding="utf-8"))
        return cls(**saved | {"tables": [Table(**table) for table in saved["tables"]]})

    def save(self) -> None:
        RESULTS.mkdir(exist_ok=True)
        text = json.dumps(asdict(self), indent=1, ensure_ascii=False, default=str)
        result_file(self.benchmark, self.part).write_text(f"{text}\n", encoding="utf-8")


def result_file(benchmark: str, part: str) -> Path:
    return RESULTS / f"{benchmark}.{part}.json"


def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
