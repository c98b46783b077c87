import csv
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest
from scipy.stats import sem

from biols.agent import Campaign
from biols.agent.compare.jobs import Job
from biols.agent.compare.running import compare
from biols.agent.config.loading import load_config
from biols.errors import InputError
from biols.metrics import expected_shd

CONFIG = {
    "seed": 5,
    "rounds": 2,
    "environment": {"kind": "identity", "nodes": 3, "host": "local"},
    "tracking": {"enabled": False},
}
PLUGIN = """
import os, pathlib
from biols.acquisition.strategies.baselines import Cover
import compared_notes

class Noting(Cover):
    def __init__(self, notes):
        super().__init__()
        self.notes = pathlib.Path(notes)

    def propose(self, posterior, space):
        if (self.notes.parent / "broken").exists():
            raise RuntimeError("out of ideas")
        compared_notes.add(self.notes)
        return super().propose(posterior, space)
"""
FAILING = """
import sys, torch
from biols.acquisition import Acquisition

class Leaving(Acquisition):
    def propose(self, posterior, space):
        sys.exit(0)

class Greedy(Acquisition):
    def propose(self, posterior, space):
        torch.empty(2**55)
"""
NOTES = """
def add(path):
    with path.open("a") as file:
        print("round", file=file)
"""
NOTES_ON_A_CLUSTER = """
def add(path):
    import two_machines
    two_machines.check_in()
"""


@pytest.fixture
def noting(tmp_path):
    """An arm from two files, which adds a line to `notes` each round."""
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/noting.py").write_text(PLUGIN)
    (tmp_path / "plugin/compared_notes.py").write_text(NOTES)
    yield f"mine={tmp_path}/plugin/noting.py:Noting,notes={tmp_path}/notes"
    sys.modules.pop("compared_notes", None)


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def timeless(rounds):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rounds]


def test_each_curve_is_the_campaign_that_its_arm_and_seed_describe(tmp_path):
    out = tmp_path / "out"
    result = compare(CONFIG, ["cover", "weak=random,strength=0.1,rounds=3"], 2, out)
    changes = {"seed": 6, "rounds": 3, "acquisition": {"kind": "random", "options": {"strength": 0.1}}}
    alone = Campaign.create(tmp_path / "alone", CONFIG, changes=changes, outputs=False)
    alone.run()
    curves = read(out / "curves.csv")
    assert list(curves[0])[:7] == ["arm", "seed", "round", "samples", "cost", "seconds", "expected_errors"]
    places = [("cover", "5")] * 2 + [("cover", "6")] * 2 + [("weak", "5")] * 3 + [("weak", "6")] * 3
    assert [(row["arm"], row["seed"]) for row in curves] == places
    assert [float(row["eshd"]) for row in curves[-3:]] == pytest.approx([row["eshd"] for row in alone.rounds])
    assert [(row["arm"], row["baseline_rows"]) for row in read(out / "summary.csv")] == [
        ("cover", "39.0"),
        ("weak", "26.0"),
    ]
    assert (out / "summary.txt").read_text().strip() == str(result)
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_designs_probabilities_and_means_are_kept_from_an_observational_start(tmp_path):
    result = compare(CONFIG, ["cover", "random,strength=0.1"], 3, tmp_path, observational=40)
    curves, designs, edges = (read(tmp_path / f"{name}.csv") for name in ("curves", "designs", "probabilities"))
    assert [row["samples"] for row in curves] == ["40", "53", "66"] * 6
    assert curves[0]["eshd"] == curves[9]["eshd"] != curves[3]["eshd"]
    assert [(row["round"], row["rows"]) for row in designs] == [("2", "13"), ("3", "13")] * 6
    assert float(designs[0]["high"]) == 20 and float(designs[-1]["deviation"]) < 4
    stated, true = (np.zeros((3, 3)) for _ in range(2))
    for row in edges[-6:]:
        cell = int(row["source"][1]), int(row["target"][1])
        stated[cell], true[cell] = row["probability"], row["true"]
    assert expected_shd(stated, true) == pytest.approx(float(curves[-1]["eshd"]), abs=1e-4)
    finals = [float(row["eshd"]) for row in curves[2:9:3]]
    (mean,) = (row for row in read(tmp_path / "means.csv") if (row["arm"], row["measure"]) == ("cover", "eshd"))
    assert (float(mean["mean"]), float(mean["standard_error"])) == pytest.approx(
        (np.mean(finals), sem(finals)), rel=1e-4
    )
    assert f"{np.mean(finals):.3g} +/- {sem(finals):.2g}" in str(result)
    with pytest.raises(InputError, match="observational was 40 and is now 0"):
        compare(CONFIG, ["cover"], 1, tmp_path)


def test_only_what_is_missing_or_edited_runs_again(tmp_path, noting):
    def rounds_run(seeds):
        compare(CONFIG, [noting], seeds, tmp_path / "out")
        return len((tmp_path / "notes").read_text().split())

    assert [rounds_run(1), rounds_run(1), rounds_run(2)] == [2, 2, 4]
    (tmp_path / "plugin/noting.py").write_text(PLUGIN + "# edited\n")
    assert rounds_run(1) == 6
    (tmp_path / "plugin/compared_notes.py").write_text(NOTES + "# edited\n")
    assert rounds_run(1) == 8
    (tmp_path / "plugin/unrelated.py").write_text("from biols.acquisition.strategies.baselines import Cover")
    compare(CONFIG, [f"{tmp_path}/plugin/unrelated.py:Cover"], 1, tmp_path / "out")
    assert rounds_run(1) == 8
    with pytest.raises(InputError, match=r"different comparison: environment\.nodes was 3 and is now 4"):
        compare(load_config(CONFIG, {"environment.nodes": 4}), [noting], 1, tmp_path / "out")


