"""The loop, on a scripted model."""

from contextlib import AsyncExitStack

import pytest
import trio
from attrs import define

import kernel
from kernel.agents.assistant.messages import UNKNOWN
from kernel.models import ModelError, Scripted, ToolCall, ToolResult, UserMessage
from kernel.models.base import BRIDGE
from tests.models.providers import add, ask, chatting
from tests.support import first, until

ADD = ToolCall("add", '{"a": 1, "b": 2}')


def results(request):
    return [message for message in request.messages if isinstance(message, ToolResult)]


async def test_parallel_calls_run_together_and_keep_the_models_order():
    last_began = trio.Event()

    @kernel.tool(parallel=True)
    async def meet(n: int) -> int:
        if n == 9:
            last_began.set()
        await last_began.wait()
        return n

    model = Scripted([[ToolCall("meet", f'{{"n": {n}}}') for n in range(10)], "Met."])
    async with chatting(model, tools=[meet]) as session:
        assert [call.result for call in (await ask(session)).calls] == list(range(10))
    assert [result.text for result in results(model.requests[1])] == list("0123456789")


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (ToolCall("add", '{"a": 1,'), "not valid JSON"),
        (ToolCall("add", "[1, 2]"), "not a JSON object"),
        (ToolCall("add", '{"a": 1}'), "b: is required"),
        (ToolCall("subtract"), "no such tool; the tools are: add"),
        (ToolCall("add", '{"a": ' + "[" * 300 + "]" * 300 + "}"), "cannot be stored"),
        (ToolCall("add", '{"a": "' + "x" * 2**20 + '"}'), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_call_goes_back_to_the_model(call, told):
    model = Scripted([call, "Sorry."])
    async with chatting(model, tools=[add]) as session:
        assert (await ask(session)).text == "Sorry."
    (result,) = results(model.requests[1])
    assert result.is_error and told in result.text
    assert len(model.requests[1].messages[1].calls[0].arguments) < 100


async def test_the_next_turn_sees_exactly_what_this_one_saw():
    @define
    class Point:
        x: int

    async def point():
        await kernel.current_call().turn.call(kernel.Tool(lambda a, b: "inner", name="add"), {"a": 1, "b": 2})
        return Point(1)

    tools = [
        add,
        kernel.Tool(point),
        kernel.Tool(lambda: 1 / 0, name="bad"),
        kernel.Tool(lambda: None, name="no.op"),
    ]
    model = Scripted([["A", ToolCall("point")], [ADD, ToolCall("bad"), ToolCall("no_op")], "B", "C"])
    async with chatting(model, tools=tools) as session:
        await ask(session)
        await ask(session)
    live, later = model.requests[2:]
    assert later.messages[:-2] == live.messages and later.messages[-2].text == "B"
    assert [result.text[:24] for result in results(later)] == [
        '{"x":1}',
        "3",
        "Error: ZeroDivisionError",
        "[The call succeeded, wit",
    ]


async def test_steering_is_read_between_steps_and_after_the_last():
    seen = []

    async def script(request):
        seen.append([message.text for message in request.messages])
        if len(seen) < 3:
            await session.send(f"steer {len(seen)}", if_busy="steer")
        return [ADD, "One.", "Two.", "Three."][len(seen) - 1]

    async with chatting(Scripted(script), tools=[add]) as session:
        assert (await ask(session)).text == "One.\n\nTwo."
        await ask(session, "next")
    assert seen[3] == ["hi", "", "3", BRIDGE, "steer 1", "One.", "steer 2", "Two.", "next"]
    assert seen[2] == seen[3][:-2]


async def test_the_step_limit_loses_no_steering():
    async def script(request):
        if len(request.messages) == 5:
            await session.send("late", if_busy="steer")
        return "Heard." if request.messages[-1].text == "late" else ADD

    async with chatting(Scripted(script), tools=[add], max_steps=3) as session:
        turn = await ask(session)
        assert (turn.status, len(turn.calls)) == ("failed", 3) and "max_steps" in turn.error
        assert (await session.wait((await session.snapshot()).turns[1].id)).text == "Heard."


@pytest.mark.parametrize(("answer", "told"), [({"answer": "Oslo"}, "answered: Oslo"), (None, "declined")])
async def test_a_question_outlives_a_restart(tmp_path, answer, told):
    model = Scripted([ToolCall("ask_user", '{"question": "Where?"}'), "Fine."])
    async with chatting(model, ask_user=True, store=tmp_path / "s") as session:
        await session.send("hi")
        opened = await first(session, kernel.AskOpened, prompt="Where?")
    async with chatting(model, ask_user=True, store=tmp_path / "s") as session:
        await session.answer(opened.ask_id, answer)
        assert (await session.wait(opened.turn_id)).text == "Fine."
    assert told in results(model.requests[1])[0].text


@pytest.mark.parametrize("restart", [False, True])
async def test_a_repeat_of_a_cut_off_idempotent_call_keeps_its_id(tmp_path, restart):
    ids = []

    @kernel.tool(idempotent=True)
    async def charge(order: str, cents: int) -> str:
        ids.append(kernel.current_call().id)
        if len(ids) < 3:
            raise kernel.OutcomeUnknown("no answer")
        return f"charge {list(dict.fromkeys(ids)).index(ids[-1])}"

    same = ToolCall("charge", '{"order": "A", "cents": 5}')
    reordered = ToolCall("charge", '{"cents":5,"order":"A"}')
    model = Scripted([same, reordered, [same, same], same, ADD, "Done.", "Yes."])
    options = {"tools": [charge, kernel.Tool(add.function, confirm=True)], "store": tmp_path / "s"}
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(chatting(model, **options))
        await session.send("hi")
        opened = await first(session, kernel.AskOpened)
        if restart:
            await stack.aclose()
            session = await stack.enter_async_context(chatting(model, **options))
        await session.answer(opened.ask_id, True)
        await session.wait(opened.turn_id)
        await ask(session)
    assert ids[:3] == [ids[0]] * 3 and len(ids) == 5 and len(set(ids)) == 3
    for request in model.requests[-2:]:
        told = [result.text for result in results(request)]
        assert told == [UNKNOWN, UNKNOWN, "charge 0", "charge 1", "charge 2", "3"]
        assert len({result.call_id for result in results(request)}) == 6


async def test_a_restart_reruns_no_idempotent_call_that_the_model_has_moved_on_from(tmp_path):
    levels = []

    @kernel.tool(idempotent=True)
    async def set_level(level: int) -> None:
        levels.append(level)
        if level == 1:
            raise kernel.OutcomeUnknown("no answer")
        if levels == [1, 2]:
            kernel.current_call().progress("stuck")
            await trio.sleep_forever()

    model = Scripted([*(["Set.", ToolCall("set_level", f'{{"level": {n}}}')] for n in (1, 2)), "Done."])
    async with chatting(model, tools=[set_level], store=tmp_path / "s") as session:
        turn_id = await session.send("hi")
        await first(session, kernel.CallProgressed)
    async with chatting(model, tools=[set_level], store=tmp_path / "s") as session:
        assert (await session.wait(turn_id)).text == "Set.\n\nSet.\n\nDone."
    assert levels == [1, 2, 2] and results(model.requests[2])[0].text == UNKNOWN


async def test_a_tool_that_a_deploy_removed_keeps_its_outcome(tmp_path):
    stuck = kernel.Tool(trio.sleep_forever, name="stuck", schema={})
    model = Scripted([ADD, ToolCall("stuck"), "Done."])
    async with chatting(model, tools=[add, stuck], store=tmp_path / "s") as session:
        turn_id = await session.send("hi")
        await first(session, kernel.CallStarted, call_id=f"{turn_id}.2")
    async with chatting(model, store=tmp_path / "s") as session:
        await session.wait(turn_id)
    assert [result.text for result in results(model.requests[2])] == ["3", UNKNOWN]


async def test_a_cancelled_turn_keeps_its_usage_and_its_place_in_the_script():
    model = Scripted([[ADD, kernel.Usage(7, 2)], "Second."])
    async with chatting(model, tools=[kernel.Tool(add.function, confirm=True)]) as session:
        turn_id = await session.send("hi")
        await first(session, kernel.AskOpened)
        await session.cancel(turn_id)
        assert (await session.wait(turn_id)).usage == kernel.Usage(7, 2, True)
        second = await ask(session)
        assert (second.text, second.usage) == ("Second.", kernel.Usage(None, None, False))
        assert "no answer for request 3" in (await ask(session)).error
    assert results(model.requests[1])[0].text == "This call never ran."


@pytest.mark.parametrize("retry_after", [None, 0])
async def test_backoff_doubles_up_to_a_ceiling(autojump_clock, retry_after):
    times = []

    def script(request):
        times.append(trio.current_time())
        busy = ModelError("busy", retryable=True, retry_after=retry_after)
        return ["Half", busy] if len(times) < 10 else "Whole."

    async with chatting(Scripted(script), retries=9) as session:
        assert (await ask(session)).text == "Whole."
    for number, most in enumerate([1, 2, 4, 8, 16, 32, 60, 60, 60]):
        assert most / 2 <= times[number + 1] - times[number] <= most + 0.1


async def test_a_tool_source_is_asked_each_turn():
    class Source:
        offered = ()

        async def tools(self, turn):
            return self.offered

    source, model = Source(), Scripted(["None.", ADD, "3.", "Fine.", "Fine."])
    async with chatting(model, tools=[source]) as session:
        await ask(session)
        source.offered = [add]
        assert (await ask(session)).calls[0].result == 3
        source.offered = [add, kernel.Tool(add.function)]
        assert "a second tool 'add'" in (await ask(session)).notices[0].text
        source.offered = None
        turn = await ask(session)
    assert turn.text == "Fine." and "TypeError" in turn.notices[0].text


async def test_sub_agents_and_two_runs_in_one_turn_stay_apart():
    firsts = []

    def script(request):
        firsts.append(request.messages[0].text)
        return ADD if isinstance(request.messages[-1], UserMessage) else f"{len(request.messages)} "

    assistant = kernel.Assistant(Scripted(script), tools=[add])

    async def agent(turn):
        await assistant(turn)
        assert await turn.delegate(assistant, "alone", name="helper") == "3 "
        await assistant(turn)

    async with kernel.open_kernel(agent, store=":memory:") as k:
        session = await k.session()
        one, two = await ask(session), await ask(session)
    assert (one.text, two.text) == ("3 3 ", "9 9 ")
    assert [call.name for call in two.calls] == ["add", "helper", "add", "add"]
    assert firsts == ["hi", "hi", "alone", "alone", "hi", "hi"] * 2


async def test_parallel_sub_agents_that_the_model_starts_carry_on_after_a_restart(tmp_path):
    asked = []

    def script(request):
        asked.append(request.messages[0].text)
        if isinstance(request.messages[-1], ToolResult):
            return "+".join(result.text for result in results(request))
        if request.messages[0].text == "hi":
            return [ToolCall("research", f'{{"task": "{task}"}}') for task in "ab"]
        return ADD

    helper = kernel.Assistant(Scripted(script), tools=[kernel.Tool(add.function, confirm=True)])

    @kernel.tool(idempotent=True, parallel=True)
    async def research(task: str) -> str:
        return await kernel.current_call().turn.delegate(helper, task, name="helper")

    async with chatting(Scripted(script), tools=[research], store=tmp_path / "s") as session:
        turn_id = await session.send("hi")
        async with session.subscribe(turn=turn_id) as events:
            opened = [await until(events, kernel.AskOpened) for _ in "ab"]
    async with chatting(Scripted(script), tools=[research], store=tmp_path / "s") as session:
        for each in opened:
            await session.answer(each.ask_id, True)
        turn = await session.wait(turn_id)
    assert turn.error is None
    assert (turn.text, sorted(asked)) == ("3+3", ["a", "a", "b", "b", "hi", "hi"])
    assert [call.status for call in turn.calls] == ["completed"] * 6


async def test_a_model_request_has_a_span(monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    async with chatting(Scripted([["Hi.", kernel.Usage(7, 2, cached_tokens=4)]])) as session:
        await ask(session)
    chat, turn = exporter.get_finished_spans()
    assert (chat.name, chat.parent.span_id) == ("chat Scripted", turn.context.span_id)
    counts = [
        chat.attributes[f"gen_ai.usage.{name}_tokens"] for name in ("input", "output", "cache_read.input")
    ]
    assert (chat.kind, counts) == (trace.SpanKind.CLIENT, [7, 2, 4])
    assert chat.attributes["gen_ai.provider.name"] == "Scripted"


@pytest.mark.parametrize(
    "options",
    [
        {"model": Scripted},
        {"tools": [print]},
        {"tools": add},
        {"system": ["Be brief."]},
        {"history": 5},
        {"max_steps": 0},
        {"budget": 10},
        {"retries": -1},
        {"token_limit": 0},
        {"output": trio.Event},
        {"tools": [add, kernel.Tool(add.function)]},
    ],
)
def test_bad_settings(options):
    with pytest.raises(kernel.InvalidInput):
        kernel.Assistant(**{"model": Scripted([])} | options)
