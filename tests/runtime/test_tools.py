"""What may be a tool, what it may take and return, and the threads of synchronous ones."""

import sys
import threading
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial, update_wrapper
from pathlib import Path
from typing import NamedTuple, NewType

import attrs
import pydantic
import pytest
import trio
import trio.testing

import kernel
from tests.runtime.agents import raised, run
from tests.support import first


@attrs.frozen
class Money:
    cents: int = attrs.field(converter=lambda euros: euros * 100)
    note: str = None


@dataclass
class Found:
    where: Path
    when: date | None
    _rank: int = 0


@dataclass
class FoundTwice(Found):
    again: bool = True


class Pair(NamedTuple):
    left: int
    right: int


async def call(tool, args=None):
    results = []

    async def agent(turn):
        results.append(await raised(turn.call(tool, args)))

    async with kernel.open_kernel(agent, store=":memory:") as k:
        record = await run(await k.session("s"))
    assert record.status == "completed", record.error
    return results[0]


SAME = object()


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (Money, Money(5), SAME),
        (Money, None, SAME),
        (Found | Money, Money(5), SAME),
        (Money | list[Found] | list[Money], [Money(5)], SAME),
        (dict[str, tuple[Found, int]], {"a": (Found(Path("/x"), date(2020, 1, 2), 7), 1)}, SAME),
        (Found, FoundTwice(Path("x"), None), SAME),
        (Found | None, {"where": "x", "when": None, "gone": 1}, Found(Path("x"), None)),
        (Found | dict, {"where": "x", "when": None}, SAME),
        (Found, {"other": 1}, SAME),
        (list, [Path("x"), {2, 1}, Pair(1, 2), Decimal("0.10")], ["x", [1, 2], [1, 2], "0.10"]),
    ],
)
async def test_a_result_comes_back_unaltered(kind, value, expected):
    async def give() -> kind:
        return value

    assert await call(kernel.tool(give)) == (value if expected is SAME else expected)


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (Path | list[Path], [Path("a")], [Path("a")]),
        (list[int] | list[str], ["1"], ["1"]),
        (date | datetime, "2020-01-02T03:00:00", datetime(2020, 1, 2, 3)),
        (date | str, "2020-01-02", "2020-01-02"),
        (Money | Found | None, {"where": "a", "when": None}, Found(Path("a"), None)),
        (NewType("Id", int), 3, 3),
    ],
)
async def test_an_argument_arrives_as_its_annotation_says(kind, given, expected):
    async def take(value: kind) -> bool:
        return value == expected

    assert await call(kernel.tool(take), {"value": given}) is True


async def test_what_a_partial_has_bound_is_out_of_reach():
    async def query(database: object, text: str, *, user: str) -> str:
        """Ask."""
        return f"{user}: {text}"

    tool = kernel.tool(partial(query, object(), user="ann"))
    assert (tool.name, tool.description, list(tool.schema["properties"])) == ("query", "Ask.", ["text"])
    assert await call(tool, {"text": "hi"}) == "ann: hi"
    assert await call(tool, {"text": "hi", "user": "root"}) == "ToolFailed"


async def test_a_decorator_that_is_a_class_keeps_the_types():
    class Logged:
        def __init__(self, function):
            update_wrapper(self, function)

        async def __call__(self, **args):
            return await self.__wrapped__(**args)

    @kernel.tool
    @Logged
    async def price(euros: int) -> Money:
        return Money(euros)

    assert (await call(price, {"euros": 2}), await call(price, {"euros": "2"})) == (Money(2), "ToolFailed")


async def test_a_tool_that_exits_has_failed():
    assert await call(kernel.Tool(lambda: sys.exit(2), name="quit")) == "ToolFailed"


async def test_progress_can_come_from_a_tools_own_thread():
    @kernel.tool
    def upload():
        helper = threading.Thread(target=kernel.current_call().progress, args=("half",))
        helper.start()
        helper.join()

    async with kernel.open_kernel(lambda turn: turn.call(upload), store=":memory:") as k:
        session = await k.session("s")
        async with session.subscribe(turn=await session.send("go")) as events:
            assert "half" in [getattr(event, "text", None) async for event in events]


async def test_a_call_that_waits_for_a_thread_has_not_started():
    release = threading.Event()
    block = kernel.Tool(lambda: release.wait(), name="block")

    async def agent(turn):
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(turn.call, block)

    async with kernel.open_kernel(agent, store=":memory:", limits=kernel.Limits(turn_threads=1)) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        await first(session, kernel.CallStarted)
        await trio.testing.wait_all_tasks_blocked()
        await session.cancel(turn_id)
        release.set()
        assert sorted(call.status for call in (await session.wait(turn_id)).calls) == [
            "interrupted",
            "skipped",
        ]


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(le=50)
    due: date

    @pydantic.field_validator("count")
    @classmethod
    def lucky(cls, count):
        if count == 13:
            raise KeyError("hunter2")
        return count


async def test_a_model_is_a_form_an_argument_a_result_and_an_output_across_a_restart(tmp_path):
    seen = []

    @kernel.tool
    def book(order: Order) -> dict[int, Order]:
        return {7: order}

    async def agent(turn):
        seen.append(await turn.call(book, {"order": await turn.ask("What?", Order)}))
        await turn.confirm("Done?")
        return seen[-1][7]

    answer = {"count": 2, "due": "2030-05-01"}
    async with kernel.open_kernel(agent, store=tmp_path / "s.db") as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        form = await first(session, kernel.AskOpened)
        for count, words in [(51, "count: 51 is greater"), (13, "KeyError")]:
            with pytest.raises(kernel.InvalidAnswer, match=words) as caught:
                await session.answer(form.ask_id, answer | {"count": count})
            assert "hunter2" not in str(caught.value)
        await session.answer(form.ask_id, answer)
        last = await first(session, kernel.AskOpened, prompt="Done?")
    async with kernel.open_kernel(agent, store=tmp_path / "s.db") as k:
        session = await k.session("s")
        await session.answer(last.ask_id, True)
        assert (await session.wait(turn_id)).output == answer
    assert seen == [{7: Order(**answer)}] * 2


async def test_a_validators_bug_fails_the_call_without_its_text():
    @kernel.tool
    def book(order: Order) -> None: ...

    args = {"order": {"count": 13, "due": "2030-05-01"}}
    async with kernel.open_kernel(lambda turn: turn.call(book, args), store=":memory:") as k:
        record = await run(await k.session("s"))
    assert record.calls[0].status == "failed" and "KeyError" in record.error and "hunter2" not in repr(record)
