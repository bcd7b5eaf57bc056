"""The React example, built and used in Chromium."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.console.conftest import FLAGS
from tests.servers import ROOT, environment
from tests.support import require

pytestmark = pytest.mark.slow
MODULES = Path(__file__).parent / "node_modules"


@pytest.fixture
def browser():
    path = require(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def site(tmp_path):
    """Its address, and a function that kills the server and starts another."""
    require((MODULES / "esbuild").exists(), "Node with the chat clients")
    built = shutil.ignore_patterns("node_modules", "dist", "*.db*")
    folder = shutil.copytree(ROOT / "examples/react_chat", tmp_path / "site", ignore=built)
    (folder / "node_modules").symlink_to(MODULES)
    subprocess.run(["npm", "run", "--silent", "build"], cwd=folder, check=True, capture_output=True)
    servers = []

    def kill():
        for server in servers:
            server.kill()
            server.wait()

    def restart():
        kill()
        line = [sys.executable, "-m", "uvicorn", "app:app", "--fd", str(listener.fileno())]
        servers.append(subprocess.Popen(line, cwd=folder, env=environment(), pass_fds=[listener.fileno()]))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        restart()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/", restart
        kill()


def test_a_refund_through_a_restart_then_reload_stop_and_regenerate(browser, site):
    url, restart = site
    page, errors = browser.new_page(viewport={"width": 760, "height": 720}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", errors.append)

    def press(name):
        page.get_by_role("button", name=name).click()

    def send(text):
        page.get_by_label("Message").fill(text)
        press("Send")

    page.goto(url)
    send("refund A-17")
    page.get_by_label("reason").fill("<b>It broke</b>")
    press("Answer")
    page.get_by_text("Run refund with").wait_for()
    restart()
    page.reload()
    page.get_by_text("Run refund with").wait_for()
    press("Approve")
    page.get_by_text("Order A-17 is refunded.").wait_for()
    assert page.get_by_text("I can help with order A-17.").count() == 1
    assert page.get_by_text("<b>It broke</b>").count() == 1

    send("on and " * 500)
    page.get_by_text("You wrote: on").wait_for()
    page.reload()
    press("Stop")
    page.get_by_text("Stopped").wait_for()
    press("Regenerate")
    page.get_by_text("Stopped").wait_for(state="detached")
    page.get_by_text("You wrote: on").wait_for()
    press("Stop")
    page.get_by_text("Stopped").wait_for()
    shown = page.locator("main").inner_text()
    assert shown.count("You wrote") == 1
    page.reload()
    page.get_by_text("Stopped").wait_for()
    assert (page.locator("main").inner_text(), errors) == (shown, [])

    stranger = browser.new_page()
    stranger.goto(page.url)
    assert "not allowed" in stranger.get_by_role("alert").inner_text()
