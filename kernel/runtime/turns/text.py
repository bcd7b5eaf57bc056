"""Streamed text and progress. The first piece goes at once, and later ones merge into few events."""

from collections import deque
from collections.abc import Callable

import trio

from ...core import events as e

INTERVAL_SECONDS = 0.06
# Streams that fall due this close together share a commit.
SLACK_SECONDS = 0.01
EVENT_CHARACTERS = 32 * 1024

# An event's class, and the sub-agent or call that it belongs to.
Channel = tuple[type[e.TurnEvent], str | None]


class Pacer:
    """One timer for all streams."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.turned_at = 0.0  # When the event loop was last seen to switch tasks.
        self._now = now
        self._resting: deque[tuple[float, Speech]] = deque()
        self._wanted = trio.Event()

    def rest(self, speech: "Speech") -> None:
        self._resting.append((trio.current_time() + INTERVAL_SECONDS, speech))
        self._wanted.set()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            while self._resting:
                await trio.sleep_until(self._resting[0][0])
                self.turned_at = self._now()
                due = trio.current_time() + SLACK_SECONDS
                while self._resting and self._resting[0][0] <= due:
                    self._resting.popleft()[1].release()
            self._wanted = trio.Event()


def _drop(*_: object) -> None:
    pass


class Speech:
    """What one attempt has said that is not yet an event."""

    __slots__ = ("_emit", "_held", "_pacer", "_resting")

    def __init__(self, pacer: Pacer, emit: Callable[..., None]) -> None:
        self._pacer = pacer
        self._emit = emit
        self._held: dict[Channel, list[str]] = {}
        self._resting = False

    def add(self, channel: Channel, text: str) -> None:
        if pieces := self._held.get(channel):
            pieces.append(text)
        else:
            self._held[channel] = [text]
            if not self._resting:
                self.release()

    def replace(self, channel: Channel, text: str) -> None:
        self._held.pop(channel, None)
        self.add(channel, text)

    def release(self) -> None:
        self._resting = bool(self._held)
        if self._held:
            self.flush()
            self._pacer.rest(self)

    def close(self) -> None:
        """Drop what is held, and the attempt, so that the two do not keep each other in memory."""
        self._held.clear()
        self._emit = _drop

    def flush(self) -> None:
        if not self._held:
            return
        held, self._held = self._held, {}
        for (kind, owner), pieces in held.items():
            text = "".join(pieces)
            if kind is e.CallProgressed:
                self._emit(kind, owner, text)
                continue
            rest = () if owner is None else (owner,)
            for start in range(0, len(text), EVENT_CHARACTERS):
                self._emit(kind, text[start : start + EVENT_CHARACTERS], *rest)
