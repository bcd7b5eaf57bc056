"""One kernel's way to the store. It takes a seeded time, and stalls, fails or dies where it is told to."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from random import Random
from typing import Any, Literal, TypeVar

import trio

from ..core.errors import StoreError
from ..stores.base import Append, Store

Fault = Literal["crash", "fail", "stall"]
Moment = Literal["before", "after"]
T = TypeVar("T")

DEAD = "the simulated kernel is dead"
# Ticks that pass on each side of an operation. Mostly few, and sometimes enough for a whole turn.
_DELAYS = (0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 4, 7, 16)
_QUERIES = (
    "head",
    "read",
    "outline",
    "read_each",
    "find",
    "values",
    "due",
    "next_wake",
    "heads",
    "asks",
    "delete",
)


class Disk:
    def __init__(
        self, store: Store, random: Random, crash: Callable[[], None], stored: Callable[[Append], None]
    ) -> None:
        self._store, self._random, self._crash, self._stored = store, random, crash, stored
        self._planned: dict[tuple[int, Moment], Fault] = {}
        self.commits = 0  # How many have begun.
        self._stall: trio.Event | None = None
        self.dead = False
        self.failed = False  # For the journal, which stops the kernel. A fork fails alone.
        self.failures = 0

    def plan(self, fault: Fault, moment: Moment, *, skip: int = 0) -> None:
        """Let `skip` commits pass, and strike just before or after the next one becomes durable."""
        self._planned[self.commits + 1 + skip, moment] = fault

    @property
    def stalled(self) -> bool:
        return self._stall is not None

    def resume(self) -> None:
        """Let a stalled commit go on."""
        if self._stall is not None:
            self._stall.set()
            self._stall = None

    def heal(self) -> None:
        """Resume, and forget the faults that are still to come."""
        self._planned.clear()
        self.resume()

    def cut(self) -> None:
        """Nothing more is read or written."""
        self.dead = True
        self.heal()

    async def append(self, appends: Sequence[Append]) -> set[str]:
        return await self.commit(partial(self.write, appends))

    async def commit(self, write: Callable[[], Awaitable[T]]) -> T:
        self.commits += 1
        number = self.commits
        await self.travel((number, "before"))
        result = await write()
        await self.travel((number, "after"))
        return result

    async def write(self, appends: Sequence[Append]) -> set[str]:
        """The instant at which a commit becomes durable."""
        if self.dead:
            raise StoreError(DEAD)
        refused = await self._store.append(appends)
        for append in appends:
            if append.head.name not in refused:
                self._stored(append)
        return refused

    async def aclose(self) -> None:
        """The store outlives each kernel."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._store, name)
        return partial(self._query, found) if name in _QUERIES else found

    async def _query(self, query: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        await self.travel()
        result = await query(*args, **kwargs)
        await self.travel()
        return result

    async def travel(self, point: tuple[int, Moment] | None = None) -> None:
        for _ in range(self._random.choice(_DELAYS)):
            await trio.lowlevel.checkpoint()
        fault = self._planned.pop(point, None) if point else None
        if fault == "crash":
            self._crash()
        elif fault == "fail":
            self.failed |= trio.lowlevel.current_task().name == "journal"
            self.failures += 1
            raise StoreError("the simulated disk is full")
        elif fault == "stall" and not self.dead:
            if self._stall is None:
                self._stall = trio.Event()
            await self._stall.wait()
        if self.dead:
            raise StoreError(DEAD)
