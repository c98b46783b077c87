import numpy as np
import pytest

from biols.dataset import Dataset
from biols.errors import InputError
from biols.files import check_sample_ids, read_data

HEADER = "sample,experiment,do(a),y\n"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A1,p1,1,.5\nA2,p1,2,.6\na1,P1,3,.7", "rows 2 and 4 have the same sample id 'A1' in experiment 'p1'. If one"),
        ("A1,,1,.5\nA1,,,.6", "rows 2 and 3 have the same sample id 'A1'. .* its own id or its own experiment label"),
        ("7,p1,,.5\n8,p1,,.5\n8,p1,,.5", "rows 3 and 4 .* '8' .* and the same numbers. Delete one"),
    ],
)
def test_an_id_on_two_rows_is_refused(rows, message, read_text):
    with pytest.raises(InputError, match=f"data.csv: {message}"):
        read_text(HEADER + rows)


@pytest.mark.parametrize(
    ("rows", "samples"),
    [
        ("A1,p1,1,.5\nA1,p2,1,.5\nA1,,1,.5", ["A1"] * 3),
        (",p1,1,.5\n,p1,1,.5\nNA,p1,1,.6\nNA,p1,1,.7", [""] * 4),
        ("A1,p1,1,\nA1,p1,1,.5", ["A1"]),
    ],
    ids=["wells of several plates", "no ids", "a failed row done again"],
)
def test_repeats_that_leave_no_doubt_are_read(rows, samples, read_text):
    assert read_text(HEADER + rows).sample.tolist() == samples


def test_archives_and_arrays_are_held_to_the_same_rule(tmp_path):
    arrays = {"x": [[1], [2], [3]], "values": [[1], [2], [3]], "sample": ["a", "b", "a"]}
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=r"a\.npz: rows 0 and 2 have the same sample id 'a'"):
        read_data(tmp_path / "a.npz")
    stored = Dataset.of(**arrays)
    with pytest.raises(InputError, match="rows 0 and 2, counting from 0, have"):
        check_sample_ids(stored)
