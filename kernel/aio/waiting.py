"""Waiting that needs no crossing, for code that is otherwise plain and so runs on either side."""

from collections.abc import Awaitable
from typing import Any

import trio
from trio.lowlevel import in_trio_task


class Wakeup:
    """`wake` ends the waits that have begun. Later ones wait for the next."""

    __slots__ = ("_on_asyncio", "_on_trio")

    def __init__(self) -> None:
        self._on_trio: trio.Event | None = None
        self._on_asyncio: Any = None

    def wake(self) -> None:
        if self._on_trio is not None:
            self._on_trio.set()
        if self._on_asyncio is not None:
            self._on_asyncio.set()
        self._on_trio = self._on_asyncio = None

    def wait(self) -> Awaitable[object]:
        if in_trio_task():
            if self._on_trio is None:
                self._on_trio = trio.Event()
            return self._on_trio.wait()
        import asyncio

        event = self._on_asyncio = self._on_asyncio or asyncio.Event()
        return event.wait()


def checkpoint_if_cancelled() -> Awaitable[None]:
    """asyncio has no such thing: it cancels a task only where that waits."""
    return trio.lowlevel.checkpoint_if_cancelled() if in_trio_task() else _nothing()


async def _nothing() -> None:
    pass
