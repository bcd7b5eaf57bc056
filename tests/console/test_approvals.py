"""Reviewing a call, who may decide it, and the inbox."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.pages import button, home, reply, send, session_of, state


@pytest.mark.slow
def test_a_long_argument_is_text_of_limited_height_and_the_settled_card_names_the_call(page):
    send(page, "write")
    expect(page.locator(".prompt")).to_have_text("Run write?")
    expect(page.locator(".card q")).to_have_text("C:\\notes\\a.py")
    expect(page.locator(".passage small")).to_have_text("200 lines")
    assert page.locator(".passage pre").text_content().startswith('print("line 0")\nprint("line 1")\n')
    expect(page.locator(".card")).to_be_in_viewport(ratio=0.99)
    button(page, "Approve").click()
    expect(page.locator(".settled")).to_contain_text('Approved write(path: "C:')


@pytest.mark.slow
def test_a_denial_gives_its_reason_to_the_agent(page):
    send(page, "refund")
    button(page, "Give a reason").click()
    page.keyboard.type("Too much")
    page.reload()
    expect(button(page, "Deny")).to_be_enabled()
    page.get_by_label("Reason for denying").press("Enter")
    expect(reply(page)).to_contain_text("Too much")
    expect(page.locator(".settled")).to_have_text(re.compile(r"Denied refund\(amount: 900.*Too much"))


def test_an_approver_corrects_a_customers_call_from_the_inbox(user, visit, server, name):
    send(user, f"refund {name}")
    expect(user.locator(".approver")).to_have_text("Someone with the role manager must answer.")
    expect(state(user, "refund")).to_have_text("Waiting for manager")
    expect(user.locator(".card footer button")).to_have_count(0)

    boss = visit(server, "boss-token")
    expect(boss).to_have_title(re.compile(r"^\(\d+\) "))
    expect(user).to_have_title(f"refund {name} · turn-kernel")
    boss.get_by_role("link", name="Inbox").click()
    card = boss.locator(".card", has_text=name)
    button(card, "Correct").click()
    card.get_by_label("Amount").fill("some")
    button(card, "Approve as corrected").click()
    expect(card.get_by_label("Amount")).to_have_attribute("aria-invalid", "true")
    card.get_by_label("Amount").fill("90")
    button(card, "Approve as corrected").click()
    expect(card).to_have_count(0)
    # What was not touched is exactly as it was, though a text area cannot hold it.
    expect(reply(user)).to_have_text("refunded 90 'a\\r\\nb' ['', 'x']")
    expect(user.locator(".settled")).to_contain_text("Approved as corrected by boss refund(amount: 90,")


@pytest.mark.slow
def test_always_lasts_until_it_is_revoked(page):
    send(page, "write")
    button(page, "Always allow").click()
    send(page, "write")
    expect(state(page, "write")).to_have_text(["Done", "Done"])
    page.reload()
    expect(page.locator("#allowed")).to_contain_text("write")
    button(page, "Revoke").click()
    expect(page.locator("#allowed li")).to_have_count(0)
    send(page, "write")
    expect(state(page, "write").last).to_have_text("Waiting for you")


@pytest.mark.slow
def test_the_inbox_holds_my_asks_from_every_session(user, server):
    for count, text in enumerate(("pay", "deliver"), 1):
        user.goto(f"{home(server)}#new")
        expect(user.locator("#welcome")).to_be_visible()
        send(user, text)
        expect(user).to_have_title(f"({count}) {text} · turn-kernel")
    expect(button(user, "Correct")).to_have_count(0)
    user.get_by_label("Note").fill("begun in the session")
    asked = session_of(user)
    user.get_by_role("link", name="Inbox").click()
    expect(user.locator(".prompt")).to_have_text(["Run pay?", "Delivery?"])
    expect(user.locator(".card header a").last).to_have_attribute("href", f"#session={asked}")
    expect(user.locator(".options button")).to_have_text(["Give a reason"])
    button(user, "Submit").click()
    expect(user).to_have_title("(1) Inbox · turn-kernel")
    button(user, "Deny").click()
    expect(user.locator("#no-asks")).to_have_text("Nothing is waiting for you.")
    user.get_by_role("link", name="deliver").click()
    expect(reply(user)).to_have_text('{"note":"begun in the session"}')
