"""The agent that `serve` runs when none is named. It is scripted, and its tools touch nothing."""

from typing import Annotated, Literal

import attrs
import trio

from ..aio import on_trio
from ..core.errors import AskDeclined, AskExpired, OutcomeUnknown, ToolDenied
from ..runtime.turns.tools import tool
from ..runtime.turns.turn import Turn, current_call


@tool(confirm=True)
async def refund(order: str, amount: float) -> str:
    """Pretend to refund an order."""
    return f"Refunded ${amount:.2f} on order {order}."


@tool(idempotent=True)
@on_trio
async def slow_report(seconds: int) -> str:
    """Pretend to work for a while."""
    for second in range(seconds):
        current_call().progress(f"{second} of {seconds} s")
        await trio.sleep(1)
    return "The report is ready."


TOUR = """

| Say | To see |
|---|---|
| `refund` | A tool that needs your **approval** |
| `slow` | A turn that you can stop, or that survives a crash |
| `question` | A form |

Here are all three."""


@attrs.frozen
class Feedback:
    mood: Annotated[Literal["good", "fine", "bad"], "How did it go?"]
    comment: str = ""


@on_trio
async def agent(turn: Turn) -> None:
    scenes = {"refund": _refund, "slow": _slow, "question": _question}
    chosen = [scene for word, scene in scenes.items() if word in turn.input.lower()]
    await _type(turn, "I am a scripted demo, with no model behind me.")
    if not chosen:
        await _type(turn, TOUR)
    for scene in chosen or scenes.values():
        await scene(turn)


async def _refund(turn: Turn) -> None:
    await _type(turn, "\n\nThis tool needs your approval. ")
    try:
        await _type(turn, await turn.call(refund, {"order": "A-17", "amount": 24.5}))
    except ToolDenied:
        await _type(turn, "You did not approve, so it did not run.")
    except OutcomeUnknown:
        await _type(turn, "It was cut off while it ran, so I will not run it again unasked.")


async def _slow(turn: Turn) -> None:
    await _type(turn, "\n\nThis tool is slow. Stop the turn, or kill the server and start it again. ")
    await _type(turn, await turn.call(slow_report, {"seconds": 8}))


async def _question(turn: Turn) -> None:
    await _type(turn, "\n\nI have a question for you. ")
    try:
        feedback = await turn.ask("How was the demo?", Feedback)
        await _type(turn, f"You said: {feedback.mood}. Thank you.")
    except (AskDeclined, AskExpired):
        await _type(turn, "No answer is fine too.")


async def _type(turn: Turn, text: str) -> None:
    for start in range(0, len(text), 6):
        await turn.say(text[start : start + 6])
        await trio.sleep(0.015)
