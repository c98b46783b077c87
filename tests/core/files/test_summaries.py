"""Rows of units, totals and means, with and without a label."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from biols.errors import InputError
from biols.files import read_data

X = np.random.default_rng(0).normal(5, 2, (12, 4)).round(3)
HEADER = ["sample", "experiment", "do(a)", "y1", "y2", "y3", "y4"]
ROWS = [[f"s{row}", f"e{row // 4}", [1.5, 2.5, ""][row // 4], *X[row]] for row in range(12)]
UNITS = ["", "", "µM", "mV", "1/s", "%", "-"]
STATISTICS = {
    "mean": np.mean,
    "sum": np.sum,
    "median": np.median,
    "sd": lambda x, axis: x.std(axis, ddof=1),
    "sem": lambda x, axis: x.std(axis, ddof=1) / len(x) ** 0.5,
    "variance": lambda x, axis: x.var(axis, ddof=1),
}


def text(rows):
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()


def summary(statistic, label="", *, of=X, digits=3, experiment=""):
    return [label, experiment, "", *statistic(of, axis=0).round(digits)]


def by_group(*statistics):
    """Each experiment's rows, followed by these labelled statistics of them."""
    rows = []
    for start in (0, 4, 8):
        rows += ROWS[start : start + 4]
        rows += [summary(how, label, of=X[start : start + 4], experiment=ROWS[start][1]) for label, how in statistics]
    return rows


@pytest.mark.parametrize(
    ("rows", "numbers"),
    [
        ([UNITS, *ROWS], "2"),
        ([["Unit", *UNITS[1:]], *ROWS], "2"),
        ([["", "", *"-----"], *ROWS], "2"),
        ([["", "", "dose", "peak", "rate", "share", "ratio"], UNITS, *ROWS], "2, 3"),
        ([UNITS, *ROWS[:4], HEADER, UNITS, *ROWS[4:]], "2, 8"),
    ],
)
def test_units_are_left_out_aloud(rows, numbers, read_text, assert_same, caplog):
    assert_same(read_text(text([HEADER, *rows])), read_text(text([HEADER, *ROWS])))
    assert f"rows left out because they hold units, not numbers: {numbers}." in caplog.text


@pytest.mark.parametrize(
    "first", [["s", "e0", "", *["OVER"] * 4], ["", "", "", *["<LOD"] * 4], ["", "", 1, *["OVER"] * 4]]
)
def test_a_failed_first_row_is_not_taken_for_units(first, read_text, caplog):
    assert len(read_text(text([HEADER, first, *ROWS]))) == len(ROWS)
    assert "because they have no readout: 2." in caplog.text and "units" not in caplog.text.rpartition(".csv")[2]


@pytest.mark.parametrize("end", [8, 12], ids=["under a group", "under the table"])
@pytest.mark.parametrize("statistic", [np.nanmean, np.nansum])
def test_a_summary_that_passes_over_gaps_is_left_out(statistic, end, read_text):
    x = np.where(np.arange(12)[:, None] % 5 == np.arange(4), np.nan, X)
    rows = [
        [*row[:3], *np.where(np.isnan(cells), "<LOD", cells.astype(str))] for row, cells in zip(ROWS, x, strict=True)
    ]
    rows.insert(end, summary(statistic, of=x[4:8] if end == 8 else x))
    np.testing.assert_array_equal(read_text(text([HEADER, *rows])).x, np.where(np.isnan(x), -np.inf, x))


SUMMARIES = {
    **{f"a bare {name}": ([*ROWS, summary(how)], "14") for name, how in STATISTICS.items()},
    "one decimal": ([*ROWS, summary(np.mean, digits=1)], "14"),
    "every digit": ([*ROWS, summary(np.mean, digits=15)], "14"),
    "another language": ([*ROWS, summary(np.mean, "Mittelwert")], "14"),
    "after an empty row": ([*ROWS, [], summary(np.mean)], "15"),
    "above the data": ([summary(np.mean), *ROWS], "2"),
    "with rows added later": ([*ROWS[:8], summary(np.mean, of=X[:8]), *ROWS[8:]], "10"),
    "with gaps and errors": ([*ROWS, ["", "", "#DIV/0!", "", *summary(np.mean)[4:]]], "14"),
    "several": ([*ROWS, *map(summary, [np.min, np.max, np.mean, STATISTICS["sd"]])], "14, 15, 16, 17"),
    "a total that is out of date": ([*ROWS, summary(np.sum, "Total", of=X[:5])], "14"),
    "hints after a label": ([*ROWS, summary(np.mean, "Mean"), ["CV", "", "", *["12%"] * 4]], "14, 15"),
    "bare means of groups": (by_group(("", np.mean)), "6, 11, 16"),
    "subtotals and a total": ([*by_group(("Subtotal", np.sum)), summary(np.sum, "Grand total")], "6, 11, 16, 17"),
    "two for each group": (by_group(("SD", STATISTICS["sd"]), ("Mean", np.mean)), "6, 7, 12, 13, 18, 19"),
}


