"""`biols ui`. MLflow's server takes seconds to start, so the tests of a running one share it, and the last kills it."""

import re
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from biols.agent import Campaign
from biols.agent.compare.running import compare

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
CONFIG = {"rounds": 1, "environment": {"kind": "identity", "nodes": 3, "host": "local"}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    """Serves a campaign whose database is damaged."""
    folder, port = tmp_path_factory.mktemp("ui") / "yeast-screen", free_port()
    Campaign.create(folder, CONFIG, outputs=False).run()
    (folder / "mlflow.db").write_text("not a database" * 99)
    command = [sys.executable, "-m", "biols.agent", "ui", folder, "--port", str(port)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            (address,) = re.findall(r"http\S+", process.stdout.readline())
            yield SimpleNamespace(process=process, address=address, port=port, folder=folder)
        finally:
            if process.poll() is None:
                process.kill()


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
def test_the_printed_address_lists_the_run(ui):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*OFFLINE, "--disable-gpu"])
        page, outside = browser.new_page(service_workers="block"), []
        page.context.route(
            lambda url: not url.startswith(f"http://127.0.0.1:{ui.port}/"),
            lambda route: outside.append(route.request.url) or route.abort(),
        )
        page.goto(ui.address)
        run = page.get_by_role("link", name="yeast-screen")
        run.wait_for(timeout=120_000)
        assert "/runs/" in run.get_attribute("href")
    assert outside == []


def test_a_busy_port_is_named(ui, biols):
    assert f"Port {ui.port} is in use" in biols("ui", ui.folder, "--port", ui.port, status=2).err


def test_a_killed_ui_leaves_no_server(ui):
    started = ui.process.children(recursive=True)
    listening = [c.laddr for process in started for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", ui.port)]
    ui.process.kill()
    _, left = psutil.wait_procs(started, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", ui.port))


def test_a_folder_without_runs_is_told_how_to_get_them(tmp_path, biols, lab, contents):
    def refusal(folder):
        before = contents(tmp_path)
        message = biols("ui", folder, "--port", free_port(), status=2).err
        assert "no mlflow.db" in message and contents(tmp_path) == before
        return message

    assert "--set tracking.enabled=true" in refusal(lab.directory)
    assert "The first results" in refusal(Campaign.create(tmp_path / "new", CONFIG).directory)
    compare(CONFIG | {"tracking": {"enabled": False}}, ["cover"], 1, tmp_path / "compared")
    assert "Repeat its `biols compare`" in refusal(tmp_path / "compared")
    assert "Give the folder of a campaign" in refusal(tmp_path / "absent")
