"""What a turn shows, and what a person can do with one."""

import base64
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.pages import button, own_session, reply, send

GIF = base64.b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")


def endings(page):
    return page.locator(".turn > footer .state")


@pytest.mark.slow
def test_a_second_enter_on_stop_neither_stops_the_next_turn_nor_sends_the_draft(page, server, name):
    for number in range(2):
        send(page, f"hold {name}{number}")
    expect(page.locator("#queue li")).to_have_count(1)
    page.locator("#message").fill("a draft")
    for expected in (["Stopped", "Working"], ["Stopped", "Stopped"]):
        expect(button(page, "Stop")).to_be_enabled()
        button(page, "Stop").press("Enter")
        expect(endings(page)).to_have_text(expected)
        page.keyboard.press("Enter")
        # The page's requests are served in order, so this one shows that none came before it.
        button(page, "Rename the session").click()
        page.keyboard.type(f"{expected}\n")
        expect(page.locator("#title")).to_have_text(str(expected))
        expect(endings(page)).to_have_text(expected)
        expect(page.locator("#message")).to_have_value("a draft")


@pytest.mark.slow
def test_interrupt_does_not_follow_to_another_session(user, name):
    for text in ("first", "second"):
        user.locator("#new-session").click()
        send(user, f"hold {text}-{name}")
        expect(user.locator(".gist")).to_have_text("holding on")
    user.locator("#mode").select_option("interrupt")
    user.get_by_role("link", name="hold first").click()
    expect(user.locator("#mode")).to_be_visible()
    expect(user.locator("#mode")).to_have_value("queue")


@pytest.mark.slow
def test_a_long_error_has_its_cause_in_view(page):
    send(page, "fail")
    cause = page.locator(".cause")
    expect(cause).to_have_text(re.compile("the request failed.* … .*the disk is full$"))
    assert cause.evaluate("(e) => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight")


def test_a_wake_shows_no_restart_and_leaves_the_text_in_its_place(page, server):
    send(page, "nap")
    expect(endings(page)).to_have_text("Waiting for the signal “alarm”")
    expect(page.locator("#status")).to_have_text("Sleeping")
    attempts = own_session(
        page,
        server,
        """await session.send("later", {at: new Date(Date.now() + 3600e3)});
        await session.signal("alarm");
        return (await session.wait((await session.snapshot()).turns[0].id)).attempts;""",
    )
    assert attempts == 2
    for _ in range(2):
        expect(page.locator(".block > *")).to_have_text(["Lying down.", re.compile("echo"), "Asleep. Awake."])
        expect(page.locator("#queue li")).to_have_text(re.compile("Scheduled for .*later"))
        expect(page.locator("#status")).to_have_text("")
        page.reload()


def test_editing_and_regenerating_rewind_the_conversation(page):
    messages = page.locator(".bubble > div[dir]")
    for text in ("one", "two", "three"):
        send(page, text)
    expect(reply(page)).to_have_text("You said three")
    button(page, "Edit").nth(1).click()
    expect(page.locator("dialog[open]")).to_contain_text("This turn and the one after it leave")
    page.get_by_label("Edited message").fill("count")
    page.keyboard.press("Enter")
    expect(reply(page)).to_have_text("After ['one']")
    old = page.locator(".turn").last.element_handle()
    button(page, "Regenerate").dblclick()
    old.wait_for_element_state("hidden")
    for _ in range(2):
        expect(messages).to_have_text(["one", "count"])
        expect(reply(page)).to_have_text("After ['one']")
        page.reload()


@pytest.mark.slow
def test_attachments_reach_the_agent_and_go_again_with_a_regenerated_message(page, tmp_path, huge_file):
    for file, data in {"dot.gif": GIF, "naïve <b>.txt": b"hello", "empty": b"", "no.txt": b"no"}.items():
        (tmp_path / file).write_bytes(data)
    page.locator("#picker").set_input_files(huge_file)
    expect(page.locator(".toast")).to_contain_text("That makes 200 MB, and a message may carry")
    page.locator("#picker").set_input_files(
        [tmp_path / n for n in ("dot.gif", "naïve <b>.txt", "empty", "no.txt")]
    )
    button(page, "Remove no.txt").click()
    send(page, "files")
    files = [("naïve <b>.txt", "text/plain", "hello"), ("empty", "application/octet-stream", "")]
    got = f"Got [{len(GIF)}] {files}"
    expect(reply(page)).to_have_text(got)
    old = page.locator(".turn").element_handle()
    button(page, "Regenerate").click()
    old.wait_for_element_state("hidden")
    expect(reply(page)).to_have_text(got)
    button(page, "Show images (1)").click()
    expect(page.get_by_alt_text("Attached image")).to_have_js_property("naturalWidth", 1)
    with page.expect_download() as download:
        button(page, "naïve <b>.txt").click()
    assert Path(download.value.path()).read_text() == "hello"


@pytest.mark.slow
def test_a_turn_shows_its_output_usage_and_notices(page):
    send(page, "total")
    expect(page.locator(".output dl > *")).to_have_text(["total", "42"])
    expect(page.locator(".facts")).to_contain_text("1,200 tokens in (1,000 cached), 30 out")
    expect(page.locator(".notice")).to_have_text("Older turns were left out.")
