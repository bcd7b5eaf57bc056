"""Several nodes on one memory store, with no threads and on Trio's clock, for simulations."""

from collections.abc import AsyncIterator, Collection, Sequence
from itertools import count

import trio
from attrs import define

from kernel.core.errors import KernelClosed
from kernel.stores.base import AWAKE, Append, Head, OpenAsk, Store, Stored
from kernel.stores.memory import MemoryStore
from kernel.stores.shared import LEASE_SECONDS, News, Position, SharedStore


@define
class _Lease:
    seen_at: float
    steady_since: float


class MemoryCluster:
    """Stands for the database."""

    def __init__(self, store: Store | None = None) -> None:
        self.store = store or MemoryStore()
        self.nodes: dict[int, MemoryNode] = {}
        self.leases: dict[int, _Lease] = {}
        self.writers: dict[str, int] = {}
        self._ids = count(1)

    def node(self) -> "MemoryNode":
        node = MemoryNode(self, next(self._ids))
        self.nodes[node.node] = node
        return node


class MemoryNode(SharedStore):
    def __init__(self, cluster: MemoryCluster, node: int) -> None:
        super().__init__(node, LEASE_SECONDS)
        self.deaf = False  # Whether notifications to it are lost.
        self._cluster, self._store = cluster, cluster.store
        self._letters: list[bytes] = []
        self._news, self._heard = News(), trio.Event()
        self._reconnected: trio.Event | None = None

    def disconnect(self) -> None:
        """From now on every call waits, as does the reply to a commit that has just landed."""
        if self._reconnected is None:
            self._reconnected = trio.Event()

    def reconnect(self) -> None:
        if self._reconnected is not None:
            self._reconnected.set()
            self._reconnected = None
            self._hear(News(missed=True))

    @property
    def healthy(self) -> bool:
        return super().healthy and self._reconnected is None

    async def _travel(self) -> None:
        await trio.lowlevel.checkpoint()
        while self._reconnected is not None:
            await self._reconnected.wait()
        if self.node not in self._cluster.nodes:
            raise KernelClosed("the store is closed")

    # Sessions

    async def _append(self, appends: Sequence[Append]) -> tuple[set[str], bool]:
        await self._travel()
        heads = [await self._head(append.head.name) for append in appends]
        refused = {head.name for head in heads if head and head.holder is not None}
        refused |= await self._store.append([a for a in appends if a.head.name not in refused])
        written = {append.head.name for append in appends} - refused
        self._cluster.writers.update(dict.fromkeys(written, self.node))
        self._tell_others(News(changed=written))
        await self._travel()
        return refused, False

    async def insert(self, parts: AsyncIterator[Append]) -> str | None:
        await self._travel()
        return await self._store.insert(parts)

    async def _head(self, name: str) -> Head | None:
        head, writer = await self._store.head(name), self._cluster.writers.get(name)
        if head and head.wake_at == AWAKE and writer != self.node and writer in self._cluster.leases:
            return head._replace(holder=writer)
        return head

    async def head(self, name: str) -> Head | None:
        await self._travel()
        return await self._head(name)

    async def positions(self, names: Sequence[str]) -> dict[str, Position]:
        await self._travel()
        heads = [head for name in names if (head := await self._store.head(name))]
        return {h.name: Position(h.uid, h.epoch, h.seq, self._cluster.writers.get(h.name, 0)) for h in heads}

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        await self._travel()
        return await self._store.read(name, after, until, budget, turn)

    async def outline(self, name: str, before: int, limit: int, *, openings: bool) -> list[tuple[int, str]]:
        await self._travel()
        return await self._store.outline(name, before, limit, openings=openings)

    async def read_each(self, name: str, turns: Sequence[str], until: int, budget: int) -> list[Stored]:
        await self._travel()
        return await self._store.read_each(name, turns, until, budget)

    async def find(self, name: str, message_id: str) -> Stored | None:
        await self._travel()
        return await self._store.find(name, message_id)

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        await self._travel()
        return await self._store.values(name, ids)

    async def due(self, after: float, until: float, agents: Collection[str]) -> list[str]:
        await self._travel()
        writers, leases = self._cluster.writers, self._cluster.leases
        held = {name for name in await self._store.due(-1, AWAKE, agents) if writers.get(name) in leases}
        return [name for name in await self._store.due(after, until, agents) if name not in held]

    async def owned(self) -> list[str]:
        await self._travel()
        own = [
            await self._store.head(name)
            for name, by in list(self._cluster.writers.items())
            if by == self.node
        ]
        return [head.name for head in own if head and head.wake_at == AWAKE]

    async def next_wake(self, after: float) -> float | None:
        await self._travel()
        return await self._store.next_wake(after)

    async def heads(
        self, owner: str | None, after: tuple[float, str] | None, limit: int, status: str | None = None
    ) -> list[Head]:
        await self._travel()
        return await self._store.heads(owner, after, limit, status)

    async def asks(
        self, owner: str | None, after: tuple[float, str, str] | None, limit: int, budget: int
    ) -> list[OpenAsk]:
        await self._travel()
        return await self._store.asks(owner, after, limit, budget)

    async def idle(self, before: float, limit: int) -> list[Head]:
        await self._travel()
        return await self._store.idle(before, limit)

    async def counts(self) -> dict[str, int]:
        await self._travel()
        return await self._store.counts()

    async def delete(self, head: Head) -> bool:
        await self._travel()
        if deleted := await self._store.delete(head):
            self._tell_others(News(changed={head.name}))
        return deleted

    # Nodes

    async def _renew(self) -> set[int]:
        await self._travel()
        leases, now = self._cluster.leases, trio.current_time()
        before = set(leases)
        own = leases.setdefault(self.node, _Lease(now, now))
        if now - own.seen_at > self.lease_seconds / 2:
            own.steady_since = now
        own.seen_at = now
        for node in before:
            if now - max(leases[node].seen_at, own.steady_since) > self.lease_seconds:
                del leases[node]
        if set(leases) != before:
            self._tell_others(News(nodes=True))
        return set(leases)

    async def aclose(self) -> None:
        if self._cluster.nodes.pop(self.node, None) and self._reconnected is None:
            self._cluster.leases.pop(self.node, None)
            self._tell_others(News(nodes=True))
        self.reconnect()  # Only to tell those who wait that it is closed.

    def _announce_due(self) -> None:
        self._tell_others(News(due=True))

    def post(self, node: int, letter: bytes) -> None:
        if self._reconnected is None and (other := self._cluster.nodes.get(node)):
            other._letters.append(letter)
            other._hear(News(mail=True))

    async def collect(self) -> list[bytes]:
        await self._travel()
        letters, self._letters = self._letters, []
        return letters

    async def listen(self) -> News:
        await self._heard.wait()
        news, self._news, self._heard = self._news, News(), trio.Event()
        return news

    def _tell_others(self, news: News) -> None:
        for other in self._cluster.nodes.values():
            if other is not self:
                other._hear(news)

    def _hear(self, news: News) -> None:
        if not self.deaf and self._reconnected is None:
            old = self._news
            self._news = News(
                old.changed | news.changed,
                old.mail or news.mail,
                old.nodes or news.nodes,
                old.missed or news.missed,
                old.due or news.due,
            )
            self._heard.set()