@pytest.mark.parametrize("form", SUMMARIES)
def test_summaries_are_left_out_aloud(form, read_text, assert_same, caplog):
    rows, numbers = SUMMARIES[form]
    assert_same(read_text(text([HEADER, *rows])), read_text(text([HEADER, *ROWS])))
    assert f"rows left out because they are totals, means or the like: {numbers}." in caplog.text


def test_a_mean_of_every_column_makes_no_experiment_and_no_readout_of_row_numbers(tmp_path):
    table = np.column_stack([np.arange(1, 13), np.tile([1, 2, 6], 4), X])
    workbook = openpyxl.Workbook()
    for row in [["index", *HEADER[2:]], ["", *UNITS[2:]], *table.tolist(), table.mean(axis=0).tolist()]:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    data = read_data(tmp_path / "a.xlsx")
    assert data.x.tolist() == X.tolist() and data.place(11) == "a.xlsx, row 14"


def test_all_that_pandas_describes_is_left_out(read_text):
    frame = pd.DataFrame(np.vstack([X, X[:8] + 1]), columns=HEADER[3:])
    assert read_text(pd.concat([frame, frame.describe()]).to_csv(index=False)).x.tolist() == frame.to_numpy().tolist()


def test_units_and_a_total_in_a_table_of_pictures(tmp_path, read_text):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    data = read_text("do(a),image\nmM,file\n-,a.png\n2,a.png\n3,a.png\nTotal,3\n")
    np.testing.assert_array_equal(data.values[:, 0], [np.nan, 2, 3])
    assert len(read_text("do(a),image\n-,a.png\n2,a.png\n")) == 2


@pytest.mark.parametrize(
    ("rows", "place"),
    [
        ([*ROWS[:5], ["SD", *ROWS[5][1:]], *ROWS[6:]], "row 7, column 'sample'"),
        ([*ROWS[:11], ["s11", "SD", *ROWS[11][2:]]], "row 13, column 'experiment'"),
        ([*ROWS[:9], *(["", "SD", *row[2:]] for row in ROWS[9:])], "row 11, column 'experiment'"),
    ],
)
def test_a_label_that_may_name_a_measurement_is_the_users_to_decide(rows, place, read_text):
    with pytest.raises(InputError, match=f"{place}: 'SD' marks a summary row, but does not sum up"):
        read_text(text([HEADER, *rows]))


def test_a_hint_alone_drops_nothing(read_text):
    assert read_text(text([HEADER, *ROWS[:11], ["MAX", *ROWS[11][1:]]])).sample[-1] == "MAX"


MEASUREMENTS = {
    "coarse": lambda rng, shape: rng.normal(0, 1, shape).round(1),
    "fine": lambda rng, shape: rng.normal(0, 1, shape).round(4),
    "sparse counts": lambda rng, shape: rng.poisson(0.2, shape) + 0.5,
    "few levels": lambda rng, shape: rng.choice([0.143, 0.286, 0.429, 0.571, 0.714], shape),
    "free of noise": lambda rng, shape: np.outer(rng.integers(-2, 3, shape[0]), rng.normal(size=shape[1])).round(4),
    "a reference row": lambda rng, shape: np.vstack([np.zeros(shape[1]), rng.normal(0, 1, shape).round(1)[1:]]),
}


@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_measurements_are_not_taken_for_summaries(kind, read_text):
    rng = np.random.default_rng(1)
    for rows, columns in [(rows, columns) for rows in (4, 9, 30, 400) for columns in (1, 2, 5, 20)]:
        x = MEASUREMENTS[kind](rng, (rows, columns))
        table = [["do(a)", *(f"y{n}" for n in range(columns))], *([n // 5, *row] for n, row in enumerate(x))]
        assert read_text(text(table), readout=["y*"]).x.tolist() == x.tolist()