def test_a_failing_arm_is_named_and_loses_no_other(tmp_path, noting):
    (tmp_path / "broken").touch()
    with pytest.raises(InputError, match=r"1 of 2 campaigns failed.*\n  mine, seed 5.*out of ideas"):
        compare(CONFIG, [noting, "cover"], 1, tmp_path / "out")
    kept = read(tmp_path / "out/curves.csv")
    (tmp_path / "broken").unlink()
    compare(CONFIG, [noting, "cover"], 1, tmp_path / "out")
    assert read(tmp_path / "out/curves.csv")[2:] == kept


@pytest.mark.parametrize("host", ["local", "ray"])
def test_an_exit_or_a_lack_of_memory_fails_its_own_arm_only(tmp_path, host):
    if host == "ray":
        pytest.importorskip("ray")
    (tmp_path / "failing.py").write_text(FAILING)
    config = load_config(CONFIG, {"environment.host": host, "rounds": 1})
    arms = [f"{name}={tmp_path}/failing.py:{name}" for name in ("Leaving", "Greedy")]
    with pytest.raises(InputError, match="2 of 3 campaigns failed") as failure:
        compare(config, [*arms, "cover"], 1, tmp_path / "out", workers=1)
    assert "Leaving, seed 5: A plug-in called sys.exit(0) (failing.py, line 7)" in str(failure.value)
    assert "Greedy, seed 5: The machine ran out of memory. Use fewer variables" in str(failure.value)
    assert [row["arm"] for row in read(tmp_path / "out/curves.csv")] == ["cover"]


@pytest.mark.parametrize(
    ("changes", "arms", "message"),
    [
        ({}, ["cover", "randm"], "Did you mean 'random'"),
        ({}, ["cover,strenght=1"], "Did you mean 'strength'"),
        ({}, ["cover", "cover=random"], "Two arms are called 'cover'"),
        ({}, ["cover,rounds=0"], "before its first round"),
        ({"environment": None}, ["cover"], r"needs an \[environment\]"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, changes, arms, message):
    with pytest.raises(InputError, match=message):
        compare(load_config(CONFIG, changes), arms, 2, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_job_carries_its_files_to_a_machine_without_them(tmp_path, noting):
    network = tmp_path / "network.csv"
    network.write_text("source,target,weight\na,b,1\nb,c,-1\n")
    config = load_config(CONFIG, {"environment.network": network, "rounds": 1})
    Campaign.create(tmp_path / "earlier", config, changes={"acquisition.kind": "cover"}, outputs=False).run()
    plugin = {"kind": f"{tmp_path}/plugin/noting.py:Noting", "options": {"notes": tmp_path / "notes"}}
    job = Job.of(load_config(config, {"acquisition": plugin, "prior.from": tmp_path / "earlier"}))
    expected = timeless(job()["rounds"])
    for path in (network, tmp_path / "plugin", tmp_path / "earlier"):
        path.rename(path.with_name(f"gone-{path.name}"))
    del sys.modules["compared_notes"]
    assert timeless(job()["rounds"]) == expected


def test_mlflow_gets_a_parent_with_one_child_a_campaign_once(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    config = load_config(CONFIG, {"tracking.enabled": True, "environment.host": "ray"})
    for _ in range(2):
        on_ray = compare(config, ["cover", "it's=random"], 1, tmp_path / "out", workers=1)
    with closing(sqlite3.connect(tmp_path / "out/mlflow.db")) as database:
        runs = dict(database.execute("SELECT name, run_uuid FROM runs WHERE status = 'FINISHED'"))
        parents = database.execute("SELECT value FROM tags WHERE key = 'mlflow.parentRunId'").fetchall()
        steps = database.execute("SELECT step FROM metrics WHERE key = 'eshd' ORDER BY step").fetchall()
    assert set(runs) == {"out", "cover, seed 5", "it's, seed 5"}
    assert parents == [(runs["out"],)] * 2
    assert steps == [(1,), (1,), (2,), (2,)]
    assert list((tmp_path / "out/mlartifacts").rglob("curves.png"))
    local = compare(CONFIG, ["cover"], 1, tmp_path / "local")
    assert timeless(on_ray.campaigns["cover"][5]) == timeless(local.campaigns["cover"][5])


def test_a_cluster_without_the_files_loses_a_machine_and_no_campaign(tmp_path, noting, two_machines):
    def hide_the_plugin(finished, total):
        if not finished:
            (tmp_path / "plugin").rename(tmp_path / "hidden")

    (tmp_path / "plugin/compared_notes.py").write_text(NOTES_ON_A_CLUSTER)
    config = load_config(CONFIG, {"environment.host": "ray", "environment.address": two_machines.address})
    result = compare(config, [noting], 2, tmp_path / "out", on_progress=hide_the_plugin)
    assert two_machines.check_ins() == ["doomed 1.0"] + ["head 1.0"] * 4
    local = compare(CONFIG, ["cover"], 2, tmp_path / "local")
    assert list(map(timeless, result.campaigns["mine"].values())) == list(
        map(timeless, local.campaigns["cover"].values())
    )
