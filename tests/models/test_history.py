"""Which earlier turns a model is shown, and what that costs."""

import itertools
import json

import pytest
import trio

import kernel
from kernel.agents.assistant import history
from kernel.agents.assistant.messages import UNKNOWN, weigh
from kernel.models import AssistantMessage, ModelError, Scripted, ToolCall, UserMessage
from kernel.runtime.environment import Environment
from tests.models.providers import add, ask, chatting
from tests.runtime.agents import echo
from tests.support import first


def inputs(request):
    return [message.text for message in request.messages if isinstance(message, UserMessage)]


def size(request):
    return sum(map(weigh, request.messages))


@pytest.fixture
def turns_read(monkeypatch):
    counts, real = [], kernel.Turn.history

    async def counting(self, **options):
        counts.append(len(found := await real(self, **options)))
        return found

    monkeypatch.setattr(kernel.Turn, "history", counting)
    return counts


async def test_the_cost_of_a_turn_does_not_grow(tmp_path, turns_read):
    model = Scripted(["ok"] * 201)
    async with chatting(model, budget=1000, store=tmp_path / "s") as session:
        for number in range(200):
            await ask(session, str(number))
    assert len(turns_read) == 200 and max(turns_read) == 1
    turns_read.clear()
    async with chatting(model, budget=1000, store=tmp_path / "s") as session:
        await ask(session, "200")
    assert sum(turns_read) <= 30
    for number, request in enumerate(model.requests):
        shown = inputs(request)
        assert shown == [str(n) for n in range(number + 1 - len(shown), number + 1)]
        assert size(request) <= 1000 and len(shown) >= min(number + 1, 10)
    assert len({inputs(request)[0] for request in model.requests}) < 60, "the prefix should seldom move"


async def test_huge_results_stay_within_the_budget():
    big = kernel.Tool(lambda: "start" + "x" * 1_000_000 + "end", name="big")
    model = Scripted([*[ToolCall("big")] * 8, [ToolCall("big")] * 20, "Read.", "Yes."])
    async with chatting(model, tools=[big], budget=20_000) as session:
        await ask(session, "read")
        await ask(session, "again")
    assert max(map(size, model.requests)) <= 20_000
    for request in model.requests[1:10]:
        assert request.messages[-1].text.startswith("start") and request.messages[-1].text.endswith("end")
    assert model.requests[9].messages[2].text == "[Status: completed. The result is left out.]"
    assert inputs(model.requests[10]) == ["read", "again"]


async def test_a_huge_message_is_sent_whole_and_then_crowds_out_nothing():
    model = Scripted(["ok"] * 3)
    async with chatting(model, budget=2000) as session:
        for text in "My name is Ada.", "x" * 9000, "Who am I?":
            await ask(session, text)
    assert inputs(model.requests[1]) == ["x" * 9000]
    assert (
        inputs(model.requests[2])[::2] == ["My name is Ada.", "Who am I?"] and size(model.requests[2]) < 2000
    )


async def test_the_rule_can_be_replaced():
    async def rule(turn):
        return ["Summary: all is well.", *await turn.history(limit=1)]

    model = Scripted(["ok"] * 3)
    async with chatting(model, history=rule) as session:
        for text in "abc":
            await ask(session, text)
    assert inputs(model.requests[2]) == ["Summary: all is well.", "b", "c"]


async def test_turns_of_other_agents_are_shown_in_the_order_that_they_ran():
    stuck = kernel.Tool(trio.sleep_forever, name="stuck", schema={})
    model = Scripted(["ok"] * 9)
    assistant = kernel.Assistant(model)

    async def agent(turn):
        if turn.input == "stuck":
            await turn.delegate(lambda inner: inner.call(stuck), "go", name="helper")
        elif turn.input == "other":
            await turn.say(f"It is {await turn.call(add, {'a': 1, 'b': 2})}.")
        else:
            await assistant(turn)

    ticking = Environment(now=itertools.count(1).__next__)
    async with kernel.open_kernel(agent, store=":memory:", environment=ticking) as k:
        session = await k.session()
        await ask(session, "one")
        await first(session, kernel.CallStarted, call_id=f"{await session.send('stuck')}.2")
        queued = await session.send("other")
        await session.cancel(await session.send("withdrawn"))
        await session.send("urgent", if_busy="interrupt")
        await session.wait(queued)
        await ask(session, "last")
    texts = [message.text for message in model.requests[-1].messages]
    assert inputs(model.requests[-1]) == ["one", "stuck", "urgent", "other", "last"]
    assert texts.count(UNKNOWN) == 2 and texts[-3:-1] == ["3", "It is 3."]


