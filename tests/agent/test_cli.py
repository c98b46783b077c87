import csv
import re
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
import torch

from biols.agent import Campaign


def test_a_lab_played_through_spreadsheets_equals_one_played_through_python(
    tmp_path, biols, lab_file, fill_sheet, measure
):
    def save_as_german_csv(rows, path):
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.writer(file, delimiter=";")
            writer.writerows([["Versuch"], [], [key.upper() for key in rows[0]]])
            writer.writerows([str(cell).replace(".", ",") for cell in row.values()] for row in rows)

    def save_as_workbook(rows, path):
        book = openpyxl.Workbook()
        book.active.append(list(rows[0])[::-1])
        for row in rows:
            cells = [float(cell) if key.startswith("do(") and cell else cell for key, cell in row.items()]
            book.active.append(cells[::-1])
        book.save(path)

    python, folder = Campaign.create(tmp_path / "python", lab_file), tmp_path / "cli"
    biols("init", lab_file, "--out", folder)
    for seed, (save, name) in enumerate([(save_as_german_csv, "r.csv"), (save_as_workbook, "r.xlsx")] * 2):
        experiment, worked = python.ask(), [row for row in range(12) if row != seed]
        python.tell(experiment.id, measure(experiment.values, seed)[worked], rows=worked)

        sheet = folder / "sheets" / f"{experiment.id}.csv"
        assert str(sheet) in biols("ask", folder).out
        rows = fill_sheet(sheet, seed)
        save([rows[row] for row in np.random.default_rng(seed).permutation(worked)], tmp_path / name)
        assert "11 rows added" in biols("tell", folder, tmp_path / name).out
    assert (folder / "edges.csv").read_bytes() == (tmp_path / "python/edges.csv").read_bytes()
    assert "already told" in biols("tell", folder, tmp_path / name).out


def test_status_says_what_is_pending_spent_and_unknown(biols, lab, measure):
    lab.configure({"stop.cost": 100})
    first, second, _ = lab.ask_many(3)
    lab.tell(first.id, measure(first.values))
    assert "exp003 is cancelled" in biols("withdraw", lab.directory, "exp003").out
    status = biols("status", lab.directory).out
    assert f"Pending (1):\n  exp002: 12 rows, setting {second.targets[0]}" in status
    assert "a cost of 12 of 100, with 12 more set aside" in status
    assert f"  {second.targets[0]}: " in status.partition("Variables not identified")[2]
    for heading in ("Withdrawn (1)", "Settled edges", "Doubtful edges", "Failed checks"):
        assert heading in status


def test_ask_says_which_rule_ended_the_campaign_and_set_extends_it(biols, lab):
    assert "rounds = 0" in biols("ask", lab.directory, "--set", "rounds=0").out
    asked = biols("ask", lab.directory, "--count", 3, "--set", "rounds=2")
    assert "rounds was 0 and is now 2" in asked.err
    assert asked.out.count("Sheet:") == 2
    assert "No more can be proposed" in asked.out


def test_the_report_follows_the_next_experiment(biols, lab):
    def upcoming():
        page = (lab.directory / "report.html").read_text(encoding="utf-8")
        section = re.search(r'<section id="next".*?</section>', page, re.DOTALL)[0]
        return re.findall(r"(exp\d+)</strong>: (\d+) rows", section), "Pending" in section

    biols("report", lab.directory)
    assert upcoming() == ([("exp001", "12")], False)
    biols("ask", lab.directory)
    assert upcoming() == ([("exp001", "12")], True)
    biols("ask", lab.directory, "--set", "design.range=[10, 20]", "--set", "design.samples=7")  # rules exp001 out
    assert upcoming() == ([("exp002", "7")], True)
    biols("withdraw", lab.directory, "exp002")
    assert upcoming() == ([("exp003", "7")], False)


def test_a_command_renews_the_report_once(biols, lab, fill_sheet, save_table, monkeypatch):
    results, renewals = save_table(fill_sheet(lab.sheet(lab.ask().id))), []

    def write(campaign):
        renewals.append(campaign)
        (campaign.directory / "report.html").write_text("a report")

    monkeypatch.setattr("biols.agent.report.write_report", write)
    commands = [["report"], ["tell", results], ["configure", "--set", "design.samples=7"], ["withdraw", "exp001"]]
    for count, (command, *arguments) in enumerate(commands, start=1):
        biols(command, lab.directory, *arguments)
        assert len(renewals) == count


def test_run_resumes_and_refuses_another_campaign(tmp_path, biols, loop_file):
    assert "rounds = 2" in biols("run", loop_file, "--out", tmp_path / "c").out
    biols("run", "--out", tmp_path / "c", "--set", "rounds=3")
    assert len(Campaign.open(tmp_path / "c").rounds) == 3
    refusal = biols("run", loop_file, "--out", tmp_path / "c", "--set", "environment.nodes=4", status=2).err
    assert "environment.nodes was 3 and is now 4" in refusal


