import itertools
import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]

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


@pytest.mark.parametrize("name", ["vectors", "pictures", "fifty"])
def test_the_page_is_whole_and_readable(name, show, request):
    campaign = request.getfixturevalue(name)
    page = show(campaign)
    for link in page.eval_on_selector_all("nav a", "links => links.map(link => link.hash)"):
        assert page.locator(f"{link} h2").is_visible()
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert widths and all(widths)
    assert page.locator("#edges .scroll tbody tr").count() == (campaign.posterior.edge_probabilities() > 0.1).sum()
    assert page.locator("#experiments tbody tr").count() == len(campaign.experiments)

    script = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    boxes = page.eval_on_selector_all('#graph [id^="node-"]', script)
    assert len(boxes) == len(campaign.posterior.names) and min(box["height"] for box in boxes) > 20
    for a, b in itertools.combinations(boxes, 2):
        assert a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]
    for width in (1200, 400):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_names_stay_text(show, vectors):
    page, names = show(vectors), vectors.posterior.names
    assert page.locator("script, [onerror]").count() == 0
    assert set(page.locator("#variables tbody td:first-child").all_text_contents()) == set(names)
    assert {names[1], names[2]} <= set(page.locator("#graph svg text").all_text_contents())


def test_pointing_at_a_variable_dims_the_other_edges(show, vectors):
    page = show(vectors)
    page.hover("#node-0")
    opacity = "edge => getComputedStyle(edge).opacity"
    assert float(page.eval_on_selector("#edge-0-1-line", opacity)) == 1
    assert float(page.eval_on_selector("#edge-1-2-line", opacity)) < 0.2
