"""Waiting that needs no crossing, for code that is otherwise plain and so runs on either side."""

from collections.abc import Callable

import trio


class Wakeup:
    """`wake` ends the waits that have begun. Later ones wait for the next."""

    __slots__ = ("_sleepers",)

    def __init__(self) -> None:
        self._sleepers: tuple[Callable[[], object], ...] = ()

    def wake(self) -> None:
        sleepers, self._sleepers = self._sleepers, ()
        for wake in sleepers:
            wake()

    async def wait(self) -> None:
        if trio.lowlevel.in_trio_task():
            event = trio.Event()
            wake, wait = event.set, event.wait
        else:
            import asyncio

            other = asyncio.Event()
            wake, wait = other.set, other.wait  # type: ignore[assignment]
        self._sleepers += (wake,)
        try:
            await wait()
        except BaseException:
            self._sleepers = tuple(each for each in self._sleepers if each is not wake)
            raise


async def checkpoint_if_cancelled() -> None:
    """asyncio has no such thing: it cancels a task only where that waits."""
    if trio.lowlevel.in_trio_task():
        await trio.lowlevel.checkpoint_if_cancelled()
