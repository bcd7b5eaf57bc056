"""The agent that the soak serves. Each tool notes its effect in a file that outlives the process."""

import os
from contextlib import suppress
from pathlib import Path

import trio
from attrs import define

import kernel

EFFECTS = "effects.txt"


def _note(name):
    call = kernel.current_call()
    # One write to a file opened for appending, so that a kill leaves the line whole or absent.
    with open(EFFECTS, "ab", buffering=0) as effects:
        effects.write(f"{name} {call.id}\n".encode())
    return f"{call.id} {os.getpid()}"


@kernel.tool
def charge(part: str) -> str:
    return _note("charge")


@kernel.tool
async def ship(part: str) -> str:
    result = _note("ship")
    await trio.sleep(0.03)
    return result + " long" * 200


@kernel.tool(idempotent=True)
async def look_up(part: str) -> str:
    await trio.sleep(0.01)
    return _note("look_up")


@kernel.tool(confirm=True)
async def refund(part: str) -> str:
    return _note("refund")


@kernel.tool
def search(part: str) -> str:
    """Reads every file in its directory, the store's among them, as a coding agent would."""
    for path in Path().iterdir():
        with suppress(OSError), path.open("rb") as file:
            file.read(4096)
    return _note("search")


@define
class Amount:
    amount: int


TOOLS = {tool.name: tool for tool in (charge, ship, look_up, refund, search)}
ACTS = (*TOOLS, "talk", "ask", "step", "inbox", "delegate")


async def _act(turn, name, part):
    try:
        match name:
            case "talk":
                for _ in range(20):
                    await turn.say("word ")
                    await trio.sleep(0.002)
            case "ask":
                await turn.ask(part, Amount)
            case "step":
                await turn.step(part, os.getpid)
            case "inbox":
                await turn.inbox()
            case "delegate":
                await turn.delegate(lambda inner: _act(inner, "ship", part), part, name="helper")
            case _:
                await turn.call(TOOLS[name], {"part": part})
    except (kernel.ToolDenied, kernel.OutcomeUnknown, kernel.AskDeclined):
        pass


async def agent(turn):
    """The first act runs alone, and the rest together."""
    first, *rest = turn.input.split()
    await _act(turn, first, "first")
    async with trio.open_nursery() as nursery:
        for number, name in enumerate(rest):
            nursery.start_soon(_act, turn, name, f"part {number}")
