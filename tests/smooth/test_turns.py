import base64
import json
import subprocess
import sys

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import kernel
from kernel.models import ModelError, Scripted
from kernel.protocols.retelling import Retelling
from kernel.protocols.smooth import actions

from .peer import connected, echo, inner, raw, serving, talking


async def forever(turn):
    await turn.say("working")
    await trio.sleep_forever()


@pytest.mark.parametrize(
    ("text", "code", "request_id"),
    [
        ("{", "VALIDATION_ERROR", None),
        ("[]", "VALIDATION_ERROR", None),
        ("[" * 100_000, "VALIDATION_ERROR", None),
        ('{"requestId": "a"}', "VALIDATION_ERROR", "a"),
        ('{"requestId": "a", "action": {}}', "VALIDATION_ERROR", "a"),
        ('{"requestId": 7, "action": "ping"}', "VALIDATION_ERROR", None),
        ('{"requestId": "a", "action": "send_message", "message": "\\ud83d"}', "VALIDATION_ERROR", "a"),
        ('{"requestId": "\\ud83d", "action": "ping"}', "VALIDATION_ERROR", None),
        ('{"requestId": "a", "action": "receive"}', "UNSUPPORTED_ACTION", "a"),
        ('{"requestId": "a", "action": "verify_otp", "code": "1"}', "UNSUPPORTED_ACTION", "a"),
        (
            '{"requestId": "a", "action": "create_conversation_session", "agentId": " "}',
            "VALIDATION_ERROR",
            "a",
        ),
        ('{"requestId": "a", "action": "get_session"}', "VALIDATION_ERROR", "a"),
        ('{"action": "get_session", "sessionId": "\\u0000"}', "SESSION_NOT_FOUND", None),
        ('{"action": "confirm_tool_action", "sessionId": "s", "approved": 1}', "VALIDATION_ERROR", None),
        (
            '{"action": "submit_interaction", "sessionId": "s", "interactionId": "i"}',
            "VALIDATION_ERROR",
            None,
        ),
    ],
    ids=lambda value: str(value)[:60],
)
async def test_a_bad_frame_gets_an_error_and_the_connection_goes_on(text, code, request_id):
    async with talking(echo) as (_, _, peer):
        await peer.socket.send_message(text)
        frame = await peer.expect("error")
        assert (frame["error"]["code"], frame.get("requestId")) == (code, request_id)
        assert await peer.chat("a") == "A"


async def test_a_refused_message_begins_no_turn():
    async with talking(echo) as (_, _, peer):
        assert await peer.refused("send_message", message=" \n") == "VALIDATION_ERROR"
        assert await peer.refused("send_message", images=[{"url": 1}, "x"]) == "VALIDATION_ERROR"
        assert await peer.refused("send_message", message="x" * 2**21) == "VALIDATION_ERROR"
        assert await peer.refused("send_message", message="a", skill="review") == "SKILL_NOT_FOUND"
        assert (await peer.ask("get_conversation_messages"))["messages"] == []


async def test_a_message_with_no_request_id_is_given_one():
    async with talking(echo) as (_, _, peer):
        await peer.send("send_message", message="a", requestId=None)
        assert len({frame["requestId"] for frame in await peer.until("eventual_response")}) == 1


async def test_attachments_reach_the_agent():
    async def agent(turn):
        await turn.say(
            json.dumps([turn.input, [image.data.decode() for image in turn.images], turn.metadata])
        )

    photo = {"url": "data:image/png;base64," + base64.b64encode(b"png").decode()}
    link, file = {"url": "https://example.com/a.png"}, {"name": "a.txt", "url": "data:text/plain;base64,YQ=="}
    async with talking(agent, supports=["x", 1]) as (_, _, peer):
        broken = {"url": "data:image/png;base64," + "?" * 100_000}
        reply = await peer.chat("", images=[photo, link, broken, {}], files=[file, {"url": "u"}], model="m")
    sent = {"images": [link], "files": [file], "model": "m", "requestId": "r", "supports": ["x"]}
    assert json.loads(reply) == ["", ["png"], sent]


