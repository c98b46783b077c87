import csv
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from cells import Cell
from estimate import Estimate
from figures import FIGURES
from jobs import Job, score
from priors import PRIORS
from reproduce import main

for library in ("causallearn", "ges", "gies"):
    pytest.importorskip(library, reason="needs the papers extra")

HERE = ("--workers", "0", "--no-tracking")


def quick(out, *arguments):
    return main([*arguments, "--quick", "--out", str(out)])


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("papers")


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_runs_at_its_quick_size(shared, name):
    assert quick(shared, name, *HERE) == 0
    rows, figure = table(shared / f"{name}.csv"), FIGURES[name]
    assert len(rows) == len(figure.cells("quick", [0]))
    assert all(np.isfinite(float(row[figure.metrics[0]])) for row in rows)
    assert (shared / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_a_second_call_runs_only_what_is_missing(tmp_path, capsys):
    quick(tmp_path, "observed", "--where", "method=ges", *HERE)
    (first,) = table(tmp_path / "observed.csv")
    capsys.readouterr()
    quick(tmp_path, "observed", "--where", "method=ges,gies", *HERE)
    assert capsys.readouterr().out.startswith("1/1 gies")
    assert table(tmp_path / "observed.csv")[0] == first


def test_ray_gives_the_same_scores_and_mlflow_keeps_them(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert quick(tmp_path, "6.3", "--where", "method=graph_vae", "--workers", "1", "--device", "cpu") == 0
    (row,) = table(tmp_path / "6.3.csv")
    here = Job(FIGURES["6.3"].cells("quick", [1000])[2, "graph_vae", 1000], "cpu")()["scores"]
    assert float(row["eshd"]) == pytest.approx(here["eshd"], rel=1e-4)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as store:
        assert store.execute("SELECT value FROM metrics WHERE key = 'eshd'").fetchall() == [
            (pytest.approx(here["eshd"], rel=1e-4),)
        ]
    assert len(list(tmp_path.glob("mlartifacts/**/6.3.png"))) == 1


class CheckingIn(Job):
    def __call__(self):
        import two_machines

        two_machines.check_in()
        return super().__call__()


def test_a_cluster_without_the_scripts_loses_a_machine_and_no_cell(tmp_path, monkeypatch, two_machines):
    cells = ("6.3", "--where", "method=default,graph_vae", "--no-tracking")
    assert quick(tmp_path / "here", *cells, "--workers", "0") == 0
    monkeypatch.setattr("reproduce.Job", CheckingIn)
    assert quick(tmp_path / "cluster", *cells, "--address", two_machines.address) == 0
    here, there = ([float(row["eshd"]) for row in table(tmp_path / out / "6.3.csv")] for out in ("here", "cluster"))
    assert there == pytest.approx(here, rel=1e-4)
    assert two_machines.check_ins() == ["doomed 1.0"] + ["head 1.0"] * len(here)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--where", "metod=vae"], "'method'"), (["--where", "nodes=7"], "nodes=7"), (["--seeds", "0"], "--seeds")],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, capsys, arguments, message):
    assert quick(tmp_path / "out", "6.2", *arguments, *HERE) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_unnamed_latents_are_matched_before_their_graph_is_scored():
    world = Cell(seed=1).world()
    weights, z = world.truth.weights, Cell(sets=2).data(world)[1]
    shuffle = [2, 0, 1, 4, 3]
    estimate = Estimate((weights != 0)[np.ix_(shuffle, shuffle)].astype(float), latents=-3 * z[:, shuffle])
    assert score(estimate, weights, z) == pytest.approx({"mcc": 1, "eshd": 0, "shd": 0, "auroc": 1, "auprc": 1})
    assert score(replace(estimate, latents=None), weights, z)["shd"] > 0


def test_the_blind_oracle_is_exact_without_noise():
    cell = Cell("blind_oracle", "rotation", degree=2, noise=(1e-6, 1e-6), deviation=200)
    assert Job(cell, "cpu")()["scores"]["weight_mse"] < 1e-6


def test_the_priors_lean_the_way_that_their_names_say():
    truth = Cell(nodes=8).world().truth
    favourable, adverse = (PRIORS[f"{name} order"](truth, 0).order for name in ("favourable", "adverse"))
    for source, target in np.array(truth.names)[np.argwhere(truth.adjacency)]:
        assert favourable[source] > favourable[target] and adverse[source] < adverse[target]
    edges = PRIORS["edges 0.9"](truth, 0).edges
    assert len(edges) == 28
    for edge in edges:
        is_true = truth.adjacency[truth.names.index(edge.source), truth.names.index(edge.target)]
        assert edge.probability == pytest.approx(0.9 if is_true else 0.05)
