"""The console on a small touch screen."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import button, choose_directory, send, state

TOO_SMALL = """(all) => all
    .filter((e) => e.checkVisibility() && !e.matches("#skip, [type=radio], [type=checkbox]"))
    .filter((e) => Math.min(e.offsetWidth, e.offsetHeight) < 44)
    .map((e) => e.outerHTML.slice(0, 80))"""


def expect_a_fit(page):
    assert page.locator("button, a, summary, input, select, textarea").evaluate_all(TOO_SMALL) == []
    assert (
        page.locator("html, #transcript").evaluate_all("(all) => all.map((e) => e.scrollWidth)") == [360] * 2
    )


def test_approving_and_moving_between_sessions(phone):
    send(phone, "pay " + "wide" * 100)
    expect(button(phone, "Approve")).to_be_in_viewport(ratio=1)
    expect(button(phone, "Stop")).to_be_in_viewport(ratio=1)
    send(phone, "queued")
    expect(button(phone, "Remove")).to_be_visible()
    expect_a_fit(phone)
    button(phone, "Approve").tap()
    expect(button(phone, "Regenerate")).to_be_visible()
    button(phone, "Sessions").tap()
    expect_a_fit(phone)
    phone.get_by_role("link", name="New session").tap()
    expect(phone.locator("#welcome")).to_be_visible()
    button(phone, "Sessions").tap()
    phone.get_by_role("link", name="pay wide").tap()
    expect(state(phone, "pay")).to_have_text("Done")
    expect(phone.locator("#side")).to_be_hidden()


@pytest.mark.slow
def test_a_tall_form_is_shown_from_its_question_and_nothing_covers_it(phone, huge_file):
    send(phone, "book")
    expect(phone.locator(".prompt")).to_be_in_viewport(ratio=1)
    phone.locator("#picker").set_input_files(huge_file)
    expect(phone.locator(".toast")).to_be_visible()
    expect(phone.locator("#jump")).to_be_visible()
    toast, form, jump = (phone.locator(each).bounding_box() for each in (".toast", "#transcript", "#jump"))
    assert toast["y"] + toast["height"] <= form["y"] and form["y"] + form["height"] <= jump["y"]
    expect_a_fit(phone)
    button(phone, "Decline").tap()
    expect(phone.locator(".text")).to_be_in_viewport()


@pytest.mark.slow
def test_a_long_directory_shows_its_end(phone, server, name):
    (server.directory / name / name / "last").mkdir(parents=True)
    choose_directory(phone, f"{name}/{name}/last")
    expect(phone.locator("#path")).to_contain_text("last")
    path, room = (phone.locator(each).bounding_box() for each in ("#path", ".tail"))
    assert path["x"] < room["x"] and path["x"] + path["width"] <= room["x"] + room["width"] + 1
