"""What a user is shown of a system with a loop, a bend, a hidden cause, a leak and an off-target effect."""

import csv
import html
import json
import re

import networkx as nx
import numpy as np
import pytest
import torch

from biols.agent.report.bends import bend_plots
from biols.agent.report.legend import legend_lines
from biols.agent.report.marks import Marks
from biols.agent.report.scene import Scene
from biols.agent.report.style import house_style
from biols.agent.results.status import status

EDGES = {(0, 1), (1, 0), (1, 4), (2, 3)}


def scene_of(posterior):
    return Scene.of(posterior, Marks.of(posterior))


def legend(posterior):
    return {entry.label for line in legend_lines(scene_of(posterior), 500) for entry in line}


def page(campaign):
    return (campaign.directory / "report.html").read_text(encoding="utf-8")


def test_each_flaw_is_drawn_where_it_is(flawed):
    scene = scene_of(flawed.posterior)
    edges = {arrow[:2]: arrow for arrow in scene.arrows if arrow.kind == "edge" and not arrow.stroke.dashes}
    assert set(edges) == EDGES and not any(arrow.stroke.two_heads for arrow in edges.values())
    assert {pair for pair, arrow in edges.items() if arrow.stroke.looped} == {(0, 1), (1, 0)}
    assert {pair for pair, arrow in edges.items() if arrow.bend and arrow.bend.turns} == {(2, 3)}
    others = [arrow.name for arrow in scene.arrows if arrow.kind != "edge"]
    assert others == ["hidden-edge-6-2", "hidden-edge-6-4", "hidden-edge-6-5", "off-target-edge-5-0"]
    assert re.fullmatch(r"\|{4}holds (6[89]|7[012])%\|", "|".join(box.note for box in scene.variables))
    for part in ("edge-0-1-loop", "edge-1-0-loop", "edge-2-3-bend", "hidden-node-6", "off-target-edge-5-0-line"):
        assert f'id="{part}"' in page(flawed) and f'id="narrow-{part}"' in page(flawed)


def test_the_legend_has_only_what_occurs(flawed, vectors):
    flaws = {"feedback loop", "bent, in this shape", "hidden cause", "off-target effect", "leaky clamp"}
    assert flaws <= legend(flawed.posterior) and "not identified" not in legend(flawed.posterior)
    assert {"raises", "not identified"} <= legend(vectors.posterior)
    assert legend(vectors.posterior).isdisjoint({*flaws, "lowers"})


def test_a_flaw_that_is_no_finding_is_not_drawn(flawed, altered):
    marks = Marks.of(altered(flawed.posterior, findings=()))
    assert not (marks.hidden or marks.leaks or marks.off_target or marks.bends)


@pytest.mark.parametrize(
    ("forward", "backward", "heads"),
    [(0.5, 0.5, [True]), (0.3, 0.2, [True]), (1.0, 0.3, [False, False]), (0.7, 0.7, [False, False]), (1, 0, [False])],
)
def test_rival_directions_share_an_arrow_and_a_possible_loop_has_two(vectors, altered, forward, backward, heads):
    probabilities = torch.zeros_like(vectors.posterior.probabilities)
    probabilities[0, 1], probabilities[1, 0] = forward, backward
    arrows = scene_of(altered(vectors.posterior, probabilities=probabilities)).arrows
    assert [arrow.stroke.two_heads for arrow in arrows] == heads


def test_a_bend_is_plotted_with_its_band(flawed):
    with house_style():
        [figure] = bend_plots(flawed.posterior, Marks.of(flawed.posterior))
    [axes], [(_, _, low, high)] = figure.axes, flawed.posterior.curves().values()
    z, effect = axes.lines[0].get_data()
    assert effect == pytest.approx(0.4 * (z**2 - np.mean(z**2)), abs=0.4)
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {*low, *high}
    assert axes.get_title("left") == "effect on a, b"


def test_flaws_that_the_model_allows_for_raise_no_alarm(flawed):
    assert any(check.is_finding for check in flawed.posterior.checks)
    top = page(flawed).partition("</header>")[0]
    assert "1 hidden cause, 1 feedback loop, 1 leaky clamp, 1 off-target effect, 1 bent edge." in top
    assert 'class="notice"' not in top and "tag bad" not in page(flawed)
    assert "Failed checks: none" in status(flawed)


def test_a_failure_that_is_left_over_raises_one(long_names):
    assert "read the graph with care" in page(long_names) and "Failed checks (" in status(long_names)


def test_the_tables_have_both_ways_of_a_loop_and_a_bend_without_slope(flawed):
    names, text = flawed.posterior.names, status(flawed)
    with (flawed.directory / "edges.csv").open(encoding="utf-8-sig") as file:
        likely = [row for row in csv.DictReader(file) if float(row["probability"]) > 0.9]
    assert {(names.index(row["source"]), names.index(row["target"])) for row in likely} == EDGES
    assert text.count("1.00  in a loop with its reverse") == 2 and f"{names[2]} -> a, b  1.00  bent" in text
    tagged = re.findall(r'effect"><bdi>([^<]*)</bdi> <span class="tag plain">(\w+)', page(flawed))
    tags = {html.unescape(name): tag for name, tag in tagged}
    assert tags == {names[0]: "loop", names[1]: "loop", names[3]: "bent"}


def test_status_tells_a_hidden_cause_once_and_the_file_has_its_pairs(flawed):
    names = flawed.posterior.names
    assert re.findall(r"Hidden cause: (.*?) \(\d", status(flawed)) == [", ".join(names[i] for i in (2, 4, 5))]
    assert (flawed.directory / "findings.csv").read_text(encoding="utf-8").count("hidden cause,") == 3


def test_graphml_has_the_findings_as_attributes(flawed):
    graph, names = nx.read_graphml(flawed.directory / "graph.graphml"), flawed.posterior.names
    graph = nx.relabel_nodes(graph, names.index)
    assert list(graph) == list(range(6)) and set(graph.edges) == EDGES
    assert {(i, j) for i, j, flag in graph.edges(data="in_loop") if flag} == {(0, 1), (1, 0)}
    assert {(i, j) for i, j, flag in graph.edges(data="bent") if flag} == {(2, 3)}
    assert nx.get_node_attributes(graph, "hidden_causes") == dict.fromkeys([2, 4, 5], "[1]")
    assert nx.get_node_attributes(graph, "clamp_holds") == pytest.approx({4: 0.7}, abs=0.03)
    assert json.loads(graph.nodes[5]["off_target"]) == [names[0]]
