import numpy as np
import pytest
import torch

from biols.dataset import MAX_ROWS, MAX_VARIABLES, Dataset, check_size, origins
from biols.errors import InputError

NAN = np.nan
X = np.arange(12.0).reshape(4, 3)
VALUES = np.array([[1.0, NAN], [2.0, NAN], [NAN, NAN], [NAN, 3.0]])


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": X[:3]}, "x has 3 rows.*values has 4"),
        ({"x": changed(changed(X, (0, 0), NAN), (3, 2), -1e200), "columns": list("abc")}, "200 at row 3, column 'c'"),
        ({"x": changed(np.zeros((4, 6, 6), np.float16), (3, 2, 1), -np.inf)}, "-inf at row 3.*Pictures must be finite"),
        ({"x": changed(np.zeros((4, 6, 6)), (1, 2, 5), NAN)}, r"row 1, pixel \(2, 5\)"),
        ({"x": X * 1e200}, "below 1e"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"x": X.astype(complex)}, "real numbers"),
        ({"x": None}, "not NoneType"),
        ({"x": [[1, 2], [3], [4], [5]]}, "rectangular"),
        ({"x": np.zeros((4, 0))}, "shape"),
        ({"x": np.zeros((4, 2, 2, 2, 2))}, "shape"),
        ({"values": VALUES[:, 0]}, "rows, variables"),
        ({"values": changed(VALUES, (2, 1), np.inf)}, r"values\[2, 1\] \(variable 'z1'\)"),
        ({"values": np.zeros((4, MAX_VARIABLES + 1))}, "variables is past the limit"),
        ({"names": ["pH", "PH "]}, "Duplicate variable names"),
        ({"names": ["a", " "]}, "blank"),
        ({"names": ["a"]}, "2 columns, but there are 1"),
        ({"targets": np.ones((4, 3))}, "targets has the shape"),
        ({"targets": np.full((4, 2), 2)}, "true or false"),
        ({"experiment": ["a"]}, "one label for each of the 4 rows"),
        ({"covariates": {"plate": [1, 2]}}, "'plate' must hold a cell for each of the 4 rows"),
        ({"covariates": {"age": [1, 2, 3, np.inf]}}, "'age' has a number that is infinite"),
        ({"covariates": {"age": 1, "Age": 2}}, "Duplicate covariate names"),
        ({"covariates": X}, "must map names to columns"),
        ({"origin": origins("a.csv", [2, 3])}, "origin must be .* for 4 rows"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(InputError, match=message):
        Dataset.of(**{"x": X, "values": VALUES} | given)


def test_a_vector_may_have_gaps():
    assert not Dataset.of(X, VALUES).has_gaps
    for gap in (NAN, np.inf, -np.inf):
        data = Dataset.of(changed(X, (1, 1), gap).astype(np.float16), VALUES)
        np.testing.assert_array_equal(data.x[1], [3, gap, 5])
        assert data.has_gaps
    assert np.isnan(Dataset.of(np.ma.masked_equal(X, 4), VALUES).x[1, 1])


@pytest.mark.parametrize(
    ("cells", "design"),
    [
        ([1, 3, 1, 3, 1, 3], [[-1, 1, -1, 1, -1, 1]]),
        ([1, "3", None, "NA", 1.0, 3], [[-1, 1, 0, 0, -1, 1], [0, 0, 1, 1, 0, 0]]),
        (["z", "a", "Z ", "", "a", NAN], [[0, 1, 0, 0, 1, 0], [0, 0, 0, 1, 0, 1]]),
        (["1_1", "1_2"] * 3, [[0, 1, 0, 1, 0, 1]]),
        ([True, False] * 3, [[0, 1, 0, 1, 0, 1]]),
        (list("abcdee"), []),
        ([7] * 6, []),
        ([None] * 6, []),
    ],
)
def test_a_covariates_design(cells, design):
    found = Dataset.of(np.zeros((6, 2)), np.zeros((6, 1)), covariates={"c": cells}).covariate_design()
    assert found.dtype == np.float64 and len(found) == 6 and found.T.tolist() == design


def test_covariates_follow_their_rows_and_match_by_name():
    first = Dataset.of(X, VALUES, covariates={"plate": list("aabb"), "age": [1.5, 2, 3, 4]})
    second, bare = Dataset.of(X, VALUES, covariates={"age": 9}), Dataset.of(X, VALUES)
    joined = Dataset.concatenate([bare.take([0]), first.take([3, 0]), second.take([1])])
    assert joined.covariate_names == ("plate", "age")
    assert joined.covariates.tolist() == [["", ""], ["b", "4"], ["a", "1.5"], ["", "9"]]
    assert bare.covariate_design().shape == (4, 0)


def test_limits():
    check_size(rows=MAX_ROWS, variables=MAX_VARIABLES, readout=100)
    with pytest.raises(InputError, match="numbers in all"):
        check_size(rows=MAX_ROWS, readout=1000)


@pytest.mark.parametrize(
    "x", [torch.tensor(X, requires_grad=True), torch.tensor(X).bfloat16(), X.tolist(), X.astype(">f8"), X[::-1][::-1]]
)
def test_any_array_becomes_one_that_torch_takes(x):
    assert torch.from_numpy(Dataset.of(x, VALUES).x).tolist() == X.tolist()


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_pictures_end_with_their_channels(channels):
    pictures = np.random.default_rng(0).integers(0, 255, (4, 8, 9, channels), dtype=np.uint8)
    for layout in (pictures, pictures.transpose(0, 3, 1, 2)):
        x = Dataset.of(layout, VALUES).x
        assert x.dtype == np.uint8 and np.array_equal(x, pictures)


def test_unlabelled_rows_are_grouped_by_their_targets_apart_from_the_labels_given():
    data = Dataset.of(X, VALUES, experiment=["", "", "2", None])
    assert data.labelled.tolist() == [False, False, True, False]
    assert data.experiment[0] == data.experiment[1] and data.experiment[2] == "2"
    assert len(set(data.experiment)) == 3


def test_concatenation_keeps_given_labels_and_keeps_inferred_ones_apart():
    part = Dataset.of(X, VALUES, experiment=["", "", "control", ""], sample=list("abcd"), pair=[1, 1, NAN, NAN])
    both = Dataset.concatenate([Dataset.empty(part.names), part, part])
    assert len(set(both.experiment)) == 5
    second = both.take(slice(4, None))
    assert np.array_equal(second.x, X) and second.sample.tolist() == list("abcd")
    assert second.pair.tolist() == ["1.0", "1.0", "", ""] and second.experiment[2] == "control"


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"x": X[:, :2]}, "shape"),
        ({}, {"names": ["a", "b"]}, "variables"),
        ({"columns": list("abc")}, {"columns": list("abd")}, "'d' in place of 'c'"),
        ({"x": np.zeros((4, 5, 5), np.uint8)}, {"x": np.zeros((4, 5, 5), np.uint16)}, "16-bit"),
    ],
)
def test_unlike_rows_are_not_joined(first, second, message):
    with pytest.raises(InputError, match=message):
        Dataset.concatenate([Dataset.of(**{"x": X, "values": VALUES} | given) for given in (first, second)])


