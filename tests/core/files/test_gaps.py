"""Readout cells that are missing or beyond a detection limit."""

import numpy as np
import pandas as pd
import pytest

from biols.errors import InputError
from biols.files import read_data
from biols.files.marks import gap_marked_by
from biols.frames import readout_by_name

INF, NAN = np.inf, np.nan
MARKS = {
    NAN: ["", "NA", "n/a", "NaN", "-", "#N/A", "null"],
    -INF: ["<LOD", "< LOQ", "<LLOQ", "<0.05", "< 0,05", "≤1e-3", "<5 pg/mL", "BLQ", "BDL", "n.d.", "ND", "-inf"],
    INF: [">ULOQ", "OVER", "OVRFLW", ">3.5", "> 1,000", "OOR >", "above range", "ALQ", "inf"],
}
X = np.array([[1.5, NAN, 0.25], [-INF, 2.5, 0.75], [NAN, -INF, NAN], [3.5, INF, -INF], [4.5, 5.5, 6.5]])
CELLS = [[1.5, None, 0.25], ["<LOD", 2.5, 0.75], ["NA", "BLQ", ""], [3.5, "OVER", "<0.1"], [4.5, 5.5, 6.5]]
COLUMNS = ["y1", "y2", "y3"]


@pytest.mark.parametrize(("gap", "mark"), [(gap, mark) for gap, marks in MARKS.items() for mark in marks])
def test_what_labs_write(gap, mark, read_text):
    data = read_text(f"do(a);y1;y2\n1;{mark};2.5\n2;0.5;3.5\n")
    np.testing.assert_array_equal(data.x, [[gap, 2.5], [0.5, 3.5]])


@pytest.mark.parametrize("text", ["<", "<b>", "overt", "1.5 mV", "Undetermined", "#DIV/0!", "<LOD>", "low"])
def test_other_text_is_refused_by_its_cell(text, read_text):
    assert gap_marked_by(text) is None
    with pytest.raises(InputError, match=r"row 3, column 'y1': .* is not a number"):
        read_text(f"do(a),y1,y2\n1,<LOD,2.5\n2,{text},3.5\n3,0.5,1.5\n")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "npz"])
def test_every_format_has_gaps_and_says_so(suffix, tmp_path, caplog):
    path = tmp_path / f"a.{suffix}"
    if suffix == "npz":
        np.savez(path, x=X, values=np.ones((5, 1)))
    else:
        table = pd.DataFrame(X if suffix == "parquet" else CELLS, columns=COLUMNS).assign(**{"do(a)": 1})
        getattr(table, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    np.testing.assert_array_equal(read_data(path).x, X[[0, 1, 3, 4]])
    assert "1 missing, 2 below a detection limit, 1 above a detection limit." in caplog.text
    row = {"npz": 2, "parquet": 3}.get(suffix, 4)
    assert f"have no readout: {row}." in caplog.text


def test_a_frame_has_the_same_marks():
    np.testing.assert_array_equal(readout_by_name(pd.DataFrame(CELLS, columns=COLUMNS), COLUMNS), X)
    np.testing.assert_array_equal(readout_by_name({"y": pd.array([1.5, None], dtype="Float64")}, None), [[1.5], [NAN]])


def test_a_column_that_is_all_beyond_its_limit_is_still_readout(read_text):
    data = read_text("do(a),y1,y2,note\n1,<0.05,2.5,ND\n2,<0.05,3.5,wet\n")
    assert data.columns == ("y1", "y2") and data.x[:, 0].tolist() == [-INF, -INF]


def test_a_row_of_marks_is_no_header(read_text):
    data = read_text(",Na,K,Cl\ns1,<LOD,<LOD,NA\ns2,1.5,2.5,3.5\ns3,0.5,NA,0.25\n")
    assert data.columns == ("Na", "K", "Cl") and len(data) == 2


def test_a_table_without_any_number_is_refused(read_text):
    with pytest.raises(InputError, match="empty in every row"):
        read_text("do(a),y1,y2\n1,<LOD,OVER\n2,<LOD,OVER\n")
