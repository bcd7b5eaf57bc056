from contextlib import suppress

import pytest
import trio
import trio.testing

import kernel
from kernel.protocols.smooth import relay

from .peer import connected, inner, raw, serving, talking

PROMPT = "write_confirmation_required"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def agent(ran):
    """Asks to delete each letter of the message, all at once."""

    @kernel.tool(confirm=True)
    async def delete(id: str) -> str:
        ran.append(id)
        return "gone"

    async def agent(turn):
        letters = iter(turn.input)

        async def one():
            with suppress(kernel.ToolDenied):
                await turn.call(delete, {"id": next(letters)})

        async with trio.open_nursery() as nursery:
            for _ in turn.input:
                nursery.start_soon(one)

    return agent


async def shown(peer):
    """The letter of the next prompt."""
    return inner((await peer.until(PROMPT))[-1])["actionDescription"].split('"')[3]


async def test_a_denial(agent, ran):
    async with talking(agent) as (_, _, peer):
        await peer.begin("a")
        await peer.expect(PROMPT, "stream_chunk")
        assert await peer.ask("confirm_tool_action", approved=False) == {
            "sessionId": peer.session,
            "approved": False,
        }
        result = raw(await peer.expect("stream_chunk"))["toolResult"]
        assert result == {
            "name": "delete",
            "isError": True,
            "result": "Denied by human: user rejected the action",
        }
        await peer.expect("eventual_response")
        assert await peer.refused("confirm_tool_action", approved=True) == "NO_PENDING_CONFIRMATION"
    assert ran == []


async def test_prompts_come_one_at_a_time(agent, ran):
    async with talking(agent) as (_, _, peer):
        await peer.begin("abc")
        await peer.expect(PROMPT, "stream_chunk")
        await peer.hears_nothing()
        for approved, following in ((True, "b"), (False, "c")):
            await peer.send("confirm_tool_action", approved=approved)
            assert await shown(peer) == following
        await peer.send("confirm_tool_action", approved=True)
        await peer.finish()
    assert ran == ["a", "c"]


async def test_a_double_click_approves_one_call(agent, ran):
    arrived = trio.Event()

    async def allows(action, name, owner):
        if action == "answer":
            await arrived.wait()
        return True

    async with (
        serving(agent, authorize=lambda token: kernel.Principal(token, allows)) as (_, url),
        connected(url, "ann") as peer,
    ):
        await peer.create()
        await peer.begin("ab")
        await peer.expect(PROMPT, "stream_chunk")
        for _ in range(3):
            await peer.send("confirm_tool_action", approved=True)
        await trio.testing.wait_all_tasks_blocked(0.05)
        arrived.set()
        await peer.expect("immediate_response")
        for _ in range(2):
            assert (await peer.until("error"))[-1]["error"]["code"] == "NO_PENDING_CONFIRMATION"
        assert await shown(peer) == "b"
        await peer.send("confirm_tool_action", approved=False)
        await peer.finish()
    assert ran == ["a"]


async def test_a_second_click_that_comes_after_the_first_took_effect_approves_nothing(
    agent, ran, monkeypatch
):
    monkeypatch.setattr(relay, "DOUBLE_CLICK_SECONDS", 3600, raising=False)
    async with talking(agent) as (_, _, peer):
        await peer.begin("ab")
        await peer.expect(PROMPT, "stream_chunk")
        await peer.ask("confirm_tool_action", approved=True)
        assert "toolResult" in raw(await peer.expect("stream_chunk"))
        assert await peer.refused("confirm_tool_action", approved=True) == "NO_PENDING_CONFIRMATION"
    assert ran == ["a"]


async def test_a_prompt_that_another_answered_first_is_not_shown_again(agent, ran):
    async def allows(action, name, owner):
        if action == "answer":
            session = await k.session(name)
            await session.answer((await session.snapshot()).asks[0].id, False)
        return True

    async with (
        serving(agent, authorize=lambda token: kernel.Principal(token, allows)) as (k, url),
        connected(url, "ann") as peer,
    ):
        await peer.create()
        await peer.begin("a")
        await peer.expect(PROMPT, "stream_chunk")
        assert await peer.refused("confirm_tool_action", approved=True) == "NO_PENDING_CONFIRMATION"
        await peer.expect("stream_chunk", "eventual_response")
    assert ran == []


