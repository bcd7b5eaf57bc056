"""No refusal, however it is worded and wherever its cause lies, fails a session for good."""

import json
import tempfile
from pathlib import Path

import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kernel
from kernel.models import ModelError, Scripted, UserMessage
from tests.models.providers import Refuses, Says, ask, chatting, chunk, conversation_in, error_event, serving

PICTURE = kernel.Image("image/png", b"picture")
NO = Refuses(400, "No.")
pytestmark = pytest.mark.usefixtures("no_backoff")


@kernel.tool
async def fetch(page: str, note: str = "") -> list:
    return {"bad": ["A FLAGGED page."], "big": ["word " * 6000], "shot": [PICTURE]}.get(page, ["A page."])


def pictures_in(body):
    return conversation_in(body).count("image/png")


def provider(refusal, refuses):
    """A rule for a mock. Its model answers "fetch X" by fetching X."""

    def rule(body):
        if refuses(body):
            return refusal
        last = json.dumps((body.get("messages") or body["input"])[-1])
        if "fetch " in last and "tool" not in last and "function" not in last:
            page = last.partition("fetch ")[2].split()[0]
            return Says(
                "Looking.", [("fetch", json.dumps({"page": page, "note": "FLAGGED" * (page == "noted")}))]
            )
        return Says("FLAGGED, you say?" if "provoke" in last else "Fine.")

    return rule


def flagged(body):
    return "FLAGGED" in conversation_in(body)


CAUSES = {
    "message": (flagged, "My FLAGGED notes"),
    "result": (flagged, "fetch bad now"),
    "arguments": (flagged, "fetch noted now"),
    "reply": (flagged, "I provoke"),
    "long result": (lambda body: len(conversation_in(body)) > 12_000, "fetch big now"),
    "long message": (lambda body: len(conversation_in(body)) > 12_000, "word " * 6000),
    "screenshot": (pictures_in, "fetch shot now"),
}
wordings = st.text(st.characters(codec="utf-8"), max_size=40)
refusals = st.one_of(
    st.builds(Refuses, st.sampled_from([400, 403, 406, 415, 422, 451, 500, 502]), wordings, wordings),
    st.builds(lambda words: [error_event("invalid_request_error", words)], wordings),
    st.just(Says("")),
)


async def wedge(dialect, refusal, cause, place, length, accepted_once, store):
    refuses, bad = CAUSES[cause]
    texts = [
        f"fetch {number} now, {number}." if number % 3 else f"note {number}." for number in range(length)
    ]
    texts.insert(place := place % (length + 1), bad)
    async with serving(dialect) as mock:
        # If the material was accepted once, the provider has grown stricter since.
        mock.rule = provider(refusal, lambda body: not accepted_once and refuses(body))
        options = {"tools": [fetch], "store": store, "retries": 1}
        async with chatting(mock.model(), **options) as session:
            turns = [await ask(session, text) for text in texts]
            mock.rule, before = provider(refusal, refuses), len(mock.bodies)
            turns.append(await ask(session, "Hello?"))
        assert len(mock.bodies) - before <= 14
        failed = [index for index, turn in enumerate(turns) if turn.status != "completed"]
        assert failed == ([place] if cause.endswith("message") and not accepted_once else [])
        assert any(notice.kind == "left_out" for turn in turns for notice in turn.notices)
        async with chatting(mock.model(), **options) as session:
            before = len(mock.bodies)
            assert (await ask(session, "Still there?")).text == "Fine."
        assert len(mock.bodies) == before + 1, "a later turn paid again"
    if not cause.startswith("long"):
        assert all(text in mock.sent() for text in texts if text != bad), "more was left out than needed"
    if bad.startswith("fetch"):
        assert "fetch" in mock.sent() and (cause == "long result" or bad in mock.sent())


@pytest.mark.parametrize("examples", [6, pytest.param(40, marks=pytest.mark.slow)])
def test_any_refusal_at_any_point(dialect, examples):
    @settings(max_examples=examples, deadline=None, suppress_health_check=list(HealthCheck))
    @given(refusals, st.sampled_from(list(CAUSES)), st.integers(0, 9), st.integers(0, 9), st.booleans())
    def check(refusal, cause, place, length, accepted_once):
        with tempfile.TemporaryDirectory() as folder:
            trio.run(wedge, dialect, refusal, cause, place, length, accepted_once, Path(folder, "s.db"))

    check()


async def cost_of(mock, session, text="hi", **options):
    before = len(mock.bodies)
    assert (turn := await ask(session, text, **options)).status == "completed", turn.error
    return len(mock.bodies) - before


@pytest.mark.parametrize(("refusals", "pictures"), [(1, 0), (2, 0), (2, 1)])
async def test_a_passing_refusal_drops_nothing(refusals, pictures):
    async with serving("openai") as mock, chatting(mock.model()) as session:
        for number in range(5):
            await ask(session, f"note {number}", images=[PICTURE] * pictures)
        mock.answers = [NO] * refusals
        turn = await ask(session)
    assert (turn.text, turn.notices) == ("Done.", []) and mock.sent().count("note") == 5


