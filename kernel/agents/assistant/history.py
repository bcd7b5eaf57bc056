"""The earlier turns that fit a budget. Reading them costs the same however long the session is."""

from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from ... import aio
from ...core import values
from ...core.records import TurnRecord
from ...core.values import Json
from ...models.base import Message
from ...runtime.turns.turn import Turn
from .past import Past, omitted_in, past_of

HistoryRule = Callable[[Turn], Awaitable[Sequence[TurnRecord | str]]]

PAGE_TURNS = 64
# What all of one Assistant's cached windows may weigh together, and what an empty one counts for.
CACHE_CHARACTERS = 32_000_000
WINDOW_CHARACTERS = 2000


class Window:
    """Whole turns, oldest first. `omitted` has each model's latest omissions, by its name."""

    __slots__ = ("attached_bytes", "messages", "omitted", "size", "turns")

    def __init__(self, turns: Iterable[Past] = ()) -> None:
        self.turns: deque[Past] = deque()
        self.messages: list[Message] = []
        self.omitted: dict[str, Json] = {}
        self.size = self.attached_bytes = 0
        for turn in turns:
            self.add(turn)

    def add(self, turn: Past) -> None:
        self.turns.append(turn)
        self.messages += turn.messages
        self.size += turn.size
        self.attached_bytes += turn.attached_bytes
        self.note(turn.omitted)

    def note(self, omitted: Iterable[Json]) -> None:
        self.omitted.update((each["model"], each) for each in omitted)

    def fit(self, room: int) -> None:
        """Drops more than it must, so that requests keep one prefix, which providers cache, for a while."""
        if self.size <= room:
            return
        dropped = 0
        while self.turns and self.size > (room * 3 // 4 if len(self.turns) > 1 else room):
            turn = self.turns.popleft()
            dropped += len(turn.messages)
            self.size -= turn.size
            self.attached_bytes -= turn.attached_bytes
        del self.messages[:dropped]


async def chosen_window(turn: Turn, rule: HistoryRule, budget: int, pdf: bool) -> Window:
    """What a user's own rule picks. A string, such as a summary, becomes a turn of its own."""
    records = (
        TurnRecord(values.digest(item), item, "completed", 0, "Understood.", attempts=1)
        if isinstance(item, str)
        else item
        for item in await aio.call(rule, turn)
    )
    window = Window(past_of(record, budget, pdf) for record in records if record.attempts)
    for record in await turn.history(limit=2):  # The rule may pass over the turns that know what to omit.
        window.note(omitted_in(record))
    return window


class _Kept(NamedTuple):
    window: Window
    weight: int
    turn_id: str  # What the next turn's history ends with, if nothing else has happened.


class RecentTurns:
    """Keeps each session's window for its next turn, which then has only one turn to add."""

    def __init__(self, budget: int, pdf: bool) -> None:
        self._budget, self._pdf = budget, pdf
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._weight = 0

    async def window(self, turn: Turn) -> Window:
        if turn.slice is not None:
            return Window()
        page = await turn.history(limit=1)
        kept = self._take(turn.session_id)
        if kept and page and page[-1].id == kept.turn_id:
            window = kept.window
            window.add(past_of(page[-1], self._budget, self._pdf))
        else:
            window = await self._read(turn, page)
        window.fit(self._budget)
        weight = WINDOW_CHARACTERS + window.size + window.attached_bytes
        self._take(turn.session_id)
        self._kept[turn.session_id] = _Kept(window, weight, turn.id)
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

    async def _read(self, turn: Turn, page: list[TurnRecord]) -> Window:
        found: deque[Past] = deque()
        size, limit = 0, 1
        while page:
            for record in reversed(page):
                if record.attempts:  # One that was cancelled in the queue was never part of the conversation.
                    found.appendleft(past_of(record, self._budget, self._pdf))
                    size += found[0].size
            if size >= self._budget:
                break
            limit = min(2 * limit, PAGE_TURNS)
            page = await turn.history(before=page[0].id, limit=limit)
        return Window(found)
