"""Whatever is cut off, and wherever, each provider accepts the transcript."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import trio
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import kernel
from kernel.agents.assistant.messages import UNKNOWN
from kernel.agents.assistant.past import past_of
from kernel.core import endings
from kernel.core.fold import fold_turns
from kernel.models import Request, Scripted, ToolCall, ToolResult, UserMessage, anthropic, openai, responses
from tests.models import strict
from tests.models.providers import Refuses, Says, add, chatting, serving
from tests.support import first, whole_log


@kernel.tool(confirm=True)
async def gated() -> None:
    pass


@kernel.tool
async def stuck() -> None:
    await trio.sleep_forever()


@kernel.tool(name="odd name.ü")
async def odd(size: int) -> str:
    return " x"[size > 1] * size


@kernel.tool
async def nested() -> int:
    return await kernel.current_call().turn.call(add, {"a": 1, "b": 2}) // 0


@kernel.tool(idempotent=True)
async def unsure() -> None:
    raise kernel.OutcomeUnknown("no answer")


TOOLS = [add, gated, stuck, odd, nested, unsure]
CALLS = [
    ("add", '{"a": 1, "b": 2}'),
    ("add", '{"a": '),
    ("add", "[]"),
    ("add", '{"a": "x"}'),
    ("gated", ""),
    ("stuck", "{}"),
    ("nested", "{}"),
    ("unsure", "{}"),
    ("no such tool!", "{}"),
    ("", "{}"),
    *(("odd_name__", f'{{"size": {size}}}') for size in (0, 1, 50_000)),
]
texts = st.sampled_from(["", " \n", "Some text.", "long " * 150])
answers = st.builds(
    Says,
    texts,
    st.lists(st.sampled_from(CALLS), max_size=3),
    st.sampled_from(["", "Thinking."]),
    st.sampled_from([False] * 5 + [True]),
    st.sampled_from([None] * 5 + ["hang", "reset"]),
) | st.sampled_from([Says("Ok.", CALLS[:1], "So."), Refuses(400), Refuses(500)])
acts = st.sampled_from(["nothing", "cancel", "interrupt", "steer", "queue", "restart"])
turns = st.tuples(
    st.sampled_from(["hi", "hi", " ", "foreign", "long " * 400]),
    st.booleans(),
    st.lists(answers, max_size=3),
    st.lists(st.tuples(st.integers(0, 12), acts), max_size=3),
)


async def foreign(turn):
    await turn.say("Not a model. ")
    await turn.step("assistant", lambda: 7)
    await turn.delegate(lambda inner: inner.call(gated), "go", name="helper one")
    with suppress(kernel.ToolFailed):
        await turn.call(add, [1], key="1.0")
    await turn.report_call("x", "run `it`", "text", status="running")
    await turn.inbox()


async def play(dialect, plan, budget, store):
    async with serving(dialect) as mock:
        assistant = kernel.Assistant(model := mock.model(), tools=TOOLS, budget=budget, max_steps=4)

        async def agent(turn):
            await (foreign if turn.input == "foreign" else assistant)(turn)

        script = []
        for text, image, replies, acts in plan:
            script += [(0, (text, image, replies)), *acts, (10**6, "cancel")]
        while script:
            async with kernel.open_kernel(agent, store=store, limits=kernel.Limits(drain_seconds=0)) as k:
                await act_out(await k.session("s"), script, mock)
        async with chatting(model, tools=TOOLS, store=store) as session:
            for turn in (await session.snapshot()).turns:
                await session.cancel(turn.id)
                assert not turn.error or turn.error.startswith(
                    ("ModelError", "LimitExceeded", "ToolFailed: helper", "OutcomeUnknown: helper")
                ), turn.error
            mock.answers = []
            assert (await session.wait(await session.send("And now?"))).status == "completed"


async def act_out(session, script, mock):
    """Each act comes after so many events, or when nothing more happens. Any moment is a fair one."""
    async with session.subscribe() as events:
        while script:
            count, act = script.pop(0)
            for _ in range(count):
                with trio.move_on_after(0.03) as quiet:
                    event = await anext(events)
                if quiet.cancelled_caught:
                    break
                if isinstance(event, kernel.AskOpened):
                    with suppress(kernel.StaleAsk):
                        await session.answer(event.ask_id, event.seq % 2 == 0)
            if act == "restart":
                return
            if act == "cancel":
                for turn in (await session.snapshot()).turns:
                    await session.cancel(turn.id)
            elif isinstance(act, tuple):
                text, image, mock.answers = act[0], act[1], list(act[2])
                await session.send(text, images=[kernel.Image("image/png", b"x")] * image)
            elif act != "nothing":
                await session.send("Also this.", if_busy=act)


@pytest.mark.usefixtures("no_backoff")
# Not shrunk, because a run depends on real timing.
@settings(max_examples=8, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(plan=st.lists(turns, min_size=1, max_size=4), budget=st.sampled_from([1000, 4000, 200_000]))
def test_every_request_is_legal(dialect, plan, budget):
    with tempfile.TemporaryDirectory() as directory:
        trio.run(play, dialect, plan, budget, Path(directory, "s.db"))


@pytest.mark.parametrize("status", ["cancelled", "failed", "interrupted"])
async def test_a_turn_cut_off_after_each_of_its_events(status):
    async def script(request):
        if len(request.messages) > 3:
            return ["All ", "done."]
        await session.send("Hurry.", if_busy="steer")
        return ["Looking.", *(ToolCall(*call) for call in [CALLS[0], CALLS[0], CALLS[4], CALLS[6]])]

    async with chatting(Scripted(script), tools=TOOLS) as session:
        turn_id = await session.send("hi")
        await session.answer((await first(session, kernel.AskOpened)).ask_id, True)
        await session.wait(turn_id)
        log = await whole_log(session)
    unknowns = set()
    for end in range(2, len(log)):
        closing = endings.end_turn(fold_turns(log[:end])[turn_id], end, status, None, 0)
        state = fold_turns(log[:end] + closing)[turn_id]
        record = state.record
        record.steps = {key: step.value for key, step in state.steps.items()}
        record.step_texts = state.step_texts
        messages = past_of(record, 200_000, True).messages
        request = Request(None, [*messages, UserMessage("Go on.")], [])
        for exchange, check in (
            (openai._Chat, strict.check_openai),
            (responses._Responses, strict.check_responses),
            (anthropic._Messages, strict.check_anthropic),
        ):
            body = exchange("m", request).body
            check({name: value for name, value in body.items() if value is not None})
        results = [message.text for message in messages if isinstance(message, ToolResult)]
        assert results.count(UNKNOWN) == [call.status for call in record.calls].count("interrupted")
        assert results.count("3") == sum(call.result == 3 for call in record.calls if call.key)
        assert ("cut off before" in messages[-1].text) == (len(record.steps) < 2)
        assert str(messages).count("Looking.") == record.text.count("Looking.")
        assert str(messages).count("Hurry.") == len(record.steering)
        unknowns.add(results.count(UNKNOWN))
    assert len(unknowns) > 1
