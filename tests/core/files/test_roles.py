import numpy as np
import pytest

from biols.errors import InputError

ROWS = 20
RNG = np.random.default_rng(0)


def table(**extra):
    columns = {"do(a)": np.linspace(0, 1, ROWS), "y1": np.linspace(1, 2, ROWS), "y2": np.linspace(2, 3, ROWS)}
    columns = extra | columns
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("operator", ["Ada"] * ROWS),
        ("when", ["31.01.2024"] * ROWS),
        ("Run date", [45123.5] * ROWS),
        ("", RNG.permutation(100)[:ROWS]),
        ("Unnamed: 0", RNG.permutation(100)[:ROWS]),
        ("anything", range(1, ROWS + 1)),
        ("notes", [""] * ROWS),
    ],
)
def test_other_columns_are_left_out_aloud(name, cells, read_text, caplog):
    assert read_text(table(**{name: cells})).columns == ("y1", "y2")
    assert f"left out of the readout: {name or 1!r}" in caplog.text


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("plate", [3] * ROWS),
        ("Time (s)", np.linspace(0, 9, ROWS)),
        ("shuffled", RNG.permutation(ROWS)),
        ("with gaps", np.delete(np.arange(ROWS + 2), [3, 9])),
        ("stamp", [20240131] * ROWS),
    ],
)
def test_doubtful_columns_are_the_users_to_decide(name, cells, read_text):
    text = table(**{name: cells})
    with pytest.raises(InputError, match="may hold labels, dates or row numbers"):
        read_text(text)
    assert read_text(text, ignore=[name.upper()]).columns == ("y1", "y2")
    assert read_text(text, readout=["y*", name]).columns == (name, "y1", "y2")


def test_counts_are_readout(read_text):
    counts = {f"gene{index}": cells for index, cells in enumerate(np.random.default_rng(1).poisson(6, (3000, ROWS)))}
    first_rows = table(**counts).splitlines()[:7]
    assert len(read_text("\n".join(first_rows)).columns) == 3002


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ({"target": ["a"]}, {}, "looks like 'targets'"),
        ({"do_b": [1]}, {"readout": ["y*"]}, r"looks like 'do\(NAME\)'"),
        ({"volts": ["1.5 mV"]}, {}, "row 2, column 'volts': '1.5 mV' is not a plain number"),
        ({"Y1": [0.5]}, {}, "Duplicate column names"),
        ({"DO(A)": [0.5]}, {}, "Duplicate do"),
        ({"pair": [1], "Pair": [2]}, {}, "Duplicate column names"),
        ({"": [0.5]}, {}, "column 1 holds numbers but has no name"),
        ({"targets": ["a+b"]}, {}, "row 2, column 'targets': 'b' is not a variable"),
        ({"image": ["a.png"]}, {}, "either the pictures or numeric columns"),
        ({}, {"variables": ["aa"]}, r"'do\(a\)' names an unknown variable. Did you mean 'aa'"),
        ({}, {"columns": ["y1", "y3"]}, r"missing here: \['y3'\]"),
        ({}, {"columns": ["y1"]}, r"not in the campaign's readout: \['y2'\]"),
        ({}, {"readout": ["ir_*"]}, r"No column matches 'ir_\*'"),
        ({}, {"ignore": ["y?"]}, "There is no readout"),
    ],
)
def test_refusals(extra, options, message, read_text):
    with pytest.raises(InputError, match=message):
        read_text(table(**{name: cells * ROWS for name, cells in extra.items()}), **options)


def test_a_later_file_takes_the_campaigns_order_and_spelling(read_text):
    data = read_text("Y2,DO (B),y1\n0.2,5,0.1\n", variables=["a", "b"], columns=["y1", "y2"])
    assert (data.names, data.columns, data.x.tolist()) == (("a", "b"), ("y1", "y2"), [[0.1, 0.2]])
    np.testing.assert_array_equal(data.values, [[np.nan, 5]])


def test_targets_may_have_a_plus_in_their_names(read_text):
    data = read_text(
        "CD4+,CD4,Ca2+,targets\n" + "".join(f".1,.2,.3,{t}\n" for t in ["cd4++CA2+", "CD4 + Ca2+", "none"])
    )
    assert data.targets.tolist() == [[True, False, True], [False, True, True], [False, False, False]]
    assert data.observed_columns() == [0, 1, 2] and not data.labelled.any()


def test_a_sheet_that_was_opened_as_one_column_is_not_taken_for_observations(read_text):
    with pytest.raises(InputError, match="several columns in one"):
        read_text("sample,experiment,do(a);y1;y2\nexp001-1,exp001,2.5;0,5;1,5\n", variables=["a"], columns=["y1", "y2"])
