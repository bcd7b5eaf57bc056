"""One turn's part of the fold.

A turn is queued, then running, then ended. While it is running it is either `live` (an attempt is under way,
or dormant) or between attempts. Its calls go pending, running, ended; its asks and waits go open, settled. A
later try may open an unfinished call or a released ask again, under the same id.
"""

from collections.abc import Sequence
from operator import attrgetter

import orjson
from attrs import Factory, define

from . import events as e
from . import version1
from .records import Ask, CallRecord, Notice, SessionStatus, TurnRecord, Usage
from .tries import Said, Tries, Try, TryEnding
from .values import Json


def steering_size(message: e.Steered) -> int:
    return len(orjson.dumps((message.text, message.metadata)))


@define
class AskState:
    ask: Ask
    opened: e.AskOpened
    settled: e.AskSettled | e.AnswerKept | None = None

    @property
    def outcome(self) -> e.Outcome | None:
        return self.settled.outcome if self.settled else None

    @property
    def resumable(self) -> bool:
        return isinstance(self.settled, e.AskSettled) and self.settled.resumable


@define
class TurnState:
    """A turn's record, and what a later attempt needs in order to replay it."""

    record: TurnRecord
    accepted: e.TurnAccepted
    live: bool = False
    position: int | None = None  # Its place in the order of running: the seq of its start, or else its end.
    tries: Tries = Factory(Tries)
    calls: dict[str, CallRecord] = Factory(dict)
    asks: dict[str, AskState] = Factory(dict)
    approvals: dict[str, AskState] = Factory(dict)  # By call.
    open_asks: dict[str, Ask] = Factory(dict)
    open_waits: dict[str, e.WaitOpened] = Factory(dict)
    signals: dict[str, e.Signalled] = Factory(dict)
    kept_signals: dict[str, e.Signalled] = Factory(dict)  # Those that no wait has taken.
    steps: dict[str, e.StepRecorded] = Factory(dict)
    step_texts: dict[str, tuple[str, str]] = Factory(dict)
    unread: list[e.Steered] = Factory(list)
    reads: dict[str, dict[int, list[e.Steered]]] = Factory(dict)
    steering_bytes: int = 0
    usage: dict[str, e.UsageReported] = Factory(dict)
    slice_cursors: dict[str, Json] = Factory(dict)
    old_metadata: tuple[e.MetadataReplaced, ...] = ()
    doubts: Sequence[str] = ()
    cut_calls: tuple[tuple[str, int], ...] = ()  # Each call that was interrupted, and at which seq.
    retries: int = 0
    wakes: int = 0
    # What decides whether it is given up.
    progressed: bool = False
    cut_off: e.AttemptEnded | None = None
    cut_off_waiting: bool = False
    cut_offs: int = 0  # Those that did not find it waiting.
    stalls: int = 0
    crashes_waiting: int = 0  # In a row.
    trials: int = 0
    alone: bool = False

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
    def sent(self) -> int:
        """The seq at which its message arrived."""
        return self.accepted.sent or self.accepted.seq

    @property
    def status(self) -> SessionStatus:
        if self.open_asks or self.open_waits:
            return "waiting" if self.open_asks else "sleeping"
        return "retrying" if self.retries else "running"

    def speaker(self, slice: str | None) -> TurnRecord | CallRecord:
        return self.record if slice is None else self.calls[slice]

    def total_usage(self) -> Usage | None:
        if not self.usage:
            return None
        inputs = [u.input_tokens for u in self.usage.values() if u.input_tokens is not None]
        outputs = [u.output_tokens for u in self.usage.values() if u.output_tokens is not None]
        cached = [u.cached_tokens for u in self.usage.values() if u.cached_tokens is not None]
        complete = len(inputs) == len(outputs) == len(self.usage)
        return Usage(
            sum(inputs) if inputs else None,
            sum(outputs) if outputs else None,
            complete,
            sum(cached) if cached else None,
        )

    def apply(self, event: e.TurnEvent) -> None:
        record = self.record
        match event:
            case e.TextAdded():
                # With no other reference to it, CPython grows a string in place and does not copy it.
                text, record.text = record.text, ""
                text += event.text
                record.text = text
            case e.TurnStarted():
                self._start(event)
            case e.CallOpened():
                self._open_call(event)
            case e.CallStarted():
                self._start_call(event)
            case e.CallEnded():
                self._end_call(event)
            case e.TurnEnded():
                record.status, record.error, record.ended_at = event.status, event.error, event.at
                record.usage, record.output = self.total_usage(), event.output
                self.position = self.position or event.seq
                self.live, self.retries = False, 0
            case e.StepRecorded() | e.StepFailed():
                self._end_step(event)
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
            case e.UnknownReported():
                self.tries.end(self.tries.latest[event.call_id], "unsure", event)
            case e.AskOpened():
                self._open_ask(event)
            case e.AskSettled() | e.AnswerKept():
                self._settle_ask(event)
            case e.WaitOpened():
                id = event.wait_id
                self.open_waits[id] = event
                self.tries.open(
                    Try(
                        "wait",
                        event.name or "",
                        event.seconds,
                        event.key,
                        event.scope,
                        event.origin,
                        id,
                        event,
                    )
                )
            case e.WaitEnded():
                del self.open_waits[event.wait_id]
                self.kept_signals.pop(event.signal_id or "", None)
                self._settle(event.wait_id, event)
            case e.Signalled():
                self.signals[event.signal_id] = self.kept_signals[event.signal_id] = event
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
            case e.Noticed():
                if (notice := Notice(event.kind, event.text, event.details)) not in record.notices:
                    record.notices.append(notice)
            case e.MetadataReplaced():
                self.old_metadata += (event,)
            case e.TrialEnded():
                self.alone, self.trials = False, self.trials + 1
            case e.AttemptEnded():
                # Version 1 released the asks of a waiting turn, and said no more.
                released = any(ask.resumable and ask.opened.scope is None for ask in self.asks.values())
                self.live, self.retries, self.cut_off = False, 0, event
                self.cut_off_waiting = event.waiting or released
                self.cut_offs += not self.cut_off_waiting
                self.stalls += event.stalled
                self.crashes_waiting = (
                    self.crashes_waiting + 1 if event.waiting and event.cause == "crash" else 0
                )

    def _start(self, event: e.TurnStarted) -> None:
        record = self.record
        record.status, record.attempts = "running", event.attempt
        record.text = record.reasoning = ""
        for call in record.calls:
            if call.open:  # It has slept with its turn.
                call.text = call.reasoning = ""
        self.live, self.progressed, self.alone = True, False, event.alone
        self.position = self.position or event.seq
        self.doubts = event.doubts or self.doubts
        self.wakes += event.wake

    def _progress(self) -> None:
        self.progressed, self.stalls, self.trials, self.crashes_waiting = True, 0, 0, 0

    def _said(self, spans: Json) -> list[Said]:
        return [
            (slice, reasoning, getattr(self.speaker(slice), "reasoning" if reasoning else "text")[start:end])
            for slice, reasoning, start, end in spans or ()
        ]

    def _end_step(self, event: e.StepRecorded | e.StepFailed) -> None:
        said = self._said(event.said)
        self.tries.add_step(event, said)
        if isinstance(event, e.StepRecorded):
            self.steps[event.key] = event
            self._progress()
            if said:
                text, reasoning = (
                    "".join(part[2] for part in said if part[1] == kind) for kind in (False, True)
                )
                self.step_texts[event.key] = text, reasoning

    def _open_call(self, event: e.CallOpened) -> None:
        id = event.call_id
        if call := self.calls.get(id):
            # `started_at` stays, because an earlier start still makes the outcome unknown.
            call.args, call.status, call.result, call.size = event.args, "pending", None, None
            call.name, call.text, call.reasoning, call.proposed_args = event.name, "", "", None
            if call.kind == "external":  # Whatever runs it says that it has not begun after all.
                call.started_at = None
        else:
            call = self.calls[id] = CallRecord(id, event.name, event.args, kind=event.kind, slice=event.slice)
            call.key = (
                version1.given_key(event)
                if event.scope is None
                else None
                if event.scope
                else event.key or None
            )
            self.record.calls.append(call)
        if event.kind != "external":
            inner = f"{event.retry_of or id}\n"
            self.tries.open(
                Try(
                    event.kind, event.name, event.args, event.key, event.scope, event.origin, id, event, inner
                )
            )

    def _start_call(self, event: e.CallStarted) -> None:
        call = self.calls[event.call_id]
        call.status, call.started_at = "running", event.at
        if opened := self.tries.latest.get(call.id):
            opened.started, opened.corrected = True, event.args
            if event.args is not None:
                call.proposed_args = opened.content
        if event.args is not None:
            call.args = event.args

    def _end_call(self, event: e.CallEnded) -> None:
        call = self.calls[event.call_id]
        call.status, call.result, call.size, call.progress = event.status, event.result, event.size, None
        if call.finished:
            self._progress()
        if (opened := self.tries.latest.get(call.id)) is None:
            return
        if call.kind == "tool" and (event.doubt or event.status == "interrupted"):
            self.cut_calls += ((call.id, event.seq),)
        if event.waited is not None:
            self.tries.end(opened, "cancelled", event, self._said(event.said))
        elif call.finished or event.result is not None:
            ending: TryEnding = "finished" if call.finished and not event.doubt else "unsure"
            self.tries.end(opened, ending, event, self._said(event.said))
        else:
            self.tries.loose[call.id] = opened  # The kernel cut it off, and the agent saw nothing.

    def _open_ask(self, event: e.AskOpened) -> None:
        call = self.calls.get(event.call_id or "")
        approval = call is not None and (event.purpose or version1.is_approval(event, call.name, call.args))
        ask = Ask.of(event, call.args if call and approval else None)
        self.asks[ask.id] = state = AskState(ask, event)
        self.open_asks[ask.id] = ask
        if call and approval:
            self.approvals[call.id] = state
        else:
            shown = [event.details, event.call_id]
            self.tries.open(
                Try(ask.kind, ask.prompt, shown, event.key, event.scope, event.origin, ask.id, event)
            )

    def _settle_ask(self, event: e.AskSettled | e.AnswerKept) -> None:
        state = self.asks[event.ask_id]
        state.settled = event
        self.open_asks.pop(event.ask_id, None)
        self._settle(event.ask_id, event)
        if self.approvals.get(call_id := state.ask.call_id or "") is state and event.outcome != "released":
            self.calls[call_id].decided_by, self.calls[call_id].reason = event.principal, event.reason
            if state.ask.purpose == "divergence" and event.outcome == "approved":
                self.tries.excused["" if event.principal is None else state.ask.approver] = state.opened.seq

    def _settle(self, id: str, event: e.AskSettled | e.AnswerKept | e.WaitEnded) -> None:
        if finished := event.outcome != "released":
            self._progress()
        if (opened := self.tries.latest.get(id)) and (finished or getattr(event, "waited", None) is not None):
            self.tries.end(opened, "finished" if finished else "cancelled", event)

    def _read_inbox(self, event: e.InboxRead) -> None:
        reads = self.reads.setdefault(event.scope, {})
        given_back: list[e.Steered] = []
        while reads and next(reversed(reads)) >= event.number:
            given_back += reads.popitem()[1]
        if given_back:
            self.steering_bytes -= sum(map(steering_size, given_back))
            kept = (message for scope in self.reads.values() for read in scope.values() for message in read)
            self.record.steering = [message.text for message in sorted(kept, key=attrgetter("seq"))]
            made = self.tries.inside[event.scope]
            self.tries.forget(
                event.scope, [t for t in made if t.kind == "inbox" and int(t.key) >= event.number]
            )
        reads[event.number] = taken = self.unread[: event.count]
        del self.unread[: event.count]
        self.record.steering += [message.text for message in taken]
        if taken:
            read = Try("inbox", "", None, str(event.number), event.scope, event.origin, "", event)
            self.tries.inside.setdefault(event.scope, []).append(read)
            self.tries.end(read, "finished", event)
