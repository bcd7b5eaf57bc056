"""The PostgreSQL store, which any number of kernels can share."""

import logging
import random
import secrets
import sys
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterator, Sequence
from typing import Any, Self

import orjson

from ...core.errors import StoreError
from ...core.values import NAME_BYTES, Json
from .. import postgres_sql as sql
from ..base import Append, Head, Stored
from ..shared import LEASE_SECONDS, News, Position, SharedStore
from .link import BATCH_BYTES, Database, Lane, Link, Unreachable

log = logging.getLogger("kernel")

# After this long with no byte from the server, a link is taken for dead and opened afresh.
SILENCE_SECONDS = 5.0
OPEN_SECONDS = 30.0
# A notification holds under 8,000 bytes.
NAMES_PER_NOTICE = 7900 // (NAME_BYTES + 1)


class PostgresStore(SharedStore):
    def __init__(self, database: Database, lease_seconds: float) -> None:
        super().__init__(secrets.randbits(62) + 1, lease_seconds)
        self._database = database
        self._alone = False
        # Apart, so that neither a long copy nor a long read can hold up a command or cost the lease.
        self._lanes = self._commits, self._copies, self._quick, self._bulk, self._lease = [
            Lane(database, timeout, lambda: self.joined)
            for timeout in (*[SILENCE_SECONDS] * 4, lease_seconds / 2)
        ]
        self._listener = Link(database)
        self._listening = False

    @classmethod
    async def open(
        cls, url: str, *, create: bool = True, write: bool = True, lease_seconds: float = LEASE_SECONDS
    ) -> Self:
        database = Database(url, write=write)
        link = Link(database)
        try:
            await _check_format(link, create=create and write)
        except Unreachable as error:
            raise StoreError(f"cannot open the store {database.name}: {error}") from None
        finally:
            link.close()
        return cls(database, lease_seconds)

    async def aclose(self) -> None:
        try:
            if self.joined:
                self.joined = False
                await self._lease.ask(sql.LEAVE, {"node": self.node})
        except StoreError as error:
            log.warning("the other nodes must wait for this one's lease to end: %s", error)
        finally:
            for lane in self._lanes:
                lane.close()
            self._listener.close()

    @property
    def healthy(self) -> bool:
        return super().healthy and not self._database.failing

    # Writing

    async def _append(self, appends: Sequence[Append]) -> tuple[set[str], bool]:
        self._check_writable()
        refused: set[str] = set()
        repeated = False
        lane = self._copies if all(append.epoch == 0 and append.rows for append in appends) else self._commits
        # In order of name, so that two nodes take their locks in the same order.
        for part in _parts(sorted(appends, key=lambda append: append.head.name)):
            data = bytearray()
            request = {"node": self.node, "appends": [_encode(append, data) for append in part]}
            answer = await lane.ask(sql.APPEND, request, bytes(data))
            refused.update(part[place - 1].head.name for place in answer.rows[0][0])
            repeated |= answer.repeated
        self._announce([append.head.name for append in appends])
        return refused, repeated

    async def delete(self, head: Head) -> bool:
        self._check_writable()
        answer = await self._copies.ask(sql.DELETE, {"name": head.name, "uid": head.uid, "seq": head.seq})
        self._announce([head.name])
        return bool(answer.rows) or (answer.repeated and await self.head(head.name) is None)

    def _check_writable(self) -> None:
        if not self._database.write:
            raise StoreError(f"cannot write to the store {self._database.name}: it is open for reading only")

    def _announce(self, names: list[str]) -> None:
        for start in range(0, 0 if self._alone else len(names), NAMES_PER_NOTICE):
            payload = "\n".join([str(self.node), *names[start : start + NAMES_PER_NOTICE]])
            self._quick.tell(sql.ANNOUNCE, {"payload": payload})

    # Reading

    async def head(self, name: str) -> Head | None:
        rows = (await self._quick.ask(sql.HEAD, {"name": name, "node": self.node})).rows
        return _head(*rows[0]) if rows else None

    async def positions(self, names: Sequence[str]) -> dict[str, Position]:
        rows = (await self._quick.ask(sql.POSITIONS, {"names": names})).rows
        return {name: Position(*position) for name, *position in rows}

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        request = {"name": name, "after": after, "until": until, "budget": budget, "turn": turn}
        return _stored((await self._quick.ask(sql.READ if turn is None else sql.READ_TURN, request)).rows)

    async def read_turns(self, name: str, before: int, until: int, limit: int) -> list[Stored]:
        request = {"name": name, "before": before, "until": until, "count": limit}
        return _stored((await self._bulk.ask(sql.READ_TURNS, request)).rows)

    async def find(self, name: str, message_id: str) -> Stored | None:
        rows = (await self._quick.ask(sql.FIND, {"name": name, "id": message_id})).rows
        return _stored(rows)[0] if rows else None

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        return dict((await self._bulk.ask(sql.VALUES, {"name": name, "ids": ids})).rows)

    async def unfinished(self) -> list[str]:
        names = [name for (name,) in (await self._bulk.ask(sql.UNFINISHED, {"node": self.node})).rows]
        random.Random(self.node).shuffle(names)  # So that survivors share the work, and seldom race for it.
        return names

    async def heads(self, owner: str | None, after: tuple[float, str] | None, limit: int) -> list[Head]:
        active_at, name = after or (sys.float_info.max, "")
        request = {"owner": owner, "active_at": active_at, "name": name, "count": limit}
        rows = (await self._bulk.ask(sql.HEADS if owner is None else sql.OWNED_HEADS, request)).rows
        return [_head(*row) for row in rows]

    # Nodes

    async def _renew(self) -> set[int]:
        self._check_writable()
        answer = await self._lease.ask(sql.RENEW, {"node": self.node, "lease": f"{self.lease_seconds} s"})
        live = set(answer.rows[0][0])
        if self._alone and len(live) > 1:
            # It announces nothing while alone, and the newcomer was listening before it knew.
            self._quick.tell(sql.ANNOUNCE, {"payload": str(self.node)})
        self._alone = len(live) == 1
        return live

    def post(self, node: int, letter: bytes) -> None:
        self._quick.tell(sql.POST, {"node": node, "letter": letter.decode()})

    async def collect(self) -> list[bytes]:
        rows = (await self._quick.ask(sql.COLLECT, {"node": self.node})).rows
        return [letter.encode() for (letter,) in rows]

    async def listen(self) -> News:
        channels = (sql.SESSIONS_CHANNEL, sql.NODES_CHANNEL, f"{sql.MAIL_CHANNEL}{self.node}")
        listen = ";".join(f"LISTEN {channel}" for channel in channels).encode()
        while True:
            try:
                if self._listening and (found := await self._listener.notifications(SILENCE_SECONDS)):
                    return self._news(found)
                # On a link that is already listening, this only shows that it is alive.
                await self._listener.query(lambda _: listen, SILENCE_SECONDS)
            except Unreachable as error:
                self._listening = False
                await self._listener.back_off(error)
                continue
            if not self._listening:
                self._listening = True
                return News(missed=True)

    def _news(self, notifications: list[Any]) -> News:
        news = News()
        for notification in notifications:
            sender, *names = notification.extra.decode().split("\n")
            if sender != str(self.node):
                channel = notification.relname.decode()
                news.changed.update(names)
                news.missed |= channel == sql.SESSIONS_CHANNEL and not names
                news.nodes |= channel == sql.NODES_CHANNEL
                news.mail |= channel.startswith(sql.MAIL_CHANNEL)
        return news


