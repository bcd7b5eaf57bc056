"""What a store adds so that several kernels, its nodes, can share it.

The fence alone keeps a log right. All of this only decides who should try to write, and how soon the
others hear of it, so a lost notice or letter costs time and nothing else.

A node is live from its first renewal until it leaves or is evicted, and an evicted node that renews is live
again. A node evicts only for a silence that it has witnessed, having itself been in touch for a whole lease.
So an outage of the store, which silences every node, costs none of them its sessions.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import Factory, define

from .base import AWAKE, Append, Store

LEASE_SECONDS = 6.0


class Position(NamedTuple):
    """Where a session's log stands, and which node put it there."""

    uid: str
    epoch: int
    seq: int
    writer: int


@define
class News:
    changed: set[str] = Factory(set)  # Sessions that others wrote or deleted.
    mail: bool = False
    nodes: bool = False  # One has come or gone.
    missed: bool = False  # Anything may have happened unheard.
    due: bool = False  # A node has left work that is due, as when it lacks the session's agent.


class SharedStore(Store):
    """Until it first renews, it holds no session, and is a store like any other."""

    def __init__(self, node: int, lease_seconds: float) -> None:
        self.node = node
        self.lease_seconds = lease_seconds
        self.joined = False
        self._lease_ends = -math.inf

    @property
    def healthy(self) -> bool:
        return not self._lapsed

    @property
    def files(self) -> Sequence[Path]:
        return ()

    async def renew(self) -> set[int]:
        """Extend this node's lease, evict the silent, and return the live nodes."""
        if not self.joined:
            await self._join()
            self.joined = True
        began = trio.current_time()
        live = await self._renew()
        self._lease_ends = began + self.lease_seconds
        return live

    async def append(self, appends: Sequence[Append]) -> set[str]:
        refused, repeated = await self._append(appends)
        if repeated or self._lapsed:
            refused = await self._confirm(appends, refused, repeated)
        if any(append.head.wake_at and append.head.wake_at <= append.head.alive_at for append in appends):
            self._announce_due()
        return refused

    @property
    def _lapsed(self) -> bool:
        return self.joined and trio.current_time() >= self._lease_ends

    async def _confirm(self, appends: Sequence[Append], refused: set[str], repeated: bool) -> set[str]:
        """Judge a commit by where its sessions stand now.

        A repeat is refused by its own first try, if that landed. And a node that slept past its lease must
        not start a tool on the strength of a commit from before.
        """
        while self._lapsed:
            await self.renew()
        positions = await self.positions([append.head.name for append in appends])

        def stands(append: Append) -> bool:
            head = append.head
            if head.name in refused and not repeated:
                return False
            if head.name not in refused and (head.wake_at != AWAKE or append.epoch == 0):
                return True
            now = positions.get(head.name)
            if append.epoch == 0:
                return now is not None and now.uid == head.uid
            return now == (head.uid, head.epoch, head.seq, self.node)

        return {append.head.name for append in appends if not stands(append)}

    async def _join(self) -> None:
        """Get ready to be a node, or raise."""

    @abstractmethod
    async def _renew(self) -> set[int]: ...

    @abstractmethod
    async def _append(self, appends: Sequence[Append]) -> tuple[set[str], bool]:
        """The names refused, and whether the commit was sent more than once."""

    @abstractmethod
    def _announce_due(self) -> None: ...

    @abstractmethod
    async def positions(self, names: Sequence[str]) -> dict[str, Position]: ...

    @abstractmethod
    async def owned(self) -> list[str]:
        """The sessions that the store takes this node to own. After a failover it may have let some go."""

    @abstractmethod
    def post(self, node: int, letter: bytes) -> None:
        """Leave a letter for a node. It arrives once or not at all, and in order unless a link broke."""

    @abstractmethod
    async def collect(self) -> list[bytes]:
        """Take this node's letters."""

    @abstractmethod
    async def listen(self) -> News:
        """Wait for what has happened since the last call."""
