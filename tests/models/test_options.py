"""Arguments as models write them, structured output, approvals, files and limits."""

import json
from typing import Literal

import pydantic
import pytest
import trio

import kernel
from kernel.models import Reply, Scripted, ToolCall, ToolResult
from tests.models.providers import add, ask, chatting
from tests.support import first, whole_log

ADD = ToolCall("add", '{"a": 1, "b": 2}')
GATED = kernel.Tool(add.function, confirm=True)


class Place(pydantic.BaseModel):
    city: str
    stars: int = pydantic.Field(3, le=5)


@kernel.tool
async def find(
    tags: list[str] = (),
    place: Place | None = None,
    note: str = "-",
    size: Literal[1, 2] = 1,
    code: int | str = 0,
) -> str:
    return repr([*tags, place and (place.city, place.stars), note, size, code])


@pytest.mark.parametrize(
    ("written", "told"),
    [
        ("null", "[None, '-', 1, 0]"),
        ('""', "[None, '-', 1, 0]"),
        (json.dumps('{"note": "x"}'), "[None, 'x', 1, 0]"),
        ('{"note": null, "tags": null, "place": null}', "[None, '-', 1, 0]"),
        (json.dumps({"tags": '["a"]', "size": "2"}), "['a', None, '-', 2, 0]"),
        (json.dumps({"place": json.dumps({"city": "1", "stars": None})}), "[('1', 3), '-', 1, 0]"),
        (json.dumps({"note": "[1]", "code": "7"}), "[None, '[1]', 1, '7']"),
        ('{"code": 9007199254740993}', "[None, '-', 1, 9007199254740993]"),
        ('{"code": 25000000000000000001}', "too many digits"),
        ('{"size": "1.00000000000000000001"}', "too many digits"),
        ('{"note": "a\n\tb\\n"}', r"[None, 'a\n\tb\n', 1, 0]"),
        ('{"size": 0.10000000000000001}', "too many digits"),
        ('{"tags": "a"}', "Error: invalid arguments"),
        ('{"place": {"city": null}}', "Error: invalid arguments"),
    ],
)
async def test_arguments_are_repaired_only_where_one_reading_is_possible(written, told):
    model = Scripted([ToolCall("find", written), "Done."])
    async with chatting(model, tools=[find]) as session:
        await ask(session)
    assert told in model.requests[1].messages[-1].text


async def test_calls_run_one_at_a_time():
    log = []

    @kernel.tool
    async def edit(n: int) -> None:
        log.append(n)
        await trio.testing.wait_all_tasks_blocked()
        log.append(n)

    model = Scripted([[ToolCall("edit", f'{{"n": {n}}}') for n in range(3)], "Done."])
    async with chatting(model, tools=[edit]) as session:
        await ask(session)
    assert log == [0, 0, 1, 1, 2, 2]


def final(**args):
    return ToolCall("final_answer", json.dumps(args))


@pytest.mark.parametrize(
    "answers",
    [
        [final(city="Oslo")],
        [final(city="Oslo", stars=9), final(city="Oslo")],
        ["It is Oslo.", final(city="Oslo")],
        ['```json\n{"city": "Oslo"}\n```'],
        [[ToolCall("missing"), final(city="Rome")], final(city="Oslo")],
    ],
)
async def test_output_is_validated_and_stored(answers):
    async with chatting(model := Scripted(answers), output=Place) as session:
        assert (await ask(session)).output == {"city": "Oslo", "stars": 3}
    assert len(model.requests) == len(answers)


async def test_words_are_the_output_if_that_is_text():
    async with chatting(Scripted(["Oslo."]), output=str) as session:
        assert (await ask(session)).output == "Oslo."


async def test_output_of_any_type_is_returned_and_words_alone_fail():
    assistant = kernel.Assistant(
        Scripted([final(value=[{"city": "Oslo"}]), *["Hm."] * 3]), output=list[Place]
    )

    async def agent(turn):
        assert await assistant(turn) == [Place(city="Oslo")]

    async with kernel.open_kernel(agent, store=":memory:") as k:
        session = await k.session()
        assert (await ask(session)).status == "completed"
        assert "did not give the output" in (await ask(session)).error


