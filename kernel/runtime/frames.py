"""Where in a turn some code is running, which decides the keys of what it does.

The agent, each sub-agent, each tool and each step has a frame, and counts occurrences within it. A replay
skips finished steps and calls, so what they did inside must not shift the keys of what comes after.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from ..core import events as e
from ..core.values import Json, check_name, digest
from .attempt import Attempt

if TYPE_CHECKING:
    from .turn import Turn

current_frame: ContextVar[Frame | None] = ContextVar("turn_kernel_frame", default=None)


class Frame:
    __slots__ = (
        "_counts",
        "_reads",
        "_reads_noted",
        "_token",
        "attempt",
        "call_id",
        "closed",
        "prefix",
        "turn",
    )

    def __init__(self, turn: Turn, attempt: Attempt, prefix: str, call_id: str | None) -> None:
        self.turn = turn
        self.attempt = attempt
        self.prefix = prefix
        self.call_id = call_id  # The tool call that it is inside, if any.
        self.closed = False
        self._counts: dict[str, int] = {}
        self._reads = self._reads_noted = 0

    def __enter__(self) -> Frame:
        self._token = current_frame.set(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.closed = True
        current_frame.reset(self._token)

    def key(self, sort: str, given: str | None, *default: Json) -> str:
        """A given key stands for one thing. Without one, equal things are told apart by occurrence."""
        if given is None:
            return self.occurrence(digest(self.prefix, sort, *default))
        self._note_reads()
        key = f"{sort}\n{check_name(given, 'the key')}"
        # Readable at the top level, where the fold gives it back as a call's `key`.
        return digest(self.prefix, key) if self.prefix else key

    def occurrence(self, base: str) -> str:
        self._note_reads()
        count = self._counts.get(base, 0)
        self._counts[base] = count + 1
        return f"{base}\t{count}" if count else base

    def give_back(self, key: str) -> None:
        """Nothing came of `key`, so trying again is the same occurrence, and a replay goes straight to it."""
        base, _, count = key.partition("\t")
        if self._counts.get(base) == int(count or 0) + 1:
            self._counts[base] -= 1

    def read_inbox(self) -> list[str]:
        """Each read gives what it gave in earlier attempts, so that the agent takes the same path."""
        turn = self.attempt.turn
        self._reads += 1
        earlier = turn.reads.get(self.prefix)
        if earlier and self._reads <= next(reversed(earlier)):
            self._reads_noted = self._reads
            return list(earlier.get(self._reads, ()))
        texts = [message.text for message in turn.unread]
        if texts:
            self._note_reads(len(texts))
        return texts

    def _note_reads(self, count: int = 0) -> None:
        # Empty reads are written only once something rests on them, so that polling costs nothing.
        if self._reads > self._reads_noted:
            self._reads_noted = self._reads
            self.attempt.emit(e.InboxRead, self.prefix, self._reads, count)