@pytest.mark.parametrize(
    "refusal",
    [Refuses(401), Refuses(404), Refuses(400, "x", "model_not_found"), Refuses(400, "API key not valid")],
    ids=repr,
)
async def test_a_bad_key_or_model_name_is_not_searched_for(refusal):
    async with serving("openai", Says("Hi."), refusal) as mock, chatting(mock.model()) as session:
        await ask(session)
        assert (await ask(session)).status == "failed" and len(mock.bodies) == 2


async def test_a_refusal_of_everything_costs_no_history():
    async with serving("openai") as mock, chatting(mock.model()) as session:
        await ask(session, "I am Ada.")
        mock.answers = [Refuses(400, "bad option")] * 3
        assert "bad option" in (await ask(session, "I like tea.")).error
        assert await cost_of(mock, session) == 1
    assert "I am Ada." in mock.sent() and "I like tea." in mock.sent()


@pytest.mark.parametrize("word", ["note ", "記録"])
async def test_an_overflow_is_paid_for_once_and_the_calls_are_remembered(word):
    async with serving("openai") as mock, chatting(mock.model(), tools=[fetch]) as session:
        mock.rule = provider(NO, lambda body: len(conversation_in(body).encode()) > 12_000)
        await ask(session, "fetch 1 now")
        costs = [await cost_of(mock, session, f"{n}: {word * 300}") for n in range(25)]
    assert sum(cost > 1 for cost in costs) == 1 and max(costs) <= 7
    assert "23: " in mock.sent() and "fetch: completed" in mock.sent()


async def test_a_finding_holds_for_its_model_alone_and_a_new_budget_forgets_a_size(tmp_path):
    async def sent_by(name, **options):
        async with chatting(mock.model(name), store=tmp_path / "s", **options) as session:
            return await cost_of(mock, session), mock.sent()

    async with serving("openai") as mock:
        async with chatting(mock.model("large"), store=tmp_path / "s") as session:
            for number in range(20):
                await ask(session, f"<{number}> " + "word " * 1000)
        mock.rule = provider(NO, lambda b: b["model"] == "small" and len(conversation_in(b)) > 12_000)
        assert (await sent_by("small"))[0] <= 10
        assert "<0>" in (await sent_by("large"))[1]
        assert (await sent_by("small"))[0] == 1
        mock.rule = lambda body: None
        assert "<0>" in (await sent_by("small", budget=300_000))[1]


@pytest.mark.parametrize("status", [400, 404])
async def test_a_move_to_a_text_only_model(dialect, status):
    async with serving(dialect) as mock, chatting(mock.model(), tools=[fetch]) as session:
        for number in range(4):
            await ask(session, f"look {number}", images=[PICTURE])
        mock.rule = provider(Refuses(status), pictures_in)
        assert [await cost_of(mock, session, text) for text in ("hi", "fetch shot now")] == [5, 2]
        assert (await ask(session, images=[PICTURE])).status == "failed"
        assert await cost_of(mock, session) == 1
    assert mock.sent().count("look") == 4


async def test_a_limit_on_the_number_of_images():
    async with serving("anthropic") as mock, chatting(mock.model()) as session:
        mock.rule = provider(NO, lambda body: pictures_in(body) > 20)
        costs = [await cost_of(mock, session, "this", images=[PICTURE]) for _ in range(40)]
    assert costs == [1] * 20 + [8] + [1] * 19 and pictures_in(mock.bodies[-1]) == 11


async def test_a_tools_image_that_is_too_large_does_not_shrink_the_history():
    async with serving("openai") as mock, chatting(mock.model(), tools=[fetch]) as session:
        mock.rule = provider(Refuses(413), lambda body: "cGljdHVyZQ==" in conversation_in(body))
        for number in range(10):
            await ask(session, f"<{number}> " + "word " * 400)
        await cost_of(mock, session, "fetch shot now")
        assert await cost_of(mock, session) == 1
    assert "<0>" in mock.sent() and pictures_in(mock.bodies[-1]) == 0


async def test_one_bad_image_costs_only_itself():
    async with serving("openai") as mock, chatting(mock.model()) as session:
        for number in range(6):
            await ask(session, images=[kernel.Image("image/gif", b"x") if number == 2 else PICTURE])
        mock.rule = provider(NO, lambda body: "image/gif" in conversation_in(body))
        await cost_of(mock, session)
    assert pictures_in(mock.bodies[-1]) == 5