@pytest.mark.parametrize("action", ["confirm_tool_action", "cancel"])
async def test_a_frame_held_over_a_reconnect_spares_a_later_turn(agent, ran, action):
    async with talking(agent) as (_, url, peer), connected(url) as back:
        await peer.begin("a", requestId="old")
        await peer.send("cancel")
        await peer.until("cancelled")
        await peer.begin("b", requestId="new")
        await shown(peer)
        await back.create(conversationId=peer.session)
        await back.expect(PROMPT, "stream_chunk")
        await back.send(action, requestId="old", approved=True)
        if action != "cancel":
            await back.expect("error")
        await back.hears_nothing()
        await back.ask("confirm_tool_action", requestId="new", approved=False)
        await back.finish()
    assert ran == []


async def test_an_answer_meant_for_a_replaced_prompt_approves_nothing(agent, ran):
    async with talking(agent) as (_, url, peer), connected(url) as other:
        await peer.begin("ab")
        assert await shown(peer) == "a"
        await other.create(conversationId=peer.session)
        assert await shown(other) == "a"
        await other.send("confirm_tool_action", approved=False)
        assert await shown(peer) == "b"
        await peer.send("confirm_tool_action", approved=True)
        refusal = (await peer.until("error"))[-1]
        assert refusal["error"]["code"] == "NO_PENDING_CONFIRMATION" and "requestId" not in refusal
        assert await shown(peer) == "b" and ran == []
        await peer.send("confirm_tool_action", approved=True)
        await peer.finish()
    assert ran == ["b"]


async def test_a_connection_that_was_shown_nothing_approves_nothing(agent, ran):
    async with talking(agent) as (_, url, peer), connected(url) as other:
        await peer.begin("a")
        await shown(peer)
        other.session = peer.session
        assert await other.refused("confirm_tool_action", approved=True) == "NO_PENDING_CONFIRMATION"
        await other.ask("get_session")
        assert await shown(other) == "a" and ran == []
        await other.send("confirm_tool_action", approved=True)
        await peer.finish()
    assert ran == ["a"]


async def test_an_answer_that_names_an_ended_turn_approves_nothing(agent, ran):
    async with talking(agent) as (_, _, peer):
        await peer.begin("a", requestId="old")
        await peer.expect(PROMPT, "stream_chunk")
        await peer.send("cancel")
        await peer.expect("cancelled")
        await peer.begin("b", requestId="new")
        await peer.expect(PROMPT, "stream_chunk")
        assert (
            await peer.refused("confirm_tool_action", requestId="old", approved=True)
            == "NO_PENDING_CONFIRMATION"
        )
        await peer.ask("confirm_tool_action", requestId="new", approved=False)
        await peer.finish()
    assert ran == []


async def test_a_plain_confirm_is_shown_even_without_streaming():
    async def agent(turn):
        await turn.say(str(await turn.confirm("Go on?")))

    async with talking(agent) as (_, _, peer):
        await peer.begin(stream=False)
        assert inner(await peer.expect(PROMPT))["actionDescription"] == "Go on?"
        await peer.ask("confirm_tool_action", approved=True)
        assert await peer.finish() == ("", "True")


async def test_late_teardown(agent, ran):
    running, release, unwound = trio.Event(), trio.Event(), trio.Event()

    @kernel.tool
    async def slow() -> str:
        running.set()
        with trio.CancelScope(shield=True):
            await release.wait()
        return "late"

    async def both(turn):
        if turn.input != "slow":
            return await agent(turn)
        try:
            await turn.call(slow)
        finally:
            unwound.set()

    async with talking(both) as (_, _, peer):
        await peer.begin("slow", requestId="old")
        await peer.expect("stream_chunk")
        await running.wait()
        await peer.send("cancel", requestId="old")
        await peer.expect("cancelled")
        await peer.begin("a", requestId="new")
        await peer.expect(PROMPT, "stream_chunk")
        release.set()
        await unwound.wait()
        await peer.ask("confirm_tool_action", requestId="new", approved=True)
        assert raw(await peer.expect("stream_chunk"))["toolResult"]["result"] == "gone"
        assert (await peer.expect("eventual_response"))["requestId"] == "new"
    assert ran == ["a"]


async def test_a_reader_can_watch_but_not_act(agent, ran):
    def authorize(token):
        return kernel.Principal(token, lambda action, name, owner: action == "read")

    async with (
        serving(agent, authorize=authorize) as (_, url),
        connected(url) as peer,
        connected(url, "r") as reader,
    ):
        await peer.create()
        await peer.begin("a")
        await shown(peer)
        await reader.create(conversationId=peer.session)
        await reader.expect(PROMPT, "stream_chunk")
        assert await reader.refused("confirm_tool_action", approved=True) == "NOT_AUTHORIZED"
        await reader.expect(PROMPT)
        assert await reader.refused("cancel") == "NOT_AUTHORIZED"
        assert await reader.refused("send_message", message="b") == "NOT_AUTHORIZED"
    assert ran == []
