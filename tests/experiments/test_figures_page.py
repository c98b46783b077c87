"""The runner, its result files, and the page that is written from them."""

import json
import re
import shlex
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType

import figures_page
import pytest
import records
import run_all
import runner
from records import Table


def test_the_page_is_what_the_result_files_and_docstrings_give():
    assert figures_page.PAGE.read_text(encoding="utf-8") == figures_page.page(), "Run experiments/figures_page.py."


def test_every_result_file_is_a_parts_and_has_fresh_seeds():
    parts = [(benchmark.__name__, part.__name__) for benchmark in figures_page.benchmarks() for part in benchmark.PARTS]
    files = set(records.RESULTS.glob("*.json"))
    assert files <= {records.result_file(*part) for part in parts}
    assert [file.name for file in files if re.search(r"--first-seed \d{1,3} ", file.read_text(encoding="utf-8"))] == []


def test_each_link_within_the_page_has_one_heading():
    page = figures_page.page()
    headings = re.findall(r"^#+ (.+)", page, flags=re.MULTILINE)
    anchors = Counter("-".join(re.sub(r"[`'?,]", "", heading).lower().split()) for heading in headings)
    assert {anchors[link] for link in re.findall(r"\]\(#(.+?)\)", page)} == {1}


def squares(scratch, *, seeds=range(1000, 1002), units=("m",), exact=True):
    """Squares.

    Each seed times itself.
    """
    return [Table([{"Seed": seed, "Square": f"{seed**2} {'/'.join(units)}"} for seed in seeds], f"Exact: {exact}")]


def lengths(scratch, *, data):
    """Lengths."""
    return [Table([{"Length": len(data.name)}])]


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The command line of the only benchmark, whose results and page are in `tmp_path`."""
    benchmark = ModuleType("toy", "A toy.\n\nIt multiplies.")
    benchmark.PARTS, benchmark.__file__ = (squares, lengths), "toy.py"
    monkeypatch.setitem(sys.modules, "toy", benchmark)
    monkeypatch.setattr(figures_page, "BENCHMARKS", ("toy",))
    monkeypatch.setattr(figures_page, "PAGE", tmp_path / "figures.md")
    monkeypatch.setattr(records, "RESULTS", tmp_path / "results")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return lambda line: runner.main("toy.py", benchmark.PARTS, shlex.split(line))


def test_a_trial_is_printed_and_not_kept(toy, tmp_path, capsys):
    toy("--seeds 1 --first-seed 3")
    assert "| 3 | 9 m |" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_saved_part_reaches_the_page_with_a_command_that_repeats_it(toy, tmp_path):
    toy("--first-seed 4 --units 'k m' s --no-exact --save")
    file = tmp_path / "results/toy.squares.json"
    saved, page = json.loads(file.read_text()), (tmp_path / "figures.md").read_text(encoding="utf-8")
    table = "Exact: False\n\n| Seed | Square |\n| --- | --- |\n| 4 | 16 k m/s |\n| 5 | 25 k m/s |"
    assert f"## A toy\n\nIt multiplies.\n\n### Squares\n\nEach seed times itself.\n\n{table}" in page
    assert all(saved[key] and saved[key] in page for key in ("command", "cpu", "version"))
    assert "Not measured yet: `python experiments/toy.py lengths --data FOLDER --save`" in page
    program, arguments = saved["command"].split(".py ")
    assert program == "OMP_NUM_THREADS=1 python experiments/toy"
    file.unlink()
    toy(arguments)
    assert json.loads(file.read_text())["tables"] == saved["tables"]


def test_the_data_folder_is_not_named(toy, tmp_path):
    toy("lengths --data /home/someone/private --save")
    saved = (tmp_path / "results/toy.lengths.json").read_text()
    assert "--data FOLDER" in saved and '"Length": 7' in saved and "someone" not in saved


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cubes", "no part 'cubes', only squares, lengths"),
        ("lengths", "lengths needs --data"),
        ("lengths --data here --seeds 2", "--seeds does not apply to lengths"),
        ("--seeds 0", "at least 1"),
    ],
)
def test_a_command_that_cannot_work_is_refused(toy, capsys, line, message):
    with pytest.raises(SystemExit):
        toy(line)
    assert message in capsys.readouterr().err


def test_running_all_skips_what_is_done_and_what_lacks_its_data(toy):
    assert run_all.commands(["toy"], None) == [["toy.py", "squares", "--save"]]
    toy("squares --save")
    assert run_all.commands(["toy"], Path("here")) == [["toy.py", "lengths", "--data", "here", "--save"]]
