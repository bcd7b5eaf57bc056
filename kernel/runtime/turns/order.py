"""The waiting that `core/replay.py` asks for. It lasts while the replay advances, and a few seconds more."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import trio

from ...core.replay import Replay
from ...core.tries import Try

PATIENCE_SECONDS = 3.0
ANY_ADVANCE, CAUGHT_UP = "any advance", "caught up"


class Order:
    __slots__ = ("_advanced_at", "_cancels", "_events", "_replay", "closed")

    def __init__(self, replay: Replay) -> None:
        self._cancels = 0
        self.closed = False
        self._replay = replay
        self._advanced_at = trio.current_time()
        self._events: dict[Hashable, trio.Event] = {}

    @contextmanager
    def awaiting_cancel(self) -> Iterator[None]:
        """The agent's own timeout takes its time, which is no stall."""
        self._cancels += 1
        try:
            yield
        finally:
            self._cancels -= 1
            self._advanced_at = trio.current_time()

    def patient(self, since: float = 0) -> bool:
        return bool(self._cancels) or trio.current_time() < max(since, self._advanced_at) + PATIENCE_SECONDS

    async def wait(self, reason: Hashable, since: float) -> bool:
        """Wait for `reason`, or for a stall. Returns whether to stay patient, having begun at `since`."""
        left = max(since, self._advanced_at) + PATIENCE_SECONDS - trio.current_time()
        with trio.move_on_after(left if left > 0 else PATIENCE_SECONDS):
            await self._events.setdefault(reason, trio.Event()).wait()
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
