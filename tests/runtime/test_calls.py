"""Tools, steps and sub-agents."""

import sys
import threading

import pytest
import trio

import kernel
from tests.runtime.agents import Address, raised, recording, run
from tests.support import first, whole_log


async def test_a_sync_tool_runs_in_a_thread_and_knows_its_call(boot):
    @kernel.tool
    def where(address: Address) -> Address:
        assert threading.current_thread() is not threading.main_thread()
        call = kernel.current_call()
        call.progress("halfway")
        return Address(f"{address.city} {call.id} {call.turn.id}")

    async def agent(turn):
        await turn.say((await turn.call(where, {"address": Address("Oslo")})).city)

    async with boot(agent) as k:
        session = await k.session("s")
        record = await run(session)
        (call,) = record.calls
        assert record.text == f"Oslo {call.id} {record.id}"
        assert (call.name, call.args, call.status) == (
            "where",
            {"address": {"city": "Oslo", "floor": 0}},
            "completed",
        )
        assert (await first(session, kernel.CallProgressed)).text == "halfway"
    with pytest.raises(kernel.InvalidInput, match="inside a tool"):
        kernel.current_call()


@pytest.mark.parametrize("args", [{}, {"what": 5}, {"what": "x", "more": 1}, ["x"]], ids=str)
async def test_invalid_arguments_fail_the_call_before_anyone_is_asked(boot, args):
    ledger = []

    async def agent(turn):
        await turn.call(recording(ledger, confirm=True), args)

    async with boot(agent) as k:
        record = await run(await k.session("s"))
        assert record.error.startswith("ToolFailed: effect: invalid arguments")
        assert (record.calls[0].status, record.calls[0].started_at, ledger) == ("failed", None, [])


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize("make", [object, lambda: nested(252)])
async def test_an_unstorable_result_harms_its_call_alone(boot, make):
    async def agent(turn):
        await turn.say(await raised(turn.call(kernel.Tool(lambda: make(), name="odd"))))
        await turn.say(await raised(turn.step("odd", make)))

    async with boot(agent) as k:
        record = await run(await k.session("s"))
        assert (record.status, record.text) == ("completed", "OutcomeUnknownInvalidInput")
        assert "it ran, but its result" in record.calls[0].result


@pytest.mark.parametrize("error", [ValueError("bad \ud800"), SystemExit(3), BaseException("odd")], ids=ascii)
async def test_whatever_an_agent_raises_fails_that_turn_alone(boot, error, caplog):
    caplog.set_level("CRITICAL", "kernel")  # pytest-xdist cannot pass on a log that holds a lone surrogate.

    async def agent(turn):
        if turn.input == "fail":
            raise error

    async with boot(agent) as k:
        session = await k.session("s")
        record = await run(session, "fail")
        assert record.status == "failed" and record.error.startswith(type(error).__name__)
        assert (await run(session)).status == "completed"


async def test_a_long_result_is_previewed_and_kept_whole(boot):
    whole, seen = {"rows": ["é" * 100] * 20_000}, []

    async def agent(turn):
        seen.extend(call.result for past in await turn.history() for call in past.calls)
        assert await turn.call(kernel.Tool(lambda: whole, name="dump")) == whole

    async with boot(agent) as k:
        session = await k.session("s")
        (call,) = (await run(session)).calls
        assert call.status == "completed" and len(call.result) < 100 and call.size > 4_000_000
        assert await session.result(call.id) == whole
        await run(session)
        assert seen == [whole]
        with pytest.raises(kernel.UnknownCall):
            await session.result(call.id + "0")


