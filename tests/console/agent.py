"""The agent behind the console's tests. A message's first word picks a scene."""

from pathlib import Path
from typing import Annotated, Literal

import attrs
import trio

import kernel

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>&amp;"


async def gate(name):
    """Open once the test has made this file."""
    while not Path(name).exists():
        await trio.sleep(0.02)


@kernel.tool(confirm=True)
async def pay(account: int, note: str) -> str:
    with Path(f"paid-{kernel.current_call().turn.session_name}").open("a") as ledger:
        ledger.write("x")
    return f"paid {account}"


@kernel.tool
async def hold(name: str) -> str:
    kernel.current_call().progress("holding on")
    await gate(name)
    return "let go"


@kernel.tool(idempotent=True)
async def patient(name: str) -> str:
    await gate(name)
    return "waited"


@kernel.tool
async def echo(text: str, times: int = 1) -> str:
    return text * times


@kernel.tool
async def fail(text: str) -> str:
    raise ValueError(text)


@attrs.frozen
class Address:
    city: str
    floor: int = 0


@attrs.frozen
class Booking:
    name: Annotated[str, "As on your passport."]
    guests: int = attrs.field(validator=attrs.validators.le(8))
    room: Literal["single", "double"]
    breakfast: bool
    address: Address
    extras: list[Literal["cot", "parking"]]
    budget: float | None
    tags: list[str] = attrs.Factory(lambda: ["usual"])
    prices: dict[str, int] = attrs.Factory(dict)


async def _pay(turn, _):
    await turn.say("Paying. ")
    try:
        await turn.say(await turn.call(pay, {"account": 2**63 - 1, "note": "rent\u202egpj.exe"}))
    except kernel.ToolDenied:
        await turn.say("Not paid.")


async def _later(turn, name):
    await gate(name)
    await _pay(turn, name)


async def _both(turn, _):
    async with trio.open_nursery() as nursery:
        for prompt in ("First?", "Second?"):
            nursery.start_soon(turn.confirm, prompt)


async def _hold(turn, name):
    await turn.say("Before. ")
    try:
        await turn.call(hold, {"name": name})
    except kernel.OutcomeUnknown:
        await turn.say("Unsure. ")
    await turn.say("After." + "".join(await turn.inbox()))


async def _book(turn, _):
    try:
        await turn.say(repr(await turn.ask("Your booking?", Booking)))
    except kernel.AskDeclined:
        await turn.say("Never mind.")


async def _changing(turn, _):
    await turn.confirm(f"Version {turn.attempt}?", key="same")


async def _tree(turn, _):
    fields = {"size": {"$ref": "#/$defs/size"}, "next": {"$ref": "#/$defs/node"}}
    definitions = {"size": {"type": "integer", "minimum": -(2**63)}, "node": {"properties": fields}}
    await turn.say(str(await turn.ask("A tree?", {"properties": fields, "$defs": definitions})))


async def _stream(turn, name):
    for line in range(100_000):
        if Path(name).exists():
            return
        await turn.say(f"line {line}\n")
        await trio.sleep(0.005)


async def _chatter(turn, name):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_book, turn, name)
        await _stream(turn, name)


async def _markup(turn, _):
    async def helper(inner):
        await inner.say(MARKUP)

    await turn.think(MARKUP)
    await turn.say(MARKUP)
    await turn.call(echo, {"text": MARKUP})
    await turn.delegate(helper, MARKUP, name=MARKUP)
    field = {"title": MARKUP, "description": MARKUP, "enum": [MARKUP]}
    schema = {"type": "object", "properties": {"__proto__": field}, "required": ["__proto__"]}
    answer = await turn.ask(MARKUP, schema, details=MARKUP)
    await turn.call(fail, {"text": answer["__proto__"]})


async def _long(turn, _):
    await turn.call(echo, {"text": "0123456789", "times": 60_000})


async def _many(turn, count):
    for number in range(int(count)):
        await turn.report_call(str(number), "read", {"line": number}, status="completed", result="ok")


async def _everything(turn, name):
    async def helper(inner):
        await inner.think("hm 🤔🤔")
        await inner.say("inner 😀")
        await inner.unsay(1, 1)
        await inner.call(echo, {"text": "deep"})
        await inner.call(patient, {"name": name})

    await turn.think("let me see")
    await turn.say("a😀b")
    await turn.call(echo, {"text": "long ", "times": 5000}, key="first")
    await turn.say("🎉😀")
    await turn.unsay(3, 4)
    await turn.step("plan", lambda: [1, 2])
    await turn.save_cursor("here")
    await turn.report_usage(3, 4, request=await turn.report_usage())
    await turn.report_usage(5)
    await turn.retry("overloaded", 0)
    await turn.report_call("outside", "grep", None, status="running")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(turn.confirm, "Sure?")
        nursery.start_soon(_hold, turn, name)
        await turn.delegate(helper, "help", name="helper")


async def agent(turn):
    word, _, rest = turn.input.partition(" ")
    if scene := globals().get(f"_{word}"):
        await scene(turn, rest)
    else:
        await turn.say(f"You said {turn.input}")
