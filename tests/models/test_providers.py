"""The real SDKs against loopback mocks."""

import email.utils
import json
import logging
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernel
from kernel.models import Request, openai
from kernel.models.scrubbing import Scrubber
from tests.models.providers import (
    DIALECTS,
    KEY,
    Refuses,
    Says,
    add,
    ask,
    chatting,
    chunk,
    error_event,
    serving,
)
from tests.support import first, whole_log

ONE_AND_TWO = ("add", '{"a": 1, "b": 2}')


async def retries_in(session):
    return [event for event in await whole_log(session) if isinstance(event, kernel.RetryStarted)]


async def test_text_reasoning_parallel_calls_and_usage(dialect):
    calls = [ONE_AND_TWO, ("add", '{"a": 30, "b": 40}')]
    async with (
        serving(dialect, Says("Let me add.", calls, "Two sums."), Says("3 and 70 ✓")) as mock,
        chatting(mock.model(temperature=0.5), tools=[add], system="Be brief.") as session,
    ):
        turn = await ask(session)
    assert (turn.status, turn.text, turn.reasoning) == ("completed", "Let me add.\n\n3 and 70 ✓", "Two sums.")
    assert [call.result for call in turn.calls] == [3, 70]
    assert turn.usage == kernel.Usage(20, 10, True, 6)
    assert mock.bodies[0]["temperature"] == 0.5 and "Be brief." in str(mock.bodies[0])
    assert "Two sums." in mock.sent() and KEY in str(mock.headers[0])


async def test_images_reach_the_provider_now_and_in_later_turns(dialect):
    async with serving(dialect) as mock, chatting(mock.model()) as session:
        await ask(session, images=[kernel.Image("image/png", b"picture")])
        await ask(session)
    assert all("cGljdHVyZQ==" in mock.sent(n) and "image/png" in mock.sent(n) for n in (0, 1))


async def test_a_refused_image_does_not_fail_later_turns(dialect):
    async with serving(dialect, Refuses(400, "bad image")) as mock, chatting(mock.model()) as session:
        assert (await ask(session, images=[kernel.Image("image/png", b"picture")])).status == "failed"
        await ask(session)
    assert "cGljdHVyZQ==" not in mock.sent() and "images that came with this message" in mock.sent()


async def test_an_image_outlasts_a_stop_once_the_model_has_begun_on_it(dialect):
    async with serving(dialect, Says("A cat", fault="hang")) as mock, chatting(mock.model()) as session:
        turn_id = await session.send("What is it?", images=[kernel.Image("image/png", b"picture")])
        await first(session, kernel.TextAdded)
        await session.cancel(turn_id)
        await ask(session, "Only its colour.")
    assert "cGljdHVyZQ==" in mock.sent()


async def test_cancel_drops_the_request_and_marks_the_text(dialect):
    async with serving(dialect, Says("Once", fault="hang")) as mock, chatting(mock.model()) as session:
        turn_id = await session.send("a story")
        await first(session, kernel.TextAdded)
        await session.cancel(turn_id)
        await mock.dropped.wait()
        usage = (await session.wait(turn_id)).usage
        assert usage == (
            kernel.Usage(10, None, False, 3) if dialect == "anthropic" else kernel.Usage(None, None, False)
        )
        assert (await ask(session)).text == "Done."
    assert "Once\\n\\n[This reply was cut off before it was finished: the user stopped it.]" in mock.sent()


@pytest.mark.parametrize(
    "fault",
    [
        Refuses(429),
        Refuses(500),
        Refuses(529, kind="overloaded_error"),
        Refuses(502, headers={"content-length": 9999}),
        Says("Half an ans", thinking="Hmm", fault="reset"),
        Says("Half an ans", fault="end"),
        Says("Half an ans", fault=error_event("overloaded_error", "busy")),
        Says("Half an ans", fault=b"event: content_block_delta\ndata: {garbage\n\n"),
    ],
    ids=["429", "500", "529", "broken error", "reset", "ended", "error event", "garbage"],
)
async def test_passing_faults_are_retried_with_nothing_doubled(dialect, fault, no_backoff):
    async with (
        serving(dialect, Says("First.", [ONE_AND_TWO]), fault, fault, Says("Whole.")) as mock,
        chatting(mock.model(), tools=[add]) as session,
    ):
        turn = await ask(session)
        assert len(await retries_in(session)) == 2
    assert (turn.status, turn.text, turn.reasoning) == ("completed", "First.\n\nWhole.", "")
    assert len(mock.bodies) == 4 and mock.bodies[1] == mock.bodies[3]
    assert turn.usage.complete == (getattr(fault, "status", None) in (429, 529))


