"""What the chaos test's nodes serve. Each effect is a line in a file in their directory."""

import contextlib
import math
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
            # A deadline keeps a turn with its node. The others go dormant, and wake on any.
            with trio.move_on_after(math.inf if turn.input.endswith(tuple("02468")) else 1e6):
                await turn.confirm("Go on?")
            await turn.sleep(0.02)
