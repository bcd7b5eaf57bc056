"""The manual's example page, served from an origin of its own."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.console.pages import AGENT
from tests.servers import ROOT, TOKEN, ServerProcess


@pytest.fixture
def site(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_a_page_on_another_origin_imports_the_client_and_chats(profile, site, tmp_path):
    (example,) = re.findall(r"```html\n(.*?)```", (ROOT / "docs/console.md").read_text(), re.DOTALL)
    with ServerProcess(tmp_path, AGENT, "--origin", site) as server:
        (tmp_path / "index.html").write_text(
            example.replace("8765", str(server.port)).replace("TOKEN", TOKEN)
        )
        page = profile().new_page()
        page.goto(site)
        page.wait_for_function("() => document.forms[0].onsubmit !== null")
        page.get_by_label("Message").fill("hello")
        page.keyboard.press("Enter")
        expect(page.locator("pre")).to_have_text("> hello You said hello")
