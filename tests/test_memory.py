"""What ends is freed at once. The cycle collector counts objects, so it would let megabytes pile up."""

import gc
from types import SimpleNamespace

import pytest
import trio

import kernel
from kernel.cli import garbage_collection
from kernel.core.fold import TurnState
from kernel.exception_groups import plain_errors
from kernel.models import Scripted, ToolCall
from kernel.net.websocket.link import Link
from kernel.smooth import PROTOCOL
from tests.models.providers import Refuses, serving
from tests.net.harness import raw, served
from tests.runtime.agents import echo, raised, recording, run
from tests.support import eventually, first

EFFECT = recording([])
ASSISTANT = kernel.Assistant(
    Scripted(lambda request: ToolCall("effect", '{"what": "a"}') if len(request.messages) < 2 else "Done."),
    tools=[EFFECT],
)


async def fail(turn=None):
    raise ValueError


async def parallel(turn):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(turn.call, EFFECT, {"what": "a"})
        nursery.start_soon(turn.call, kernel.Tool(trio.sleep_forever, name="stuck", schema={}))
        nursery.start_soon(turn.confirm, "Go on?")


AGENTS = {
    "text": echo,
    "call": lambda turn: turn.call(EFFECT, {"what": "a"}),
    "step": lambda turn: turn.step("zero", lambda: 0),
    "assistant": ASSISTANT,
    "sub-agent": lambda turn: turn.delegate(echo, "hello", name="helper"),
    "failed sub-agent": lambda turn: raised(turn.delegate(fail, "hello", name="helper")),
    "failed step": lambda turn: turn.step("fail", fail),
    "failed": fail,
    "cancelled": lambda turn: turn.confirm("Go on?"),
    "cancelled in parallel": parallel,
}


@pytest.fixture
def no_collector(monkeypatch):
    monkeypatch.setattr("kernel.runtime.error_log.log.disabled", True)  # Captured records hold tracebacks.
    gc.collect()
    gc.freeze()
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


def alive(*types):
    return [type(each) for each in gc.get_objects() if type(each) in types]


@pytest.mark.parametrize("name", AGENTS)
async def test_nothing_holds_a_turn_that_has_ended(name, no_collector, autojump_clock):
    async with kernel.open_kernel(AGENTS[name], store=":memory:") as k:
        session = await k.session()
        turn_id = await session.send("go")
        if "cancelled" in name:
            await first(session, kernel.AskOpened)
            await session.cancel(turn_id)
        await session.wait(turn_id)
        await trio.sleep(1)
        assert not alive(kernel.Turn, TurnState)


async def begin_natively(client, text):
    await client.call("open", session="s")
    await client.call("send", session="s", text=text, subscribe=True)


async def begin_smoothly(client, text):
    created = await client.exchange({"action": "create_conversation_session", "agentId": "a"})
    await client.exchange(
        {"action": "send_message", "sessionId": created["data"]["sessionId"], "message": text}
    )


@pytest.mark.parametrize("text", ["hello", "confirm"])
@pytest.mark.parametrize(("path", "begin"), [("/", begin_natively), ("/ws", begin_smoothly)])
async def test_nothing_holds_a_connection_that_has_closed(path, begin, text, no_collector):
    """It may have been dropped in the middle of a long message."""
    async with served(protocol=PROTOCOL) as (_, server), raw(server, path=path) as client:
        await begin(client, text)
        await client.receive()
        assert alive(Link)
    assert not alive(Link)


def raising(error):
    def tool():
        raise error

    return lambda turn: turn.call(kernel.tool(tool), {})


async def cancelled_in_nursery(turn):
    with trio.move_on_after(0), plain_errors():
        async with trio.open_nursery():
            await trio.sleep_forever()


FAILURES = {
    "synchronous tool": raising(ValueError),
    "unknown outcome": raising(kernel.OutcomeUnknown),
    "plain errors": cancelled_in_nursery,
    "dead child": kernel.AcpAgent(["true"]),
}


async def fail_and_be_freed(agent):
    async with kernel.open_kernel(agent, store=":memory:") as k:
        await run(await k.session())
        await eventually(lambda: not alive(kernel.Turn, TurnState))


@pytest.mark.parametrize("name", FAILURES)
async def test_no_error_holds_its_turn(name, no_collector):
    await fail_and_be_freed(FAILURES[name])


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_no_refused_request_holds_its_turn(dialect, no_collector):
    async with serving(dialect, Refuses(400)) as mock:
        await fail_and_be_freed(kernel.Assistant(mock.model()))


async def test_a_server_collects_users_cycles_when_it_has_worked_and_not_when_idle(
    no_collector, autojump_clock, monkeypatch
):
    class Knot:
        def __init__(self):
            self.itself = self

    cpu = [0]
    monkeypatch.setattr(garbage_collection, "time", SimpleNamespace(process_time=lambda: cpu[0]))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(garbage_collection.sweep)
        await trio.sleep(10)
        Knot()
        await trio.sleep(3600)
        assert alive(Knot)
        cpu[0] += garbage_collection.LEAST_SECONDS_BETWEEN
        await trio.sleep(10)
        assert not alive(Knot)
        nursery.cancel_scope.cancel()
