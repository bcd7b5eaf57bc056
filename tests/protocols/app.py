"""An agent with one behaviour for each first word."""

from dataclasses import dataclass
from pathlib import Path

import trio

import kernel


@kernel.on_trio
@kernel.tool(confirm=True)
async def refund(order: str, cents: int) -> dict:
    """Refund an order."""
    return {"order": order, "refunded": cents}


@kernel.on_trio
@kernel.tool(confirm=True, approver="manager")
async def close_account() -> str:
    """Close the account."""
    return "closed"


@kernel.on_trio
@kernel.tool(idempotent=True)
async def look_up(size: int) -> str:
    """Read a record."""
    if size < 0:
        raise kernel.ToolFailed("there is no such record")
    return "é" * size


@kernel.on_trio
@kernel.tool
async def charge() -> str:
    """Charge a card. The first process to try never finishes."""
    if not (mark := Path(f"charged-{kernel.current_call().id.partition('.')[0]}")).exists():
        mark.touch()
        await trio.sleep_forever()
    return "charged"


@dataclass
class Address:
    city: str


@kernel.on_trio
async def clerk(turn):
    await turn.call(refund, {"order": "A-17", "cents": 4200})
    await turn.say("the clerk did it")


@kernel.on_trio
async def agent(turn):
    match turn.input.split():
        case ["refund"]:
            await turn.think("They want 🙂 money back.")
            await turn.say("Let me 🙂 look. ")
            await turn.call(look_up, {"size": 3})
            await turn.say("Found it. ")
            try:
                done = await turn.call(refund, {"order": "A-17", "cents": 4200})
                await turn.say(f"Refunded {done['refunded']}.")
            except kernel.ToolDenied:
                await turn.say("Not refunded.")
        case ["several"]:
            calls = [(refund, {"order": "A", "cents": 1}), (look_up, {"size": 1})]
            calls.append((refund, {"order": "B", "cents": 2}))
            records = await turn.call_all([kernel.Call(tool, args, None) for tool, args in calls])
            await turn.say(" ".join(record.status for record in records))
        case ["delegate"]:
            await turn.say(await turn.delegate(clerk, "go", name="clerk"))
        case ["charge"]:
            try:
                await turn.call(charge, {})
            except kernel.OutcomeUnknown:
                await turn.say(await turn.call(charge, {}))
        case ["external"]:
            call = await turn.report_call("1", "shell", {}, status="running")
            await turn.report_call("1", "shell", {"command": "ls"}, status="running")
            allowed = await turn.confirm("Run ls?", call_id=call)
            await turn.report_call("1", "shell", None, status="completed" if allowed else "denied")
        case ["close"]:
            await turn.say(await turn.call(close_account, {}))
        case ["question"]:
            await turn.say("One thing. ")
            try:
                address = await turn.ask("Where to?", Address)
            except kernel.AskDeclined:
                return await turn.say("Nowhere.")
            await turn.say(f"To {address.city}. ")
            await turn.say("Sent." if await turn.confirm("Send it?") else "Kept.")
        case ["hold"]:
            await turn.say("Before. ")
            await turn.wait_for("go")
            await turn.say("After.")
        case ["crash", ending]:
            await turn.say("First this. ")
            await turn.call(look_up, {"size": 1})
            await turn.say("Then that. And ")
            if turn.attempt == 1:
                await turn.say("half")
                await trio.sleep_forever()
            await turn.say(ending)
        case ["retry", ending]:
            await turn.think("Hm.")
            await turn.say("Sure. It is 4")
            await turn.wait_for("go")
            await turn.unsay(len("Sure. It is 4"))
            await turn.say(f"Sure. It is {ending}")
        case ["look", size]:
            await turn.call(look_up, {"size": int(size)})
        case ["notice"]:
            await turn.notice("Some history was left out.", kind="omitted")
            return {"total": 3}
        case ["fail"]:
            await turn.say("Trying. ")
            raise RuntimeError("password=hunter2")
        case _:
            earlier = [each.input for each in await turn.history()]
            attached = [image.media_type for image in turn.images] + [file.name for file in turn.files]
            await turn.say(f"{turn.input} after {earlier}" + (f" with {attached}" if attached else ""))