async def test_a_model_that_takes_no_pdf_says_so_and_goes_on():
    pdf = kernel.File("a.pdf", "application/pdf", b"%PDF-1")
    async with serving("openai") as mock, chatting(mock.model()) as session:
        for _ in range(5):
            await ask(session, files=[pdf])
        mock.rule = provider(NO, lambda body: "application/pdf" in conversation_in(body))
        assert "may take no PDF, such as 'a.pdf'" in (await ask(session, files=[pdf])).error
        assert [await cost_of(mock, session) > 1 for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("dialect", "events"),
    [
        ("anthropic", [{"type": "message_delta", "delta": {"stop_reason": "refusal"}}]),
        ("openai", [chunk("length")]),
        ("openai", [chunk(content="Well"), chunk("content_filter")]),
    ],
)
async def test_a_refusal_that_comes_as_the_replys_ending(dialect, events):
    async with serving(dialect) as mock, chatting(mock.model()) as session:
        mock.rule = provider(events, flagged)
        turns = [await ask(session, text) for text in ("I am Ada.", "FLAGGED", "FLAGGED!", "hi")]
        assert await cost_of(mock, session) == 1
    assert [turn.status for turn in turns] == ["completed", "failed", "failed", "completed"]
    assert turns[-1].text == "Fine." and "I am Ada." in mock.sent()


async def test_a_refused_turn_still_shows_its_calls():
    async with serving("openai") as mock, chatting(mock.model(), tools=[fetch]) as session:
        mock.rule = provider(NO, lambda body: False)
        await ask(session, "FLAGGED: fetch 1 now")
        mock.rule = provider(NO, flagged)
        await cost_of(mock, session)
    assert "fetch: completed" in mock.sent()


@pytest.mark.parametrize(
    "refuses", [flagged, lambda body: len(body["messages"]) > 12], ids=["many causes", "many messages"]
)
async def test_causes_that_no_one_turn_explains(refuses):
    async with serving("openai") as mock, chatting(mock.model()) as session:
        for number in range(16):
            await ask(session, "FLAGGED" if number % 2 == 0 else f"note {number}")
        mock.rule = provider(NO, refuses)
        assert await cost_of(mock, session) <= 30 and "note 15" in mock.sent()
        assert await cost_of(mock, session) == 1


async def test_a_sources_tool_that_the_provider_refuses_costs_only_itself():
    class Source:
        async def tools(self, turn):
            return [kernel.Tool(lambda: 1, name=name) for name in ("a", "odd", "c", "d")]

    async with serving("openai") as mock, chatting(mock.model(), tools=[fetch, Source()]) as session:
        mock.rule = provider(NO, lambda body: '"odd"' in json.dumps(body["tools"]))
        assert [await cost_of(mock, session) > 1 for _ in range(2)] == [True, False]
    assert [tool["function"]["name"] for tool in mock.bodies[-1]["tools"]] == ["fetch", "a", "c", "d"]


async def test_it_works_for_ones_own_model_and_history_rule():
    seen = []

    def script(request):
        seen.append(texts := [m.text for m in request.messages if isinstance(m, UserMessage)])
        return ModelError("no") if "FLAGGED" in texts else "Fine."

    async def rule(turn):
        return ["A summary.", *await turn.history(limit=5)]

    async with chatting(Scripted(script), history=rule) as session:
        assert [(await ask(session, text)).text for text in ("FLAGGED", "a")] == ["", "Fine."]
        seen.clear()
        await ask(session, "b")
    assert seen == [["A summary.", "[This message is left out.]", "a", "b"]]


@pytest.mark.parametrize(
    "refusal",
    [Refuses(400, "Blocked: the text holds an API key"), Refuses(502), Refuses(504), ["end"]],
    ids=repr,
)
async def test_a_refusal_that_looks_like_an_outage_or_a_bad_key(refusal):
    async with serving("openai") as mock, chatting(mock.model(), retries=1) as session:
        mock.rule = provider(refusal, flagged)
        turns = [await ask(session, text) for text in ("I am Ada.", "FLAGGED", "hi")]
    assert [turn.status for turn in turns] == ["completed", "failed", "completed"]
    assert "I am Ada." in mock.sent()


@pytest.mark.parametrize(
    ("events", "requests"),
    [
        ([error_event("inspection_failed", "No.")], 3),
        ([chunk("sensitive", content="Well")], 3),
        (Says(""), 3),
        ([error_event("server_error", "Sorry.")], 7),
    ],
)
async def test_only_a_fault_that_is_known_to_pass_gets_every_retry(events, requests):
    async with serving("openai") as mock, chatting(mock.model()) as session:
        mock.rule = lambda body: events
        assert (await ask(session)).error.startswith("ModelError: ") and len(mock.bodies) == requests


@pytest.mark.parametrize(
    ("text", "refuses"),
    [
        ("7 1 " * 250, lambda body: len(sent := conversation_in(body)) + 8 * sent.count("7") > 25_000),
        ("hi", lambda body: len(body["messages"]) > 12),
    ],
    ids=["text that takes many tokens", "a limit on messages"],
)
async def test_a_limit_that_plain_text_does_not_reach_is_paid_for_once(text, refuses):
    async with serving("openai") as mock, chatting(mock.model()) as session:
        mock.rule = provider(NO, refuses)
        costs = [await cost_of(mock, session, text) for _ in range(20)]
    assert sum(cost > 1 for cost in costs) == 1 and len(mock.bodies[-1]["messages"]) > 3
