"""The readout of docs/plugins.md, in campaigns."""

import csv
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from biols.agent import Campaign
from biols.agent.cli import app
from biols.errors import InputError
from biols.files import write_csv

PAGE = (Path(__file__).parents[3] / "docs/plugins.md").read_text(encoding="utf-8")
SECTION = PAGE[PAGE.index("\n## A readout\n") :]
LOGGED, LEARNING, CHECKING = re.findall(r"```python\n(.*?)```", SECTION, re.DOTALL)
(TABLE,) = re.findall(r"```toml\n(.*?)```", SECTION, re.DOTALL)
ASSAY = """
import numpy as np
from biols.environments import Environment, EnvironmentSettings, make_environment

class Assay(Environment):
    def __init__(self):
        self.world = make_environment(EnvironmentSettings(nodes=3, readout_size=12), seed=1)
        self.names, self.limits, self.truth = self.world.names, self.world.limits, self.world.truth

    def query(self, values, seed):
        return np.exp(self.world.query(values, seed) / 200)
"""
CAMPAIGN = f"""
rounds = 4
environment = {{ kind = "assay.py:Assay", host = "local" }}
acquisition = {{ kind = "cover" }}
design = {{ samples = 40, max_targets = 1 }}
tracking = {{ enabled = false }}
{TABLE}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    for name, content in {"my_file.py": LOGGED, "assay.py": ASSAY, "campaign.toml": CAMPAIGN}.items():
        (folder / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return folder


def biols(*arguments):
    outcome = CliRunner().invoke(app, list(map(str, arguments)))
    assert outcome.exit_code == 0, (outcome.output, outcome.exception)


def test_it_runs_from_a_file_and_resumes_in_a_moved_folder_without_that_file(project):
    biols("run", project / "campaign.toml", "--out", "whole")
    Campaign.create("first", project / "campaign.toml", changes={"rounds": 2}, outputs=False).run()
    shutil.move("first", "moved")
    shutil.rmtree(project)
    whole, moved = Campaign.open("whole"), Campaign.open("moved")
    assert np.isfinite(moved.posterior.latents(moved.data.x)).any()
    moved.configure({"rounds": 4})
    moved.run()
    assert np.array_equal(moved.posterior.edge_probabilities(), whole.posterior.edge_probabilities())
    assert whole.rounds[-1]["eshd"] < 0.5
    assert Path("whole/report.html").read_text(encoding="utf-8").count("needs a <code>decode</code> method") == 2


def test_an_edit_takes_effect_at_the_next_fit_and_not_before(project):
    campaign = Campaign.create("run", project / "campaign.toml", outputs=False)
    campaign.run()
    x, z = campaign.data.x, campaign.posterior.latents(campaign.data.x)
    (project / "my_file.py").write_text(LEARNING.replace("Levelled", "Logged"))
    campaign = Campaign.open("run")
    campaign.configure({"rounds": 5})
    campaign.ask()
    assert np.array_equal(Campaign.open("run").posterior.latents(x), z) and not campaign.posterior.readout.decodes
    campaign.run()
    shutil.rmtree(project)
    posterior = Campaign.open("run").posterior
    np.testing.assert_allclose(posterior.decode(posterior.latents(x)), x, rtol=0.01)
    assert "inside the 90% interval" in Path("run/report.html").read_text(encoding="utf-8")


def test_an_earlier_campaigns_edges_are_taken_without_running_its_readout(project):
    (project / "my_file.py").write_text(f"{LOGGED}\nopen('ran', 'w').close()")
    Campaign.create("earlier", project / "campaign.toml", outputs=False).run()
    Path("ran").unlink()
    for name in [name for name in sys.modules if name.startswith("biols_plugin_")]:
        del sys.modules[name]
    config = {"design": {"variables": ["z0", "z1", "z2"], "range": [-1, 1]}, "prior": {"from": "earlier"}}
    assert Campaign.create("later", config, outputs=False).posterior.edge_probabilities().max() > 0.9
    assert not Path("ran").exists()


def test_a_readout_that_cannot_be_used_is_refused_before_any_experiment(project):
    with pytest.raises(InputError, match=r"has no class 'Loged'\. Did you mean 'Logged'"):
        Campaign.create("run", project / "campaign.toml", changes={"posterior.readout": "project/my_file.py:Loged"})
    assert not Path("run").exists()


def test_it_is_compared_with_a_built_in_one_and_again_once_edited(project):
    arms = ["--acquisition", "logged=cover", "--acquisition", "linear=cover,posterior.readout=linear"]
    command = ["compare", project / "campaign.toml", *arms, "--seeds", 1, "--out", "results"]
    biols(*command)
    rows = list(csv.DictReader(Path("results/curves.csv").read_text().splitlines()))
    finals = {row["arm"]: row for row in rows}
    assert float(finals["logged"]["eshd"]) < 0.5
    assert float(finals["logged"]["weight_mse"]) < float(finals["linear"]["weight_mse"])
    (project / "my_file.py").write_text(f"{LOGGED}\n")
    biols(*command)
    assert len(list(Path("results/campaigns").iterdir())) == 3


def test_the_pages_readouts_pass_its_check(project, monkeypatch):
    campaign = Campaign.create("run", project / "campaign.toml", outputs=False)
    campaign.run()
    header = [*(f"do({name})" for name in campaign.data.names), *(f"r{index}" for index in range(12))]
    write_csv("plate.csv", header, np.c_[campaign.data.values, campaign.data.x].tolist())
    (project / "my_file.py").write_text(LOGGED + LEARNING)
    monkeypatch.syspath_prepend(project)
    monkeypatch.delitem(sys.modules, "my_file", raising=False)
    exec(CHECKING, {})
    exec(CHECKING.replace("Logged", "Levelled"), {})
    sys.modules["my_file"].Logged.encode = lambda self, x: x[:, :1]
    with pytest.raises(InputError, match="do not show"):
        exec(CHECKING, {})
    del sys.modules["my_file"]
