"""State is a fold over events. The live path, replay, recovery and the client all use this one.

A turn is queued, then running, then ended. While it is running it is either `live` (an attempt is under
way) or between attempts. Its calls go pending, running, ended; its asks go open, settled. A later attempt
may open an unfinished call or a released ask again, under the same id.
"""

from collections.abc import Iterable
from operator import attrgetter

import orjson
from attrs import Factory, define

from . import events as e
from .records import Ask, CallRecord, SessionStatus, TurnRecord, Usage
from .values import Json

TITLE_CHARACTERS = 80


def steering_size(message: e.Steered) -> int:
    return len(orjson.dumps((message.text, message.metadata)))


@define
class AskState:
    ask: Ask
    outcome: e.Outcome | None = None
    value: Json = None
    resumable: bool = False


@define
class TurnState:
    """A turn's record, and what a later attempt needs in order to replay it."""

    record: TurnRecord
    accepted: e.TurnAccepted
    live: bool = False
    position: int | None = None  # Its place in the order of running: the seq of its start, or else its end.
    step_texts: dict[str, tuple[str, str]] = Factory(dict)
    calls: dict[str, CallRecord] = Factory(dict)
    asks: dict[str, AskState] = Factory(dict)
    open_asks: dict[str, Ask] = Factory(dict)
    ids_by_key: dict[str, str] = Factory(dict)
    steps: dict[str, e.StepRecorded] = Factory(dict)
    unread: list[e.Steered] = Factory(list)
    reads: dict[str, dict[int, list[e.Steered]]] = Factory(dict)
    steering_bytes: int = 0
    usage: dict[str, e.UsageReported] = Factory(dict)
    slice_cursors: dict[str, Json] = Factory(dict)
    # Each time that the agent was told that a call's outcome is unknown, as after a timeout.
    unknowns: dict[str, list[e.CallEnded]] | None = None
    retries: int = 0
    progressed: bool = False
    stalls: int = 0
    cut_off_at: float = 0

    @classmethod
    def begin(cls, event: e.TurnAccepted) -> "TurnState":
        record = TurnRecord(
            event.turn_id,
            event.input,
            "queued",
            event.at,
            principal=event.principal,
            metadata=event.metadata,
            image_count=event.images,
            key=event.key,
            due=event.due,
            file_names=list(event.files),
        )
        return cls(record, event)

    @property
    def ended(self) -> bool:
        return self.record.ended_at is not None

    @property
    def status(self) -> SessionStatus:
        return "waiting" if self.open_asks else "retrying" if self.retries else "running"

    def speaker(self, slice: str | None) -> TurnRecord | CallRecord:
        return self.record if slice is None else self.calls[slice]

    def apply(self, event: e.TurnEvent) -> None:
        record = self.record
        match event:
            case e.TextAdded():
                # With no other reference to it, CPython grows a string in place and does not copy it.
                text, record.text = record.text, ""
                text += event.text
                record.text = text
            case e.TurnStarted():
                record.status, record.attempts = "running", event.attempt
                record.text = record.reasoning = ""
                self.live, self.progressed = True, False
                self.position = self.position or event.seq
            case e.CallOpened():
                self._open_call(event)
            case e.CallStarted():
                call = self.calls[event.call_id]
                call.status, call.started_at = "running", event.at
            case e.CallEnded():
                call = self.calls[event.call_id]
                call.status, call.result, call.size = event.status, event.result, event.size
                call.progress = None
                if call.finished:
                    self._progress()
                elif event.result is not None:
                    self.unknowns = self.unknowns or {}
                    self.unknowns.setdefault(call.id, []).append(event)
            case e.TurnEnded():
                record.status, record.error, record.ended_at = event.status, event.error, event.at
                record.usage, record.output = self.total_usage(), event.output
                self.position = self.position or event.seq
                self.live, self.retries = False, 0
            case e.StepRecorded():
                self.steps[event.key] = event
                self._progress()
            case e.UsageReported():
                self.usage[event.request] = event
            case e.ReasoningAdded():
                self.speaker(event.slice).reasoning += event.text
            case e.SliceTextAdded():
                self.calls[event.slice].text += event.text
            case e.TextRemoved():
                speaker = self.speaker(event.slice)
                speaker.text = speaker.text[: len(speaker.text) - event.text]
                speaker.reasoning = speaker.reasoning[: len(speaker.reasoning) - event.reasoning]
            case e.CallProgressed():
                self.calls[event.call_id].progress = event.text
            case e.AskOpened():
                self._open_ask(event)
            case e.AskSettled() | e.AnswerKept():
                self._settle_ask(event)
            case e.Steered():
                self.unread.append(event)
                self.steering_bytes += steering_size(event)
            case e.InboxRead():
                self._read_inbox(event)
            case e.CursorSaved(slice=str(slice)):
                self.slice_cursors[slice] = event.value
            case e.RetryStarted():
                self.retries += 1
            case e.RetryEnded():
                self.retries -= 1
            case e.AttemptEnded():
                self.live, self.retries, self.cut_off_at = False, 0, event.at
                self.stalls += event.stalled

    def total_usage(self) -> Usage | None:
        if not self.usage:
            return None
        inputs = [u.input_tokens for u in self.usage.values() if u.input_tokens is not None]
        outputs = [u.output_tokens for u in self.usage.values() if u.output_tokens is not None]
        complete = len(inputs) == len(outputs) == len(self.usage)
        return Usage(sum(inputs) if inputs else None, sum(outputs) if outputs else None, complete)

    def _progress(self) -> None:
        self.progressed, self.stalls = True, 0

    def _read_inbox(self, event: e.InboxRead) -> None:
        reads = self.reads.setdefault(event.scope, {})
        given_back: list[e.Steered] = []
        while reads and next(reversed(reads)) >= event.number:
            given_back += reads.popitem()[1]
        if given_back:
            self.steering_bytes -= sum(map(steering_size, given_back))
            kept = (message for scope in self.reads.values() for read in scope.values() for message in read)
            self.record.steering = [message.text for message in sorted(kept, key=attrgetter("seq"))]
        reads[event.number] = taken = self.unread[: event.count]
        del self.unread[: event.count]
        self.record.steering += [message.text for message in taken]

    def _open_call(self, event: e.CallOpened) -> None:
        if call := self.calls.get(event.call_id):
            # `started_at` stays, because an earlier start still makes the outcome unknown.
            call.args, call.status, call.result, call.size = event.args, "pending", None, None
            call.text = call.reasoning = ""
        else:
            call = CallRecord(event.call_id, event.name, event.args, kind=event.kind, slice=event.slice)
            call.key = event.key.partition("\n")[2] or None
            self.calls[call.id] = call
            self.record.calls.append(call)
            self.ids_by_key[event.key] = call.id

    def _open_ask(self, event: e.AskOpened) -> None:
        ask = Ask.of(event)
        self.asks[ask.id] = AskState(ask)
        self.open_asks[ask.id] = ask
        self.ids_by_key[event.key] = ask.id

    def _settle_ask(self, event: e.AskSettled | e.AnswerKept) -> None:
        state = self.asks[event.ask_id]
        state.outcome, state.value = event.outcome, event.value
        state.resumable = isinstance(event, e.AskSettled) and event.resumable
        self.open_asks.pop(event.ask_id, None)
        if event.outcome != "released":
            self._progress()


