"""The tutorial, the reference and the example campaigns stay true."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from biols.agent import Campaign
from biols.agent.cli import app
from biols.agent.config.keys import Config, VariableSettings

ROOT = Path(__file__).parents[2]


def test_the_tutorial_finds_the_graph_that_it_hides(tmp_path, monkeypatch, biols):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"as `(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(content)
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        program, *arguments = shlex.split(line)
        if program == "biols":
            biols(*arguments)
        else:
            subprocess.run([sys.executable, *arguments], check=True)
    found = set(Campaign.open("culture").posterior.graph().edges)
    assert found == {("kinase", "factor"), ("factor", "enzyme"), ("enzyme", "sugar"), ("kinase", "sugar")}
    assert "kinase" in Path("culture/report.html").read_text(encoding="utf-8")


def test_the_reference_has_every_command_and_key():
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    commands = [f"`biols {command.callback.__name__} " for command in app.registered_commands]
    keys = [*Config().flat(), *(f"design.variable.NAME.{key}" for key in VariableSettings.model_fields)]
    assert [wanted for wanted in (*commands, *(f"`{key}" for key in keys)) if wanted not in page] == []


@pytest.mark.parametrize(
    "path", [ROOT / "agent/demo.toml", *sorted(ROOT.glob("experiments/campaigns/*.toml"))], ids=lambda path: path.stem
)
def test_an_example_campaign_starts(tmp_path, path):
    campaign = Campaign.create(tmp_path, path, changes={"acquisition.kind": "cover"}, outputs=False)
    assert campaign.ask().values.shape == (campaign.space.samples, len(campaign.environment.names))
