"""A session's actor: the one writer of its log, and the one place where its turns begin and end.

Every transition is synchronous. An event changes the state at once, and leaves the kernel only after the
journal has committed it. An actor has no task of its own, and exists only while its session has work.
"""

from collections.abc import Iterable

import trio

from ...core import endings
from ...core import events as e
from ...core.fold import SessionState, TurnState
from ...core.limits import MIB
from ...core.rows import encode, pack
from ...stores.base import Append, Head
from ..heads import head_at
from ..host import Host, log
from ..turns.attempt import Attempt
from ..turns.task import run_agent

# With this much unsaved, those with more to add wait, so that no session makes a commit too big to store.
COMMIT_BYTES = 64 * MIB


class Superseded(Exception):
    """The session has moved on in the store without this actor. Load it afresh."""


class _Batch:
    __slots__ = ("done", "error", "events", "messages", "size", "values")

    def __init__(self) -> None:
        self.events: list[e.Event] = []
        self.values: dict[str, bytes] = {}
        self.messages: dict[str, e.TurnAccepted | e.Steered] = {}
        self.size = 0
        self.done = trio.Event()
        self.error: Exception | None = None


class Actor:
    __slots__ = ("_epoch", "_pending", "_writing", "attempt", "gone", "head", "host", "state", "users")

    def __init__(self, host: Host, head: Head, state: SessionState) -> None:
        self.host = host
        self.head = head  # As the store has it.
        self.state = state  # With the events that are not yet stored.
        self.attempt: Attempt | None = None
        self.users = 0
        self.gone: Exception | None = None
        self._epoch = head.epoch + 1
        self._pending: _Batch | None = None
        self._writing: _Batch | None = None

    # Turns

    @trio.lowlevel.enable_ki_protection
    def recover(self) -> None:
        """Take over from a writer that has stopped. A new actor has no live turn for this to touch."""
        host, turn = self.host, self.state.current
        if turn is not None:
            self.emit_all(endings.end_attempt(turn, self.state.seq, "crash", round(self.head.alive_at, 3)))
            if reason := endings.reason_to_give_up(
                turn, host.environment.now(), host.max_attempts, host.limits
            ):
                log.warning("gave up turn %s of session %r: %s", turn.record.id, self.head.name, reason)
                self.end_turn(turn, "interrupted", reason)
        self.advance()

    @trio.lowlevel.enable_ki_protection
    def advance(self, first: TurnState | None = None) -> None:
        """Start the next attempt, if none is under way."""
        if self.attempt is not None or self.host.stopping or not self.state.turns:
            return
        turn = self.state.current or first or next(iter(self.state.turns.values()))
        self.emit(e.TurnStarted(self.state.seq + 1, turn.record.id, turn.record.attempts + 1))
        self.attempt = Attempt(self, turn)
        self.host.spawn(run_agent, f"turn {turn.record.id} of session {self.head.name!r}", self.attempt)

    @trio.lowlevel.enable_ki_protection
    def end_turn(
        self, turn: TurnState, status: e.Ending, error: str | None = None, *, then: TurnState | None = None
    ) -> None:
        if self.attempt is not None and self.attempt.turn is turn:
            self._seal()
        self.emit_all(endings.end_turn(turn, self.state.seq, status, error, self.host.environment.stamp()))
        self.advance(then)

    def cancel_all(self) -> None:
        self._seal()
        while turn := self.state.current or next(iter(self.state.turns.values()), None):
            now = self.host.environment.stamp()
            self.emit_all(endings.end_turn(turn, self.state.seq, "cancelled", None, now))

    def suspend(self) -> None:
        """End the attempt but not its turn, which the next boot restarts."""
        if (turn := self.state.current) is not None:
            self._seal()
            self.emit_all(
                endings.end_attempt(turn, self.state.seq, "shutdown", self.host.environment.stamp())
            )

    def _seal(self) -> None:
        if self.attempt is not None:
            self.attempt.speech.flush()
            self.attempt.seal()
            self.attempt = None

    # The log

    @trio.lowlevel.enable_ki_protection
    def emit(self, event: e.Event, value: bytes | None = None) -> None:
        """`value` is what the event keeps apart from the log."""
        self.check()
        self.state.apply(event)
        batch = self._pending or self.touch()
        batch.events.append(event)
        batch.size += len(encode(event)) + len(value or b"")
        if type(event) is e.TurnAccepted:
            batch.messages.setdefault(event.turn_id, event)
        elif type(event) is e.Steered:
            batch.messages[event.message_id] = event
        if value is not None and (id := e.value_apart(event)):
            batch.values[id] = value

    def emit_all(self, events: Iterable[e.Event]) -> None:
        for event in events:
            self.emit(event)

    def touch(self) -> _Batch:
        """Have the session written, even with no events."""
        if self._pending is None:
            self._pending = _Batch()
            self.host.journal.schedule(self)
        return self._pending

    @property
    def backlog(self) -> int:
        return len(self._pending.events) if self._pending else 0

    @property
    def full(self) -> bool:
        return self._pending is not None and self._pending.size > COMMIT_BYTES

    def unsaved_message(self, message_id: str) -> e.TurnAccepted | e.Steered | None:
        for batch in (self._writing, self._pending):
            if batch is not None and message_id in batch.messages:
                return batch.messages[message_id]
        return None

    async def saved(self) -> None:
        """Wait until every event so far is durable."""
        if batch := self._pending or self._writing:
            await batch.done.wait()
            if batch.error is not None:
                self.check()
        else:
            self.check()

    def check(self) -> None:
        if self.gone is not None:
            raise type(self.gone)(str(self.gone))

    def take(self) -> Append | None:
        batch, self._pending = self._pending, None
        if batch is None:
            return None
        self._writing = batch
        head = head_at(self.head, self.state, self._epoch, self.host.environment.now())
        return Append(self.head.epoch, self.head.seq, head, pack(batch.events), batch.values)

    def committed(self, append: Append) -> None:
        batch, self._writing = self._writing, None
        if batch is None:
            self.host.hub.recheck(self.head.name)
            return
        head = self.head = append.head
        batch.done.set()
        if batch.events:
            self.host.hub.publish(head, batch.events, sum(len(row.data) for row in append.rows))
        self.leave_if_idle()

    def refused(self) -> None:
        self.abandon(Superseded())
        self.host.hub.recheck(self.head.name)

    # Leaving

    def leave_if_idle(self) -> None:
        if not (self.users or self.state.turns or self._pending or self._writing):
            self.abandon(Superseded())

    def abandon(self, reason: Exception) -> None:
        """Stop without writing. Whoever loads the session next repairs what this leaves."""
        if self.gone is not None:
            return
        self.gone = reason
        del self.host.actors[self.head.name]
        self.host.hub.latest.pop(self.head.name, None)
        if self.attempt is not None:
            self.attempt.seal()
            self.attempt = None
        for batch in (self._pending, self._writing):
            if batch is not None:
                batch.error = reason
                batch.done.set()
        self._pending = self._writing = None
