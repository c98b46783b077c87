"""Write docs/figures.md from the result files and the benchmarks' docstrings: `python experiments/figures_page.py`."""

import importlib
import inspect
import re
from collections.abc import Iterator
from types import ModuleType

from records import ROOT, Part, Record, needs_data

PAGE = ROOT / "docs/figures.md"
BENCHMARKS = (
    "recovery",
    "calibration",
    "flaws",
    "slips",
    "neural_readouts",
    "curved_readouts",
    "screens",
    "acquisition_savings",
    "acquisition_goals",
    "chamber",
    "speed",
    "speed_of_files",
    "kills",
)
INTRODUCTION = """\
# Measured figures

The benchmarks write this page from their result files in `experiments/results`, and each method from a docstring. Edit
those, not the page.

```sh
python experiments/run_all.py --data FOLDER    # every part that has no result file yet, on one core
python experiments/flaws.py cells --seeds 2    # one part at another size; only --save keeps its result
python experiments/figures_page.py             # rewrite this page
```

Unless a method says otherwise, settings are the defaults, the causal order is unknown and no weight is cut off. Seeds
count from 1000 and none is left out; methods are developed on lower ones. SHD counts the pairs that the edges above 0.5
join wrongly, so a reversed edge counts once, and E-SHD is its expectation over the posterior. MCC is the mean
correlation of the variables that are read with the true ones. ER-k is a random graph with k expected edges a variable.
[The papers' methods](papers.md) have their own page.

FOLDER is not part of biols, and without it the parts that read it are skipped. It holds:

| Path | Content |
|---|---|
| `networks/ecoli70.json` | ECOLI70, from Marco Scutari's bnlearn repository, as pgmpy ships it |
| `sachs/sachs.csv`, `sachs/graph.csv` | The protein signalling data of Sachs and others (2005), and their network as an edge list |
| `screens/papalexi.h5ad` | 299 genes of the CRISPR screen of Papalexi and others (2021), with the labels in `gene` |
| `reference/NAME.npz`, `reference/NAME.truth.npz` | Data made by the code of the BIOLS thesis, and its true `weights` and `z` |"""  # noqa: E501


def benchmarks() -> Iterator[ModuleType]:
    """Each lists its `PARTS`."""
    return map(importlib.import_module, BENCHMARKS)


def page() -> str:
    contents, sections = [], []
    for benchmark in benchmarks():
        links = [_link(part) for part in benchmark.PARTS]
        contents.append(f"- {_link(benchmark)}" + (f": {', '.join(links)}" if len(links) > 1 else ""))
        sections += _described(benchmark, "##")
        for part in benchmark.PARTS:
            sections += [*_described(part, "###"), *_measured(benchmark.__name__, part)]
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *sections]) + "\n"


def write_page() -> None:
    PAGE.write_text(page(), encoding="utf-8")


def _title_and_method(owner: object) -> tuple[str, str]:
    title, _, method = (inspect.getdoc(owner) or "").partition("\n\n")
    return title.removesuffix("."), method


def _link(owner: object) -> str:
    title = _title_and_method(owner)[0]
    anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
    return f"[{title}](#{anchor})"


def _described(owner: object, level: str) -> list[str]:
    title, method = _title_and_method(owner)
    return [f"{level} {title}", *([method] if method else [])]


def _measured(benchmark: str, part: Part) -> list[str]:
    record = Record.load(benchmark, part)
    if record is None:
        data = " --data FOLDER" if needs_data(part) else ""
        return [f"Not measured yet: `python experiments/{benchmark}.py {part.__name__}{data} --save`."]
    source = f"`{record.command}` took {record.seconds:,.0f} s with biols {record.version} on {record.cpu}."
    return [*map(str, record.tables), source]


if __name__ == "__main__":
    write_page()