async def test_calls_reasoning_and_usage():
    @kernel.tool
    async def work(size: int) -> dict:
        if not size:
            raise ValueError("no size")
        return {"text": "x" * size}

    async def agent(turn):
        await turn.think("hm")
        for size in (1000, 2_000_000):
            await turn.call(work, {"size": size})
        for args in ({"size": 0}, {}):
            with pytest.raises(kernel.ToolFailed):
                await turn.call(work, args)
        await turn.delegate(echo, "aside", name="helper")
        await turn.report_usage(3, None)
        await turn.say("done")

    async with talking(agent) as (_, _, peer):
        await peer.begin()
        assert (await peer.expect("stream_reasoning"))["token"] == "hm"
        chunks = [raw(await peer.expect("stream_chunk")) for _ in range(10)]
        assert (await peer.expect("stream_token"))["token"] == "done"
        assert inner(await peer.expect("eventual_response"))["usage"] == {"promptTokens": 3}
        await peer.begin(stream=False)
        await peer.expect("eventual_response")
    assert chunks[0] == {"toolCall": {"name": "work", "arguments": {"size": 1000}}}
    whole, long, raised, invalid, aside = (chunk["toolResult"] for chunk in chunks[1::2])
    assert json.loads(whole["result"]) == {"text": "x" * 1000}
    assert long["result"].endswith("… (2,000,011 bytes in all)")
    assert raised["isError"] and raised["result"].startswith("Error: ValueError")
    assert "no size" not in raised["result"]
    assert invalid["isError"]
    assert aside == {"name": "helper", "isError": False, "result": "ASIDE"}


async def test_a_failed_turn_is_an_error_that_keeps_its_cause_private():
    async def agent(turn):
        assert turn.input != "fail", "a secret"

    async with talking(agent) as (_, _, peer):
        await peer.begin("fail")
        error = (await peer.expect("error"))["error"]
        assert error["code"] == "INTERNAL_ERROR" and "secret" not in error["message"]
        assert await peer.chat() == ""


async def test_one_turn_at_a_time_on_a_connection_and_in_a_conversation():
    async with talking(forever) as (_, url, peer), connected(url) as other:
        await peer.begin(requestId="first")
        await peer.expect("stream_token")
        assert await peer.refused("send_message", message="b") == "TURN_IN_PROGRESS"
        assert await other.refused("send_message", sessionId=peer.session, message="b") == "TURN_IN_PROGRESS"
        assert (await other.expect("stream_token"))["token"] == "working"
        await peer.create()
        assert await peer.refused("send_message", message="b") == "TURN_IN_PROGRESS"
        await other.send("cancel")
        for each in (peer, other):
            assert (await each.expect("cancelled"))["requestId"] == "first"


async def test_frames_sent_without_waiting_are_answered_in_order():
    async def agent(turn):
        await trio.sleep_forever()

    async with talking(agent) as (_, _, peer):
        for number in range(20):
            await peer.send("send_message", message="a", requestId=f"r{number}")
            await peer.send("cancel", requestId="any")
            await peer.send("cancel", requestId="any")
        for number in range(20):
            assert (await peer.expect("immediate_response", "cancelled"))["requestId"] == f"r{number}"
        await peer.hears_nothing()


async def test_a_late_cancel_spares_the_next_turn():
    async with talking(forever) as (_, _, peer):
        await peer.begin(requestId="old")
        await peer.send("cancel", requestId="old")
        await peer.until("cancelled")
        await peer.begin(requestId="new")
        await peer.expect("stream_token")
        await peer.send("cancel", requestId="old")
        await peer.hears_nothing()


@pytest.mark.parametrize("with_session", [True, False])
async def test_a_cancel_stops_the_turn_that_it_names(with_session):
    async with talking(forever) as (_, url, peer), connected(url) as other:
        name = await other.create()
        await other.begin(requestId="followed")
        await other.expect("stream_token")
        await peer.begin(requestId="own")
        await peer.expect("stream_token")
        await peer.ask("get_session", sessionId=name)
        await peer.expect("stream_token")
        await peer.send("cancel", requestId="followed", sessionId=name if with_session else None)
        assert (await peer.expect("cancelled"))["requestId"] == "followed"