async def test_a_passed_turn_is_shown_though_the_clock_cannot_tell_the_endings_apart():
    model = Scripted(["ok"] * 9)
    assistant = kernel.Assistant(model)

    async def agent(turn):
        await (assistant if turn.input.startswith("seen") else echo)(turn)

    async with kernel.open_kernel(agent, store=":memory:", environment=Environment(now=lambda: 1.0)) as k:
        session = await k.session()
        await first(session, kernel.TurnStarted, turn_id=await session.send("hang"))
        late = await session.send("hang late")
        await session.send("urgent", if_busy="interrupt")
        await first(session, kernel.TurnStarted, turn_id=late)
        passed = await session.send("passed")
        await session.send("seen at once", if_busy="interrupt")
        await session.wait(passed)
        await ask(session, "seen last")
    assert "passed" in inputs(model.requests[-1])


async def test_sessions_share_nothing_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "CACHE_CHARACTERS", 3 * history.WINDOW_CHARACTERS)
    assistant = kernel.Assistant(Scripted(lambda request: " ".join(inputs(request))))
    async with kernel.open_kernel(assistant, store=":memory:") as k:
        for number in "12":
            replies = [(await ask(await k.session(name), name + number)).text for name in "abcde"]
        assert replies == [f"{name}1 {name}2" for name in "abcde"] and len(assistant._recent._kept) <= 3
        await (await k.session("e")).delete()
        assert (await ask(await k.session("e"), "new")).text == "new"


async def test_a_clock_that_goes_back_reorders_nothing():
    now, model = [2e9], Scripted(["ok"] * 3)

    async def agent(turn):
        await kernel.Assistant(model)(turn)

    async with kernel.open_kernel(agent, store=":memory:", environment=Environment(now=lambda: now[0])) as k:
        for text in "abc":
            await ask(await k.session("s"), text)
            now[0] -= 3600
    assert inputs(model.requests[2]) == ["a", "b", "c"]


class Small(Scripted):
    """Holds far less than the default budget. `requests` are the ones that it took."""

    refused = 0

    async def reply(self, request, stream):
        if size(request) > 8000:
            self.refused += 1
            raise ModelError("too long", too_long=True)
        return await super().reply(request, stream)


async def test_a_message_that_the_model_cannot_hold_costs_no_earlier_turn():
    model = Small(["ok"] * 3)
    async with chatting(model) as session:
        await ask(session, "My name is Ada.")
        assert (await ask(session, "x" * 100_000)).error == "ModelError: too long"
        await ask(session, "Who am I?")
        refused = model.refused
        await ask(session, "Again?")
    assert inputs(model.requests[1])[::2] == ["My name is Ada.", "Who am I?"]
    assert inputs(model.requests[2])[0] == "My name is Ada." and model.refused == refused


@pytest.mark.parametrize("rule", [None, lambda turn: turn.history(limit=0)], ids=["default", "own rule"])
async def test_results_are_cut_down_to_what_the_model_holds(rule):
    big = kernel.Tool(lambda: "start" + "x" * 99_992 + "end", name="big")
    model = Small([*[ToolCall("big")] * 6, "Read."])
    async with chatting(model, tools=[big], history=rule) as session:
        assert (await ask(session)).text == "Read."
    for request in model.requests[1:]:
        start, note, end = request.messages[-1].text.split("\n")
        assert start.startswith("start") and end.endswith("end")
        assert note == f"[{100_000 - len(start) - len(end):,} characters left out]"


async def test_long_arguments_stay_within_the_budget():
    write = kernel.Tool(lambda path, text: "written", name="write")
    calls = [ToolCall("write", json.dumps({"path": f"f{n}", "text": "x" * 4000})) for n in range(20)]
    model = Scripted([*calls, "Done.", "Yes."])
    async with chatting(model, tools=[write], budget=20_000) as session:
        await ask(session)
        await ask(session)
    assert max(map(size, model.requests)) <= 20_000
    for request in model.requests[-2:]:
        made = [call for m in request.messages if isinstance(m, AssistantMessage) for call in m.calls]
        assert [json.loads(call.arguments)["path"] for call in made] == [f"f{n}" for n in range(20)]
    assert model.requests[-2].messages[-2].calls[0].arguments == calls[-1].arguments


async def test_a_long_message_does_not_crowd_out_its_own_results():
    read = kernel.Tool(lambda: "y" * 500, name="read")
    model = Scripted([*[ToolCall("read")] * 3, "Done."])
    async with chatting(model, tools=[read], budget=20_000) as session:
        await ask(session, "x" * 16_000)
    assert [message.text for message in model.requests[-1].messages[2::2]] == ["y" * 500] * 3
