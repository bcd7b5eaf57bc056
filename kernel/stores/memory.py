"""A store that lasts as long as the process."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import islice
from operator import itemgetter

from attrs import Factory, define

from .base import Append, Head, Stored

_seq = itemgetter(0)


@define
class _Session:
    head: Head
    log: list[Stored] = Factory(list)
    by_turn: dict[str, list[Stored]] = Factory(dict)
    openings: list[tuple[int, str]] = Factory(list)
    first_mention: dict[str, Stored] = Factory(dict)
    values: dict[str, bytes] = Factory(dict)


class MemoryStore:
    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}

    async def append(self, appends: Sequence[Append]) -> set[str]:
        refused = set()
        for append in appends:
            name = append.head.name
            old = await self.head(name)
            if not append.follows(old and (old.uid, old.epoch, old.seq)):
                refused.add(name)
                continue
            session = self._sessions.setdefault(name, _Session(append.head))
            session.head = append.head
            session.values.update(append.values)
            for row in append.rows:
                stored = (row.seq, row.turn, row.data)
                session.log.append(stored)
                if row.turn is not None:
                    session.by_turn.setdefault(row.turn, []).append(stored)
                    session.first_mention.setdefault(row.alias or row.turn, stored)
                    if row.opens:
                        session.openings.append((row.seq, row.turn))
        return refused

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
        stop, end = start, bisect_right(log, until, key=_seq)
        while stop < end and budget > 0:
            budget -= len(log[stop][2])
            stop += 1
        return log[start:stop]

    async def read_turns(self, name: str, before: int, until: int, limit: int) -> list[Stored]:
        if not (session := self._sessions.get(name)):
            return []
        end = bisect_left(session.openings, before, key=_seq)
        turns = session.openings[max(0, end - limit) : end]
        return sorted(row for _, turn in turns for row in session.by_turn[turn] if row[0] <= until)

    async def find(self, name: str, message_id: str) -> Stored | None:
        session = self._sessions.get(name)
        return session.first_mention.get(message_id) if session else None

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        kept = session.values if (session := self._sessions.get(name)) else {}
        return {id: kept[id] for id in ids if id in kept}

    async def unfinished(self) -> list[str]:
        return [name for name, session in self._sessions.items() if session.head.open_from is not None]

    async def heads(self, owner: str | None, after: tuple[float, str] | None, limit: int) -> list[Head]:
        heads = sorted((s.head for s in self._sessions.values()), key=lambda h: (h.active_at, h.name))
        wanted = (
            head
            for head in reversed(heads)
            if owner in (None, head.owner) and (after is None or (head.active_at, head.name) < after)
        )
        return list(islice(wanted, limit))

    async def delete(self, head: Head) -> bool:
        stored = await self.head(head.name)
        if stored is None or (stored.uid, stored.seq) != (head.uid, head.seq):
            return False
        del self._sessions[head.name]
        return True

    async def aclose(self) -> None:
        pass
