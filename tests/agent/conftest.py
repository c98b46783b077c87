import csv
import logging
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from biols.agent import Campaign
from biols.agent.cli import main

QUICK = {"posterior": {"chains": 4, "tolerance": 0.5, "readout": "linear"}, "tracking": {"enabled": False}}
QUICK_TOML = '[posterior]\nchains = 4\ntolerance = 0.5\nreadout = "linear"\n[tracking]\nenabled = false\n'
COLUMNS = ["r1", "r2", "r3", "r4", "r5"]


@pytest.fixture(autouse=True)
def private_mlflow(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture
def lab_config():
    design = {"variables": ["a", "b", "c"], "range": [-5, 5], "samples": 12}
    return {"design": design, "acquisition": {"kind": "cover"}, **QUICK}


@pytest.fixture
def loop_config():
    environment = {"nodes": 3, "readout_size": 5, "host": "local"}
    return {"rounds": 3, "environment": environment, "acquisition": {"kind": "cover"}, **QUICK}


def campaign_file(path, head):
    path.write_text(f'{head}\n[acquisition]\nkind = "cover"\n{QUICK_TOML}')
    return path


@pytest.fixture
def lab_file(tmp_path):
    return campaign_file(tmp_path / "lab.toml", '[design]\nvariables = ["a", "b", "c"]\nrange = [-5, 5]\nsamples = 12')


@pytest.fixture
def loop_file(tmp_path):
    head = 'rounds = 2\n[environment]\nnodes = 3\nreadout_size = 5\nhost = "local"'
    return campaign_file(tmp_path / "loop.toml", head)


@pytest.fixture
def lab(tmp_path, lab_config):
    return Campaign.create(tmp_path / "lab", lab_config)


def instrument(values, seed=0):
    """Five channels, to four decimals, on the system a -> b -> c."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(3, len(COLUMNS)))
    z = rng.normal(size=values.shape)
    for index in range(3):
        z[:, index] += 1.5 * z[:, index - 1] if index else 0
        z[:, index] = np.where(np.isnan(values[:, index]), z[:, index], values[:, index])
    return np.round(z @ mixing + 0.05 * rng.normal(size=(len(z), len(COLUMNS))), 4)


@pytest.fixture
def measure():
    return instrument


@pytest.fixture
def fill_sheet(measure):
    """A sheet's rows as dicts, with the instrument's columns added."""

    def fill(path, seed=0):
        with Path(path).open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        values = np.array([[float(row[key] or "nan") for key in row if key.startswith("do(")] for row in rows])
        readouts = measure(values, seed).tolist()
        return [row | dict(zip(COLUMNS, x, strict=True)) for row, x in zip(rows, readouts, strict=True)]

    return fill


@pytest.fixture
def save_table(tmp_path):
    def save(rows, name="results.csv", without=()):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, [key for key in rows[0] if key not in without], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / name

    return save


@pytest.fixture
def contents():
    return lambda folder: {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def biols(monkeypatch, capsys):
    """The command line, in this process."""
    logger = logging.getLogger("biols")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["biols", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert (ended.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    return call
