"""A campaign whose readout has gaps, which may be filled later."""

import numpy as np
import pandas as pd
import pytest

from biols.agent import Campaign
from biols.agent.loop.space import limits_of
from biols.errors import InputError

READOUT = ["r1", "r2", "r3", "r4", "r5"]


@pytest.fixture
def whole(measure):
    values = np.full((30, 3), np.nan)
    values[np.arange(30), np.arange(30) // 10] = np.random.default_rng(0).uniform(-5, 5, 30)
    table = pd.DataFrame(np.c_[values, measure(values)], columns=["do(a)", "do(b)", "do(c)", *READOUT])
    return table.assign(sample=[f"S{row:03}" for row in table.index])


@pytest.fixture
def holed(whole):
    table = whole.astype(dict.fromkeys(READOUT, object))
    table.loc[3, ["r1", "r2", "r4"]], table.loc[14, "r3"] = None, "NA"
    table.loc[whole["r5"].idxmin(), "r5"], table.loc[whole["r5"].idxmax(), "r5"] = "<LOD", "OVER"
    return table


@pytest.fixture
def tell(lab, tmp_path):
    def call(table, ids=True):
        table.drop(columns=[] if ids else "sample").to_csv(tmp_path / "table.csv", index=False)
        receipts = lab.tell_files([tmp_path / "table.csv"])
        return sum(receipt.added for receipt in receipts), sum(receipt.corrected for receipt in receipts), len(lab.data)

    return call


@pytest.mark.parametrize("ids", [True, False])
def test_gaps_are_stored_retold_and_filled(lab, tell, whole, holed, ids):
    changed = int((holed[READOUT] != whole[READOUT]).any(axis=1).sum())
    assert tell(holed, ids) == (30, 0, 30)
    x = Campaign.open(lab.directory).data.x
    assert (np.isnan(x).sum(), np.isneginf(x).sum(), np.isposinf(x).sum()) == (4, 1, 1)
    rounded = holed.map(lambda cell: round(cell, 2) if isinstance(cell, float) else cell)
    assert tell(holed[::-1], ids) == tell(rounded, ids) == (0, 0, 30)
    assert tell(whole[3:4], ids) == (0, 1, 30)
    assert tell(whole, ids) == (0, changed - 1, 30)
    np.testing.assert_array_equal(lab.data.x, whole[READOUT])
    assert tell(holed, ids) == (0, changed, 30)


@pytest.mark.parametrize("ids", [True, False])
def test_columns_that_were_measured_later_correct_every_row(tell, whole, ids):
    tell(whole.assign(r1="<LOD", r2="<LOD", r3="<LOD"), ids)
    assert tell(whole, ids) == (0, 30, 30)


def test_other_rows_with_the_same_gaps_are_new(tell, whole, measure):
    tell(whole.assign(r1="<LOD", r2="<LOD", r3="<LOD"), ids=False)
    whole[READOUT] = measure(whole.iloc[:, :3].to_numpy(), seed=1)
    assert tell(whole.assign(r1="<LOD", r2="<LOD", r3=None), ids=False) == (30, 0, 60)


def test_a_correction_of_only_the_gaps_is_refused(lab, tell, whole, holed, contents):
    tell(holed)
    before = contents(lab.directory)
    with pytest.raises(InputError, match="'S003' has numbers only where 'data001' has gaps"):
        tell(whole[3:4].assign(r3=None, r5=None))
    assert contents(lab.directory) == before


def test_gaps_from_python(lab, measure, caplog):
    experiment = lab.ask()
    x = measure(experiment.values)
    cells = x.tolist()
    cells[0][1], cells[1][2], cells[2] = "<LOD", None, [np.nan] * 5
    assert lab.tell(experiment.id, cells)[0].added == 11
    assert "no readout: 2." in caplog.text and "1 missing, 1 below a detection limit." in caplog.text
    (receipt,) = lab.tell(experiment.id, x)
    assert (receipt.added, receipt.corrected) == (1, 2)
    np.testing.assert_array_equal(lab.data.x, x)


def test_the_report_has_no_trace_of_nan(lab, tell, holed):
    tell(pd.concat([holed, holed[:1].assign(sample="S999", experiment="late", r1=0.25, r2=None, r3=None, r4=9.5)]))
    page = lab.report().read_text(encoding="utf-8")
    assert "inside the 90% interval" in page and "nan%" not in page


def test_ranges_come_from_measured_cells():
    values = np.array([[1, np.nan, np.nan], [4, np.nan, np.nan], [np.nan] * 3])
    observed = np.array([[1, -np.inf, np.nan], [4, 7, np.inf], [0, 9, np.nan]])
    assert [(limits.low, limits.high) for limits in limits_of(values, observed)] == [(1, 4), (7, 9), (1, 4)]
