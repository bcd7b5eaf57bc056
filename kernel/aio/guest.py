"""The Trio run that lives on an asyncio loop. A thread can hold only one, so all of its kernels share it."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, Protocol, TypeVar

import outcome
import trio

from ..core.errors import InvalidInput
from . import task_factory
from .interrupts import Interrupts
from .state import Side, this_thread

T = TypeVar("T")

# A signal's handler that raises wherever it lands may leave Trio unable to finish.
INTERRUPTED_SECONDS = 3.0


class Visitor(Protocol):
    """Work that asyncio has handed to Trio."""

    def tear_down(self) -> None: ...

    def finish(self) -> None: ...


class _Thread(threading.local):
    guest: "Guest | None" = None


_thread = _Thread()


class _Clock(trio.abc.Clock):
    """An idle guest sleeps in another thread. Going there and back costs as much as five empty ticks."""

    ticks_awake = 0

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return time.perf_counter()

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if self.ticks_awake:
            self.ticks_awake -= 1
            return 0
        return deadline - time.perf_counter()


class Guest:
    """Joins `loop` to this thread's Trio run, until `detach`. `side` is that of code with no marker."""

    def __init__(self, loop: asyncio.AbstractEventLoop, side: Side) -> None:
        self.loop = loop
        self.visitors: dict[Visitor, None] = {}
        self.ended = False
        _thread.guest, this_thread.side = self, side

    def start(self, coroutine: Coroutine[Any, Any, T], context: Context) -> asyncio.Task[T]:
        # Not `create_task`: an eager task factory would run its first step here, inside Trio.
        return asyncio.Task(coroutine, loop=self.loop, context=context)

    def cancel(self, task: asyncio.Task[Any]) -> None:
        task.cancel()

    def stay_awake(self, ticks: int) -> None:
        """asyncio has been handed something, and is likely to answer within that many ticks."""

    def release(self, visitor: Visitor) -> None:
        self.visitors.pop(visitor, None)
        visitor.finish()

    def detach(self) -> None:
        self.ended = True
        task_factory.uninstall(self.loop)
        _thread.guest, this_thread.side = None, "trio"


class _OwnRun(Guest):
    """Starts Trio for the first visitor, and ends it with the last."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.unneeded = trio.Event()
        self.over: asyncio.Future[outcome.Outcome[None]] = loop.create_future()
        self._clock = _Clock()
        self._interrupts = Interrupts(loop)  # First, so that Trio installs no handler of its own.
        trio.lowlevel.start_guest_run(
            self.unneeded.wait,
            run_sync_soon_threadsafe=self._from_thread,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=self._end,
            host_uses_signal_set_wakeup_fd=True,
            clock=self._clock,
        )
        super().__init__(loop, "asyncio")
        self._lookout = _Lookout(self._last(), loop=loop, name="turn-kernel")
        self._lookout.on_cancel = self._tear_down

    def stay_awake(self, ticks: int) -> None:
        self._clock.ticks_awake = max(ticks, self._clock.ticks_awake)

    def _from_thread(self, tick: Callable[[], object]) -> None:
        if not self.loop.is_closed():
            self.loop.call_soon_threadsafe(tick)

    async def _last(self) -> None:
        (await self.over).unwrap()

    def release(self, visitor: Visitor) -> None:
        if len(self.visitors) > 1 or visitor not in self.visitors:
            super().release(visitor)
        else:
            self.unneeded.set()  # It finishes after Trio has, since the loop may close straight away.

    def _tear_down(self) -> None:
        if not self.ended:
            for callback in list(this_thread.teardown):
                callback()
            for visitor in list(self.visitors):
                visitor.tear_down()
            if isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
                self.loop.call_later(INTERRUPTED_SECONDS, self._end, outcome.Value(None))

    def _end(self, result: outcome.Outcome[None]) -> None:
        if self.ended:
            return
        self.detach()
        self._interrupts.close()
        self.over.set_result(result)
        while self.visitors:
            self.visitors.popitem()[0].finish()


class _Lookout(asyncio.Task[None]):
    """Only a program that cancels every task cancels this one. It then keeps the loop open for Trio."""

    on_cancel: Callable[[], None]

    def cancel(self, msg: Any = None) -> bool:
        self.on_cancel()
        return not self.done()


def current_guest() -> Guest | None:
    return _thread.guest


async def join() -> Guest:
    """The running loop's guest, started if need be. Add a visitor before awaiting anything else."""
    loop = asyncio.get_running_loop()
    while isinstance(guest := _thread.guest, _OwnRun) and guest.unneeded.is_set() and guest.loop is loop:
        await asyncio.shield(guest.over)
    if guest is not None and guest.loop is loop:
        return guest
    if trio.lowlevel.in_trio_run():
        raise InvalidInput(
            "this thread already runs Trio for another event loop: close the kernels and clients that were "
            "opened there, or use another thread"
        )
    return Context().run(_OwnRun, loop)
