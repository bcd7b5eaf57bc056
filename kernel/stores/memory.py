"""A store that lasts as long as the process."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from heapq import nlargest, nsmallest
from itertools import islice
from operator import attrgetter, itemgetter
from pathlib import Path

from attrs import Factory, define

from .base import Append, Head, OpenAsk, Stored, within

_seq = itemgetter(0)
_activity = attrgetter("active_at", "name")


@define
class _Session:
    head: Head
    log: list[Stored] = Factory(list)
    by_turn: dict[str, list[Stored]] = Factory(dict)
    openings: list[Stored] = Factory(list)
    first_mention: dict[str, Stored] = Factory(dict)
    values: dict[str, bytes] = Factory(dict)
    asks: dict[str, OpenAsk] = Factory(dict)

    def add(self, append: Append) -> None:
        self.head = append.head
        self.values.update(append.values)
        for row in append.rows:
            stored = (row.seq, row.turn, row.data)
            self.log.append(stored)
            if row.turn is not None:
                self.by_turn.setdefault(row.turn, []).append(stored)
                self.first_mention.setdefault(row.alias or row.turn, stored)
                if row.opens:
                    self.openings.append(stored)
        for id, ask in append.asks.items():
            if ask is None:
                self.asks.pop(id, None)
            else:
                self.asks[id] = ask


class MemoryStore:
    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._wakes: dict[str, float] = {}

    @property
    def healthy(self) -> bool:
        return True

    @property
    def files(self) -> Sequence[Path]:
        return ()

    async def append(self, appends: Sequence[Append]) -> set[str]:
        refused = set()
        for append in appends:
            name = append.head.name
            old = await self.head(name)
            if append.follows(old and (old.uid, old.epoch, old.seq)):
                session = self._sessions.get(name) or _Session(append.head)
                session.add(append)
                self._keep(session)
            else:
                refused.add(name)
        return refused

    async def insert(self, parts: AsyncIterator[Append]) -> str | None:
        new: dict[str, _Session] = {}
        async for part in parts:
            new.setdefault(part.head.name, _Session(part.head)).add(part)
        for name in new:
            if name in self._sessions:
                return name
        for session in new.values():
            self._keep(session)
        return None

    def _keep(self, session: _Session) -> None:
        head = session.head
        self._sessions[head.name] = session
        if head.wake_at is None:
            self._wakes.pop(head.name, None)
        else:
            self._wakes[head.name] = head.wake_at

    async def head(self, name: str) -> Head | None:
        session = self._sessions.get(name)
        return session.head if session else None

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        if not (session := self._sessions.get(name)):
            return []
        if turn is None:
            log, start = session.log, max(0, bisect_right(session.log, after + 1, key=_seq) - 1)
        else:
            log = session.by_turn.get(turn, [])
            start = bisect_right(log, after, key=_seq)
        return within(budget, (log[at] for at in range(start, bisect_right(log, until, key=_seq))))

    async def outline(self, name: str, before: int, limit: int, *, openings: bool) -> list[tuple[int, str]]:
        if not (session := self._sessions.get(name)):
            return []
        log = session.openings if openings else session.log
        rows = (log[at] for at in reversed(range(bisect_left(log, before, key=_seq))))
        return list(islice(((seq, turn) for seq, turn, _ in rows if turn is not None), limit))

    async def read_each(self, name: str, turns: Sequence[str], until: int, budget: int) -> list[Stored]:
        by_turn = session.by_turn if (session := self._sessions.get(name)) else {}
        return within(budget, (row for turn in turns for row in by_turn.get(turn, ()) if row[0] <= until))

    async def find(self, name: str, message_id: str) -> Stored | None:
        session = self._sessions.get(name)
        return session.first_mention.get(message_id) if session else None

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        kept = session.values if (session := self._sessions.get(name)) else {}
        return {id: kept[id] for id in ids if id in kept}

    async def due(self, after: float, until: float, agents: Collection[str]) -> list[str]:
        names = sorted((at, name) for name, at in self._wakes.items() if after < at <= until)
        return [name for _, name in names if self._sessions[name].head.agent in (None, *agents)]

    async def next_wake(self, after: float) -> float | None:
        return min((at for at in self._wakes.values() if at > after), default=None)

    async def heads(
        self, owner: str | None, after: tuple[float, str] | None, limit: int, status: str | None = None
    ) -> list[Head]:
        wanted = (
            head for head in self._heads() if owner in (None, head.owner) and status in (None, head.status)
        )
        return nlargest(
            limit, (head for head in wanted if after is None or _activity(head) < after), _activity
        )

    async def asks(
        self, owner: str | None, after: tuple[float, str, str] | None, limit: int, budget: int
    ) -> list[OpenAsk]:
        asks = (ask for s in self._sessions.values() for ask in s.asks.values() if owner in (None, ask.owner))
        return within(budget, nsmallest(limit, (ask for ask in asks if after is None or ask[:3] > after)))

    async def idle(self, before: float, limit: int) -> list[Head]:
        heads = (h for h in self._heads() if h.open_from is None and max(h.active_at, h.alive_at) < before)
        return nsmallest(limit, heads, _activity)

    async def counts(self) -> dict[str, int]:
        return Counter(head.status for head in self._heads() if head.status != "idle")

    def _heads(self) -> Iterator[Head]:
        return (session.head for session in self._sessions.values())

    async def delete(self, head: Head) -> bool:
        stored = await self.head(head.name)
        if stored is None or (stored.uid, stored.seq) != (head.uid, head.seq):
            return False
        del self._sessions[head.name]
        self._wakes.pop(head.name, None)
        return True

    async def aclose(self) -> None:
        pass
