import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from biols.errors import InputError
from biols.frames import readout_by_name, values_by_name

NAMES = ("a", "b", "c")
NAN = np.nan


class PolarsLike:
    def __init__(self, **cells):
        self.columns, self._cells = list(cells), cells

    def __getitem__(self, name):
        return self._cells[name]


@pytest.mark.parametrize(
    "given",
    [
        {"c": [3, 4], "A": 1},
        {"do(c)": torch.tensor([3.0, 4.0], requires_grad=True), "DO (a)": [1, 1], "b": None},
        [{"c": 3, "a": 1}, {"a": 1, "b": None, "c": 4}],
        pd.DataFrame({"c": [3, 4], "b": pd.array([None, None], dtype="Float64"), "a": [1, 1]}),
        pd.DataFrame({"sample": ["x", "y"], "experiment": "e", "do(c)": [3, 4], "do(a)": [1, 1]}),
        pd.DataFrame([[1, NAN, 3], [1, NAN, 4]]).iloc[:, ::-1],
        pa.table({"c": [3, 4], "b": [None, None], "a": [1.0, 1.0]}),
        PolarsLike(c=[3, 4], a=[1, 1]),
        np.array([(3, 1), (4, 1)], dtype=[("c", int), ("a", float)]),
    ],
)
def test_values_match_by_name_and_the_rest_are_left_alone(given):
    np.testing.assert_array_equal(values_by_name(given, NAMES), [[1, NAN, 3], [1, NAN, 4]])


def test_a_series_is_a_row_or_a_column():
    table = pd.DataFrame({"c": [3, 4], "a": [1, 2]}, index=["a", "other"])
    np.testing.assert_array_equal(values_by_name(table.loc["a"], NAMES), [[1, NAN, 3]])
    np.testing.assert_array_equal(values_by_name(table["c"], NAMES), [[NAN, NAN, 3], [NAN, NAN, 4]])
    np.testing.assert_array_equal(values_by_name({}, NAMES), [[NAN] * 3])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"aa": 1}, "'aa', which is not a variable. Did you mean 'a'"),
        (pd.Series({"do(d)": 1}), r"'do\(d\)', which is not a variable"),
        (pd.DataFrame([[1, 2, 3]], columns=[1, 2, 3]), "'1', which is not a variable"),
        ({"a": 1, "do(a)": 2}, "two columns for the variable 'a'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Duplicate column names"),
        ({"a": [1, 2], "b": [1]}, "'a' has 2, 'b' has 1"),
        ({"a": "high"}, r"values\['a'\] must hold numbers"),
        ({"a": [[1]]}, "one for each row"),
    ],
)
def test_bad_values_are_named(given, message):
    with pytest.raises(InputError, match=message):
        values_by_name(given, NAMES)


@pytest.mark.parametrize("columns", [("400", "410"), ("400.0", "410.0"), ("1", "0")])
def test_headers_that_are_numbers_are_names(columns):
    table = pd.DataFrame([[2, 1]], columns=[int(float(name)) for name in columns[::-1]])
    for given in (table, table.iloc[0], table.assign(note="fine")):
        assert readout_by_name(given, columns).tolist() == [[1, 2]]


def test_a_missing_readout_column_is_named():
    with pytest.raises(InputError, match=r"lacks columns of the readout: 'q'\. It has 'r' instead"):
        readout_by_name({"p": 1, "r": 2}, ("p", "q"))
