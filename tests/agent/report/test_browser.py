import itertools
import shutil

import numpy as np
import pytest

from biols.agent.report.labels import distinct_labels
from biols.agent.report.style import exact

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
CAMPAIGNS = ["vectors", "pictures", "long_names", "fifty", "flawed", "swamped"]
PHONE, PAPER = 390, 700
# The text of each visible match that reaches out of the window, or out of a box that clips or scrolls it.
CUT_OFF = """(elements, sides) => elements.filter(element => {
    const box = element.getBoundingClientRect();
    if (!box.width) return false;
    for (let parent = element.parentElement; parent; parent = parent.parentElement) {
        if (getComputedStyle(parent).overflowX == "visible") continue;
        const frame = parent.getBoundingClientRect();
        if (box.left < frame.left - 1 || sides.some(side => box[side] > frame[side] + 1)) return true;
    }
    return box.right > innerWidth;
}).map(element => element.textContent)"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*OFFLINE, "--disable-gpu", "--no-first-run"])


@pytest.fixture
def show(browser):
    """Opens a report, and afterwards checks that it fetched nothing, ran nothing and logged no error."""
    page, events = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def open_report(campaign):
        page.goto((campaign.directory / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert not events


@pytest.mark.parametrize("name", CAMPAIGNS)
def test_the_page_is_whole_and_readable(name, show, request):
    campaign = request.getfixturevalue(name)
    page = show(campaign)
    for link in page.eval_on_selector_all("nav a", "links => links.map(link => link.hash)"):
        assert page.locator(f"{link} h2").is_visible()
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert all(widths) and bool(widths) != campaign.posterior.readout.direct
    assert page.locator("#edges .scroll tbody tr").count() == (campaign.posterior.edge_probabilities() > 0.1).sum()
    assert page.locator("#experiments tbody tr").count() == len(campaign.experiments)

    script = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    boxes = page.eval_on_selector_all('#graph [id^="node-"]', script)
    assert len(boxes) == len(campaign.posterior.names) and min(box["height"] for box in boxes) > 20
    boxes += page.eval_on_selector_all('#graph [id^="hidden-node-"]', script)
    for a, b in itertools.combinations(boxes, 2):
        assert a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]
    for width in (1200, PHONE):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("name", CAMPAIGNS)
def test_no_figure_or_number_is_cut_off_at_any_width(name, show, request):
    page = show(request.getfixturevalue(name))
    for width in (1200, 720, PHONE):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.locator("#graph svg:visible").count() == 1
        assert page.locator("#edges tbody .number:visible").count() > 0
        assert page.eval_on_selector_all("svg, img, .stacks td", CUT_OFF, ["right"]) == []


def test_a_phone_shows_a_legible_graph_and_checks_in_long_lines(show, long_names):
    page = show(long_names)
    page.set_viewport_size({"width": PHONE, "height": 900})
    boxes = [node.bounding_box() for node in page.locator('#graph [id*="node-"]:visible').all()]
    assert len(boxes) == 5 and min(box["height"] for box in boxes) > 20
    assert page.locator("#checks .bad").count() > 0
    assert min(check.bounding_box()["width"] for check in page.locator("#checks li p").all()) > 0.7 * PHONE


def test_long_names_keep_distinct_labels(show, long_names):
    page = show(long_names)
    labels = set(page.locator(".matrix tr:first-child th").all_text_contents())
    assert len(labels) == 5
    for layout in (".roomy", ".narrow"):
        assert labels <= set(page.locator(f"#graph {layout} text").all_text_contents())
    assert all(label in page.inner_text("#variables") for label in labels)


@pytest.mark.parametrize("name", CAMPAIGNS)
def test_paper_holds_the_matrix_and_the_next_experiments_values(name, show, request):
    campaign = request.getfixturevalue(name)
    page, experiment = show(campaign), campaign.preview()
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER, "height": 900})
    assert page.eval_on_selector_all("svg, img, td, th", CUT_OFF, ["right", "bottom"]) == []
    assert page.eval_on_selector(".matrix td[title]", "cell => getComputedStyle(cell).printColorAdjust") == "exact"

    script = "cells => cells.filter(cell => cell.checkVisibility()).map(cell => cell.textContent)"
    printed = page.eval_on_selector_all("#next td:not(.muted)", script)
    values = experiment.values[:100]
    assert printed and sorted(printed) == sorted(map(exact, values[~np.isnan(values)]))


@pytest.mark.parametrize("name", ["vectors", "flawed"])
def test_names_stay_text(name, show, request):
    campaign = request.getfixturevalue(name)
    page, names = show(campaign), campaign.posterior.names
    assert page.locator("script, [onerror]").count() == 0
    assert set(page.locator("#variables tbody td:first-child bdi").all_text_contents()) == set(names)
    assert {names[1], *distinct_labels(names)} <= set(page.locator("#graph svg text").all_text_contents())


def test_pointing_at_a_variable_dims_the_other_edges(show, vectors):
    page = show(vectors)
    page.hover("#node-0")
    opacity = "edge => getComputedStyle(edge).opacity"
    assert float(page.eval_on_selector("#edge-0-1-line", opacity)) == 1
    assert float(page.eval_on_selector("#edge-1-2-line", opacity)) < 0.2


def test_pointing_at_a_hidden_cause_leaves_only_its_arrows(show, flawed):
    page = show(flawed)
    page.hover("#hidden-node-6")
    script = "lines => lines.filter(line => getComputedStyle(line).opacity == 1).map(line => line.id)"
    lit = page.eval_on_selector_all('.roomy [id*="edge-"][id$="-line"]', script)
    assert lit == [f"hidden-edge-6-{member}-line" for member in (2, 4, 5)]


def test_a_crowded_graph_keeps_its_legend_legible_on_a_phone_and_can_be_enlarged(show, swamped):
    page = show(swamped)
    page.set_viewport_size({"width": PHONE, "height": 900})
    node, legend = page.locator("#narrow-node-0"), page.locator(".narrow text", has_text="leaky clamp")
    assert legend.bounding_box()["height"] > 10 and node.bounding_box()["height"] < 30
    page.locator(".narrow .enlarge").click()
    assert node.bounding_box()["height"] > 40
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE


def test_many_findings_are_folded_kind_by_kind(show, swamped):
    page = show(swamped)
    assert page.locator("#findings h3").all_text_contents()[-1] == "200 rows left out"
    assert page.locator("#findings li:visible").count() == 4 * 5
    assert page.locator("#findings svg:visible").count() == 6
    assert "are only listed" in page.inner_text("#graph")
    page.get_by_text("196 more").click()
    assert page.get_by_text("plate.csv, row 99").is_visible()
    assert "The last 100 are only in findings.csv" in page.inner_text("#findings")