def test_configure_takes_an_edited_file(biols, lab, lab_file):
    assert "nothing changed" in biols("configure", lab.directory, lab_file).out
    lab_file.write_text(lab_file.read_text().replace("samples = 12", "samples = 7"))
    assert "biols configure" in biols("init", lab_file, "--out", lab.directory, status=2).err
    biols("configure", lab.directory, lab_file)
    assert len(lab.ask().values) == 7


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("init absent.toml --out new", "absent.toml"),
        ("init lab.toml --out new --set design.sample=3", "Did you mean 'samples'"),
        ("init lab.toml --out lab.toml", "is a file"),
        ("run lab.toml --out new", "no [environment]"),
        ("fit absent.npz --out new", "absent.npz"),
        ("fit nan.npz --out new", "NaN"),
        ("tell lab nan.npz --set rounds=9", "NaN"),
        ("withdraw lab exp9", "no experiment 'exp9'"),
        ("ask lab --count 0", "--count"),
        ("status new", "not a campaign folder"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, monkeypatch, biols, lab, lab_file, contents, command, cause):
    monkeypatch.chdir(tmp_path)
    np.savez("nan.npz", x=np.full((4, 5), np.nan), values=np.ones((4, 3)))
    before = contents(tmp_path)
    assert cause in biols(*command.split(), status=2).err
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_a_failing_plugin_is_located_without_a_traceback(tmp_path, biols, lab):
    source = "import biols.acquisition as a\nclass Mine(a.Acquisition):\n  def score(self, p, d):\n    return 1 / 0\n"
    (tmp_path / "mine.py").write_text(source)
    refusal = biols("ask", lab.directory, "--set", f"acquisition.kind={tmp_path}/mine.py:Mine", status=2).err
    assert "mine.py, line 4: ZeroDivisionError" in refusal


EXITING = """
import sys
import numpy as np
from biols.acquisition import Acquisition
from biols.acquisition.search.greedy import QUICK
from biols.design import Limits
from biols.environments import Environment

def reach(place):
    if place == {place!r}:
        {action}

class Mine(Acquisition):
    effort = QUICK
    def __init__(self): reach("Mine")
    def check(self, space): reach("check")
    def prepare(self, posterior, space): reach("prepare")
    def score(self, posterior, designs): return reach("score") or designs.deviation.sum(1)
    def explain(self, posterior, chosen): return reach("explain") or "It varies most."

class World(Environment):
    names, limits = ("a", "b"), (Limits(0, 1),) * 2
    def __init__(self): reach("World")
    def query(self, values, seed): return reach("query") or np.random.default_rng(seed).normal(size=values.shape)
    def observe(self, values, seed): return reach("observe") or (self.query(values, seed), None)

reach("import")
"""


@pytest.fixture
def run_plugins(tmp_path, loop_file):
    """The arguments of a run whose plug-ins take an action at one place."""

    def arguments(place, action):
        (tmp_path / "mine.py").write_text(EXITING.format(place=place, action=action))
        text = loop_file.read_text().replace("nodes = 3\nreadout_size = 5", 'kind = "mine.py:World"')
        loop_file.write_text(text.replace('"cover"', '"mine.py:Mine"'))
        return "run", loop_file, "--out", tmp_path / "c"

    return arguments


@pytest.mark.parametrize(
    "place", ["import", "Mine", "check", "prepare", "score", "explain", "World", "query", "observe"]
)
def test_a_plugin_that_exits_fails_the_run(biols, run_plugins, place):
    assert "called sys.exit(0) (mine.py, line 11)" in biols(*run_plugins(place, "sys.exit(0)"), status=2).err


def test_sigterm_within_a_plugin_is_not_its_exit(run_plugins):
    arguments = run_plugins("score", "import signal; signal.raise_signal(signal.SIGTERM)")
    ended = subprocess.run([sys.executable, "-m", "biols.agent", *arguments], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (143, "Stopped. The same command will go on from here.\n")


@pytest.mark.parametrize("place", ["import", "World", "score", "query"])
def test_a_plugin_without_memory_gets_advice(biols, run_plugins, place):
    (line,) = biols(*run_plugins(place, "np.empty(2**55)"), status=1).err.splitlines()
    assert "ran out of memory" in line and "design.samples" in line


def fail_with(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("allocate", "advice"),
    [
        (lambda: np.empty(2**55), "lower posterior.chains, or use a machine with more"),
        (lambda: torch.empty(2**55), "lower posterior.chains, or use a machine with more"),
        (fail_with(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")), 'set device = "cpu"'),
        (fail_with(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling")), 'set device = "cpu"'),
    ],
    ids=["numpy", "torch", "gpu", "cublas"],
)
def test_a_fit_without_memory_says_what_to_change_and_keeps_the_rows(
    biols, lab, fill_sheet, save_table, monkeypatch, allocate, advice
):
    results = save_table(fill_sheet(lab.sheet(lab.ask().id)))
    with monkeypatch.context() as patch:
        patch.setattr("biols.inference.fit", lambda *_, **__: allocate())
        (line,) = biols("tell", lab.directory, results, status=1).err.splitlines()
    assert advice in line
    biols("configure", lab.directory, "--set", "posterior.chains=5")
    assert [row["samples"] for row in lab.rounds] == [12]


def test_names_stay_text(tmp_path, biols, lab_file):
    biols("init", lab_file, "--out", tmp_path / "c", "--set", 'design.variables=["[/bold]", ":smile:"]')
    printed = biols("ask", tmp_path / "c", "--count", 2).out
    assert "setting [/bold]" in printed
    assert "setting :smile:" in printed


def without(modules, *commands):
    """Run commands in a fresh process in which these modules cannot be imported."""
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({modules}))\nfrom biols.agent.cli import app\n"
        f"for command in {[list(map(str, command)) for command in commands]}: app(command, standalone_mode=False)"
    )
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_status_and_a_pending_ask_need_no_torch(lab, measure):
    first, _ = lab.ask_many(2)
    lab.tell(first.id, measure(first.values))
    printed = without(["torch", "ray", "mlflow", "pandas"], ["status", lab.directory], ["ask", lab.directory])
    assert "exp002 (still pending)" in printed


def test_the_loop_runs_without_ray_and_mlflow(tmp_path, loop_file):
    assert "Finished" in without(["ray", "mlflow"], ["run", loop_file, "--out", tmp_path / "c"])
