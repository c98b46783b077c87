"""What a user is told of rows that were left out, and what becomes of them."""

import csv

import numpy as np
import pytest

from biols.agent import Campaign


@pytest.fixture
def results(tmp_path, measure):
    """A file in which row 12 is a failed well and, in row 42, 51 was typed for 5.1."""
    values = np.full((120, 3), np.nan)
    for variable in range(3):
        values[30 * variable + 30 :][:30, variable] = np.random.default_rng(variable).uniform(-6, 6, 30).round(1)
    values[40, 0] = 5.1
    x = measure(values)
    x[10], values[40, 0] = 9999, 51
    with (tmp_path / "plate.csv").open("w", newline="") as file:
        cells = np.where(np.isnan(values), "", values.astype(str))
        csv.writer(file).writerows([["do(a)", "do(b)", "do(c)", *"pqrst"], *np.hstack([cells, x])])
    return tmp_path / "plate.csv"


def test_rows_left_out_are_named_everywhere_and_kept(biols, results, tmp_path):
    out = tmp_path / "out"
    printed = biols("fit", results, "--out", out, "--set", "tracking.enabled=false").out
    for text in (
        printed,
        biols("status", out).out,
        *((out / name).read_text() for name in ("findings.csv", "report.html")),
    ):
        assert "plate.csv, row 12" in text and "plate.csv, row 42" in text and "do(a) is 51" in text
    campaign = Campaign.open(out)
    assert len(campaign.data) == 120 and np.nanmax(campaign.data.values) == 51
    assert set(campaign.posterior.graph().edges) == {("a", "b"), ("b", "c")}
    assert campaign.space.high.max() <= 6 and np.nanmax(np.abs(campaign.ask().values)) <= 6


def test_tell_names_the_rows_that_it_left_out(biols, lab, results):
    assert "plate.csv, row 42" in biols("tell", lab.directory, results).out
