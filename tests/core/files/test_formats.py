"""Workbooks, Parquet and .npz."""

import datetime
import io
import re
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from biols.dataset import Dataset
from biols.errors import InputError
from biols.files import read_data
from biols.files.archives import KEYS

HEADER = ["experiment", "do(a)", "y1", "y2", "measured"]
DAY = datetime.date(2024, 1, 31)
ROWS = [[1, 1.234, 0.1, 7, DAY], [1, 1.234, 2.345, 9, DAY], [2, None, -0.3, 8, DAY]]
AS_TEXT = "experiment,do(a),y1,y2\n1,1.234,0.1,7\n1,1.234,2.345,9\n2,,-0.3,8\n"


@pytest.fixture
def read_workbook(tmp_path):
    def read(change, rewrite=str, **options):
        workbook = openpyxl.Workbook()
        for row in [HEADER, *ROWS]:
            workbook.active.append(row)
        change(workbook.active)
        workbook.save(saved := io.BytesIO())
        with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / "data.xlsx", "w") as target:
            for name in source.namelist():
                target.writestr(name, rewrite(source.read(name).decode()))
        return read_data(tmp_path / "data.xlsx", **options)

    return read


def put(cell, value):
    return lambda sheet: sheet.__setitem__(cell, value)


def add_a_title(sheet):
    sheet.move_range("A1:E4", rows=3, cols=1)
    sheet["A1"] = "Plate 3"


@pytest.mark.parametrize(
    "change",
    [
        lambda sheet: None,
        add_a_title,
        put("C2", "0,1"),
        lambda sheet: sheet.merge_cells("B2:B3"),
        lambda sheet: sheet.parent.create_sheet("Notes", 0).append(["Run by", "Ada"]),
    ],
)
def test_workbooks(change, read_workbook, read_text, assert_same):
    assert_same(read_workbook(change), read_text(AS_TEXT))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (put("B3", "#DIV/0!"), r"row 3, column 'do\(a\)': '#DIV/0!'"),
        (put("C4", DAY), "row 4, column 'y1': '2024-01-31' is not a number"),
        (put("D2", "#VALUE!"), "row 2, column 'y2': '#VALUE!' is not a number"),
        (put("XFD1048576", 1), "reaches to cell XFD1048576"),
        (lambda sheet: sheet.parent.copy_worksheet(sheet), "Several sheets"),
    ],
)
def test_workbook_refusals(change, message, read_workbook):
    with pytest.raises(InputError, match=message):
        read_workbook(change)


def fill(column, name, value):
    def change(sheet):
        for row, cell in enumerate([name, value, value, value], start=1):
            sheet[f"{column}{row}"] = cell

    return change


def saving(value, *, kind="n", by_excel=True):
    """Give each formula a saved value, which openpyxl cannot."""

    def rewrite(xml):
        xml = re.sub(r'<c (r="\w+")[^>]*>(<f>.*?</f>).*?</c>', rf'<c \1 t="{kind}">\2<v>{value}</v></c>', xml)
        return xml.replace('fullCalcOnLoad="1"', "") if by_excel else xml

    return rewrite


def on_a_later_sheet(sheet):
    sheet.parent.create_sheet("Notes", 0).append(["Run by", "Ada"])
    sheet["B3"] = "=B2"


@pytest.mark.parametrize(
    ("change", "rewrite", "place"),
    [
        (put("B3", "=B2"), str, r"row 3, column 'do\(a\)'"),
        (put("B3", "=B2"), saving(0, by_excel=False), r"row 3, column 'do\(a\)'"),
        (put("B3", "=B2"), lambda xml: re.sub(' r="[A-Z]?[23]"', "", xml), r"row 3, column 'do\(a\)'"),
        (on_a_later_sheet, str, r"row 3, column 'do\(a\)'"),
        (put("A4", "=A3+1"), str, "row 4, column 'experiment'"),
        (fill("F", "ratio", "=C2/D2"), str, "row 2, column 'ratio'"),
        (lambda sheet: sheet.append([None, None, "=C4", "=D4"]), str, "row 5, column 'y1'"),
        (fill("F", '="y"&3', 0.5), str, "row 1, column 6"),
    ],
    ids=["a dose", "zeros in their place", "no places", "a later sheet", "a label", "a column", "a last row", "a name"],
)
def test_formulas_with_no_saved_value_are_refused(change, rewrite, place, read_workbook):
    with pytest.raises(InputError, match=f"{place}: this formula has no saved value"):
        read_workbook(change, rewrite)