def test_variables_are_matched_by_name():
    data = Dataset.of(X, VALUES, names=["a", "b"])
    np.testing.assert_array_equal(data.with_variables(["B", "new", "A"]).values[:, [2, 0]], VALUES)
    assert not data.with_variables(["B", "new", "A"]).targets[:, 1].any()
    with pytest.raises(InputError, match="'b' is not one of"):
        data.with_variables(["a"])


@pytest.mark.parametrize(
    ("cuts", "is_shared"),
    [
        (np.s_[1:3, 3:4, 4:6], True),
        (np.s_[0:2, 3:5], False),
        (np.s_[3:6, 0:3], False),
        (np.s_[0:3:2, 3:6], False),
    ],
    ids=["consecutive", "a gap", "swapped", "strided"],
)
def test_only_consecutive_parts_are_joined_without_a_copy(cuts, is_shared):
    data = Dataset.of(np.arange(24).reshape(6, 2, 2), np.arange(12).reshape(6, 2))
    parts = [data.take(cut) for cut in cuts]
    shared, copied = Dataset.concatenate(parts, share=True), Dataset.concatenate(parts)
    np.testing.assert_array_equal(shared.x, copied.x, strict=True)
    np.testing.assert_array_equal(shared.values, copied.values, strict=True)
    assert (np.shares_memory(shared.x, data.x), np.shares_memory(copied.x, data.x)) == (is_shared, False)


@pytest.mark.parametrize("share", [False, True])
def test_rows_keep_their_place_when_joined_and_taken(share):
    parts = [Dataset.of(X, VALUES, origin=origins(file, [2, 3, 5, 14])) for file in ("a.csv", "plaque n°2.xlsx")]
    taken = Dataset.concatenate([*parts, Dataset.of(X, VALUES)], share=share).take([7, 0, 8])
    assert [taken.place(row) for row in range(3)] == ["plaque n°2.xlsx, row 14", "a.csv, row 2", ""]


def test_ignored_columns_are_dropped_by_name_or_pattern():
    data = Dataset.of(X, VALUES, columns=["Bar  code", "ir [1]", "ir_2"])
    kept = data.ignoring(["bar code", "IR [1]"])
    assert kept.columns == ("ir_2",) and kept.x.tolist() == X[:, 2:].tolist()
    assert data.ignoring(["b*"]).x.flags.c_contiguous and data.ignoring(["plate"]) is data
    assert Dataset.of(X, VALUES).ignoring(["*"]).x.shape == X.shape
    with pytest.raises(InputError, match="leaves none of the readout"):
        data.ignoring(["b*", "ir*"])
