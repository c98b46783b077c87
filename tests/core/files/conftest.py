import numpy as np
import pytest

from biols.files import read_data


@pytest.fixture
def read_text(tmp_path):
    def read(text, *, encoding="utf-8", **options):
        path = tmp_path / "data.csv"
        path.write_bytes(text.encode(encoding))
        return read_data(path, **options)

    return read


@pytest.fixture
def assert_same():
    def compare(found, expected):
        for field, value in vars(expected).items():
            if field != "origin":  # the same rows stand elsewhere in another form of the file
                np.testing.assert_array_equal(getattr(found, field), value, err_msg=field)

    return compare
