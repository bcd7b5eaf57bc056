"""The promises that a session's log can show by itself.

This reads events and nothing else. It shares no logic with the kernel's fold, so one mistake cannot hide
in both. A log may stop anywhere, and may be a fork, which holds only some of its source's turns.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from attrs import Factory, define

from ..core import events as e

_OUTCOMES = {
    "confirmation": ("approved", "denied", "expired", "released"),
    "interaction": ("answered", "declined", "expired", "released"),
}
_VALUES = {"approved": True, "denied": False, "declined": None}


class Violation(NamedTuple):
    promise: str
    seq: int
    problem: str

    def __str__(self) -> str:
        return f"event {self.seq} breaks {self.promise}: {self.problem}"


@define
class CallView:
    opened: e.CallOpened
    status: str = "pending"
    starts: int = 0
    finished: bool = False
    gate: str | None = None  # The last ask that was to approve it.
    inside: set[str] = Factory(set)  # A sub-agent's open calls.


@define
class AskView:
    opened: e.AskOpened
    settled: e.AskSettled | e.AnswerKept | None = None

    @property
    def outcome(self) -> str | None:
        return self.settled.outcome if self.settled else None


@define
class TurnView:
    accepted: e.TurnAccepted
    attempts: int = 0
    live: bool = False
    ending: str | None = None
    calls: dict[str, CallView] = Factory(dict)
    asks: dict[str, AskView] = Factory(dict)
    open_calls: set[str] = Factory(set)
    open_asks: set[str] = Factory(set)
    open_waits: dict[str, e.WaitOpened] = Factory(dict)
    ended_waits: set[str] = Factory(set)
    signals: dict[str, e.Signalled] = Factory(dict)  # Those that no wait has taken.
    ids: dict[tuple[type, str], str] = Factory(dict)
    unread: int = 0


_Problems = Iterator[tuple[str, str]]


class LogChecker:
    """Fed one session's events in order. Of an ended turn it keeps only the ending."""

    def __init__(self) -> None:
        self.seq = 0
        self.turns: dict[str, TurnView] = {}
        self.running: str | None = None
        self._endings: dict[str, str] = {}
        self._messages: set[str] = set()  # Steering and signals.

    def feed(self, event: e.Event) -> list[Violation]:
        return [Violation(promise, event.seq, problem) for promise, problem in self._check(event)]

    def _check(self, event: e.Event) -> _Problems:
        if event.seq != self.seq + 1:
            yield "P9", f"it follows event {self.seq}"
        self.seq = event.seq
        if isinstance(event, e.Rewound) and self.turns:
            yield "P1", f"the session is rewound under turn {next(iter(self.turns))!r}"
        if not isinstance(event, e.TurnEvent):
            return
        id, what = event.turn_id, type(event).__name__
        if isinstance(event, e.TurnAccepted):
            if id in self.turns or id in self._endings:
                yield "P9", f"turn {id!r} is accepted a second time"
            else:
                self.turns[id] = TurnView(event)
        elif id in self._endings:
            promise = {e.TurnEnded: "P2", e.TurnStarted: "P8"}.get(type(event), "P3")
            yield promise, f"{what} comes after turn {id!r} ended as {self._endings[id]}"
        elif id not in self.turns:
            yield "P2", f"{what} belongs to turn {id!r}, which was never accepted"
        else:
            yield from self._check_turn(self.turns[id], event)

    def _check_turn(self, turn: TurnView, event: e.TurnEvent) -> _Problems:
        id = event.turn_id
        match event:
            case e.TurnStarted():
                if self.running not in (None, id) or (turn.live and not event.wake):
                    yield "P1", f"turn {id!r} starts while turn {self.running!r} is running"
                if event.wake and not turn.live:
                    yield "P11", f"turn {id!r} wakes though it was not asleep"
                if event.attempt != turn.attempts + 1:
                    yield "P8", f"attempt {event.attempt} of turn {id!r} follows attempt {turn.attempts}"
                self.running, turn.live, turn.attempts = id, True, event.attempt
            case e.AttemptEnded():
                if not turn.live:
                    yield "P5", f"turn {id!r} is repaired though no attempt was under way"
                yield from _check_calls_closed(turn)
            case e.TurnEnded():
                if event.status in ("completed", "failed") and not turn.live:
                    yield "P2", f"turn {id!r} ends as {event.status} though it was not running"
                if event.status == "interrupted" and not turn.attempts:
                    yield "P8", f"turn {id!r} is given up though it never ran"
                yield from _check_waits_closed(turn)
                yield from _check_calls_closed(turn)
                turn.ending = self._endings[id] = event.status
                del self.turns[id]
                if self.running == id:
                    self.running = None
            case e.Steered() | e.Signalled():
                message = event.message_id if isinstance(event, e.Steered) else event.signal_id
                if message in self._messages:
                    yield "P9", f"message {message!r} is stored a second time"
                self._messages.add(message)
                if isinstance(event, e.Steered):
                    turn.unread += 1
                else:
                    turn.signals[message] = event
            case e.AskSettled() | e.AnswerKept():
                yield from _check_answer(turn, event)
            case e.WaitEnded():
                yield from _check_wait_ended(turn, event)
            case e.MetadataReplaced():
                pass
            case _:
                if not turn.live:
                    yield "P3", f"turn {id!r} writes {type(event).__name__} while no attempt is under way"
                yield from _check_work(turn, event)


