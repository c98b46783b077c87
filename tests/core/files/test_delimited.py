import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from biols.errors import InputError
from biols.files import delimited, read_data

SACHS = Path(__file__).parents[4] / "shared/data/sachs/sachs.csv"
CLEAN = """\
sample,experiment,ir_1,ir_2,do(red),do(pH)
s1,e1,0.25,1234.5,1.5,
s2,e1,-1e-3,12.125,-2.25,
s3,e2,3,-98765.25,,7.125
s4,e2,0.5,4,,
"""
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.translate(str.maketrans(",.", ";,"))


def wide(text):
    return "".join(chr(ord(character) + 0xFEE0) for character in text)


FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "grouped with points": GERMAN.replace("1234,5", "1.234,5").replace("98765", "98.765"),
    "grouped with spaces": GERMAN.replace("1234,5", "1\N{NO-BREAK SPACE}234,5"),
    "grouped with commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "points left from the sheet": GERMAN.replace("1,5;", "1.5;"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "title": "Plate 3, run by Ada\nExperiment,e1\nGain,1.5\n\n" + CLEAN,
    "padded title": "sep=;\nPlate 3, run by Ada;;;;;\n" + GERMAN,
    "footer": CLEAN + "\nExported by the plate reader\n",
    "repeated header": CLEAN.replace("s3", HEADER + "\ns3"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows only": HEADER + "\n" + BODY.replace("\n", ",,\n"),
    "trimmed rows": re.sub(",+\n", "\n", CLEAN),
    "minus signs": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
    "full-width digits": CLEAN.replace("12.125", wide("12.125")).replace("-2.25", wide("-2.25")),
    "full-width digits and decimal commas": GERMAN.replace("1234,5", wide("1234,5")),
    "full-width brackets": CLEAN.replace("(", wide("(")).replace(")", wide(")")),
    "NA for left alone": CLEAN.replace(",\n", ",NA\n"),
    "label in another case": CLEAN.replace("s2,e1", "s2,E1"),
    "a total": CLEAN + "Total,,3.749,-97514.625,,\n",
    "rows with NA for a readout": CLEAN + "s5,e2,NA,NA,,7\n",
    "rows not yet measured": CLEAN + "s5,e2,,,,7\n",
}


def test_the_clean_file(read_text):
    data = read_text(CLEAN)
    assert data.names == ("red", "pH") and data.columns == ("ir_1", "ir_2")
    assert data.x.tolist() == [[0.25, 1234.5], [-0.001, 12.125], [3, -98765.25], [0.5, 4]]
    np.testing.assert_array_equal(data.values.T, [[1.5, -2.25, np.nan, np.nan], [np.nan, np.nan, 7.125, np.nan]])
    assert data.sample.tolist() == ["s1", "s2", "s3", "s4"] and data.experiment.tolist() == ["e1", "e1", "e2", "e2"]


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_clean_result(form, read_text, assert_same):
    assert_same(read_text(FORMS[form]), read_text(CLEAN))


def test_blocks_and_uneven_rows_keep_their_order(read_text, assert_same, monkeypatch):
    body = "".join(BODY.replace("s", f"s{copy}-") for copy in range(50))
    expected = read_text(HEADER + "\n" + body)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    assert_same(read_text("Title\n" + HEADER + "\n" + re.sub(",+\n", "\n", body)), expected)


def test_cells_of_several_lines_survive_the_ends_of_blocks(read_text, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**18)
    note = '"' + "wet\n" * 20 + '"'
    data = read_text("do(a),y,note\n" + "".join(f"1,{row}.5,{note}\n" for row in range(10_000)))
    np.testing.assert_array_equal(data.x[:, 0], np.arange(10_000) + 0.5)


