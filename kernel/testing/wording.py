"""Plain words for the steps that `fuzz` reports."""

import reprlib

from ..core import events as e
from .invariants import TurnView

_short = reprlib.Repr()
_short.maxstring = 120
quote = _short.repr


def duration(seconds: float) -> str:
    size, unit = (3600, "hour") if seconds >= 3600 else (60, "minute") if seconds >= 60 else (1, "second")
    count = round(seconds / size, 2)
    return f"{count:g} {unit}{'' if count == 1 else 's'}"


def stored(turn: TurnView, event: e.TurnEvent) -> str | None:
    """The event as a landmark in the agent's code, if it is one."""
    match event:
        case e.TurnAccepted() | e.TurnStarted():
            return f"the message {quote(turn.accepted.input)}"
        case e.CallStarted() | e.CallEnded():
            edge = "start" if isinstance(event, e.CallStarted) else "end"
            return f"the {edge} of the call to {turn.calls[event.call_id].opened.name}"
        case e.StepRecorded():
            return "the value of a step"
        case e.StepFailed():
            return "the error of a step"
        case e.WaitOpened():
            return "the start of a sleep" if event.name is None else f"the wait for {quote(event.name)}"
        case e.WaitEnded():
            return "the end of a wait"
        case e.Signalled():
            return f"the signal {quote(event.name)}"
        case e.AskOpened():
            return f"the question {quote(event.prompt)}"
        case e.AskSettled() | e.AnswerKept():
            return f"that {quote(turn.asks[event.ask_id].opened.prompt)} was {event.outcome}"
        case e.TurnEnded():
            return f"the end of the turn for {quote(turn.accepted.input)}"
    return None