def _check_waits_closed(turn: TurnView) -> _Problems:
    for id in sorted([*turn.open_asks, *turn.open_waits]):
        yield "P4", f"{id!r} is left open"


def _check_calls_closed(turn: TurnView) -> _Problems:
    for id in sorted(turn.open_calls):
        yield "P5", f"call {id!r} is left {turn.calls[id].status}"
    turn.open_calls.clear()
    turn.live = False


def _check_work(turn: TurnView, event: e.TurnEvent) -> _Problems:
    if (slice := getattr(event, "slice", None)) is not None:
        agent = turn.calls.get(slice)
        if agent is None or agent.status != "running":
            yield "P3", f"sub-agent {slice!r} writes {type(event).__name__} though it is not running"
    match event:
        case e.CallOpened():
            yield from _check_key(turn, event, event.call_id)
            yield from _check_call_opened(turn, event)
        case e.CallStarted() | e.CallProgressed() | e.CallEnded():
            if event.call_id in turn.open_calls:
                yield from _check_call(turn, turn.calls[event.call_id], event)
            else:
                yield "P5", f"{type(event).__name__} is for call {event.call_id!r}, which is not open"
        case e.AskOpened():
            yield from _check_key(turn, event, event.ask_id)
            yield from _check_ask_opened(turn, event)
        case e.WaitOpened():
            if event.wait_id in turn.open_waits or event.wait_id in turn.ended_waits:
                yield "P11", f"wait {event.wait_id!r} is opened a second time"
            turn.open_waits[event.wait_id] = event
        case e.StepRecorded():
            if (e.StepRecorded, event.key) in turn.ids:
                yield "P7", f"step {event.key!r} is recorded a second time"
            turn.ids[e.StepRecorded, event.key] = event.step_id
        case e.InboxRead():
            if event.count > turn.unread:
                yield "P9", f"{event.count} messages are read from an inbox that holds {turn.unread}"
            turn.unread = max(0, turn.unread - event.count)


def _check_key(turn: TurnView, event: e.CallOpened | e.AskOpened, id: str) -> _Problems:
    """Only in format version 1, which has no `scope`, does every call and ask have a key of its own."""
    if event.scope is None and (first := turn.ids.setdefault((type(event), event.key), id)) != id:
        yield "P7" if isinstance(event, e.CallOpened) else "P4", f"{id!r} repeats {first!r} under a new id"


def _check_call_opened(turn: TurnView, event: e.CallOpened) -> _Problems:
    id = event.call_id
    call = turn.calls.setdefault(id, CallView(event))
    if id in turn.open_calls:
        yield "P7", f"call {id!r} is opened while it is {call.status}"
    elif call.finished:
        yield "P7", f"call {id!r} is opened again after it finished as {call.status}"
    call.opened, call.status = event, "pending"
    turn.open_calls.add(id)
    if event.slice in turn.calls:
        turn.calls[event.slice].inside.add(id)


