"""Where in a turn some code is running, which decides the keys of what it does.

The agent, each sub-agent, each tool and each step has a frame, and counts occurrences within it. A replay
skips finished steps and calls, so what they did inside must not shift the keys of what comes after.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import trio

from ...core import events as e
from ...core.errors import KeyConflict, leaves
from ...core.values import Json, check_name, digest
from .attempt import Attempt

if TYPE_CHECKING:
    from .turn import Turn

current_frame: ContextVar[Frame | None] = ContextVar("turn_kernel_frame", default=None)


def is_cancel(error: BaseException | None) -> bool:
    return error is not None and any(isinstance(leaf, trio.Cancelled) for leaf in leaves(error))


def return_unreached(attempt: Attempt, prefix: str, reads: int) -> None:
    """Messages that were read under `prefix` before, and not reached this time, go back in the inbox."""
    earlier = attempt.turn.reads.get(prefix)
    if earlier and not attempt.sealed and next(reversed(earlier)) > reads:
        missed = [message for number, read in earlier.items() if number > reads for message in read]
        attempt.emit(e.InboxRead, prefix, reads + 1, 0)
        for old in missed:
            id = digest(old.message_id, attempt.number)
            attempt.emit(e.Steered, id, old.text, old.directory, old.principal, old.metadata)


class Frame:
    __slots__ = (
        "_counts",
        "_reads",
        "_reads_noted",
        "_spare",
        "_steps",
        "_token",
        "_told",
        "attempt",
        "call_id",
        "closed",
        "prefix",
        "since",
        "turn",
        "used",
    )

    def __init__(
        self, turn: Turn, attempt: Attempt, prefix: str, call_id: str | None, since: int = 0
    ) -> None:
        self.turn = turn
        self.attempt = attempt
        self.prefix = prefix
        self.call_id = call_id  # The tool call that it is inside, if any.
        self.since = since  # Events before this belong to an earlier try of a call that it is inside.
        self.closed = False
        self.used = False  # Whether anything that a replay would meet has happened in it.
        self._counts: dict[str, int] = {}
        self._spare: dict[str, list[str]] | None = None
        self._steps: set[str] | None = None
        self._told: dict[str, int] | None = None
        self._reads = self._reads_noted = 0

    def __enter__(self) -> Frame:
        self._token = current_frame.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.prefix in self.attempt.turn.reads and is_cancel(error):
            # A retry resumes it, and must read the same. Otherwise the turn's end sees to its messages.
            cut_short, self.closed = self.attempt.cut_short, True
            cut_short[self.prefix] = max(self._reads, cut_short.get(self.prefix, 0))
        else:
            self.close()
        current_frame.reset(self._token)

    def close(self) -> None:
        self.closed = True
        self.attempt.cut_short.pop(self.prefix, None)
        return_unreached(self.attempt, self.prefix, self._reads)

    def key(self, sort: str, given: str | None, *content: Json) -> str:
        """A given key stands for one thing. Without one, equal things are told apart by occurrence."""
        if given is None:
            return self.occurrence(digest(self.prefix, sort, *content))
        key = f"{sort}\n{check_name(given, 'the key')}"
        # Readable at the top level, where the fold gives it back as a call's `key`.
        key = digest(self.prefix, key) if self.prefix else key
        self.attempt.bind_key(key, given, digest(*content))
        self._note_reads()
        self.used = True
        return key

    def occurrence(self, base: str) -> str:
        self._note_reads()
        self.used = True
        if self._spare and (spare := self._spare.get(base)):
            return spare.pop()
        count = self._counts.get(base, 0)
        self._counts[base] = count + 1
        return f"{base}\t{count}" if count else base

    def give_back(self, key: str) -> None:
        """The agent got nothing for `key`, so trying again is the same occurrence, as it is in a replay."""
        if (base := key.partition("\t")[0]) in self._counts:
            self._spare = self._spare or {}
            self._spare.setdefault(base, []).append(key)

    def last_met(self, call_id: str) -> int:
        """The seq up to which this call's unknown outcomes are behind the code in this frame."""
        return max(self.since, self._told.get(call_id, 0)) if self._told else self.since

    def meet(self, call_id: str, seq: int) -> None:
        """The code in this frame is told of the unknown outcome that was recorded at `seq`."""
        self._told = self._told or {}
        self._told[call_id] = seq

    def tries(self, key: str) -> int:
        """How many times the step `key` has raised after using its frame."""
        return self._counts.get(f"{key}\n", 0)

    def count_try(self, key: str) -> None:
        self._counts[f"{key}\n"] = self.tries(key) + 1

    @contextmanager
    def stepping(self, key: str) -> Iterator[None]:
        """Unlike equal calls, two steps under one key may differ, and a replay could swap their values."""
        if self._steps is None:
            self._steps = set()
        if key in self._steps:
            raise KeyConflict(f"a step {key!r} is already under way; give parallel steps different keys")
        self._steps.add(key)
        try:
            yield
        finally:
            self._steps.remove(key)

    def read_inbox(self) -> list[str]:
        """Each read gives what it gave in earlier attempts, so that the agent takes the same path."""
        turn = self.attempt.turn
        self._reads += 1
        earlier = turn.reads.get(self.prefix)
        if earlier and self._reads <= next(reversed(earlier)):
            self._reads_noted, self.used = self._reads, True
            return [message.text for message in earlier.get(self._reads, ())]
        texts = [message.text for message in turn.unread]
        if texts:
            self._note_reads(len(texts))
        return texts

    def _note_reads(self, count: int = 0) -> None:
        # Empty reads are written only once something rests on them, so that polling costs nothing.
        if self._reads > self._reads_noted:
            self._reads_noted, self.used = self._reads, True
            self.attempt.emit(e.InboxRead, self.prefix, self._reads, count)