def test_a_title_above_a_table_with_no_special_column(read_text):
    data = read_text("Measured on Monday, by Ada\n\nalpha,beta,gamma\n1.5,2.5,3.5\n0.5,0.1,0.2\n")
    assert data.names == data.columns == ("alpha", "beta", "gamma") and len(data) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("0.25", "spilt"), "row 4, column 'ir_1': 'spilt' is not a number"),
        (CLEAN.replace("0.5,4", "1e999,4"), "row 5, column 'ir_1': '1e999' is infinite"),
        (CLEAN.replace("-2.25", "inf"), r"row 3, column 'do\(red\)': 'inf' is infinite"),
        (CLEAN.replace("-2.25", "<LOD"), r"row 3, column 'do\(red\)': '<LOD' is not a number"),
        (CLEAN.replace("12.125", wide("10") + "²"), "row 3, column 'ir_2': '.*²' is not a number"),
        (GERMAN.replace("-2,25", '"2\n3"'), r"row 3, column 'do\(red\)': '2\\n3' is not a number"),
        (CLEAN.replace("1.5,", "#N/A,"), r"row 2, column 'do\(red\)': '#N/A' is not a number"),
        (CLEAN.replace("1234.5", '"1,234"'), "row 2, column 'ir_2': '1,234' is ambiguous"),
        (GERMAN.replace("1234,5", "1.234"), "row 2, column 'ir_2': '1.234' is ambiguous"),
        ("do(a)\ty\n1\t1,234\n2\t5\n", "row 2, column 'y': '1,234' is ambiguous"),
        (CLEAN.replace("12.125,-2.25", "12,125,-2,25"), "row 3 has more cells than the header"),
        ("do(a),y\n1,2,5\n2,3,5\n", "row 2 has more cells than the header"),
        ('do(a),y,note\n1,2.5,"wet\n2,3.5,dry\n', "row 2, column 'note'.*not closed"),
        ("1.5,2.5\n3.5,NA\n", "No header"),
        (HEADER, "no rows"),
        ("\n", "empty"),
        ("do(a)," + "y," * 100_001, "columns is past the limit"),
    ],
    ids=lambda given: given[-30:],
)
def test_refusals_name_the_file_and_the_place(text, message, read_text):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        read_text(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_named(encoding, read_text):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_text(CLEAN.replace("s4", "µ4"), encoding=encoding)


@pytest.mark.parametrize("last_row", ["1,2,µ\n", "1,µ\n"], ids=["whole", "short"])
def test_another_encoding_is_named_wherever_it_shows(last_row, read_text):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_text("do(a),y,note\n" + "1.5,2.5,dry\n" * 50_000 + last_row, encoding="cp1252")


def test_a_fault_is_not_blamed_on_the_encoding_for_its_words(read_text, monkeypatch):
    def fail(*_):
        raise pa.ArrowInvalid("no end to the cell 'Lutfi'")

    monkeypatch.setattr(pyarrow.csv, "open_csv", fail)
    with pytest.raises(InputError, match="not a readable CSV file"):
        read_text(CLEAN)


def test_full_width_names_match_their_narrow_spelling(read_text):
    text = f"{wide('DO(a)')},{wide('y(1)')},targets\n1,0.5,{wide('b+c')}\n"
    data = read_text(text, variables=["a", "b", "c"], columns=["y(1)"])
    assert data.columns == ("y(1)",) and data.values[0, 0] == 1 and data.targets.all()


@pytest.mark.skipif(not SACHS.exists(), reason="the Sachs data is not beside this checkout")
def test_sachs_with_semicolons_and_decimal_commas(read_text, assert_same):
    clean = read_data(SACHS)
    np.testing.assert_array_equal(clean.x, np.loadtxt(SACHS, delimiter=",", skiprows=1, usecols=range(11)))
    assert len(set(clean.experiment)) == 9 and clean.targets.any() and np.isnan(clean.values).all()
    assert_same(read_text(SACHS.read_text().translate(str.maketrans(",.", ";,"))), clean)


def test_rows_are_placed_as_a_spreadsheet_shows_them(read_text):
    data = read_text("Title\n\n" + CLEAN.replace("s3", "\ns3"))
    assert [data.place(row) for row in range(4)] == [f"data.csv, row {row}" for row in (4, 5, 7, 8)]
