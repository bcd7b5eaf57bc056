"""The earlier turns that fit a budget. Reading them costs the same however long the session is."""

import math
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, TypeVar

from ..core.records import TurnRecord
from ..models.base import Message
from ..runtime.turns.turn import Turn
from .transcript import Transcript, transcript_of

HistoryRule = Callable[[Turn], Awaitable[Sequence[TurnRecord | str]]]

PAGE_TURNS = 64
# What all of one Assistant's cached windows may weigh together, and what an empty one counts for.
CACHE_CHARACTERS = 32_000_000
WINDOW_CHARACTERS = 2000


class Window:
    """Whole turns, oldest first."""

    __slots__ = ("_turns", "image_bytes", "messages", "size")

    def __init__(self, turns: Iterable[Transcript] = ()) -> None:
        self.messages: list[Message] = []
        self.size = self.image_bytes = 0
        self._turns: deque[tuple[int, int, int]] = deque()
        for turn in turns:
            self.add(turn)

    def add(self, turn: Transcript) -> None:
        self.messages += turn.messages
        self.size += turn.size
        self.image_bytes += turn.image_bytes
        self._turns.append((len(turn.messages), turn.size, turn.image_bytes))

    def fit(self, room: int) -> None:
        """Drops more than it must, so that requests keep one prefix, which providers cache, for a while."""
        if self.size <= room:
            return
        dropped = 0
        while self._turns and self.size > (room * 3 // 4 if len(self._turns) > 1 else room):
            count, size, image_bytes = self._turns.popleft()
            dropped += count
            self.size -= size
            self.image_bytes -= image_bytes
        del self.messages[:dropped]


def chosen_window(chosen: Sequence[TurnRecord | str], budget: int) -> Window:
    """What a user's own rule picked. A string, such as a summary, becomes a turn of its own."""
    records = (
        TurnRecord("", item, "completed", 0, "Understood.", attempts=1) if isinstance(item, str) else item
        for item in chosen
    )
    return Window(transcript_of(record, budget) for record in records if record.attempts)


class _Kept(NamedTuple):
    window: Window
    weight: int
    turn_id: str  # What the next turn's history ends with, if nothing else has happened.
    stopped_at: float  # When a running turn was last cancelled, if that can still matter.


class _Found(NamedTuple):
    accepted_at: float
    ended_at: float | None
    stopped_at: float
    transcript: Transcript


T = TypeVar("T", TurnRecord, _Found)


def in_running_order(history: Iterable[T]) -> list[T]:
    """History is in order of acceptance. The order of running is better, if the clock has not gone back."""
    turns = list(history)
    if all(one.accepted_at <= other.accepted_at for one, other in pairwise(turns)):
        turns.sort(key=attrgetter("ended_at"))
    return turns


class RecentTurns:
    """Keeps each session's window for its next turn, which then has only one turn to add."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._weight = 0

    async def window(self, turn: Turn, budget: int) -> Window:
        if turn.slice is not None:
            return Window()
        page = await turn.history(limit=1)
        kept = self._take(turn.session_id)
        # A turn that interrupted another may have passed queued ones, which lie further back in history.
        if kept and page and page[-1].id == kept.turn_id and page[-1].accepted_at > kept.stopped_at:
            window, stopped_at = kept.window, _stopped_at(page[-1])
            window.add(transcript_of(page[-1], budget))
        else:
            window, stopped_at = await self._read(turn, page, budget)
        window.fit(budget)
        weight = WINDOW_CHARACTERS + window.size + window.image_bytes
        self._take(turn.session_id)
        self._kept[turn.session_id] = _Kept(window, weight, turn.id, stopped_at)
        self._weight += weight
        while self._weight > CACHE_CHARACTERS:
            self._take(next(iter(self._kept)))
        return window

    def forget(self, turn: Turn) -> None:
        """This turn has crowded out more of its window than the next one need lose."""
        if turn.slice is None:
            self._take(turn.session_id)

    def _take(self, session_id: str) -> _Kept | None:
        if kept := self._kept.pop(session_id, None):
            self._weight -= kept.weight
        return kept

    async def _read(self, turn: Turn, page: list[TurnRecord], budget: int) -> tuple[Window, float]:
        found: deque[_Found] = deque()
        size, limit = 0, 1
        while True:
            for record in reversed(page):
                if record.attempts:  # One that was cancelled in the queue was never part of the conversation.
                    transcript = transcript_of(record, budget)
                    found.appendleft(
                        _Found(record.accepted_at, record.ended_at, _stopped_at(record), transcript)
                    )
                    size += transcript.size
            if len(page) < limit or size >= budget:
                break
            limit = min(2 * limit, PAGE_TURNS)
            page = await turn.history(before=page[0].id, limit=limit)
        stopped_at = max((each.stopped_at for each in found), default=-math.inf)
        return Window(each.transcript for each in in_running_order(found)), stopped_at


def _stopped_at(record: TurnRecord) -> float:
    return record.ended_at or 0 if record.status == "cancelled" else -math.inf
