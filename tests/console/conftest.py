import shutil
import uuid

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.pages import SERVE, home
from tests.servers import TOKEN, ServerProcess
from tests.support import require

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE_MS = 30_000


@pytest.fixture(scope="package")
def browser():
    """Not for the whole run, since Playwright keeps an asyncio loop running in this thread."""
    path = require(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("console"), *SERVE) as server:
        yield server


@pytest.fixture
def own_server(tmp_path):
    with ServerProcess(tmp_path, *SERVE) as server:
        yield server


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def huge_file(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(200_000_000)
    return tmp_path / "huge"


@pytest.fixture
def profile(browser):
    """Makes browser profiles. A script error, a breach of the content policy or an outside request fails."""
    contexts, faults = [], []

    def outside(request):
        if not request.url.startswith(("http://127.0.0.1:", "http://named.localhost:", "data:", "blob:")):
            faults.append(request.url)

    def profile(**options):
        contexts.append(context := browser.new_context(**options))
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        context.on("request", outside)
        return context

    yield profile
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def visit(profile):
    def visit(server, token=TOKEN, **options):
        page = profile(**options).new_page()
        page.goto(f"{home(server)}#token={token}&new")
        expect(page.locator("#connection")).to_have_text("Connected")
        return page

    return visit


@pytest.fixture
def user(visit, server, name):
    """A page of someone who has no sessions yet."""
    return visit(server, f"{name}-token")


@pytest.fixture
def phone(visit, server, name):
    return visit(
        server, f"{name}-token", viewport={"width": 360, "height": 640}, is_mobile=True, has_touch=True
    )


@pytest.fixture
def page(visit, server):
    return visit(server)
