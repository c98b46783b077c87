import csv
import errno
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from biols.dataset import name_key
from biols.design import Experiment
from biols.files import atomic_write, read_data, sample_ids, write_csv, write_sheet

NAMES = st.one_of(
    st.sampled_from(["=1+1", "@x", "a,b", "a;b", 'say "hi"', "f(x)", "温度", "sample", "two\nlines", "'=x"]),
    st.text(st.characters(exclude_categories=["C"]), max_size=6).filter(name_key),
)
VALUES = st.one_of(st.just(np.nan), st.floats(-1e99, 1e99), st.integers(-9999, 9999).map(lambda n: n / 1000))


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    names=st.lists(NAMES, min_size=3, max_size=3, unique_by=name_key),
    values=st.lists(st.lists(VALUES, min_size=3, max_size=3), min_size=1, max_size=4),
    german=st.booleans(),
)
def test_a_sheet_comes_back_exactly(tmp_path, names, values, german):
    experiment = Experiment("exp001", tuple(names), np.array(values))
    path = tmp_path / "sheet.csv"
    write_sheet(path, experiment)
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    rows = [[cell.replace(".", ",") if german else cell for cell in [*row, "0.5"]] for row in rows]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";" if german else ",").writerows(row[::-1] for row in [[*header, "y"], *rows])

    data = read_data(path, variables=names)
    np.testing.assert_array_equal(data.values, experiment.values)
    assert data.sample.tolist() == sample_ids(experiment) and set(data.experiment) == {"exp001"}


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", ["=a", "b"], [["-x", -1.5], ["\t@y", np.nan], [np.True_, np.float64(0.1)], [None, 3]])
    assert (tmp_path / "a.csv").read_text().splitlines() == ["'=a,b", "'-x,-1.5", "'\t@y,", "true,0.1", ",3"]


def test_escaped_names_still_match(tmp_path):
    write_csv(tmp_path / "a.csv", ["=a", "-b", "targets"], [[0.5, 1.5, "-b"]])
    data = read_data(tmp_path / "a.csv")
    assert data.names == ("=a", "-b") and data.targets.tolist() == [[False, True]]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    atomic_write(tmp_path / "a", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        atomic_write(tmp_path / "a", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_writing_needs_no_heavy_library():
    code = "import sys, biols.files; sys.exit(bool({'torch', 'pandas', 'pyarrow'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)
