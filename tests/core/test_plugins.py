import sys
from fractions import Fraction

import pytest

from biols.errors import InputError
from biols.plugins import load_plugin


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda kind: load_plugin(kind, builtins={"whole": int}, group="biols.numbers", base_dir=tmp_path)


def test_a_file_is_run_again_only_once_edited_and_shadows_no_module(load, tmp_path):
    (tmp_path / "json.py").write_text("import json\nclass A:\n    size = json.loads('1')\n")
    first = load("json.py:A")
    assert load("json.py:A") is first
    (tmp_path / "json.py").write_text("import json\nclass A:\n    size = json.loads('2')\n")
    assert (first.size, load("json.py:A").size) == (1, 2)


def test_built_ins_and_entry_points_load_by_name(load, tmp_path):
    metadata = tmp_path / "extra-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[biols.numbers]\nratio = fractions:Fraction\n")
    sys.path.append(str(tmp_path))
    assert (load("whole"), load("ratio")) == (int, Fraction)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("hole", "Unknown number 'hole'. Did you mean 'whole'"),
        ("good.py", "Name the class"),
        ("good.py:Thin", "Did you mean 'Thing'"),
        ("good.py:value", "must be a class"),
        ("absent.py:Thing", "No such file"),
        ("bad.py:Thing", "failed to load: ZeroDivisionError"),
    ],
)
def test_a_wrong_kind_is_named(load, tmp_path, kind, message):
    (tmp_path / "good.py").write_text("class Thing: ...\nvalue = 1\n")
    (tmp_path / "bad.py").write_text("1 / 0\n")
    with pytest.raises(InputError, match=message):
        load(kind)
