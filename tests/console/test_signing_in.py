"""Tokens, cookies, and one person's page never showing another's."""

import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.console.pages import button, home, reply, send
from tests.servers import environment


def leave_traces(page):
    page.locator("#message").fill("secret new draft")
    page.evaluate("location.hash = 'session=elsewhere'")
    expect(page.locator("#failure")).to_be_visible()
    page.locator("#new-session").click()
    expect(page.locator("#message")).to_have_value("secret new draft")
    send(page, "deliver 3600")
    page.get_by_label("Note").fill("secret note")
    page.locator("#message").fill("secret draft")


def expect_only(page, principal):
    expect(page.locator("#me")).to_have_text(principal)
    expect(page.locator("#no-sessions")).to_have_text("No sessions yet")
    expect(page.locator(".turn, .card")).to_have_count(0)
    expect(page.locator("#message")).to_have_value("")
    assert "secret" not in page.evaluate("JSON.stringify(sessionStorage)")


@pytest.mark.parametrize("way", ["address", pytest.param("dialog", marks=pytest.mark.slow)])
def test_the_next_person_finds_nothing_of_the_last_in_any_tab(user, server, name, way):
    leave_traces(user)
    other = user.context.new_page()
    other.goto(user.url)
    other.get_by_label("Note").fill("secret too")
    link = f"{home(server)}#token=next{name}-token"
    if way == "address":
        user.goto(link)
    else:
        with user.expect_navigation(), user.expect_event("load"):
            button(user, "Forget the token").click()
        user.get_by_label("Token", exact=True).fill(f" console: {link}\n")
        user.keyboard.press("Enter")
    for tab in (user, other):
        expect_only(tab, f"next{name}")


@pytest.fixture
def shop(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [sys.executable, "-m", "uvicorn", "tests.console.shop:app", "--fd", str(listener.fileno())]
        with subprocess.Popen(
            words, cwd=tmp_path, env=environment(), pass_fds=[listener.fileno()]
        ) as process:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            process.kill()


@pytest.mark.slow
def test_mounted_under_a_path_with_the_applications_cookie(profile, shop):
    page = profile().new_page()
    page.goto(f"{shop}/support/desk")
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    page.goto(f"{shop}/login/ann")
    expect(page.locator("#me")).to_have_text("ann")
    expect(button(page, "Forget the token")).to_be_hidden()
    leave_traces(page)
    button(page, "Submit").click()
    expect(reply(page)).to_have_text('{"note":"secret note"}')
    page.goto(f"{shop}/login/bob")
    expect_only(page, "bob")
