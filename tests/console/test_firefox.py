"""The main things that people do, in Firefox."""

import shutil

import pytest

from tests.console.firefox import ENTER, TAB, launch
from tests.console.pages import home
from tests.servers import TOKEN
from tests.support import require

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program = require(shutil.which("firefox-esr") or shutil.which("firefox"), "firefox")
    with launch(program, tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def tab(firefox, server):
    firefox.errors.clear()
    firefox.goto(f"{home(server)}#token={TOKEN}&new")
    firefox.find("#connection", "Connected")
    yield firefox
    # Firefox counts a socket that could not connect as a script's error.
    assert [error for error in firefox.errors if "ws://" not in error] == []


def test_markdown_and_editing(tab):
    tab.send("say")
    tab.find(".text td", "Tea")
    tab.find(".text blockquote", "<b>raw</b>")
    tab.click("figure button", "Copy")
    tab.find("figure button", "Copied")
    tab.click("button", "Edit")
    tab.type(f" **again**{ENTER}")
    tab.find(".turn:only-child .text strong", "again")


def test_a_denial_with_a_reason_from_the_inbox(tab, name):
    tab.send(f"refund {name}")
    tab.find(".card dd", "900")
    tab.click("#to-inbox")
    tab.find("#asks .card:last-child", name)
    tab.click("#asks button", "Give a reason")
    tab.type(f"Too much{ENTER}")
    tab.click("#sessions a", name)
    tab.find(".text", "Too much")


def test_a_form_refuses_a_false_date_and_outlasts_a_reload(tab):
    tab.send("deliver")
    tab.click(".card label", "Note")
    tab.type(f"ring{TAB}02312027")
    tab.click("button", "Submit")
    tab.find(".problem", "in the calendar")
    tab.command("browsingContext.reload", context=tab.context, wait="complete")
    tab.click(".card label", "Count")
    tab.type(f"1,200{ENTER}")
    tab.find(".text", '{"note":"ring","count":1200}')


def test_stop_pressed_twice_and_a_crash(tab, own_server, name):
    tab.goto(f"{home(own_server)}#token={TOKEN}&new")
    for number in range(2):
        tab.send(f"hold {name}{number}")
    tab.find("#queue li")
    tab.type(f"a draft{TAB}{ENTER}")
    tab.find(".turn:nth-child(2) .gist", "holding on")
    tab.type(ENTER)
    own_server.start()
    tab.find(".restart", "The server crashed")
    tab.find(".turn:nth-child(2) .text", "Unsure. After.")
    tab.send(", sent now")
    tab.find(".turn:nth-child(3) .text", "You said a draft, sent now")
