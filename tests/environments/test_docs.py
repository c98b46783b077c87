import re
from pathlib import Path

import pytest

from biols.environments import EnvironmentSettings

PAGE = (Path(__file__).parents[2] / "docs/environments.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, flags=re.DOTALL)


def test_the_python_examples_run(world, tmp_path, unset):
    sampling, plugin = blocks("python")
    names = {}
    exec(sampling, names)
    assert names["data"].x.shape == (4000, 100)
    (tmp_path / "oven.py").write_text(plugin)
    assert world(kind=f"{tmp_path}/oven.py:Oven").query(unset(4, 2), 0).shape == (4, 3)


@pytest.mark.parametrize(("language", "edges"), [("csv", 2), ("json", 1)])
def test_the_network_examples_load(world, tmp_path, language, edges):
    path = tmp_path / f"network.{language}"
    path.write_text(blocks(language)[0])
    assert world(network=str(path)).truth.adjacency.sum() == edges


def test_the_page_has_every_key():
    assert [key for key in EnvironmentSettings.model_fields if f"`{key}" not in PAGE] == []