@pytest.mark.parametrize("fault", ["hang", "idle"], ids=["nothing", "only keep-alives"])
async def test_a_silent_stream_is_retried(dialect, fault, no_backoff):
    async with (
        serving(dialect, Says("Half", fault=fault)) as mock,
        chatting(mock.model(timeout=0.3), retries=50) as session,
    ):
        assert (await ask(session)).text == "Done."
        assert "silent" in (await retries_in(session))[0].reason


async def test_retries_run_out(dialect, no_backoff):
    async with (
        serving(dialect, *[Refuses(503, "down")] * 9) as mock,
        chatting(mock.model(), retries=2) as session,
    ):
        assert (await ask(session)).error == "ModelError: m: HTTP 503: down"
    assert len(mock.bodies) == 3


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
async def test_retry_after_is_shown_and_can_be_cancelled(dialect, form):
    began = time.time()
    headers = {
        "seconds": {"retry-after": "600"},
        "milliseconds": {"retry-after-ms": "600000", "retry-after": "1"},
        "date": {"retry-after": email.utils.formatdate(began + 600, usegmt=True)},
    }[form]
    async with serving(dialect, Refuses(429, headers=headers)) as mock, chatting(mock.model()) as session:
        turn_id = await session.send("hi")
        assert began + 598 < (await first(session, kernel.RetryStarted)).until < time.time() + 602
        assert (await session.snapshot()).status == "retrying"
        await session.cancel(turn_id)
        assert (await ask(session)).text == "Done."


@pytest.mark.parametrize(
    "answer",
    [
        Refuses(400, "the reason"),
        Refuses(401, "the reason"),
        Refuses(429, "the reason", "insufficient_quota"),
        Refuses(429, "the reason", headers={"retry-after": "86400"}),
        Refuses(500, "the reason", headers={"x-should-retry": "false"}),
        Says(fault=error_event("invalid_request_error", "the reason")),
        Refuses(200, "the reason", headers={"content-type": "application/json"}),
        Refuses(400, "Provider returned error", more={"metadata": {"raw": "the reason"}}),
    ],
)
async def test_lasting_faults_fail_the_turn_with_the_reason(dialect, answer):
    async with serving(dialect, answer) as mock, chatting(mock.model()) as session:
        turn = await ask(session)
        assert turn.status == "failed" and "the reason" in turn.error and len(mock.bodies) == 1
        assert (await ask(session)).status == "completed"


async def test_a_mislabelled_stream_is_still_read(dialect):
    async with serving(dialect) as mock, chatting(mock.model()) as session:
        mock.content_type = "application/json"
        assert (await ask(session)).text == "Done."


async def test_a_wrong_address_is_named(dialect):
    page = Refuses(200, "<html>", headers={"content-type": "text/html; charset=utf-8"})
    async with serving(dialect, Refuses(404), page) as mock:
        secret_url = mock.url.replace("//", "//user:hunter2@")
        model = DIALECTS[dialect][0]("m", base_url=secret_url)
        async with chatting(model, retries=0) as session:
            errors = [(await ask(session)).error for _ in range(2)]
    async with chatting(model, retries=0) as session:
        errors.append((await ask(session)).error)
    assert all(mock.url + DIALECTS[dialect][1] in error and "hunter2" not in error for error in errors)
    assert "text/html" in errors[1]


