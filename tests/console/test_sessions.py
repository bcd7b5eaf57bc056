"""Finding and managing sessions, their directories, and those that cannot be shown."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import SlowLink, button, choose_directory, home, own_session, reply, send, session_of


def start(page, text):
    page.locator("#new-session").click()
    expect(page.locator("#welcome")).to_be_visible()
    send(page, text)
    expect(page.locator("#title")).to_have_text(text)


@pytest.mark.slow
def test_the_list_tells_sessions_apart_and_finds_them(user, name):
    for text in ("Héllo", "nap 3600", "pay", f"hold {name}"):
        start(user, text)
    expect(user.locator("#sessions .status")).to_have_text(["Running", "Waiting", "Sleeping", ""])
    user.locator("#search").fill("hÉL")
    expect(user.locator("#sessions a > span")).to_have_text(["Héllo"])
    user.locator("#search").fill("%")
    expect(user.locator("#no-sessions")).to_have_text("No session matches")


def test_choosing_an_agent_renaming_and_deleting(user):
    user.get_by_label("Agent").select_option("sales")
    send(user, "hello")
    expect(reply(user)).to_have_text("Buy now.")
    expect(user.locator("#agent-name")).to_have_text("sales")
    button(user, "Rename the session").click()
    user.keyboard.type("A <b>lead</b>\n")
    expect(user.locator("#sessions a > span")).to_have_text("A <b>lead</b>")
    expect(user.locator("#title")).to_have_text("A <b>lead</b>")
    button(user, "Delete the session").click()
    expect(button(user, "Cancel")).to_be_focused()
    button(user, "Delete").click()
    expect(user.locator("#no-sessions")).to_have_text("No sessions yet")
    expect(user.locator("#welcome")).to_be_visible()


@pytest.mark.slow
@pytest.mark.parametrize("allowed", [True, False])
def test_a_message_sent_straight_after_a_change_of_directory_waits_for_it(user, server, name, allowed):
    (server.directory / name).mkdir()
    link = SlowLink(user)
    user.reload()
    expect(user.locator("#connection")).to_have_text("Connected")
    link.hold()
    choose_directory(user, name if allowed else "/")
    send(user, "where")
    link.release()
    if allowed:
        expect(reply(user)).to_contain_text(name)
        expect(user.locator("#sessions a > span")).to_have_text(["where"])
    else:
        button(user, "Cancel").click()
        expect(user.locator("#message")).to_have_value("where")
        send(user, "again")
        expect(user.locator("#sessions a > span")).to_have_text(["again"])


@pytest.mark.slow
def test_a_directory_is_relative_to_the_one_shown_and_a_refusal_keeps_the_text(page, server, name):
    (inner := server.directory / name / "a").mkdir(parents=True)
    for typed, shown in [(name, inner.parent), ("a", inner), (".", inner), ("..", inner.parent)]:
        choose_directory(page, typed)
        expect(page.locator("#path")).to_have_text(str(shown))
    choose_directory(page, "../..")
    expect(page.locator("dialog[open] .problem")).to_contain_text("outside the allowed directories")
    expect(page.locator("dialog[open] .hint")).to_contain_text(f"under {server.directory}.")
    expect(page.get_by_label("Path")).to_have_value("../..")
    expect(page.locator("#path")).to_have_text(str(inner.parent))
    page.get_by_label("Path").fill("a")
    page.keyboard.press("Enter")
    expect(page.locator("#path")).to_have_text(str(inner))
    expect(page.locator("dialog[open], .toast")).to_have_count(0)


@pytest.mark.slow
def test_a_session_that_is_deleted_elsewhere_says_so(page, server, name):
    send(page, f"hold {name}")
    expect(page.locator(".gist")).to_have_text("holding on")
    own_session(page, server, "await session.delete()")
    expect(page.locator("#failure")).to_contain_text("deleted")
    expect(page.locator(".call, #stop:visible")).to_have_count(0)
    for _ in range(2):
        send(page, "anyone?")
        expect(page.locator("#message")).to_have_value("anyone?")
    expect(page.locator(".toast")).to_have_count(1)
    start(page, "hello")
    expect(page.locator(".toast")).to_have_count(0)


@pytest.mark.slow
def test_a_session_opened_during_an_outage_says_so_and_then_opens(visit, own_server):
    page = visit(own_server)
    start(page, "first")
    first = session_of(page)
    start(page, "second")
    own_server.kill()
    page.goto(f"{home(own_server)}#session={first}")
    expect(page.get_by_text("cannot be opened while the server is out of reach")).to_be_visible()
    own_server.start()
    expect(reply(page)).to_have_text("You said first")
    expect(page.locator("#opening")).to_be_hidden()
