"""`[data]` changes which of the told columns are in use, and loses none."""

import numpy as np
import pandas as pd
import pytest

from biols.agent import Campaign
from biols.errors import InputError

ALL = ("r1", "r2", "r3", "r4", "r5")


@pytest.fixture
def next_rows(lab, fill_sheet):
    return lambda: fill_sheet(lab.sheet(lab.ask().id), seed=len(lab.rounds))


@pytest.mark.parametrize("change", [{"data.ignore": ["R2"]}, {"data.readout": ["r1", "r[3-5]"]}])
def test_a_told_column_is_dropped_and_comes_back(lab, next_rows, save_table, change):
    rows = next_rows()
    lab.tell_files([save_table(rows)])
    stored = {file: file.read_bytes() for file in lab.directory.glob("store/data/*")}
    lab.configure(change)
    assert Campaign.open(lab.directory).data.columns == lab.posterior.columns == ("r1", "r3", "r4", "r5")
    assert (len(lab.rounds), lab.posterior.predict({"a": 1}).shape) == (1, (1, 4))
    assert not lab.tell_files([save_table(rows, without=["r2"])])[0].changed
    rows += next_rows()
    lab.tell_files([save_table(rows[::-1])])
    lab.configure(dict.fromkeys(change))
    assert lab.posterior.columns == ALL
    assert lab.data.x.tolist() == [[row[column] for column in ALL] for row in rows]
    assert all(file.read_bytes() == content for file, content in stored.items())


@pytest.mark.parametrize("cell", [None, "broken"])
def test_a_column_that_a_file_lacked_comes_back_once_it_is_told(lab, next_rows, save_table, contents, cell):
    lab.tell_files([save_table(next_rows())])
    rows = next_rows()
    lacking = save_table([rows[0] | {"r2": cell}, *rows[1:]], without=["r2"] if cell is None else [])
    lab.tell_files([lacking], changes={"data.ignore": ["r2"]})
    assert lab.data.x.shape == (24, 4)
    before = contents(lab.directory)
    with pytest.raises(InputError, match="exp002 was told without numbers for r2"):
        lab.configure({"data.ignore": None})
    assert contents(lab.directory) == before
    lab.tell_files([save_table(rows)])
    lab.configure({"data.ignore": None})
    assert lab.data.x.shape == (24, 5)


def test_a_dropped_column_comes_back_with_its_gaps(lab, next_rows, save_table):
    lab.tell_files([save_table(next_rows())])
    rows = next_rows()
    rows[0]["r2"], rows[1]["r2"] = "", "<LOD"
    lab.tell_files([save_table(rows)], changes={"data.ignore": ["r2"]})
    lab.configure({"data.ignore": None})
    np.testing.assert_array_equal(lab.data.x[12:15, 1], [np.nan, -np.inf, rows[2]["r2"]])


def test_arrays_frames_and_archives_may_have_a_dropped_column_or_not(lab, next_rows, save_table, measure, tmp_path):
    lab.tell_files([save_table(next_rows())])
    lab.configure({"data.ignore": ["r1", "note"]})
    values = np.full((6, 3), np.nan)
    x = [measure(values, seed) for seed in range(5)]
    lab.tell(None, x[0], values=values)
    lab.tell(None, x[1][:, 1:], values=values)
    lab.tell(None, np.where(np.arange(5), x[2], np.nan), values=values)
    lab.tell(None, pd.DataFrame(x[3], columns=ALL).iloc[:, ::-1].assign(note="fine"), values={})
    np.savez(tmp_path / "rows.npz", x=x[4][:, ::-1], values=values, columns=ALL[::-1])
    lab.tell_files([tmp_path / "rows.npz"])
    np.testing.assert_array_equal(Campaign.open(lab.directory).data.x[12:], np.concatenate(x)[:, 1:])


def test_a_change_that_cannot_reach_the_told_rows_says_so(lab, next_rows, save_table, caplog):
    lab.tell_files([save_table(next_rows())], changes={"data.ignore": ["r5"]})
    with pytest.raises(InputError, match="leaves none of the readout"):
        lab.configure({"data.ignore": ["r*"]})
    with pytest.raises(InputError, match="'r5', which no told row has"):
        lab.configure({"data.readout": ["r1", "r5"]})
    lab.configure({"data.ignore": ["r7"]})
    assert "'r5' does not come back" in caplog.text
    assert "'r7' is none of the told readout columns" in caplog.text


def test_a_simulators_column_can_be_dropped(tmp_path, loop_config):
    changes = {"environment": {"kind": "identity", "readout_size": None}, "rounds": 1}
    campaign = Campaign.create(tmp_path, loop_config, changes=changes, outputs=False)
    campaign.run()
    campaign.configure({"data.ignore": ["z2"], "rounds": 2})
    campaign.run()
    assert (campaign.data.columns, len(campaign.rounds), "mcc" in campaign.rounds[-1]) == (("z0", "z1"), 2, True)