@pytest.mark.parametrize(
    "full",
    [
        Refuses(400, "prompt is too long: 9000 tokens > 8192 maximum", "invalid_request_error"),
        Refuses(429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000."),
        Refuses(400, "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."),
        Refuses(400, "This model's maximum prompt length is 8192."),
        Refuses(500, "Context size has been exceeded."),
    ],
    ids=lambda full: full.message[:20],
)
async def test_a_full_context_drops_old_turns(dialect, full, no_backoff):
    async with serving(dialect, *[Says("ok")] * 6, full) as mock, chatting(mock.model()) as session:
        for number in range(7):
            assert (await ask(session, f"message {number}")).status == "completed"
        assert "message 0" not in mock.sent() and "message 5" in mock.sent()
        mock.answers = [full] * 9
        assert full.message in (await ask(session)).error


async def test_a_truncated_reply_keeps_its_text_and_runs_no_call(dialect):
    answers = Says("", [ONE_AND_TWO, ("add", "")], truncated=True), Says("The ans", truncated=True)
    async with serving(dialect, *answers) as mock, chatting(mock.model(), tools=[add]) as session:
        turn = await ask(session)
        assert (turn.status, turn.text) == ("failed", "The ans") and "limit on output tokens" in turn.error
        assert [call.status for call in turn.calls] == ["failed", "failed"]
        await ask(session)
    assert "The ans\\n\\n[This reply was cut off" in mock.sent()


async def test_an_echoed_key_reaches_no_log_error_or_store(dialect, tmp_path, caplog, no_backoff):
    caplog.set_level(logging.DEBUG)
    answers = [
        Refuses(500, f"{'x' * 1970} {KEY}"),
        Says(fault=error_event("api_error", KEY)),
        Says(f"It is {KEY}.", [("add", f'{{"a": "{KEY}"}}'), (KEY, "")], f"So {KEY}"),
        Refuses(401, f"Incorrect API key: {KEY}"),
    ]
    async with (
        serving(dialect, *answers) as mock,
        chatting(model := mock.model(), tools=[add], store=tmp_path / "s.db") as session,
    ):
        turn = await ask(session)
        mock.illegal.clear()  # Scrubbed thinking no longer fits its signature.
        mock.answers = answers[-1:]
        assert (await ask(session)).error == "ModelError: m: HTTP 401: Incorrect API key: sk-[hidden]"
    assert turn.text.startswith("It is sk-[hidden].")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"sk-[hidden]" in stored and "Incorrect API key" in caplog.text
    assert KEY[:10] not in f"{stored} {caplog.text} {model!r}"


@given(st.lists(st.sampled_from([KEY, KEY[:2], KEY[:9], KEY[9:], "s", " ", "\ud83d\ude00", "é"])), st.data())
def test_scrubbing_is_the_same_however_the_text_is_split(parts, data):
    text = "".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))

    scrubber = Scrubber(KEY)
    out = [scrubber.add(text[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert "".join(out) + scrubber.finish() == text.replace(KEY, "sk-[hidden]").replace("\ud83d\ude00", "😀")


def fragment(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


A, B = '{"a": 1, "b": 2}', '{"a": 3, "b": 4}'
FRAGMENTS = {
    "interleaved": [
        fragment(A[:5], "add", index=0, id="x"),
        fragment(B[:5], "add", index=1, id="y"),
        fragment(A[5:], index=0),
        fragment(B[5:], index=1),
    ],
    "no index": [fragment(A, "add", id="x"), fragment(B, "add", id="y")],
    "one index and one id": [fragment(A, "add", index=0, id="x"), fragment(B, "add", index=0, id="x")],
    "name repeated": [
        fragment(A[:5], "add", index=0, id="x"),
        fragment(A[5:], "add", index=0, id="z"),
        fragment(B, "add", index=1, id="y"),
        fragment("", "add", index=1, id="y"),
    ],
    "objects": [fragment(json.loads(A), "add", index=0), fragment(json.loads(B), "add", index=1)],
    "name split": [
        fragment("", "a", index=0, id="x"),
        fragment(A, "dd", index=0),
        fragment(B, "add", index=1),
    ],
}


@pytest.mark.parametrize("style", FRAGMENTS)
async def test_compatible_servers_call_fragments(style):
    async with (
        serving("openai", [*FRAGMENTS[style], chunk("stop")]) as mock,
        chatting(mock.model(), tools=[add]) as session,
    ):
        turn = await ask(session)
    assert [call.result for call in turn.calls] == [3, 7]
    assert turn.usage == kernel.Usage(10, 5, False, 3)


async def test_a_signature_on_a_call_goes_back():
    extra = {"google": {"thought_signature": "abc"}}
    async with (
        serving("openai", [fragment(A, "add", extra_content=extra), chunk("tool_calls")]) as mock,
        chatting(mock.model(stream_options=None), tools=[add]) as session,
    ):
        await ask(session)
    assert mock.bodies[1]["messages"][1]["tool_calls"][0]["extra_content"] == extra
    assert "stream_options" not in mock.bodies[0]


async def test_a_routers_reasoning_details_go_back_whole():
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 0, "id": "x", "data": "opaque"}
    events = [
        chunk(reasoning="Two ", reasoning_details=[text | {"text": "Two ", "signature": ""}]),
        chunk(reasoning="sums.", reasoning_details=[text | {"text": "sums."}]),
        chunk(reasoning_details=[text | {"signature": "signed"}, sealed]),
        fragment(A, "add", id="x"),
        chunk("tool_calls"),
    ]
    async with serving("openai", events) as mock, chatting(mock.model(), tools=[add]) as session:
        assert (await ask(session)).reasoning == "Two sums."
    sent = mock.bodies[1]["messages"][1]
    assert sent["reasoning_details"] == [
        text | {"text": "Two sums.", "signature": "signed"},
        sealed | {"id": sent["tool_calls"][0]["id"]},
    ]


async def test_a_server_that_wants_reasoning_on_earlier_turns_gets_the_field(no_backoff):
    wants = Refuses(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    async with (
        serving("openai", Says("", [ONE_AND_TWO], "Hmm."), Says("3"), wants) as mock,
        chatting(mock.model(), tools=[add]) as session,
    ):
        await ask(session)
        assert (await ask(session)).status == "completed"
        assert ["reasoning_content" in m for m in mock.bodies[3]["messages"]] == [0, 1, 0, 1, 0]
        mock.rule = lambda body: wants
        assert (await ask(session)).status == "failed" and len(await retries_in(session)) == 1


async def test_content_in_parts():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    events = [chunk(content=[thinking]), chunk(content=[{"type": "text", "text": "Yes."}]), chunk("stop")]
    async with serving("openai", events) as mock, chatting(mock.model(), retries=0) as session:
        turn = await ask(session)
    assert (turn.reasoning, turn.text) == ("Hmm.", "Yes.")


async def test_a_running_count_is_not_taken_for_the_whole_cost():
    events = [chunk(content="a") | {"usage": {"prompt_tokens": 9, "completion_tokens": n}} for n in range(50)]
    async with (
        serving("openai", [*events, chunk("stop")], [*events, "reset"]) as mock,
        chatting(mock.model(), retries=0) as session,
    ):
        assert (await ask(session)).usage == kernel.Usage(9, 49, True)
        assert (await ask(session)).usage == kernel.Usage(9, None, False)
        assert sum(isinstance(event, kernel.UsageReported) for event in await whole_log(session)) <= 5


async def test_figures_that_make_no_sense_are_unknown():
    events = [chunk("stop", content="Yes.") | {"usage": {"prompt_tokens": -1, "completion_tokens": 2.0}}]
    async with serving("openai", events) as mock, chatting(mock.model()) as session:
        turn = await ask(session)
    assert (turn.status, turn.usage) == ("completed", kernel.Usage(None, 2, False))


async def test_a_refusal_gives_its_explanation():
    delta = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "the reason"}}
    async with (
        serving("anthropic", [{"type": "message_delta", "delta": delta}]) as mock,
        chatting(mock.model()) as session,
    ):
        assert "refused to go on (the reason)" in (await ask(session)).error


@pytest.mark.parametrize("system", ["the same", "changed by a deploy"])
async def test_thinking_goes_back_after_a_restart_only_if_it_still_fits(tmp_path, system):
    gated = kernel.Tool(add.function, confirm=True)
    async with serving("anthropic", Says("So.", [ONE_AND_TWO], "Hmm.")) as mock:
        async with chatting(mock.model(), tools=[gated], system="the same", store=tmp_path / "s") as session:
            turn_id = await session.send("hi")
            opened = await first(session, kernel.AskOpened)
        async with chatting(mock.model(), tools=[gated], system=system, store=tmp_path / "s") as session:
            await session.answer(opened.ask_id, True)
            turn = await session.wait(turn_id)
    assert (turn.text, turn.reasoning, len(mock.bodies)) == ("So.\n\nDone.", "Hmm.", 2)
    kinds = [block["type"] for block in mock.bodies[1]["messages"][1]["content"]]
    assert kinds == ["thinking", "redacted_thinking"] * (system == "the same") + ["text", "tool_use"]


async def test_a_placeholder_key_does_not_garble_errors(dialect):
    async with (
        serving(dialect, Refuses(400, "no text")) as mock,
        chatting(mock.model(api_key="x")) as session,
    ):
        assert (await ask(session)).error.endswith("no text")


async def test_a_local_server_needs_no_key(dialect):
    async with serving(dialect) as mock, chatting(mock.model(api_key=None)) as session:
        assert (await ask(session)).text == "Done."


def test_bad_settings_are_refused_at_once(dialect, monkeypatch):
    model, local = DIALECTS[dialect][0], "http://127.0.0.1:9"
    dialect = model.provider
    for headers in {"a": "b\r\nc: d"}, {"a b": "c"}, {"a": 1}, {"Content-Length": "1"}, ["a"]:
        with pytest.raises(kernel.InvalidInput, match="header"):
            model("m", base_url=local, headers=headers)
    with pytest.raises(kernel.InvalidInput, match="async client"):
        model("m", client=object())
    with pytest.raises(kernel.InvalidInput, match=f"{dialect.upper()}_API_KEY"):
        model("m")
    with pytest.raises(kernel.InvalidInput, match="http://"):
        model("m", base_url="127.0.0.1:9")
    with pytest.raises(kernel.InvalidInput, match="header"):
        model("m", base_url=local, api_key="a\nb")
    for url in "http://", "http://127.0.0.1:port", "http://[::1":
        with pytest.raises(kernel.InvalidInput, match="base URL"):
            model("m", base_url=url)
    with pytest.raises(kernel.InvalidInput, match="tools"):
        model("m", base_url=local, tools=[])
    monkeypatch.setitem(sys.modules, dialect, None)
    with pytest.raises(kernel.MissingExtra, match=rf"pip install '\.\[{dialect}\]'"):
        model("m", base_url=local)


def test_importing_loads_no_sdk():
    code = "import sys, kernel.models; kernel.Assistant; print({'openai', 'anthropic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_vllms_reasoning_goes_back_under_its_own_name():
    events = [chunk(reasoning="Hmm."), fragment(A, "add"), chunk("tool_calls")]
    async with serving("openai", events) as mock, chatting(mock.model(), tools=[add]) as session:
        await ask(session)
    sent = mock.bodies[1]["messages"][1]
    assert sent["reasoning"] == "Hmm." and "reasoning_content" not in sent


async def test_responses_reasoning_goes_back_with_its_items_during_the_turn_only():
    async with (
        serving("responses", Says("So.", [ONE_AND_TWO], "Hmm.")) as mock,
        chatting(mock.model(), tools=[add]) as session,
    ):
        await ask(session)
        await ask(session)
    kinds = [item.get("type") for item in mock.bodies[1]["input"]]
    assert kinds == [None, "reasoning", "message", "function_call", "function_call_output"]
    assert "sealed" not in mock.sent(2) and "So." in mock.sent(2)


@pytest.mark.parametrize("answer", [Says(""), Says(" \n"), Says("", thinking="Hmm.")], ids=repr)
async def test_an_empty_reply_is_retried_and_then_fails(dialect, answer, no_backoff):
    async with serving(dialect, answer) as mock, chatting(mock.model()) as session:
        turn = await ask(session)
        assert (turn.text, turn.reasoning) == ("Done.", "")
        mock.rule = lambda body: answer
        assert "the reply was empty" in (await ask(session)).error


@pytest.mark.parametrize(
    ("dialect", "ending"),
    [
        ("openai", [chunk("MALFORMED_FUNCTION_CALL")]),
        ("openai", [chunk("error")]),
        ("openai", [b'error: {"message": "no"}\n\ndata: [DONE]\n\n']),
        ("openai", [b"event: error\ndata: no\n\ndata: [DONE]\n\n"]),
        ("anthropic", [{"type": "message_delta", "delta": {"stop_reason": "novel"}}]),
        ("responses", [{"type": "response.failed", "response": {"error": {"code": "server_error"}}}]),
        ("responses", [{"type": "response.completed", "response": {"status": "cancelled"}}]),
        ("responses", [{"type": "response.incomplete", "response": {}}]),
        ("responses", [{"type": "error", "code": "server_error", "message": "no"}]),
    ],
)
async def test_a_bad_or_unknown_ending_is_no_success(dialect, ending):
    events = [*DIALECTS[dialect][3](Says("I will do it now.", fault="HERE"), {"input": []})]
    async with (
        serving(dialect, events[: events.index("HERE")] + ending) as mock,
        chatting(mock.model(), retries=0) as session,
    ):
        assert (await ask(session)).status == "failed"


@pytest.mark.parametrize("ending", [b"data: [DONE]\n\n", b"data:[DONE]", b"data: [DONE]\r\n\r\n"])
async def test_a_stream_that_ends_properly_needs_no_finish_reason(ending):
    events = [chunk(content="Whole."), {"usage": {"prompt_tokens": 5, "completion_tokens": 2}}, ending]
    async with serving("openai", events) as mock, chatting(mock.model(), retries=0) as session:
        turn = await ask(session)
    assert (turn.status, turn.text, turn.usage) == ("completed", "Whole.", kernel.Usage(5, 2))


@given(st.sampled_from([b"\n", b"\r\n"]), st.data())
def test_events_are_read_however_they_are_framed_and_split(newline, data):
    one = json.dumps(chunk(content="é "), ensure_ascii=False).encode()
    framings = [
        b"data: %b",
        b"data:%b",
        b"event: x\ndata: %b",
        b": hi\nid: 1\ndata: %b\nretry: 5",
        b"\ndata: %b",
    ]
    blocks = [each % one for each in framings] + [b": ping", b"data: " + one.replace(b"[", b"[\ndata: ")]
    stream = b"".join(block + b"\n\n" for block in blocks).replace(b"\n", newline)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    exchange = openai._Chat("m", Request(None, [], []))
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        exchange.feed(stream[start:end])
    assert exchange.text == ["é "] * 6


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_a_number_in_arguments_that_come_as_an_object_is_not_rounded(dialect):
    args = {"a": 25_000_000_000_000_000_001, "b": 0}
    start = {"type": "tool_use", "id": "t", "name": "add", "input": args}
    events = {
        "openai": [fragment(args, "add"), chunk("tool_calls")],
        "anthropic": [
            {"type": "content_block_start", "index": 0, "content_block": start},
            {"type": "message_stop"},
        ],
    }
    async with serving(dialect, events[dialect]) as mock, chatting(mock.model(), tools=[add]) as session:
        (call,) = (await ask(session)).calls
    assert call.status == "failed" and "25000000000000000001 has too many digits" in call.result


async def test_files_and_a_tools_images_reach_the_provider(dialect):
    shot = kernel.Tool(lambda: ["The screen:", kernel.Image("image/png", b"picture")], name="shot")
    files = [
        kernel.File("a.pdf", "application/pdf", b"%PDF-1"),
        kernel.File("b.csv", "text/csv", "naïve,1".encode("utf-16")),
    ]
    async with (
        serving(dialect, Says(calls=[("shot", "{}")] * 2)) as mock,
        chatting(mock.model(), tools=[shot]) as session,
    ):
        assert (await ask(session, files=files)).status == "completed"
        await ask(session)
    for sent in mock.sent(1), mock.sent(2):
        assert sent.count("cGljdHVyZQ==") == 2 and "JVBERi0x" in sent and "naïve,1" in sent


async def test_every_provider_takes_any_tools_name_and_schema(dialect):
    text = {"type": "string"}
    either = {"anyOf": [{"properties": {name: text}, "required": [name]} for name in ("id", "url")]}

    def show(lines: tuple[int, int]) -> str:
        return "shown"

    class Many:
        async def tools(self, turn):
            return [kernel.Tool(lambda: 1, name=f"t{number}") for number in range(130)]

    tools = [kernel.Tool(show, name="3d.show"), kernel.Tool(lambda **_: 1, name="get", schema=either), Many()]
    calls = [("t_3d_show", '{"lines": [1, 2]}'), ("get", '{"url": "u"}'), ("get", "{}")]
    async with serving(dialect, Says(calls=calls)) as mock, chatting(mock.model(), tools=tools) as session:
        turn = await ask(session)
    assert [call.status for call in turn.calls] == ["completed", "completed", "failed"]
    assert '"url"' in json.dumps(mock.bodies[0]["tools"][1])
    assert ("t126, t127, t128, t129" in str(turn.notices)) == (dialect != "anthropic")


@pytest.mark.parametrize(
    "event",
    [{"choices": [{"delta": {}, "error": {"message": "boom"}}]}, {"object": "error", "message": "boom"}],
)
async def test_an_error_is_no_success_wherever_its_event_has_it(event):
    events = [chunk(content="Half"), event, b"data: [DONE]\n\n"]
    async with serving("openai", events) as mock, chatting(mock.model(), retries=0) as session:
        assert (await ask(session)).error == "ModelError: m: boom"