async def test_a_sub_agent_sleeps_at_its_approval_and_gives_its_final_answer(tmp_path):
    model = Scripted([ToolCall("research"), ["It may be 12.", ADD], "It is 3.", "Three."])
    helper = kernel.Assistant(model, tools=[GATED])

    @kernel.tool(idempotent=True)
    async def research() -> str:
        return await kernel.current_call().turn.delegate(helper, "How many?", name="helper")

    async with chatting(model, tools=[research], store=tmp_path / "s") as session:
        await session.send("hi")
        opened = await first(session, kernel.AskOpened)
    async with chatting(model, tools=[research], store=tmp_path / "s") as session:
        await session.answer(opened.ask_id, True)
        assert (await session.wait(opened.turn_id)).text == "Three."
        assert not any(isinstance(event, kernel.AttemptEnded) for event in await whole_log(session))
    assert model.requests[-1].messages[-1].text == "It is 3."


@pytest.mark.parametrize(("call", "answer"), [(ADD, True), (ToolCall("ask_user", '{"question": "?"}'), None)])
async def test_a_wake_needs_no_request_and_no_tool_source(autojump_clock, call, answer):
    class Source:
        asked = 0

        async def tools(self, turn):
            self.asked += 1
            return [] if self.asked == 1 else 1 / 0

    model, source = Scripted([["Wait.", call], "Done."]), Source()
    async with chatting(model, tools=[GATED, source], ask_user=True) as session:
        await session.send("hi")
        opened = await first(session, kernel.AskOpened)
        assert opened.expires_at - opened.at == pytest.approx(24 * 3600, abs=5)
        await trio.sleep(3600)
        await session.answer(opened.ask_id, answer)
        turn = await session.wait(opened.turn_id)
    assert (turn.text, source.asked, len(model.requests)) == ("Wait.\n\nDone.", 2, 2)
    assert model.requests[1].messages[1].text == "Wait."


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ({"value": False, "reason": "Too much"}, ["not run", "Too much"]),
        ({"value": True, "args": {"a": 5, "b": 2}}, ['{"a":5,"b":2}', "7"]),
    ],
)
async def test_the_model_is_told_what_the_approver_did_now_and_later(answer, told):
    async with chatting(model := Scripted([ADD, "So.", "Yes."]), tools=[GATED]) as session:
        await session.send("hi")
        await session.answer((await first(session, kernel.AskOpened)).ask_id, **answer)
        await ask(session)
    for request in model.requests[1:]:
        (result,) = [message for message in request.messages if isinstance(message, ToolResult)]
        assert all(result.text.count(each) == 1 for each in told), result.text


async def test_system_may_be_a_function():
    async with chatting(model := Scripted(["Hi."]), system=lambda turn: f"For {turn.metadata}.") as session:
        await ask(session, metadata="Ada")
    assert model.requests[0].system == "For Ada."


@pytest.mark.parametrize("usage", [[kernel.Usage(90, 10)], []], ids=["reported", "estimated"])
async def test_a_token_limit(usage):
    async with chatting(Scripted(lambda _: [ADD, *usage]), tools=[add], token_limit=250) as session:
        turn = await ask(session, "word " * 70)
    assert "token_limit is 250" in turn.error and len(turn.calls) == 3


@pytest.mark.parametrize(
    "file",
    [
        kernel.File("a.pdf", "application/pdf", b"%PDF-1"),
        kernel.File("a.zip", "application/zip", b"PK\0\xff"),
    ],
)
async def test_a_file_that_the_model_cannot_take_fails_its_own_turn_alone(file):
    class Parrot:
        async def reply(self, request, stream):
            await stream.say(request.messages[0].text)
            return Reply()

    async with chatting(Parrot()) as session:
        assert repr(file.name) in (await ask(session, files=[file])).error
        assert "is left out" in (await ask(session)).text


async def test_any_model_that_goes_silent_is_retried_but_a_slow_one_is_not(autojump_clock):
    class Slow:
        async def reply(self, request, stream):
            for _ in range(5):
                await stream.say("la ")
                await trio.sleep(1000 if request.messages[-1].text == "slow" else 1300)
            return Reply()

    async with chatting(Slow(), retries=1) as session:
        assert (await ask(session, "slow")).text == "la " * 5
        assert "gone silent" in (await ask(session)).error


async def test_a_replys_text_is_stored_once():
    async with chatting(Scripted([["Let me add.", ADD], "It is three."]), tools=[add]) as session:
        await ask(session)
        log = str(await whole_log(session))
    assert log.count("Let me add.") == log.count("It is three.") == 1