def _check_call(
    turn: TurnView, call: CallView, event: e.CallStarted | e.CallProgressed | e.CallEnded
) -> _Problems:
    id = event.call_id
    if isinstance(event, e.CallStarted):
        if call.status == "running":
            yield "P7", f"call {id!r} starts while it is running"
        if call.gate is not None and turn.asks[call.gate].outcome not in ("approved", "released"):
            yield "P4", f"call {id!r} starts without the approval that it asked for"
        call.status, call.starts = "running", call.starts + 1
    elif isinstance(event, e.CallEnded):
        if event.status == "completed" and call.status != "running":
            yield "P6", f"call {id!r} completes though its start was never stored"
        if event.status == "skipped" and call.starts:
            yield "P7", f"call {id!r} is marked skipped though it had started"
        if event.status == "interrupted" and not call.starts:
            yield "P7", f"call {id!r} is marked interrupted though it never started"
        for inner in sorted(call.inside):
            yield "P5", f"call {inner!r} outlives its sub-agent {id!r}"
        call.status = event.status
        call.finished = event.status in ("completed", "failed", "denied") and not event.doubt
        turn.open_calls.remove(id)
        if call.opened.slice in turn.calls:
            turn.calls[call.opened.slice].inside.discard(id)


def _check_ask_opened(turn: TurnView, event: e.AskOpened) -> _Problems:
    id = event.ask_id
    if earlier := turn.asks.get(id):
        # An answer is asked for again if it fails the agent's rules, or new code names who must give it.
        if earlier.outcome not in ("released", "answered", "approved"):
            yield "P4", f"ask {id!r} is opened again while it is {earlier.outcome or 'open'}"
        deadline = earlier.opened.expires_at
        if deadline != event.expires_at and (deadline is None or deadline > event.at + 0.001):
            yield "P4", f"ask {id!r} is opened again with another deadline"
    turn.asks[id] = AskView(event)
    turn.open_asks.add(id)
    call = turn.calls.get(event.call_id or "")
    if call is not None and call.status == "pending" and call.opened.kind == "tool":
        call.gate = id


def _check_answer(turn: TurnView, event: e.AskSettled | e.AnswerKept) -> _Problems:
    id, outcome = event.ask_id, event.outcome
    if (ask := turn.asks.get(id)) is None:
        yield "P4", f"ask {id!r} is {outcome} though it was never opened"
        return
    if isinstance(event, e.AskSettled):
        if id not in turn.open_asks:
            yield "P4", f"ask {id!r} is {outcome} though it is not open"
    elif not (isinstance(ask.settled, e.AskSettled) and ask.settled.resumable):
        yield "P4", f"an answer is kept for ask {id!r}, which no restart had released"
    if outcome not in _OUTCOMES.get(ask.opened.kind, ()):
        yield "P4", f"ask {id!r}, a {ask.opened.kind}, cannot be {outcome}"
    elif outcome in _VALUES and event.value is not _VALUES[outcome]:
        yield "P4", f"ask {id!r} is {outcome} by the answer {event.value!r:.80}"
    ask.settled = event
    turn.open_asks.discard(id)


def _check_wait_ended(turn: TurnView, event: e.WaitEnded) -> _Problems:
    id = event.wait_id
    if (wait := turn.open_waits.pop(id, None)) is None:
        yield "P11", f"wait {id!r} is {event.outcome} though it is not open"
    elif event.outcome == "elapsed" and wait.until is None:
        yield "P11", f"wait {id!r} elapses though it has no deadline"
    elif event.outcome == "signalled":
        signal = turn.signals.pop(event.signal_id or "", None)
        if signal is None or signal.name != wait.name:
            yield "P11", f"wait {id!r} takes a signal that was not kept for it"
        elif signal.principal not in (None, wait.principal) and wait.role not in signal.roles:
            yield "P11", f"wait {id!r} takes a signal from {signal.principal!r}, who may not send it"
    if event.outcome != "released":
        turn.ended_waits.add(id)


def check_log(events: Iterable[e.Event]) -> Iterator[Violation]:
    """What one session's events, from its first on, show to be wrong. One pass, in linear time."""
    checker = LogChecker()
    for event in events:
        yield from checker.feed(event)
