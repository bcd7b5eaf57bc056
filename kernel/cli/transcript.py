"""A session's turns and events, as lines in a terminal."""

import time

from ..core import events as e
from ..core.records import CallRecord, TurnRecord
from ..protocols.retelling import Retelling
from .terminal import one_line, plain

WIDTH = 200


def _time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


class Transcript:
    def __init__(self) -> None:
        self._calls: dict[str, CallRecord] = {}
        self._mid_line = False
        self._said, self._retelling = "", Retelling()

    def text(self, text: str) -> None:
        if not self._mid_line:
            text = text.lstrip("\n")
        if text:
            print(plain(text), end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def line(self, text: str) -> None:
        self.text(("\n" if self._mid_line else "") + text + "\n")

    def note(self, text: str) -> None:
        self.line(f"  [{one_line(text)}]")

    def prompt(self, text: str) -> None:
        self.text(("\n" if self._mid_line else "") + text)

    def typed(self) -> None:
        """The person pressed Enter, so the terminal is on a new line."""
        self._mid_line = False

    def call(self, id: str | None) -> CallRecord | None:
        return self._calls.get(id or "")

    def message(self, text: str, due: float | None) -> None:
        self.line(f"> {text}")
        if due is not None:
            self.note(f"scheduled for {_time(due)}")

    def past_turn(self, turn: TurnRecord) -> None:
        self.message(turn.input, turn.due)
        if turn.status == "running":
            self._said = turn.text
        for call in turn.calls:
            if turn.ended_at is None:
                self._calls[call.id] = call
            self._show_call(call)
        self.text(turn.text)
        if turn.ended_at is not None:
            self._ending(turn.status, turn.error)

    def event(self, event: e.Event) -> None:
        match event:
            case e.TextAdded():
                self._said += event.text
                self.text(self._retelling.add(event.text))
            case e.CallOpened():
                self._calls[event.call_id] = CallRecord(
                    event.call_id, event.name, event.args, slice=event.slice
                )
            case e.CallStarted():
                self._calls[event.call_id].status = "running"
                self._show_call(self._calls[event.call_id])
            case e.CallEnded():
                call = self._calls.pop(event.call_id)
                call.status, call.result = event.status, event.result
                self._show_call(call)
            case e.TextRemoved(slice=None) if event.text:
                self._said = self._said[: -event.text]
                self.note(f"the last {event.text} characters are taken back")
            case e.RetryStarted():
                self.note(f"retrying: {event.reason}")
            case e.TurnStarted(wake=True):
                self._retelling.take_back(self._said)  # It says again what is already on screen.
                self._said = ""
            case e.TurnStarted():
                self._said, self._retelling = "", Retelling()
                if event.attempt > 1:
                    self.note(f"the server restarted; this is attempt {event.attempt}")
            case e.WaitOpened():
                until = "" if event.until is None else f" until {_time(event.until)}"
                self.note((f"waiting for the signal {event.name}" if event.name else "sleeping") + until)
            case e.Noticed():
                self.note(event.text)
            case e.Rewound():
                self.note(f"rewound: the last {len(event.turns)} of these turns no longer count")
            case e.TurnEnded():
                self._ending(event.status, event.error)

    def _show_call(self, call: CallRecord) -> None:
        detail = call.args if call.open else call.result
        about = "" if detail in (None, {}) else f": {one_line(detail, WIDTH)}"
        self.note(f"{'sub-agent: ' if call.slice else ''}{call.name} {call.status}{about}")

    def _ending(self, status: str, error: str | None) -> None:
        if status == "completed":
            self.prompt("")
        else:
            self.note(f"{status}: {error}" if error else status)