@define
class SessionState:
    """Only unfinished turns are kept, so the cost of an event does not grow with history."""

    seq: int = 0
    active_at: float = 0
    title: str | None = None
    directory: str | None = None
    cursor: Json = None
    accepted: int = 0
    completed: int = 0
    rewound: list[list[int]] = Factory(list)  # Ranges of positions, each from its first up to its end.
    allowed: dict[str, str | None] = Factory(dict)  # Tools approved for always, and by which role.
    turns: dict[str, TurnState] = Factory(dict)
    current: TurnState | None = None
    newest_started: int = 0  # Turns accepted after this event are all still queued, or never ran.

    @property
    def status(self) -> SessionStatus:
        return self.current.status if self.current else "running" if self.turns else "idle"

    @property
    def open_from(self) -> int | None:
        """Folding from this event on rebuilds every unfinished turn."""
        return next(iter(self.turns.values())).accepted.seq if self.turns else None

    def hides(self, turn: TurnState) -> bool:
        """Whether a rewind took this turn out of the conversation."""
        return any(first <= (turn.position or 0) < end for first, end in self.rewound)

    def apply(self, event: e.Event) -> None:
        self.seq = event.seq
        if not isinstance(event, e.TurnEvent):
            if isinstance(event, e.DirectoryChanged):
                self.directory = event.directory
            return
        if isinstance(event, e.TurnAccepted):
            self.turns[event.turn_id] = TurnState.begin(event)
            self.active_at = event.at
            self.accepted += 1
            if self.title is None:
                self.title = event.input[:TITLE_CHARACTERS]
            return
        if isinstance(event, e.CursorSaved) and event.slice is None:
            self.cursor = event.value
        # A fold that starts at `open_from` meets the tails of turns that have since ended.
        if turn := self.turns.get(event.turn_id):
            turn.apply(event)
            if type(event) is e.TurnStarted:
                self.current = turn
                self.newest_started = max(self.newest_started, turn.accepted.seq)
            elif type(event) is e.TurnEnded:
                self.completed += event.status == "completed"
                del self.turns[event.turn_id]
                if self.current is turn:
                    self.current = None


def fold_turns(events: Iterable[e.Event]) -> dict[str, TurnState]:
    """Every turn that is accepted within `events`, ended or not, oldest first."""
    turns: dict[str, TurnState] = {}
    for event in events:
        if isinstance(event, e.TurnAccepted):
            turns[event.turn_id] = TurnState.begin(event)
        elif isinstance(event, e.TurnEvent) and event.turn_id in turns:
            turns[event.turn_id].apply(event)
    for turn in turns.values():
        if not turn.ended:
            turn.record.usage = turn.total_usage()
    return turns
