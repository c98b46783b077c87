import base64
import io
import re
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from PIL import Image

from biols.acquisition import Acquisition
from biols.agent import Campaign
from biols.agent.report import graph_png, write_report
from biols.agent.report.effects import latent_effects
from biols.agent.report.style import rounded
from biols.findings import Check


def pixels(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))).astype(int)


def page(campaign):
    return (campaign.directory / "report.html").read_text(encoding="utf-8")


def words(campaign):
    return " ".join(re.sub("<[^>]*>", " ", page(campaign).partition("<body>")[2]).split())


def test_writing_again_changes_no_byte_of_the_campaign_or_the_report_but_its_time(vectors):
    def contents():
        files = [path for path in vectors.directory.rglob("*") if path.is_file()]
        return {path: re.sub(b"<time .*?</time>", b"", path.read_bytes()) for path in files}

    before = contents()
    write_report(vectors)
    assert contents() == before and not vectors.pending


@pytest.fixture
def in_india():
    if not hasattr(time, "tzset"):
        pytest.skip("The time zone cannot be changed here")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        yield
    time.tzset()


def test_the_round_and_the_local_time_stand_at_the_top_and_by_the_next_experiment(vectors, in_india):
    earliest = datetime.now(UTC).replace(microsecond=0)
    write_report(vectors)
    written = datetime.fromisoformat(re.search('datetime="(.*?)"', page(vectors))[1])
    assert earliest <= written <= datetime.now(UTC) and written.utcoffset() == timedelta(hours=5.5)
    stamp = f"Round 4, written {written:%Y-%m-%d %H:%M} UTC+05:30"
    assert f"{vectors.directory.name} {stamp}" in words(vectors) and f"Next experiment {stamp}" in words(vectors)


@pytest.mark.parametrize(("count", "pairs"), [(4, "6"), (50, "1,225")])
def test_pairs_at_the_prior_are_unknown_whether_it_is_high_or_low(tmp_path, lab_config, count, pairs):
    lab_config["design"]["variables"] = [f"v{index}" for index in range(count)]
    campaign = Campaign.create(tmp_path, lab_config, outputs=False)
    write_report(campaign)
    text = words(campaign)
    assert f"pairs unknown {pairs} of {pairs}" in text and "doubtful edges" not in text
    assert "Before round 1, written" in text and "could not be checked" in text and "passed" not in text
    assert page(campaign).count('<td class="unknown">') == count * (count - 1)


def test_an_unidentified_variable_is_told_once_and_its_edges_are_not_called_doubtful(vectors):
    text, probabilities = words(vectors), vectors.posterior.edge_probabilities()
    assert text.count("1 of 5 variables is not identified") == 1 and "pairs unknown 4 of 10" in text
    assert "all identified" not in text and "Not identified yet" not in text
    assert f"doubtful edges {((probabilities > 0.1) & (probabilities < 0.9))[:4, :4].sum()} " in text
    assert page(vectors).count('class="prior"') == (probabilities[4] > 0.1).sum() + (probabilities[:, 4] > 0.1).sum()


def test_a_failed_check_is_shown_by_what_is_wrong(altered, vectors, tmp_path):
    posterior = altered(vectors.posterior, checks=(Check("no drift", False, "The <b> of a drifts. Rerun it."),))
    kept = {key: getattr(vectors, key) for key in ("data", "space", "rounds", "experiments", "pending", "preview")}
    campaign = SimpleNamespace(directory=tmp_path, posterior=posterior, **kept)
    write_report(campaign)
    top, rest = page(campaign).split("</header>")
    assert "The &lt;b&gt; of a drifts." in top and "Rerun it." not in top
    assert "<strong>The &lt;b&gt; of a drifts.</strong> Rerun it." in rest and "no drift" not in top + rest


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
    previewed = re.search(r'<div class="scroll values">.*?</div>', page(lab), re.DOTALL)[0]
    experiment = lab.ask()
    write_report(lab)
    assert previewed in page(lab) and f"sheets/{experiment.id}.csv" in page(lab)


def test_a_finished_campaign_offers_no_experiment(lab):
    lab.configure({"rounds": 0})
    write_report(lab)
    assert "None: the campaign has finished" in page(lab) and "A preview" not in page(lab)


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
