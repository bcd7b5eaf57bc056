"""Streamed text and progress. The first piece goes at once, and later ones merge into few events."""

from collections.abc import Callable, Iterable

import trio

from ...core import events as e
from ...core.errors import LimitExceeded
from ..session_log import SessionLog
from .scopes import Scope

INTERVAL_SECONDS = 0.06
EVENT_CHARACTERS = 32 * 1024
RUN_CHARACTERS = 1024

# An event's class, and the sub-agent or call that it belongs to.
Channel = tuple[Callable[..., e.TurnEvent], str | None]


class Pacer:
    """One beat for all streams, so that they share their commits."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.turned_at = 0.0  # When the event loop was last seen to switch tasks.
        self._now = now
        self._resting: list[TextStream] = []
        self._wanted = trio.Event()

    def rest(self, stream: "TextStream") -> None:
        self._resting.append(stream)
        self._wanted.set()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            while self._resting:
                await trio.sleep(INTERVAL_SECONDS)
                self.turned_at = self._now()
                due, self._resting = self._resting, []
                for stream in due:
                    stream.release()
            self._wanted = trio.Event()


class Run:
    """Tokens that follow one another in one scope. They are only listed, and later counted as one."""

    __slots__ = ("pieces", "reasoning", "room", "scope", "slice", "until")

    def __init__(
        self, scope: Scope | None, slice: str | None, reasoning: bool, until: float, room: int
    ) -> None:
        self.scope, self.slice, self.reasoning = scope, slice, reasoning
        self.until, self.room = until, room  # The speaker must look up from it at this time, or size.
        self.pieces: list[str] = []


NO_RUN = Run(None, None, False, 0, 0)


class TextStream:
    """What one attempt says. It holds what is not yet an event, and tells each scope its own part."""

    __slots__ = ("_held", "_lengths", "_limit", "_log", "_pacer", "_resting", "_turn_id", "run", "said")

    def __init__(self, pacer: Pacer, log: SessionLog, turn_id: str, limit: int) -> None:
        self.said = 0
        self.run = NO_RUN
        self._pacer, self._log, self._turn_id, self._limit = pacer, log, turn_id, limit
        self._held: dict[Channel, list[str]] = {}
        self._lengths: dict[Channel, int] = {}
        self._resting = False

    def say(self, scope: Scope, slice: str | None, reasoning: bool, text: str) -> None:
        self.end_run()
        if self.said + len(text) > self._limit:
            raise LimitExceeded(f"a turn may say at most {self._limit:,} characters")
        if not text:
            return
        self.said += len(text)
        channel = _channel(slice, reasoning)
        start = self._lengths.get(channel, 0)
        end = self._lengths[channel] = start + len(text)
        if scope.parent is not None:
            scope.note_said(slice, reasoning, start, end)
        self._add(channel, text)

    def begin_run(self, scope: Scope, slice: str | None, reasoning: bool, until: float) -> None:
        if self._resting:
            self.run = Run(scope, slice, reasoning, until, min(RUN_CHARACTERS, self._limit - self.said))

    def end_run(self) -> None:
        if (run := self.run).scope is not None:
            self.run = NO_RUN
            self.say(run.scope, run.slice, run.reasoning, "".join(run.pieces))

    def held(self, slice: str | None, reasoning: bool) -> str:
        self.end_run()
        return "".join(self._held.get(_channel(slice, reasoning), ()))

    def length(self, slice: str | None, reasoning: bool) -> int:
        self.end_run()
        return self._lengths.get(_channel(slice, reasoning), 0)

    def cut(self, scopes: Iterable[Scope], slice: str | None, reasoning: bool, length: int) -> None:
        """The text has been taken back to `length`."""
        self._lengths[_channel(slice, reasoning)] = length
        for scope in scopes:
            scope.cut_said(slice, reasoning, length)

    def progress(self, call_id: str, text: str) -> None:
        self._held.pop((e.CallProgressed, call_id), None)
        self._add((e.CallProgressed, call_id), text)

    def _add(self, channel: Channel, text: str) -> None:
        if pieces := self._held.get(channel):
            pieces.append(text)
        else:
            self._held[channel] = [text]
            if not self._resting:
                self.release()

    def release(self) -> None:
        self.end_run()
        self._resting = bool(self._held)
        if self._held:
            self.flush()
            self._pacer.rest(self)

    def close(self) -> None:
        self.run = NO_RUN
        self._held.clear()

    def flush(self) -> None:
        self.end_run()
        if not self._held:
            return
        held, self._held = self._held, {}
        for (kind, owner), pieces in held.items():
            text = "".join(pieces)
            if kind is e.CallProgressed:
                self._log.emit(e.CallProgressed(self._log.next_seq, self._turn_id, owner or "", text))
                continue
            rest = () if owner is None else (owner,)
            for start in range(0, len(text), EVENT_CHARACTERS):
                self._log.emit(
                    kind(self._log.next_seq, self._turn_id, text[start : start + EVENT_CHARACTERS], *rest)
                )


def _channel(slice: str | None, reasoning: bool) -> Channel:
    return e.ReasoningAdded if reasoning else e.TextAdded if slice is None else e.SliceTextAdded, slice
