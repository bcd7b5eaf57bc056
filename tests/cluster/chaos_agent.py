"""What the chaos test's nodes serve. Each effect is a line in a file in their directory."""

import contextlib
import random

import trio

import kernel


@kernel.tool
async def effect(label: str) -> None:
    with open("effects", "a") as file:
        file.write(label + "\n")
    await trio.sleep(random.random() / 20)


async def agent(turn):
    for step in ("first", "second"):
        with contextlib.suppress(kernel.OutcomeUnknown):
            await turn.call(effect, {"label": f"{turn.input} {step}"})
        await turn.say(f"{step} ")
        if step == "first":
            await turn.confirm("Go on?")