async def test_a_resume_finds_the_turn_behind_a_queue_longer_than_a_page():
    async with serving(forever, limits=kernel.Limits(page_items=2)) as (k, url):
        async with connected(url) as peer:
            name = await peer.create()
            await peer.begin(requestId=" mine ")
            await peer.expect("stream_token")
        for _ in range(6):
            await (await k.session(name)).send("queued")
        async with connected(url) as peer:
            await peer.create(conversationId=name)
            await peer.send("ping")
            assert (await peer.expect("stream_token"))["requestId"] == " mine "
            await peer.expect("pong")
            assert len((await peer.ask("get_conversation_messages"))["messages"]) == 2


async def test_a_turn_outlives_its_connection():
    go = trio.Event()

    async def agent(turn):
        await turn.report_usage(1, 2)
        await turn.say("one ")
        await go.wait()
        await turn.say("two")

    async with serving(agent) as (k, url):
        async with connected(url) as peer:
            name = await peer.create()
            await peer.begin(requestId="mine")
            await peer.expect("stream_token")
        await (await k.session(name)).send("queued behind it", metadata=[])
        async with connected(url) as peer:
            assert await peer.create(conversationId=name) == name
            assert (await peer.expect("stream_token"))["token"] == "one "
            go.set()
            last = await peer.expect("stream_token", "eventual_response")
    assert last["requestId"] == "mine"
    assert inner(last)["response"]["responseParts"] == ["one two"]
    assert inner(last)["usage"] == {"promptTokens": 1, "completionTokens": 2}


async def test_a_new_connection_can_cancel_without_resuming():
    async with talking(forever) as (_, url, peer), connected(url) as other:
        await peer.begin()
        await other.send("cancel", sessionId=peer.session)
        await other.until("cancelled")
        await peer.until("cancelled")


async def test_deleting_the_session_ends_the_turn_and_the_conversation():
    async with talking(forever) as (k, _, peer):
        await peer.begin()
        await peer.expect("stream_token")
        await (await k.session(peer.session)).delete()
        assert (await peer.next())["type"] in ("cancelled", "error")
        assert await peer.refused("send_message", message="a") == "SESSION_NOT_FOUND"
        assert await peer.refused("get_session") == "SESSION_NOT_FOUND"
        assert peer.session != await peer.create(conversationId=peer.session)


@pytest.mark.parametrize(
    ("again", "streamed"), [("It is blue.", "It is blue."), ("Blue.", "It is\n\nBlue."), ("It", "It is")]
)
async def test_a_retry_streams_only_what_is_new_and_the_reply_is_clean(again, streamed):
    model = Scripted([["It is", ModelError("cut", retryable=True, retry_after=0)], again])
    async with talking(kernel.Assistant(model)) as (_, _, peer):
        await peer.begin()
        assert await peer.finish() == (streamed, again)


@given(st.lists(st.text("ab", min_size=1, max_size=3) | st.integers(1, 5)))
def test_retelling_drops_no_text(steps):
    retelling, text, shown = Retelling(), "", ""
    for step in [*steps, "."]:
        if isinstance(step, str):
            text, shown = text + step, shown + retelling.add(step)
        elif text:
            retelling.take_back(text[-step:])
            text = text[:-step]
    letters = iter(shown)
    assert all(letter in letters for letter in text)
    assert shown == text or "\n\n" in shown


async def test_a_long_turn_is_kept_alive(monkeypatch):
    monkeypatch.setattr(actions, "KEEPALIVE_SECONDS", 0.01)
    async with talking(forever) as (_, _, peer):
        await peer.begin(requestId="long")
        assert (await peer.until("keepalive"))[-1]["data"] == {"requestId": "long"}


def test_the_tools_load_no_server():
    program = (
        "import sys, kernel; kernel.smooth.INTERACTION_TOOLS; assert 'trio_websocket' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
