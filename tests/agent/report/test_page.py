import base64
import io
import re

import networkx as nx
import numpy as np
import pytest
from PIL import Image

from biols.acquisition import Acquisition
from biols.agent import Campaign
from biols.agent.report import graph_png, write_report
from biols.agent.report.effects import latent_effects
from biols.agent.report.style import rounded


def pixels(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))).astype(int)


def page(campaign):
    return (campaign.directory / "report.html").read_text(encoding="utf-8")


def test_writing_again_changes_no_byte_of_the_campaign_or_the_report(vectors):
    def contents():
        return {path: path.read_bytes() for path in vectors.directory.rglob("*") if path.is_file()}

    before = contents()
    write_report(vectors)
    assert contents() == before and not vectors.pending


def test_the_graph_files(vectors):
    graph, names = nx.read_graphml(vectors.directory / "graph.graphml"), vectors.posterior.names
    assert graph.is_directed() and list(graph)[:4] == list(names[:4])
    assert [identified for _, identified in graph.nodes(data="identified")] == [True] * 4 + [False]
    for index in range(3):
        edge = graph.edges[names[index], names[index + 1]]
        assert edge["probability"] == vectors.posterior.edge_probabilities()[index, index + 1]
        assert edge["weight"] == pytest.approx(1.5, abs=0.1)
    assert np.asarray(Image.open(vectors.directory / "graph.png").convert("L")).min() < 100
    assert graph_png(vectors.posterior) == (vectors.directory / "graph.png").read_bytes()


def test_effects_name_the_columns_that_a_variable_moves(vectors):
    effects = latent_effects(vectors.posterior, vectors.data)
    assert len(effects) == 4
    for index, effect in enumerate(effects[:3]):
        span = effect.values[-1] - effect.values[0]
        expected = {f"x[{2 * index}]": span, f"x[{2 * index + 1}]": -span}
        assert dict(effect.largest[:2]) == pytest.approx(expected, rel=0.05)


def test_effects_show_the_pixels_that_a_variable_moves(pictures):
    for index, effect in enumerate(latent_effects(pictures.posterior, pictures.data)[:3]):
        change = (pixels(effect.frames[-1]) - pixels(effect.frames[0])).mean(0)
        assert np.flatnonzero(change > change.max() / 2).tolist() == [2 * index, 2 * index + 1]


def test_a_sound_model_covers_about_nine_in_ten_observations(fifty):
    covered = list(map(int, re.findall(r"(\d+)% inside the 90% interval", page(fifty))))
    assert len(covered) == 2 and all(80 <= share <= 97 for share in covered)


def test_a_campaign_without_data_previews_what_ask_then_proposes(lab):
    write_report(lab)
    assert "only the prior" in page(lab) and "A preview" in page(lab) and not lab.pending
    previewed = re.search(r"<details>.*</details>", page(lab), re.DOTALL)[0]
    experiment = lab.ask()
    write_report(lab)
    assert previewed in page(lab) and f"sheets/{experiment.id}.csv" in page(lab)


def test_a_broken_acquisition_costs_only_the_next_experiment(tmp_path, lab_config):
    class Broken(Acquisition):
        def score(self, posterior, designs):
            raise KeyError("slip")

    del lab_config["acquisition"]
    campaign = Campaign.create(tmp_path / "lab", lab_config, acquisition=Broken())
    write_report(campaign)
    assert re.search("None could be chosen.*slip", page(campaign))


@pytest.mark.parametrize(
    ("value", "text"), [(1.5, "1.50"), (99.97, "100"), (12345.6, "12,346"), (0, "0"), (2e-7, "2.00e\N{MINUS SIGN}07")]
)
def test_rounding(value, text):
    assert rounded(value) == text