async def test_a_timed_out_call_runs_again_only_if_a_person_agrees(boot):
    starts = []

    @kernel.tool(timeout=0)
    async def charge() -> str:
        starts.append(1)
        if len(starts) == 1:
            await trio.sleep_forever()
        return "charged"

    async def agent(turn):
        for _ in range(3):
            await turn.say(await raised(turn.call(charge)) + " ")

    async with boot(agent) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        answers = [False, True]
        async with session.subscribe(turn=turn_id) as events:
            async for event in events:
                if isinstance(event, kernel.AskOpened):
                    assert "may already have taken effect" in event.prompt and len(starts) == 1
                    await session.answer(event.ask_id, answers.pop(0))
        record = await session.wait(turn_id)
        assert record.text == "OutcomeUnknown ToolDenied charged "
        assert [call.status for call in record.calls] == ["interrupted", "denied", "completed"]


async def test_a_given_key_stands_for_one_call(boot):
    ledger = []
    effect = recording(ledger)

    async def agent(turn):
        for what in ("a", "a", "b"):
            await turn.say(await raised(turn.call(effect, {"what": what}, key="k")) + " ")

    async with boot(agent) as k:
        assert (await run(await k.session("s"))).text == "did a did a KeyConflict "
        assert ledger == ["a"]


async def test_sub_agents_run_in_parallel_and_nested_in_their_own_slices(boot):
    ledger = []
    gated = recording(ledger, confirm=True)

    async def leaf(turn):
        await turn.say(await turn.call(gated, {"what": turn.input}))

    async def middle(turn):
        await turn.say(f"<{await turn.delegate(leaf, turn.input, name='leaf')}>")

    async def agent(turn):
        async def one(name):
            await turn.say(await turn.delegate(middle, name, name=name))

        async with trio.open_nursery() as nursery:
            for name in "ab":
                nursery.start_soon(one, name)

    async with boot(agent) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        for name in "ab":
            await first(session, kernel.AskOpened, prompt=f'Run effect with {{"what":"{name}"}}?')
        snapshot = await session.snapshot()
        assert snapshot.status == "waiting"
        await session.answer(next(ask.id for ask in snapshot.asks if '"a"' in ask.prompt), True)
        await first(session, kernel.TextAdded)
        await session.cancel(turn_id)
        record = await session.wait(turn_id)
        names = {None: "top"} | {call.id: call.name for call in record.calls}
        assert (record.text, ledger) == ("<did a>", ["a"])
        assert sorted((names[call.slice], call.name, call.status) for call in record.calls) == [
            ("a", "leaf", "completed"),
            ("b", "leaf", "interrupted"),
            ("leaf", "effect", "completed"),
            ("leaf", "effect", "skipped"),
            ("top", "a", "completed"),
            ("top", "b", "interrupted"),
        ]


async def test_a_sub_agent_that_has_ended_can_do_no_more(boot):
    kept = []

    async def helper(turn):
        kept.append(turn)
        await turn.report_call("x", "outside", status="running")
        raise ValueError("no luck")

    async def agent(turn):
        await turn.say(await raised(turn.delegate(helper, "", name="helper")))
        await turn.say(await raised(kept[0].say("ghost")))

    async with boot(agent) as k:
        session = await k.session("s")
        record = await run(session)
        assert record.text == "ToolFailedTurnClosed"
        ends = [e.status for e in await whole_log(session) if isinstance(e, kernel.CallEnded)]
        assert ends == ["interrupted", "failed"]


async def test_spans_cover_turns_and_calls_once_tracing_is_set_up(monkeypatch):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(sys.modules["opentelemetry.trace"], "get_tracer", provider.get_tracer)

    async def agent(turn):
        await turn.call(recording([]), {"what": "a secret"})
        raise ValueError("a secret")

    async with kernel.open_kernel(agent, store=":memory:") as k:
        record = await run(await k.session("s"))
    call, turn = spans.get_finished_spans()
    assert (call.name, call.parent.span_id) == ("execute_tool effect", turn.context.span_id)
    assert (turn.attributes["turn.id"], turn.attributes["error.type"]) == (record.id, "ValueError")
    assert "secret" not in call.to_json() + turn.to_json()
