"""The PostgreSQL store, which any number of kernels can share."""

import logging
import math
import random
import secrets
import sys
from binascii import a2b_base64
from bisect import bisect_right
from collections.abc import AsyncIterator, Collection, Sequence
from operator import itemgetter
from typing import Any, Self

import trio

from ...core.errors import StoreError
from ...core.values import Json
from ..base import Append, Head, OpenAsk, Stored, within
from ..shared import LEASE_SECONDS, News, Position, SharedStore
from . import nodes, reads, schema, writes
from .inserting import insert
from .lane import BATCH_BYTES, Lane, TurnedAway
from .link import Database, Violation
from .notifier import Notifier
from .statement import Statement
from .tails import Tail, unbundle

log = logging.getLogger("kernel")

# After this long with no byte from the server, a link is taken for dead and opened afresh.
SILENCE_SECONDS = 5.0
# How long reads keep away from a connection that could not open.
DETOUR_SECONDS = 60.0
_BUSY = ("running", "waiting", "sleeping")
_LARGEST = sys.float_info.max  # JSON has no infinity.


class PostgresStore(SharedStore):
    def __init__(self, database: Database, lease_seconds: float, version: int) -> None:
        super().__init__(secrets.randbits(62) + 1, lease_seconds)
        self._database, self._version = database, version

        def lane(timeout: float = SILENCE_SECONDS, *, side: bool = False) -> Lane:
            return Lane(database, timeout, lambda: self.joined, side=side)

        # Apart, so that neither a long copy nor a long read can hold up a command or cost the lease.
        self._commits, self._quick, self._lease = lane(), lane(), lane(lease_seconds / 2)
        self._copies, self._bulk = lane(side=True), lane(side=True)
        self._detour_ends = -math.inf
        self._notifier = Notifier(self.node, self._quick, SILENCE_SECONDS)
        self._tails: dict[str, Tail] = {}
        self._damaged: set[str] = set()  # The uids of sessions whose rows would not take an append.
        self._inserting = trio.Lock()

    @classmethod
    async def open(
        cls, url: str, *, create: bool = True, write: bool = True, lease_seconds: float = LEASE_SECONDS
    ) -> Self:
        database = Database(url, write=write)
        version = await schema.prepare(database, create=create and write, lease_seconds=lease_seconds)
        return cls(database, lease_seconds, version)

    async def aclose(self) -> None:
        try:
            if self.joined:
                self.joined = False
                await self._lease.ask(nodes.LEAVE, {"node": self.node})
        except StoreError as error:
            log.warning("the other nodes must wait for this one's lease to end: %s", error)
        finally:
            for lane in (self._commits, self._quick, self._lease, self._copies, self._bulk):
                lane.close()
            self._notifier.close()

    @property
    def healthy(self) -> bool:
        return super().healthy and not self._database.failing

    # Writing

    async def _append(self, appends: Sequence[Append]) -> tuple[set[str], bool]:
        self._check_writable()
        by_name = {append.head.name: append for append in appends}
        copying = all(append.epoch == 0 and append.rows for append in appends)
        lane, writer = (self._copies, writes.NOBODY) if copying else (self._commits, self.node)
        commits: list[writes.Commit] = []
        # In order of name, so that two nodes take their locks in the same order.
        for name in sorted(by_name):
            if not commits or len(commits[-1].data) > BATCH_BYTES:
                commits.append(writes.Commit(writer))
            commits[-1].add(by_name[name], self._tails.pop(name, None))
        refused: set[str] = set()
        repeated = False
        for commit in commits:
            notices = self._notifier.notices(commit.names, commit.grown)
            try:
                answer = await lane.ask(commit.statement, commit.request, bytes(commit.data), notices)
            except Violation as error:
                refused |= await self._isolate_damage([by_name[name] for name in commit.names], error)
                repeated = True
                continue
            refused |= set(commit.names).difference(answer.rows[0][0])
            repeated |= answer.repeated
            if self.joined and not copying:
                self._tails.update((name, tail) for name, tail in commit.tails.items() if name not in refused)
            # A node or a follower may have come while the commit was under way.
            if answer.repeated or notices != self._notifier.notices(commit.names, commit.grown):
                self._notifier.announce(commit.names, commit.grown)
        return refused, repeated

    async def _isolate_damage(self, appends: list[Append], error: Violation) -> set[str]:
        if len(appends) > 1:
            return {name for append in appends for name in (await self._append([append]))[0]}
        head = appends[0].head
        if appends[0].epoch == 0:  # It has no rows yet, so the fault is the whole store's.
            raise StoreError(f"cannot use the store {self._database.name}: {error}")
        log.error("session %r is damaged, and can only be deleted: %s", head.name, error)
        self._damaged.add(head.uid)
        return {head.name}

    async def insert(self, parts: AsyncIterator[Append]) -> str | None:
        self._check_writable()
        first = [part for _ in range(2) if (part := await anext(parts, None))]
        if len(first) < 2:  # Unlike a transaction, one append can be repeated if its link breaks.
            return next(iter(await self.append([part._replace(epoch=0, seq=0) for part in first])), None)
        async with self._inserting:
            return await insert(self._database, first, parts)

    async def delete(self, head: Head) -> bool:
        self._check_writable()
        answer = await self._copies.ask(writes.DELETE, {"name": head.name, "uid": head.uid, "seq": head.seq})
        self._notifier.announce([head.name])
        return bool(answer.rows) or (answer.repeated and await self.head(head.name) is None)

    def _check_writable(self) -> None:
        if not self._database.write:
            raise StoreError(f"cannot write to the store {self._database.name}: it is open for reading only")

    # Reading

    async def _read(self, statement: Statement, **request: Json) -> list[Json]:
        return (await self._quick.ask(self._for_this_format(statement), request)).rows

    async def _read_much(self, statement: Statement, **request: Json) -> list[Json]:
        """Turns and their recovery depend on these reads, so they share a connection rather than fail."""
        if trio.current_time() >= self._detour_ends:
            try:
                return (await self._bulk.ask(self._for_this_format(statement), request)).rows
            except TurnedAway as error:
                if trio.current_time() >= self._detour_ends:
                    log.warning("%s", error)
                    self._detour_ends = trio.current_time() + DETOUR_SECONDS
        return await self._read(statement, **request)

    def _for_this_format(self, statement: Statement) -> Statement:
        return schema.for_format_1(statement) if self._version == 1 else statement

    async def head(self, name: str) -> Head | None:
        if not (rows := await self._read(reads.HEAD, name=name, node=self.node)):
            return None
        head = _head(*rows[0])
        if head.holder is not None and self.joined:
            self._notifier.follow(head.holder, name)
        # With no summary it cannot be loaded, but it can be listed and deleted.
        return head._replace(summary=b"") if head.uid in self._damaged else head

    async def positions(self, names: Sequence[str]) -> dict[str, Position]:
        return {name: Position(*rest) for name, *rest in await self._read(reads.POSITIONS, names=names)}

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        statement = reads.READ if turn is None else reads.READ_TURN
        found = await self._read(statement, name=name, after=after, until=until, budget=budget, turn=turn)
        rows = unbundle(found, math.inf)
        if turn is None:
            rows = rows[max(0, bisect_right(rows, after + 1, key=itemgetter(0)) - 1) :]
        else:
            rows = rows[bisect_right(rows, after, key=itemgetter(0)) :]
        return within(budget, (row for row in rows if row[0] <= until))

    async def outline(self, name: str, before: int, limit: int, *, openings: bool) -> list[tuple[int, str]]:
        statement = reads.OPENINGS if openings else reads.OUTLINE
        return [
            (seq, turn) for seq, turn in await self._read(statement, name=name, before=before, count=limit)
        ]

    async def read_each(self, name: str, turns: Sequence[str], until: int, budget: int) -> list[Stored]:
        found = await self._read_much(reads.READ_EACH, name=name, turns=turns, until=until, budget=budget)
        places: dict[str | None, int] = {turn: place for place, turn in enumerate(turns)}
        return within(budget, sorted(unbundle(found, until), key=lambda row: places[row[1]]))

    async def find(self, name: str, message_id: str) -> Stored | None:
        return next(iter(unbundle(await self._read(reads.FIND, name=name, id=message_id), math.inf)), None)

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        return dict(await self._read_much(reads.VALUES, name=name, ids=ids))

    async def due(self, after: float, until: float, agents: Collection[str]) -> list[str]:
        span = {"after": max(after, -1), "until": min(until, _LARGEST)}
        names = [name for (name,) in await self._read_much(reads.DUE, agents=list(agents), **span)]
        random.Random(self.node).shuffle(names)  # So that nodes share the work, and seldom race for it.
        return names

    async def next_wake(self, after: float) -> float | None:
        return _time((await self._read(reads.NEXT_WAKE, after=max(after, -1)))[0][0])

    async def heads(
        self, owner: str | None, after: tuple[float, str] | None, limit: int, status: str | None = None
    ) -> list[Head]:
        active_at, name = after or (_LARGEST, "")
        statement = reads.HEADS if owner is None else reads.OWNED_HEADS
        statuses = ("idle", *_BUSY) if status is None else (status,)
        rows = await self._read_much(
            statement, owner=owner, active_at=active_at, name=name, count=limit, statuses=statuses
        )
        return [_head(*row) for row in rows]

    async def asks(
        self, owner: str | None, after: tuple[float, str, str] | None, limit: int, budget: int
    ) -> list[OpenAsk]:
        opened_at, id, session = after or (-_LARGEST, "", "")
        statement = reads.ASKS if owner is None else reads.OWNED_ASKS
        rows = await self._read_much(
            statement, owner=owner, opened_at=opened_at, id=id, session=session, count=limit, budget=budget
        )
        return sorted(OpenAsk(float(opened_at), *rest) for opened_at, *rest in rows)

    async def idle(self, before: float, limit: int) -> list[Head]:
        rows = await self._read_much(reads.IDLE, before=min(before, _LARGEST), count=limit)
        return [_head(*row) for row in rows]

    async def counts(self) -> dict[str, int]:
        return {status: n for status, n in await self._read_much(reads.COUNTS, statuses=_BUSY) if n}

    # Nodes

    async def owned(self) -> list[str]:
        earlier = dict(self._tails)
        names = [name for (name,) in await self._read_much(reads.OWNED, node=self.node)]
        for name in earlier.keys() - names:
            if self._tails.get(name) is earlier[name]:
                del self._tails[name]
        return names

    async def _join(self) -> None:
        # While the password and the connection limit are known to allow it.
        self._check_writable()
        for lane in (self._commits, self._quick, self._lease):
            await lane.ask(reads.POSITIONS, {"names": []})

    async def _renew(self) -> set[int]:
        answer = await self._lease.ask(nodes.RENEW, {"node": self.node, "lease": f"{self.lease_seconds} s"})
        live = set(answer.rows[0][0])
        self._notifier.renewed(live, self._tails)
        return live

    def _announce_due(self) -> None:
        self._notifier.announce_due()

    def post(self, node: int, letter: bytes) -> None:
        self._quick.tell(nodes.POST, {"node": node, "letter": letter.decode()})

    async def collect(self) -> list[bytes]:
        rows = (await self._quick.ask(nodes.COLLECT, {"node": self.node})).rows
        return [letter.encode() for (letter,) in rows]

    async def listen(self) -> News:
        return await self._notifier.listen()


def _time(value: float | None) -> float | None:
    return None if value is None else float(value)


def _head(*row: Any) -> Head:
    name, uid, owner, created_at, metadata, epoch, seq, open_from, active_at, summary, *rest = row
    agent, status, wake_at, alive_at, holder = rest
    fixed = name, uid, owner, float(created_at), a2b_base64(metadata)
    stands = epoch, seq, open_from, float(active_at), a2b_base64(summary), float(alive_at)
    return Head._make((*fixed, *stands, agent, status, _time(wake_at), holder))