@pytest.mark.parametrize(
    ("rewrite", "dose"),
    [(saving(2.5), 2.5), (saving(2.5, by_excel=False), 2.5), (saving(0), 0), (saving("", kind="str"), np.nan)],
)
def test_formulas_give_their_saved_value(rewrite, dose, read_workbook):
    np.testing.assert_array_equal(read_workbook(put("B3", "=B2"), rewrite).values[:, 0], [1.234, dose, np.nan])


@pytest.mark.parametrize(
    "change",
    [
        fill("F", "ratio", "=C2/D2"),
        put("E2", "=TODAY()"),
        lambda sheet: sheet.append(["Total", None, "=SUM(C2:C4)", "=SUM(D2:D4)"]),
    ],
)
def test_formulas_that_are_not_read_need_no_value(change, read_workbook, read_text, assert_same):
    assert_same(read_workbook(change, ignore=["ratio"]), read_text(AS_TEXT))


def test_parquet(tmp_path, read_text, assert_same):
    table = pa.table(list(map(list, zip(*ROWS, strict=True))), names=HEADER)
    table = table.append_column("who", pa.array(["Ada", None, "Ada"]).dictionary_encode())
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet")
    assert_same(read_data(tmp_path / "data.parquet"), read_text(AS_TEXT))
    pyarrow.parquet.write_table(table.append_column("spectrum", [[[1.0]] * 3]), tmp_path / "data.parquet")
    with pytest.raises(InputError, match="'spectrum' holds list"):
        read_data(tmp_path / "data.parquet")


@pytest.mark.parametrize("name", ["a.npz", "a.xlsx", "a.parquet", "a.csv", "a.docx"])
def test_absent_and_damaged_files(name, tmp_path):
    with pytest.raises(InputError, match=f"{name}: No such file"):
        read_data(tmp_path / name)
    (tmp_path / name).write_bytes(b"PK\x03\x04" + np.random.default_rng(0).bytes(500))
    with pytest.raises(InputError, match=name):
        read_data(tmp_path / name)


def test_npz_is_matched_by_name(tmp_path):
    x, values = np.float32([[1, 2], [3, 4]]), np.array([[5, np.nan], [np.nan, np.nan]])
    arrays = {"names": ["a", "b"], "columns": ["u", "v"], "targets": [[0, 0], [0, 1]], "experiment": [7, 8], "z": x}
    np.savez_compressed(tmp_path / "a.npz", x=x, values=values, **arrays)
    data = read_data(tmp_path / "a.npz", variables=["B", "A"], columns=["v", "u"])
    assert data.x.tolist() == [[2, 1], [4, 3]] and data.x.dtype == np.float32 and data.values[0, 1] == 5
    assert data.targets.tolist() == [[False, True], [True, False]] and data.experiment.tolist() == ["7", "8"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [[1]]}, "no array named 'values'"),
        ({"x": [[1]], "values": [[1]], "target": [[True]]}, "Did you mean 'targets'"),
        ({"x": [[1]], "values": [[1]], "names": np.array(["a"], dtype=object)}, "pickled"),
        ({"x": np.zeros((0, 1)), "values": np.zeros((0, 1))}, "no rows"),
    ],
)
def test_npz_refusals(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_data(tmp_path / "a.npz")


@pytest.mark.parametrize(("shape", "message"), [((10**6, 10**6), "past the limit"), ((10**5, 10**3), "cut short")])
def test_npz_is_refused_from_its_header(shape, message, tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    np.savez(tmp_path / "a.npz", values=[[1.0]])
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match=message):
        read_data(tmp_path / "a.npz")


def test_npz_rows_count_from_zero_and_keep_their_place_in_the_store(tmp_path):
    np.savez(tmp_path / "a.npz", x=[[1], [2]], values=[[1], [2]], origin=["liver", "lung"])
    data = read_data(tmp_path / "a.npz")
    np.savez(tmp_path / "stored.npz", **{key: array for key in KEYS if (array := getattr(data, key)) is not None})
    with np.load(tmp_path / "stored.npz", allow_pickle=False) as arrays:
        assert Dataset.of(**arrays).place(1) == "a.npz, row 1"
    assert read_data(tmp_path / "stored.npz").place(0) == "stored.npz, row 0"


def test_named_npz_columns_can_be_ignored(tmp_path):
    np.savez(tmp_path / "a.npz", x=[[1, 2, 3]], values=[[1]], columns=["u", "barcode", "v"])
    assert read_data(tmp_path / "a.npz", columns=["v", "u"], ignore=["bar*"]).x.tolist() == [[3, 1]]
