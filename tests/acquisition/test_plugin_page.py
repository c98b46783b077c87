import csv
import re
import shlex
import sys
from pathlib import Path

from typer.testing import CliRunner

from biols.acquisition import make_acquisition
from biols.acquisition.registry import BUILTINS
from biols.agent.cli import app

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "plugins.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"as `(\S+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))


def test_fifteen_lines_lead_to_a_compared_and_checked_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content)
    (command,) = re.findall(r"```sh\nbiols (.*?)```", PAGE, re.DOTALL)
    assert len("".join([*FILES.values(), command]).splitlines()) <= 15
    outcome = CliRunner().invoke(app, [*shlex.split(command), "--set", "tracking.enabled=false"])
    assert outcome.exit_code == 0, outcome.output
    rows = list(csv.DictReader(Path("results/curves.csv").read_text().splitlines()))
    finals = [float(row["eshd"]) for row in rows if (row["arm"], row["round"]) == ("mine", "6")]
    assert len(finals) == 3 and max(finals) < 1
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    del sys.modules["mine"]


def test_the_entry_point_is_found(tmp_path, monkeypatch):
    group, line = re.search(r'entry-points\."(\S+)"\]`, as `(.*?)`', PAGE).groups()
    (tmp_path / "my_package.py").write_text(FILES["mine.py"])
    (tmp_path / "my_package-1.dist-info").mkdir()
    (tmp_path / "my_package-1.dist-info/METADATA").write_text("Name: my_package\nVersion: 1\n")
    (tmp_path / "my_package-1.dist-info/entry_points.txt").write_text(f"[{group}]\n" + line.replace('"', ""))
    monkeypatch.syspath_prepend(tmp_path)
    assert type(make_acquisition("disagreement")).__name__ == "Disagreement"


def test_every_built_in_is_documented():
    page = (DOCS / "acquisition.md").read_text(encoding="utf-8")
    assert [kind for kind in BUILTINS if f"| `{kind}` |" not in page] == []
