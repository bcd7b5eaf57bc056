"""A session's log as its one writer sees it.

An event changes the state at once, and leaves the kernel only after the journal has committed its batch.
"""

from collections.abc import Awaitable, Callable, Iterable

import orjson
import trio

from ..core import events as e
from ..core.fold import SessionState
from ..core.limits import MIB
from ..core.records import Ask
from ..core.rows import encode, pack
from ..stores.base import Append, Head, OpenAsk
from .heads import Rest, head_at, open_ask

# With this much unsaved, those with more to add wait, so that no session makes a commit too big to store.
COMMIT_BYTES = 64 * MIB


class Superseded(Exception):
    """The session has moved on in the store without this writer. Load it afresh."""


class Batch:
    __slots__ = ("_done", "asks", "encoded", "error", "events", "firsts", "size", "values")

    def __init__(self) -> None:
        self.events: list[e.Event] = []
        self.encoded: list[bytes] = []
        self.values: dict[str, bytes] = {}
        self.asks: dict[str, OpenAsk | None] = {}
        self.firsts: dict[str, e.Event] = {}  # What `Store.find` will give.
        self.size = 0
        self.error: Exception | None = None
        self._done: trio.Event | None = None  # Nobody waits for streamed text.

    def wait(self) -> Awaitable[None]:
        """Only for a batch that is pending or being written."""
        if self._done is None:
            self._done = trio.Event()
        return self._done.wait()

    def settle(self, error: Exception | None = None) -> None:
        self.error = error
        if self._done is not None:
            self._done.set()


class SessionLog:
    __slots__ = ("_epoch", "_pending", "_schedule", "_writing", "gone", "head", "metadata", "state")

    def __init__(self, head: Head, state: SessionState, schedule: Callable[[], None]) -> None:
        self.head = head  # As the store has it.
        self.state = state  # With the events that are not yet stored.
        self.metadata = head.metadata
        self.gone: Exception | None = None
        self._schedule = schedule
        self._epoch = head.epoch + 1
        self._pending: Batch | None = None
        self._writing: Batch | None = None

    @property
    def next_seq(self) -> int:
        return self.state.seq + 1

    @trio.lowlevel.enable_ki_protection
    def emit(self, event: e.Event, value: bytes | None = None) -> None:
        """`value` is what the event keeps apart from the log."""
        self.check()
        data = encode(event)
        self.state.apply(event)
        batch = self._pending or self.touch()
        batch.events.append(event)
        batch.encoded.append(data)
        batch.size += len(data)
        if value is not None and (id := e.value_apart(event)):
            batch.values[id] = value
            batch.size += len(value)
        if type(event) in e.WORK_TYPES:
            return
        match event:
            case e.TurnAccepted():
                batch.firsts.setdefault(event.turn_id, event)
            case e.Steered(message_id=alias) | e.Signalled(signal_id=alias):
                batch.firsts[alias] = event
            case e.AskOpened():
                self.index(self.state.turns[event.turn_id].open_asks[event.ask_id])
            case e.AskSettled():
                batch.asks[event.ask_id] = None
            case e.SessionUpdated() if event.metadata is not None:
                self.metadata = orjson.dumps(event.metadata)

    def emit_all(self, events: Iterable[e.Event]) -> None:
        for event in events:
            self.emit(event)

    def index(self, ask: Ask) -> None:
        self.touch().asks[ask.id] = open_ask(self.head, ask)

    def touch(self) -> Batch:
        """Have the session written, even with no events."""
        if self._pending is None:
            self.check()
            self._pending = Batch()
            self._schedule()
        return self._pending

    @property
    def unsaved(self) -> bool:
        return bool(self._pending or self._writing)

    @property
    def backlog(self) -> int:
        return len(self._pending.events) if self._pending else 0

    @property
    def full(self) -> bool:
        return self._pending is not None and self._pending.size > COMMIT_BYTES

    def find_unsaved(self, id: str) -> e.Event | None:
        batches = (self._writing, self._pending)
        return next((batch.firsts[id] for batch in batches if batch and id in batch.firsts), None)

    async def saved(self) -> None:
        """Wait until every event so far is durable."""
        if batch := self._pending or self._writing:
            await batch.wait()
            if batch.error is None:
                return
        self.check()

    def check(self) -> None:
        if self.gone is not None:
            raise type(self.gone)(str(self.gone))

    def take(self, now: float, rest: Rest) -> Append:
        """What is pending, which from now on is being written."""
        batch = self._writing = self.touch()
        self._pending = None
        head = head_at(self.head, self.state, self._epoch, now, rest)
        if self.metadata is not head.metadata:
            head = head._replace(metadata=self.metadata)
        rows = pack(batch.events, batch.encoded)
        return Append(self.head.epoch, self.head.seq, head, rows, batch.values, batch.asks)

    def committed(self, head: Head) -> list[e.Event]:
        batch, self._writing = self._writing, None
        assert batch is not None
        self.head = head
        batch.settle()
        return batch.events

    def close(self, reason: Exception) -> None:
        """Drop what is unsaved, and tell those who wait for it."""
        self.gone = reason
        for batch in (self._pending, self._writing):
            if batch is not None:
                batch.settle(reason)
        self._pending = self._writing = None
        del self._schedule  # It holds the actor, which holds this.
