"""Forms: what is typed is read rightly or refused in plain words, and is neither lost nor sent elsewhere."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import button, own_session, reply, send


def refused(page, label, words):
    button(page, "Submit").click()
    expect(page.get_by_label(label)).to_have_accessible_description(words)


def test_an_optional_field_is_blank_only_if_it_looks_blank(page):
    send(page, "deliver")
    for keys in ("02312027", "02"):
        page.get_by_label("Day").fill("")
        page.get_by_label("Note").press("Tab")
        page.keyboard.type(keys)
        refused(page, "Day", "Enter a whole date that is in the calendar.")
    page.get_by_label("Day").fill("2027-02-28")
    page.get_by_label("Size").select_option("flat")
    refused(page, "Street", "This is required.")
    page.get_by_label("Street").fill("High Street")
    page.get_by_label("Street").fill("")
    page.get_by_label("Size").select_option("Choose…")
    button(page, "Submit").click()
    expect(reply(page)).to_have_text('{"day":"2027-02-28"}')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("locale", "count", "weight", "unreadable"),
    [("en-US", "1,200", " +1,200.50 ", "1,5"), ("de-DE", "1.200", "1 200,5", "1,200.5")],
)
def test_numbers_are_read_as_people_write_them(visit, server, locale, count, weight, unreadable):
    page = visit(server, locale=locale)
    send(page, "deliver")
    for text in ("two", "0x10", "1e999", "12.5"):
        page.get_by_label("Count").fill(text)
        refused(page, "Count", "Enter a whole number in digits, such as 12.")
    page.get_by_label("Count").fill("9007199254740993e0")
    refused(page, "Count", "This has too many digits to be kept exactly.")
    page.get_by_label("Count").fill("0")
    page.get_by_label("Weight").fill(unreadable)
    refused(page, "Count", "It must be at least 1.")
    expect(page.get_by_label("Weight")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Count").fill(count)
    page.get_by_label("Weight").fill(weight)
    button(page, "Submit").click()
    expect(reply(page)).to_have_text('{"count":1200,"weight":1200.5}')


@pytest.mark.slow
def test_a_half_filled_form_outlasts_a_reload_and_another_session(page):
    send(page, "deliver")
    page.get_by_label("Street").fill("High Street")
    page.get_by_label("Size").select_option("house")
    page.reload()
    expect(page.get_by_label("Street")).to_have_value("High Street")
    page.get_by_label("Note").fill("ring twice")
    page.locator("#new-session").click()
    expect(page.locator("#welcome")).to_be_visible()
    page.go_back()
    button(page, "Submit").click()
    expect(reply(page)).to_have_text('{"note":"ring twice","place":{"street":"High Street","size":"house"}}')


@pytest.mark.slow
def test_typing_on_after_a_form_has_gone_sends_nothing(page, server):
    send(page, "deliver")
    page.get_by_label("Note").press_sequentially("my card is")
    own_session(page, server, "await session.cancel((await session.snapshot()).turns[0].id)")
    expect(page.locator(".card")).to_have_count(0)
    page.keyboard.type(" 4242\n")
    expect(page.locator("#message")).to_have_value("")
    send(page, "deliver 0.01")
    expect(reply(page)).to_have_text("Too late.")
    expect(page.locator(".bubble > div[dir]")).to_have_text(["deliver", "deliver 0.01"])


@pytest.mark.slow
def test_a_question_is_shown_as_written_but_cannot_hide_anything(page):
    persian, family = "می\u200cخواهم \u2068v2\u2069؟", "👩\u200d👩\u200d👧 ❤\ufe0f 1\ufe0f\u20e3"  # noqa: RUF001
    for asked, shown, direction in [
        (persian, persian, "rtl"),
        (f"Ok {family}?", f"Ok {family}?", "ltr"),
        ("Pay\u200d \u202e01 \u2067x\U000e0041?", "Pay\\u200d \\u202e01 \\u2067x\\udb40\\udc41?", "ltr"),
    ]:
        send(page, f"confirm {asked}")
        expect(page.locator(".prompt")).to_have_css("direction", direction)
        assert page.locator(".prompt").text_content() == shown
        button(page, "Deny").click()
        expect(page.locator(".card")).to_have_count(0)
