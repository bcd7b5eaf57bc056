"""Reading a session's turns back from its end, a page of the store at a time.

Snapshots go by the order of acceptance. History goes by the order of running, which no index holds: a turn
takes its `position` in one of its rows, so going back through the rows meets every turn in time.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from heapq import heappop, heappush

import trio

from ...core import events as e
from ...core.errors import StoreError, UnknownSession
from ...core.fold import SessionState, TurnState, fold_turns
from ...core.rows import unpack
from ...stores.base import Store, Stored

PAGE_BYTES = 256 * 1024
# Past any seq. Stores do arithmetic on it, so it is not infinity.
END = 2**32 - 1
MOST_ROWS = 1024


@contextmanager
def folding(name: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StoreError(
            f"the store is corrupt: the events of session {name!r} do not fit together"
        ) from error


def _size(rows: Sequence[Stored]) -> int:
    return sum(len(row[2]) for row in rows)


class TurnReader:
    """Reads the turns of the session `name` as they stood at event `until`."""

    def __init__(self, store: Store, name: str, until: int = END) -> None:
        self._store, self._name, self._until = store, name, until
        self.sizes: Counter[str | None] = Counter()  # The bytes in the log of each turn read.

    async def one(self, turn_id: str) -> TurnState | None:
        return next(iter(await self._some([turn_id])), None)

    async def each(self, ids: Sequence[str]) -> list[TurnState]:
        """All of these turns, which must exist."""
        turns: list[TurnState] = []
        while rest := ids[len(turns) : len(turns) + MOST_ROWS]:
            turns += await self._required(rest)
        return turns

    async def accepted_before(
        self, state: SessionState, before: int, expected: int
    ) -> AsyncGenerator[TurnState, None]:
        """Newest first, less those that were rewound. The caller will probably take `expected`."""
        before, count = min(before, self._until + 1, END), min(expected, MOST_ROWS)
        while True:
            openings = await self._store.outline(self._name, _skip(state, before), count, openings=True)
            ids = [turn for seq, turn in openings if _skip(state, seq + 1) > seq]
            while ids:
                turns = await self._required(ids)
                del ids[: len(turns)]
                for turn in turns:
                    if not state.hides(turn):
                        yield turn
            if len(openings) < count:
                return
            before, count = openings[-1][0], min(2 * count, MOST_ROWS)

    async def ran_before(
        self, state: SessionState, position: int, expected: int
    ) -> AsyncGenerator[TurnState, None]:
        """The ended turns whose position is below this one, last first, less those that were rewound."""
        before, count = position, min(8 * expected, MOST_ROWS)
        met = set(state.turns)
        held: list[tuple[int, TurnState]] = []  # Until no turn that is yet to be read can have run later.
        while before:
            rows = await self._store.outline(self._name, _skip(state, before), count, openings=False)
            before, count = rows[-1][0] if len(rows) == count else 0, min(2 * count, MOST_ROWS)
            unread = []
            for seq, turn_id in rows:
                if turn_id not in met:
                    met.add(turn_id)
                    unread.append((seq, turn_id))
            while True:
                while held and -held[0][0] >= (unread[0][0] if unread else before):
                    yield heappop(held)[1]
                if not unread:
                    break
                turns = await self._required([turn_id for _, turn_id in unread[:expected]])
                del unread[: len(turns)]
                for turn in turns:
                    if turn.ended and turn.position and turn.position < position and not state.hides(turn):
                        heappush(held, (-turn.position, turn))

    async def current(self, state: SessionState, open_from: int) -> TurnState | None:
        """The turn that has started and not ended. Usually it is the oldest unfinished one."""
        for before in (open_from + 1, END):
            async with aclosing(self.accepted_before(state, before, 1)) as turns:
                turn = await anext(turns, None)
                if before != END and (turn is None or turn.accepted.seq != open_from):
                    raise await self._missing()
                while turn is not None and turn.accepted.seq >= open_from:
                    if turn.record.attempts and not turn.ended:
                        return turn
                    turn = await anext(turns, None) if before == END else None
        return None

    async def _required(self, ids: Sequence[str]) -> list[TurnState]:
        turns = await self._some(ids)
        if not turns or [turn.record.id for turn in turns] != ids[: len(turns)]:
            raise await self._missing()
        return turns

    async def _missing(self) -> Exception:
        if await self._store.head(self._name) is None:
            return UnknownSession(f"there is no session {self._name!r}")
        return StoreError(f"the store is corrupt: session {self._name!r} lacks the start of a turn")

    async def _some(self, ids: Sequence[str]) -> list[TurnState]:
        """The first few of these turns, each of them whole."""
        if self.sizes:
            await trio.lowlevel.checkpoint()
        rows = await self._store.read_each(self._name, ids, self._until, PAGE_BYTES)
        with folding(self._name):
            turns = list(fold_turns(unpack(rows, to_show=True)).values())
        for _, turn_id, data in rows:
            self.sizes[turn_id] += len(data)
        while _size(rows) >= PAGE_BYTES and turns and not (last := turns[-1]).ended:
            await trio.lowlevel.checkpoint()
            rows = await self._store.read(self._name, rows[-1][0], self._until, PAGE_BYTES, last.record.id)
            self.sizes[last.record.id] += _size(rows)
            with folding(self._name):
                for event in unpack(rows, to_show=True):
                    if isinstance(event, e.TurnEvent):
                        last.apply(event)
                last.record.usage = last.total_usage()
        return turns


def _skip(state: SessionState, before: int) -> int:
    """Where to go back from in place of `before`, so as to pass over what was rewound."""
    for first, end in sorted(state.rewound, reverse=True):
        if first < before <= end:
            before = first
    return before
