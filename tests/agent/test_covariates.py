"""`data.covariates`: from files and from Python into the store, and out of it again."""

import numpy as np
import pandas as pd
import pytest

from biols.agent import Campaign
from biols.errors import InputError
from biols.files import read_data

READOUT = ["r1", "r2", "r3", "r4", "r5"]
NAMED = {"data.covariates": ["replicate", "warmth"]}


@pytest.fixture
def plate(measure):
    def make(seed=0):
        rng, values = np.random.default_rng(seed), np.full((12, 3), np.nan)
        values[:, seed % 3] = rng.uniform(-5, 5, 12)
        table = pd.DataFrame(np.c_[values, measure(values, seed)], columns=["do(a)", "do(b)", "do(c)", *READOUT])
        return table.assign(replicate=["one", "two"] * 6, warmth=rng.integers(20, 30, 12) + 0.5)

    return make


@pytest.fixture
def tell(lab, tmp_path):
    def call(table, **options):
        table.to_csv(tmp_path / "table.csv", index=False)
        (receipt,) = lab.tell_files([tmp_path / "table.csv"], **options)
        return receipt.added, receipt.corrected

    return call


def cells(*tables):
    return pd.concat(tables)[["replicate", "warmth"]].astype(str).to_numpy().tolist()


def test_every_way_in_carries_them(lab, plate, tell, tmp_path):
    tables = list(map(plate, range(6)))
    x, values = ([table[columns] for table in tables] for columns in (READOUT, ["do(a)", "do(b)", "do(c)"]))
    tell(tables[0].rename(columns={"replicate": "Replicate"}), changes=NAMED)
    lab.tell(None, tables[1].iloc[:, 3:], values=values[1])
    lab.tell(None, x[2].to_numpy(), values=tables[2].drop(columns=READOUT))
    lab.tell(None, x[3].to_numpy(), values=values[3], covariates=tables[3].iloc[:, -2:])
    for table in tables[4:]:
        arrays = {"values": table.iloc[:, :3], "replicate": table["replicate"].tolist()}
        own = {"x": table[READOUT], "warmth": table["warmth"]}
        within = {"x": table[["warmth", *READOUT]], "columns": ["warmth", *READOUT]}
        np.savez(tmp_path / "rows.npz", **arrays, **(own if table is tables[4] else within))
        lab.tell_files([tmp_path / "rows.npz"])
    data = Campaign.open(lab.directory).data
    assert data.columns == tuple(READOUT) and data.covariates.tolist() == cells(*tables)
    assert data.covariate_design().shape == (72, 2)
    stored = read_data(lab.directory / lab.experiments[0].versions[0], covariates=["warmth"])
    assert stored.covariates[:, 0].tolist() == data.covariates[:12, 1].tolist()
    assert "inside the 90% interval" in lab.report().read_text(encoding="utf-8")


def test_decimal_commas_are_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("do(a);y;time\n1;2,5;0,5\n2;3,5;\n3;1,5;1,25\n")
    assert read_data(tmp_path / "a.csv", covariates=["time"]).covariates.tolist() == [["0.5"], [""], ["1.25"]]


def test_retelling_corrects_them_and_a_blank_erases_nothing(lab, plate, tell, caplog):
    table = plate()
    tell(table, changes=NAMED)
    assert tell(table[::-1]) == tell(table.drop(columns="warmth").assign(replicate=None)) == (0, 0)
    assert "count as blank: 'warmth'" in caplog.text
    table.loc[2, "replicate"], table.loc[5, "warmth"] = "two", 19.5
    assert tell(table.drop(columns="warmth")) == tell(table.drop(columns="replicate")) == (0, 1)
    assert lab.data.covariates.tolist() == cells(table)


def test_the_key_may_come_late_and_go_again(lab, plate, tell, caplog):
    first, second = plate(0), plate(1)
    tell(first)
    lab.configure(NAMED)
    assert lab.posterior.columns == tuple(READOUT) and len(lab.rounds) == 1
    assert "No told row has the covariate 'replicate'" in caplog.text
    assert lab.data.covariates.tolist() == cells(first.assign(replicate=""))
    assert tell(first) == (0, 12)
    lab.tell(None, second.iloc[:, 3:], values=second.iloc[:, :3])
    assert lab.data.covariates.tolist() == cells(first, second)
    lab.configure({"data.covariates": None})
    assert lab.data.covariate_design().shape == (24, 0)
    np.testing.assert_array_equal(lab.data.x, pd.concat([first, second])[[*READOUT, "warmth"]])


def test_a_level_for_each_row_is_set_aside_aloud(lab, plate, tell, caplog):
    tell(plate().assign(replicate=list("abcdefghijkl")), changes=NAMED)
    assert lab.data.covariate_design().shape == (12, 1) and "'replicate' is not used for now" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [(["replicat"], "no column 'replicat'"), (["B"], "'B', which is a variable"), (["day", "Day"], "given once")],
)
def test_a_wrong_name_is_refused(lab, plate, tell, contents, names, message):
    before = contents(lab.directory)
    with pytest.raises(InputError, match=message):
        tell(plate(), changes={"data.covariates": names})
    assert contents(lab.directory) == before


def test_a_covariate_from_python_must_be_named(lab, plate):
    lab.configure(NAMED)
    with pytest.raises(InputError, match="Did you mean 'warmth'"):
        lab.tell(None, plate()[READOUT], values={"a": 1}, covariates={"warmt": 20})