async def _check_format(link: Link, *, create: bool) -> None:
    async def value(query: bytes) -> Json:
        return orjson.loads((await link.query(lambda _: query, OPEN_SECONDS))[-1].get_value(0, 0) or b"null")

    name = link.database.name
    encoding, tables = await value(sql.DESCRIBE)
    if encoding != "UTF8":
        raise StoreError(f"{name} has the encoding {encoding}, and a store needs UTF8")
    if create and not tables:
        _, tables = await value(sql.CREATE + b";" + sql.DESCRIBE)
    if not tables:
        raise StoreError(f"{name} holds no turn-kernel store")
    if "format" not in tables:
        raise StoreError(f"the schema turn_kernel of {name} is another program's, not a turn-kernel store")
    if (version := await value(sql.VERSION)) != sql.FORMAT:
        raise StoreError(f"{name} has format version {version}, newer than this release reads ({sql.FORMAT})")


def _parts(appends: list[Append]) -> Iterator[list[Append]]:
    """Runs that each fit one statement comfortably. Usually there is one."""
    start = size = 0
    for stop, append in enumerate(appends, 1):
        size += sum([len(row.data) for row in append.rows]) + sum(map(len, append.values.values()))
        if size > BATCH_BYTES or stop == len(appends):
            yield appends[start:stop]
            start, size = stop, 0


def _text(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()


def _encode(append: Append, data: bytearray) -> Json:
    """Adds its rows and values to `data`, and says where they lie."""

    def placed(piece: bytes) -> dict[str, int]:
        data.extend(piece)
        return {"at": len(data) - len(piece) + 1, "size": len(piece)}

    head = append.head
    encoded = {
        "was_epoch": append.epoch,
        "was_seq": append.seq,
        "name": head.name,
        "uid": head.uid,
        "epoch": head.epoch,
        "seq": head.seq,
        "open_from": head.open_from,
        "active_at": head.active_at,
        "summary": _text(head.summary),
        "alive_at": head.alive_at,
        "rows": [
            {"seq": seq, "turn": turn, "opens": opens, "alias": alias, **placed(events)}
            for seq, turn, opens, alias, events in append.rows
        ],
    }
    if append.values:
        encoded["long_values"] = [{"id": id, **placed(value)} for id, value in append.values.items()]
    if append.epoch == 0:
        encoded |= {"owner": head.owner, "created_at": head.created_at, "metadata": _text(head.metadata)}
    return encoded


def _head(*row: Any) -> Head:
    name, uid, owner, created_at, metadata, epoch, seq, open_from, active_at, summary, alive_at, holder = row
    fixed = (name, uid, owner, float(created_at), a2b_base64(metadata))
    return Head(
        *fixed, epoch, seq, open_from, float(active_at), a2b_base64(summary), float(alive_at), holder=holder
    )


def _stored(rows: list[Json]) -> list[Stored]:
    return sorted(map(tuple, rows))
