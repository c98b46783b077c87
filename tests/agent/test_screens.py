"""Screens as users bring them: files, notebooks, proposals and replay."""

import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from biols.agent import Campaign
from biols.environments.replay import Replay
from biols.errors import InputError
from biols.files import read_data

GENES = ["JAK2", "STAT1", "IRF1", *(f"g{index}" for index in range(21))]
FOLDS = {"ctrl": {}, "JAK2": {0: 0.3, 1: 0.5}, "STAT1+ctrl": {1: 0.3}, "IRF1": {2: 0.3}}
SCREEN = {"data": {"perturbation": "gene"}, "tracking": {"enabled": False}}


def cells(rows=150, seed=0):
    """JAK2 raises STAT1. Depth varies, and is twice as high where IRF1 is knocked down."""
    rng, labels = np.random.default_rng(seed), np.repeat(list(FOLDS), rows)
    rates = np.full((len(labels), len(GENES)), 6.0) * rng.lognormal(0, 0.4, (len(labels), 1))
    rates[labels == "IRF1"] *= 2
    for label, folds in FOLDS.items():
        for gene, fold in folds.items():
            rates[labels == label, gene] *= fold
    obs = pd.DataFrame({"gene": labels}, index=[f"cell{index}" for index in range(len(labels))])
    return anndata.AnnData(sparse.csr_matrix(rng.poisson(rates).astype("float32")), obs, pd.DataFrame(index=GENES))


def frame(data):
    return data.to_df().assign(gene=data.obs.gene)


@pytest.fixture
def screen(tmp_path):
    return Campaign.fit(tmp_path / "screen", cells(), SCREEN, report=False)


def test_a_fit_gives_responses_an_edge_and_a_report(tmp_path, biols):
    cells().write_h5ad(tmp_path / "cells.h5ad")
    keys = ["--set", "data.perturbation=gene", "--set", "tracking.enabled=false"]
    biols("fit", tmp_path / "cells.h5ad", "--out", tmp_path / "out", *keys)
    responses = pd.read_csv(tmp_path / "out/responses.csv", index_col=[0, 1])
    assert responses.change["JAK2", "STAT1"] == pytest.approx(np.log(0.5), abs=0.15)
    assert responses.change_high["JAK2", "STAT1"] < 0
    assert responses.change["IRF1"].drop("IRF1").abs().max() < 0.1
    assert list(Campaign.open(tmp_path / "out").posterior.graph().edges) == [("JAK2", "STAT1")]
    assert "mean differences" in (tmp_path / "out/report.html").read_text(encoding="utf-8").lower()


def test_every_form_of_the_data_gives_the_same_responses(screen, tmp_path):
    frame(cells()).assign(Metadata_well=7).to_csv(tmp_path / "cells.csv.gz", index=False)
    for name, given in {"frame": frame(cells()), "zipped": [tmp_path / "cells.csv.gz"]}.items():
        other = Campaign.fit(tmp_path / name, given, SCREEN, report=False)
        np.testing.assert_allclose(other.posterior.responses(), screen.posterior.responses(), atol=0.03)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, 'Set data.perturbation = "gene"'),
        ({"perturbation": "guide"}, "no column 'guide'"),
        ({"perturbation": "gene", "controls": ["NT"]}, "must label the control rows"),
    ],
)
def test_labels_that_cannot_be_read_are_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        Campaign.fit(tmp_path, cells(), SCREEN | {"data": keys})


def test_a_notebook_predicts_by_name_and_gets_frames(screen):
    knocked, left = (screen.posterior.predict(pd.DataFrame({"JAK2": [value] * 2000})) for value in (1, np.nan))
    assert knocked[:, 1].mean() / left[:, 1].mean() == pytest.approx(0.5, abs=0.1)
    assert screen.posterior.predict({"JAK2": 1}).shape == (1, len(GENES))
    pair, true = "source == 'JAK2' and target == 'STAT1'", np.log(0.5) / np.log(0.3)
    edge, effect = screen.posterior.edges_frame().query(pair), screen.posterior.effects_frame().query(pair)
    assert edge.weight.item() == pytest.approx(true, abs=0.15)
    assert effect.effect_low.item() < true < effect.effect_high.item()


def test_sparse_rows_told_later_count_once(screen):
    more = cells(rows=20, seed=1)
    screen.tell(None, more)
    screen.tell(None, more)
    screen.tell(None, cells(rows=20, seed=2).X[20:40], targets=["JAK2"])
    data = Campaign.open(screen.directory).data
    assert len(data) == 700 and data.targets[:, data.names.index("JAK2")].sum() == 190
    assert not isinstance(data.x, np.ndarray)


@pytest.mark.parametrize("kind", ["information_gain", "random", "cover"])
def test_only_what_can_be_done_is_proposed(screen, kind):
    with pytest.raises(InputError, match="is a target in 150 rows"):
        screen.configure({"design.variable.IRF1.action": "none"})
    screen.configure({"design.exclude": [["JAK2", "STAT1"], ["IRF1"]], "acquisition.kind": kind})
    values = np.concatenate([experiment.values for experiment in screen.ask_many(5)])
    assert set(values[~np.isnan(values)]) == {1}
    assert np.isnan(values[:, 0]).all() and (~np.isnan(values)).sum(1).max() == 1


def test_a_replay_hands_out_each_row_once_and_never_a_hidden_one(tmp_path):
    cells(rows=20).write_h5ad(path := tmp_path / "cells.h5ad")
    environment = {"kind": "replay", "data": str(path), "host": "local"}
    campaign = Campaign.create(
        tmp_path / "run", SCREEN | {"rounds": 20, "environment": environment, "design": {"samples": 8}}
    )
    campaign.run()
    assert isinstance(campaign.environment, Replay) and campaign.rounds[-1]["response_error"] > 0
    told, hidden, whole = (
        set(map(tuple, np.asarray(data.x, float)))
        for data in (campaign.data, campaign.environment.hidden, read_data(path, perturbation="gene"))
    )
    assert len(told) == len(campaign.data) == 40 and not told & hidden and told | hidden == whole


def test_doses_on_a_log_scale_are_spread_over_their_decades(tmp_path):
    design = {"variables": ["a", "b"], "action": "shift", "scale": "log", "range": [0.01, 100], "samples": 200}
    campaign = Campaign.create(tmp_path, {"design": design}, outputs=False)
    doses = np.concatenate([experiment.values.ravel() for experiment in campaign.ask_many(2)])
    counts = np.histogram(np.log10(doses[~np.isnan(doses)]), [-2.01, -1, 0, 1, 2.01])[0]
    assert counts.min() > 0.08 * counts.sum()


def test_shifts_find_the_graph_of_observed_variables(tmp_path):
    environment = {"kind": "identity", "nodes": 4, "host": "local"}
    config = {"rounds": 8, "environment": environment, "design": {"action": "shift", "samples": 300}}
    campaign = Campaign.create(tmp_path, config, outputs=False)
    campaign.run()
    assert campaign.rounds[-1]["eshd"] < 1


def test_a_stored_screen_goes_on(tmp_path):
    campaign = Campaign.open(shutil.copytree(Path(__file__).parent / "stored/format3-screen", tmp_path / "screen"))
    stored = pd.read_csv(campaign.directory / "responses.csv")
    np.testing.assert_allclose(campaign.posterior.responses_frame().change, stored.change, atol=1e-5)
    campaign.tell(None, cells(rows=10, seed=1))
    assert campaign.rounds[-1]["samples"] == 160
