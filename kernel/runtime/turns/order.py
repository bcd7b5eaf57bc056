"""The waiting that `core/replay.py` asks for. It lasts while the replay advances, and a few seconds more."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import trio

from ...core.replay import Replay
from ...core.tries import Try

PATIENCE_SECONDS = 3.0
ANY_ADVANCE, CAUGHT_UP = "any advance", "caught up"


class Order:
    __slots__ = ("_advanced_at", "_delayed_until", "_delays", "_events", "_replay", "blocked", "closed")

    def __init__(self, replay: Replay) -> None:
        self.closed = False
        self.blocked: dict[trio.lowlevel.Task, trio.Event] = {}
        self._replay = replay
        self._advanced_at = self._delayed_until = trio.current_time()
        self._delays = 0
        self._events: dict[Hashable, trio.Event] = {}

    @contextmanager
    def delay(self) -> Iterator[None]:
        """A wait that has an end of its own, and so is no stall for those behind it."""
        self._delays += 1
        try:
            yield
        finally:
            self._delays -= 1
            self._delayed_until = trio.current_time()

    @property
    def delayed(self) -> bool:
        return bool(self._delays)

    def patience(self, since: float) -> float:
        """The seconds left to one who began to wait at `since`."""
        return max(since, self._advanced_at) + PATIENCE_SECONDS - trio.current_time()

    def patient(self, since: float = 0) -> bool:
        return self.delayed or self.patience(max(since, self._delayed_until)) > 0

    async def wait(self, reason: Hashable, since: float, at_most: float = PATIENCE_SECONDS) -> bool:
        """Wait for `reason`, or for a stall. Returns whether to stay patient."""
        task, left = trio.lowlevel.current_task(), self.patience(since)
        event = self.blocked[task] = self._events.setdefault(reason, trio.Event())
        try:
            with trio.move_on_after(min(left, at_most) if left > 0 else at_most):
                await event.wait()
        finally:
            del self.blocked[task]
        return self.patient(since)

    async def take_turn(self, done: Try, origin: str) -> None:
        since, patient = trio.current_time(), True
        while not (self.closed or self._replay.may_take(done, origin, patient)):
            patient = await self.wait(done, since)
        self._events.pop(done, None)

    def advanced(self, progress: bool = True) -> None:
        """Wake those who may now go on. Only `progress` through the recorded tries renews their patience."""
        if progress:
            self._advanced_at = trio.current_time()
        if self._events:
            for reason in (ANY_ADVANCE, self._replay.front(), self._replay.caught_up and CAUGHT_UP):
                if (event := self._events.pop(reason, None)) is not None:
                    event.set()

    def close(self) -> None:
        self.closed = True
        for event in self._events.values():
            event.set()
        self._events.clear()
