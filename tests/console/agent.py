"""The agent behind the console's tests. A message's first word picks a scene."""

import contextlib
import datetime
from pathlib import Path
from typing import Annotated, Literal

import attrs
import pydantic
import trio

import kernel

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>&amp;"


MARKDOWN = """# Plan

Some **bold**, `code` and a [link](https://example.com/a?b=1&c=2), in main.py.

1. one

2. two
   - inner

| Item | Price |
|---|--:|
| Tea | 3 |

```python
if a < b:
    print("WIDE")
```

> [bad](javascript:alert(1)) [relative](/health) [data](data:image/png;base64,AA)
> ![chart](https://example.com/secret.png) <b>raw</b>

Done
===
""".replace("WIDE", "wide " * 60)


def authorize(token):
    if token == "boss-token":
        return kernel.Principal("boss", lambda action, name, owner: True, roles=("manager",))
    return token.removesuffix("-token") if token.endswith("-token") else None


async def gate(name):
    """Open once the test has made this file."""
    while not Path(name).exists():
        await trio.sleep(0.02)


@kernel.tool(confirm=True)
async def pay(account: int, note: str) -> str:
    with Path(f"paid-{kernel.current_call().turn.session_name}").open("a") as ledger:
        ledger.write("x")
    return f"paid {account}"


@kernel.tool(confirm=True, approver="manager")
async def refund(amount: int, note: str = "", tags: list[str] | None = None) -> str:
    return f"refunded {amount} {note!r} {tags}"


@kernel.tool(confirm=True)
async def write(path: str, content: str) -> str:
    return f"wrote {len(content)}"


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


class Place(pydantic.BaseModel):
    street: str
    size: Literal["flat", "house"]
    floor: int = 0


class Delivery(pydantic.BaseModel):
    note: str = ""
    day: datetime.date | None = None
    place: Place | None = None
    count: int | None = pydantic.Field(None, ge=1)
    weight: float | None = None


async def _deliver(turn, seconds):
    try:
        delivery = await turn.ask("Delivery?", Delivery, timeout=float(seconds or 3600))
        await turn.say(delivery.model_dump_json(exclude_defaults=True))
    except kernel.AskExpired:
        await turn.say("Too late.")


async def _say(turn, text):
    await turn.say(text or MARKDOWN)


async def _confirm(turn, prompt):
    await turn.confirm(prompt)


async def _where(turn, _):
    await turn.say(f"In {turn.directory}")


async def _refund(turn, _):
    await turn.say("Refunding. ")
    try:
        await turn.say(await turn.call(refund, {"amount": 900, "note": "a\r\nb", "tags": ["", "x"]}))
    except kernel.ToolDenied as denial:
        await turn.say(str(denial))


async def _write(turn, _):
    content = "".join(f'print("line {n}")\n' for n in range(200))
    await turn.say(await turn.call(write, {"path": "C:\\notes\\a.py", "content": content}))


async def _fail(turn, _):
    await turn.call(fail, {"text": "the request failed: " + "frame " * 300 + "the disk is full"})


async def _nap(turn, seconds):
    await turn.say("Lying down. ")
    await turn.call(echo, {"text": "yawn"})
    await turn.say("Asleep. ")
    await (turn.sleep(float(seconds)) if seconds else turn.wait_for("alarm"))
    await turn.say("Awake.")


async def _count(turn, _):
    await turn.say(f"After {[earlier.input for earlier in await turn.history()]}")


async def _files(turn, _):
    files = [(file.name, file.media_type, file.data.decode()) for file in turn.files]
    await turn.say(f"Got {[len(image.data) for image in turn.images]} {files}")


async def _total(turn, _):
    await turn.notice("Older turns were left out.")
    await turn.report_usage(1200, 30, cached_tokens=1000)
    return {"total": 42}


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
    with contextlib.suppress(ZeroDivisionError):
        await turn.step("fails", lambda: 1 / 0)
    await turn.notice("Mind this.", details={"n": 1})
    await turn.save_cursor("here")
    await turn.report_usage(3, 4, request=await turn.report_usage())
    await turn.report_usage(5, cached_tokens=2)
    await turn.retry("overloaded", 0)
    await turn.report_call("outside", "grep", None, status="running")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(turn.confirm, "Sure?")
        nursery.start_soon(_hold, turn, name)
        await turn.delegate(helper, "help", name="helper")


async def agent(turn):
    word, _, rest = turn.input.partition(" ")
    if scene := globals().get(f"_{word}"):
        return await scene(turn, rest)
    await turn.say(f"You said {turn.input}")


async def sales(turn):
    await turn.say("Buy now.")


agents = {"support": agent, "sales": sales}
# A turn that only waits leaves memory at once, so that every answer is a wake.
DROWSY = kernel.Limits(dormant_seconds=0)
