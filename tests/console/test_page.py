"""The console in Chromium, against a real server."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.agent import MARKUP
from tests.console.pages import button, home, own_session, send, state
from tests.servers import TOKEN

ACCOUNT = str(2**63 - 1)


def payments(server, page):
    ledger = server.directory / f"paid-{page.url.partition('session=')[2]}"
    return len(ledger.read_text()) if ledger.exists() else 0


@pytest.mark.slow
def test_an_approval_shows_the_exact_arguments_and_two_tabs_agree(page, server):
    send(page, "pay")
    expect(page.locator(".card dd")).to_have_text([ACCOUNT, "rent\\u202egpj.exe"])
    button(page, "Show as JSON").click()
    expect(page.locator(".card pre")).to_have_text(
        f'{{ "account": {ACCOUNT}, "note": "rent\\u202egpj.exe" }}'
    )
    expect(state(page, "pay")).to_have_text("Waiting for you")
    assert TOKEN not in page.url
    other = page.context.new_page()
    other.goto(home(server))
    button(other, "Deny").click()
    expect(state(page, "pay")).to_have_text("Denied")
    assert payments(server, page) == 0
    send(other, "pay")
    button(page, "Approve").click()
    for tab in (page, other):
        expect(tab.locator(".text").last).to_have_text(f"paid {ACCOUNT}")
        expect(tab.locator(".card")).to_have_count(0)
    assert payments(server, page) == 1


def test_stop_ends_one_turn_and_the_queue_moves_on(page, name):
    send(page, f"hold {name}")
    expect(page.locator(".gist")).to_have_text("holding on")
    for text in ("unwanted", f"stream {name}"):
        send(page, text)
    expect(page.locator("#queue li")).to_have_count(2)
    button(page, "Remove").first.click()
    expect(page.locator("#queue li")).to_have_count(1)
    button(page, "Stop").dblclick(delay=100)
    expect(page.locator(".turn > footer .state")).to_have_text(
        ["Stopped", "Removed from the queue", "Working"]
    )
    expect(state(page, "hold")).to_have_text("Outcome unknown")
    page.locator("#mode").select_option("interrupt")
    send(page, "next")
    expect(page.locator(".text").last).to_have_text("You said next")
    expect(button(page, "Stop")).to_be_hidden()


@pytest.mark.slow
def test_a_reload_mid_turn_keeps_the_order_the_unread_messages_and_the_draft(page, server, name):
    send(page, f"hold {name}")
    page.locator("#mode").select_option("steer")
    send(page, "Left!")
    expect(page.locator("#queue li")).to_have_text("SteeringLeft!")
    expect(page.locator("#outbox li")).to_have_count(0)
    page.locator("#message").fill("half a thought")
    page.reload()
    expect(state(page, "hold")).to_have_text("Running")
    expect(page.locator("#queue li")).to_have_text("SteeringLeft!")
    expect(page.locator("#message")).to_have_value("half a thought")
    (server.directory / name).touch()
    for _ in range(2):
        expect(page.locator(".block > *")).to_have_text(
            ["Before.", re.compile("hold.*Done"), "Message: Left!", "After.Left!"]
        )
        page.reload()


def test_the_page_rides_through_a_kill(visit, own_server, name):
    page = visit(own_server)
    send(page, f"hold {name}")
    expect(page.locator(".gist")).to_have_text("holding on")
    own_server.kill()
    expect(page.locator("#connection")).to_have_text("Reconnecting…")
    send(page, "book")
    expect(page.locator("#outbox li")).to_have_text("Sendingbook")
    own_server.start()
    expect(page.locator(".restart")).to_have_text("The server crashed during attempt 1")
    expect(page.locator(".text")).to_have_text(["Before.", "Unsure. After."])
    expect(state(page, "hold")).to_have_text("Outcome unknown")

    page.get_by_label("Name").fill("Ada")
    own_server.stop()
    expect(page.locator("#connection")).to_have_text("Reconnecting…")
    own_server.start()
    expect(page.locator("#connection")).to_have_text("Connected")
    expect(page.locator("#status")).to_have_text("Waiting for you")
    expect(page.get_by_label("Name")).to_have_value("Ada")
    expect(page.get_by_label("Name")).to_be_focused()
    button(page, "Decline").click()
    expect(page.locator(".text").last).to_have_text("Never mind.")
    expect(page.locator(".turn")).to_have_count(2)
    expect(page.locator(".restart")).to_have_count(1)


def test_markup_stays_text(page):
    send(page, f"markup {MARKUP}")
    page.get_by_role("radio").check()
    expect(page.locator(".card").get_by_text(MARKUP)).to_have_count(5)
    button(page, "Submit").click()
    expect(page.locator(".turn > footer .state")).to_contain_text(f"fail: ValueError: {MARKUP}")
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    expect(page.locator(".text")).to_have_text([MARKUP.replace("&amp;", "&")] * 3)
    expect(page.get_by_role("region", name="Result")).to_have_text(MARKUP)
    expect(page.locator("#title")).to_contain_text("<img src=x")
    expect(page.locator("#sessions [aria-current]")).to_contain_text("<img src=x")
    assert page.locator("body :is(b, script, img[src=x])").count() == 0


@pytest.mark.slow
def test_a_form_shows_errors_by_field_and_keeps_its_place_while_text_streams(page, server, name):
    send(page, f"chatter {name}")
    page.get_by_label("Guests").fill("many")
    button(page, "Submit").click()
    expect(page.get_by_label("Name")).to_be_focused()
    expect(page.get_by_label("Name")).to_have_accessible_description("As on your passport. This is required.")
    expect(page.get_by_label("Guests")).to_have_accessible_description(re.compile("whole number"))
    expect(page.get_by_label("City")).to_have_attribute("aria-invalid", "true")
    page.keyboard.type("Ada")
    expect(page.locator(".text")).not_to_have_text(page.locator(".text").text_content())
    page.keyboard.type(" King")
    for label in ("double", "No", "parking"):
        page.get_by_label(label, exact=True).check()
    page.get_by_label("City").fill("Oslo")
    page.get_by_label("Prices").fill("{")
    page.get_by_label("Guests").fill("9")
    page.keyboard.press("Enter")
    expect(page.locator(".problem:visible")).to_have_text("This is not valid JSON.")
    page.get_by_label("Prices").fill('{"tea": 3}')
    button(page, "Submit").click()
    expect(page.locator(".problem:visible")).to_contain_text("must be <= 8")
    (server.directory / name).touch()
    page.get_by_label("Guests").fill("2")
    button(page, "Submit").click()
    expect(page.locator(".text").last).to_contain_text(
        "Booking(name='Ada King', guests=2, room='double', breakfast=False, address=Address(city='Oslo', "
        "floor=0), extras=['parking'], budget=None, tags=['usual'], prices={'tea': 3})"
    )

    send(page, "tree")
    page.get_by_role("group", name="Next").get_by_label("Size").fill(ACCOUNT)
    button(page, "Submit").click()
    expect(page.locator(".text").last).to_have_text(f"{{'next': {{'size': {ACCOUNT}}}}}")


@pytest.mark.slow
def test_keyboard_alone_and_a_stray_enter_approves_nothing(page, server, name):
    page.keyboard.type(f"later {name}\n")
    expect(button(page, "Stop")).to_be_visible()
    page.keyboard.type("meant for the box")
    (server.directory / name).touch()
    expect(button(page, "Approve")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.locator("#queue li")).to_contain_text("meant for the box")
    expect(page.locator("#announcements")).to_contain_text("Approval needed")
    assert payments(server, page) == 0
    for label in ("Remove", "Always allow", "Correct", "Give a reason", "Deny", "Approve"):
        page.keyboard.press("Shift+Tab")
        expect(button(page, label)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#announcements")).to_contain_text(f"Reply: Paying. paid {ACCOUNT}")
    expect(page.locator("#message")).to_be_focused()


@pytest.mark.slow
def test_the_keyboard_moves_between_sessions_and_out_of_their_list(page, name):
    page.keyboard.type(f"{name}\n")
    link = page.get_by_role("link", name=name)
    expect(page.locator("#sessions a").first).to_contain_text(name)
    page.locator("#new-session").press("Enter")
    expect(page.locator("#welcome")).to_be_visible()
    page.locator("#search").press("Tab")
    expect(link).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".text")).to_have_text(f"You said {name}")
    page.locator("#sign-out").press("Tab")
    expect(page.locator("#directory")).to_be_focused()


@pytest.mark.slow
def test_a_card_that_has_just_appeared_takes_no_click(page, server):
    page.clock.install()
    send(page, "hello")
    expect(page.locator(".text")).to_have_count(1)
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 2)
    send(page, "both")
    while not page.locator(".card").count():
        page.clock.run_for(17)
    button(page, "Approve").first.click(force=True)
    assert own_session(page, server, "return (await session.snapshot()).asks.length") == 2
    page.clock.resume()
    button(page, "Approve").first.click()
    expect(page.locator(".card")).to_have_count(1)


@pytest.mark.slow
def test_a_page_at_a_name_that_the_server_does_not_know_says_what_to_do(profile, server):
    page, origin = profile().new_page(), f"http://named.localhost:{server.port}"
    page.goto(f"{origin}/#token={TOKEN}")
    expect(page.locator("#offline")).to_contain_text(f"--origin {origin}")


@pytest.mark.slow
def test_a_missing_or_refused_token_is_asked_for(profile, server):
    page = profile().new_page()
    page.goto(f"{home(server)}#session=nobody")
    field = page.get_by_label("Token", exact=True)
    for _ in range(3):
        field.press("Escape")
    field.fill("wrong é")
    field.press("Enter")
    expect(page.locator("#token-problem")).to_have_text("The server refused that token.")
    field.fill(TOKEN)
    field.press("Enter")
    expect(page.locator("#failure")).to_contain_text("There is no session 'nobody'.")
    button(page, "Forget the token").click()
    expect(field).to_be_focused()


@pytest.mark.slow
def test_streaming_follows_the_end_unless_the_reader_has_left_it(page, server, name):
    top = "document.getElementById('transcript').scrollTop"
    send(page, f"stream {name}")
    page.wait_for_function(f"() => {top} > 400")
    page.locator("#transcript").hover()
    page.mouse.wheel(0, -100_000)
    expect(page.locator("#jump")).to_be_visible()
    page.evaluate(f"{top} = 0")  # Text that arrives during the wheel's turn leaves it a line short.
    page.locator(".text > p").first.evaluate(
        "({firstChild: text}) => getSelection().setBaseAndExtent(text, 0, text, 6)"
    )
    expect(page.locator(".text")).not_to_have_text(page.locator(".text").text_content())
    assert page.evaluate(f"[{top}, getSelection().toString()]") == [0, "line 0"]
    page.locator("#jump").click()
    (server.directory / name).touch()
    expect(page.locator(".turn > footer")).to_be_in_viewport()


@pytest.mark.slow
def test_earlier_turns_and_whole_results_come_on_demand(page, server):
    send(page, "long")
    own_session(page, server, "for (let n = 0; n < 24; n++) await session.send(`turn ${n}`)")
    send(page, "many 250")
    expect(page.locator(".call")).to_have_count(251)
    page.reload()
    expect(page.locator(".turn")).to_have_count(20)
    expect(page.locator(".call").last).to_be_in_viewport()
    button(page, "Show earlier turns").scroll_into_view_if_needed()
    oldest = page.get_by_text("You said turn 5")
    before = oldest.bounding_box()["y"]
    button(page, "Show earlier turns").click()
    expect(page.locator(".text")).to_have_text([f"You said turn {n}" for n in range(24)])
    assert abs(oldest.bounding_box()["y"] - before) < 2
    expect(button(page, "Show earlier turns")).to_be_hidden()
    state(page, "echo").click()
    button(page, "Show the whole result (600,002 bytes)").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all").click()
    assert Path(download.value.path()).read_text() == "0123456789" * 60_000


@pytest.mark.slow
def test_a_long_queue_does_not_hide_the_running_turn(page, server):
    send(page, "pay")
    expect(page.locator(".card")).to_be_visible()
    own_session(page, server, "for (let n = 0; n < 45; n++) await session.send(`turn ${n}`)")
    page.reload()
    expect(page.locator("#queue li")).to_have_count(45)
    button(page, "Deny").click()
    expect(page.locator(".turn")).to_have_count(46)
