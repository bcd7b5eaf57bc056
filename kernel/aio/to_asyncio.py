"""Trio code that awaits asyncio code."""

import asyncio
import inspect
import signal
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import outcome
import trio

from ..core.errors import InvalidInput, OutcomeUnknown
from . import mistakes, task_factory, tasks
from .guest import Guest, current_guest

T = TypeVar("T")

# asyncio cancels once, which leaves a task time to clean up. One that is still there is cancelled again.
RECANCEL_SECONDS = 5.0


class Owner:
    """A Trio task that awaits an asyncio task. Its nursery runs the Trio work of that task."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery: trio.Nursery | None = nursery
        self.outer = _owner.get()


_owner: ContextVar[Owner | None] = ContextVar("turn_kernel_owner", default=None)


def owning_nursery() -> trio.Nursery | None:
    """That of the nearest agent, step or tool around this asyncio code that has not ended."""
    owner = _owner.get()
    while owner is not None and owner.nursery is None:
        owner = owner.outer
    return None if owner is None else owner.nursery


def guest_for(function: object) -> Guest:
    if (guest := current_guest()) is None:
        raise InvalidInput(f"{mistakes.name_of(function)} is asyncio code: {mistakes.USE_ASYNCIO}")
    return guest


async def run_on_asyncio(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Run it as an asyncio task. A Trio cancel cancels that task, and waits for it."""
    guest = guest_for(function)
    task_factory.install(guest.loop)
    async with trio.open_nursery() as nursery:
        owner, context = Owner(nursery), copy_context()
        context.run(_owner.set, owner)
        task = guest.start(_run(function, args), context)
        tasks.stand_ins[task] = tasks.current_task()
        raise_cancel = await _wait(guest, task)
        del tasks.stand_ins[task]
        owner.nursery = None
        if nursery.child_tasks:
            nursery.cancel_scope.cancel()
    if not task.cancelled():
        try:
            return task.result().unwrap()
        finally:
            del task  # It holds the error, whose traceback holds this frame.
    if raise_cancel is not None:
        raise_cancel()
    raise OutcomeUnknown("its asyncio task was cancelled, and not by the kernel")


async def _run(function: Callable[..., Any], args: tuple[Any, ...]) -> outcome.Outcome[Any]:
    try:
        value = function(*args)
        return outcome.Value(await value if inspect.isawaitable(value) else value)
    except (asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:
        # Left to asyncio, SystemExit stops the loop. A tool must not do that, but a signal's handler may.
        if isinstance(error, SystemExit) and _from_signal_handler(error):
            raise
        return outcome.Error(error)


def _from_signal_handler(error: BaseException) -> bool:
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


async def _wait(guest: Guest, task: asyncio.Task[Any]) -> Callable[[], Any] | None:
    """Wait until the task is done. Returns what raises Trio's cancel, if there was one."""
    waiter = trio.lowlevel.current_task()
    raise_cancel: Callable[[], Any] | None = None
    timers: list[asyncio.TimerHandle] = []

    def abort(raiser: Callable[[], Any]) -> trio.lowlevel.Abort:
        # At once, so that the task gets this one cancel, and not another from the call that it is in.
        nonlocal raise_cancel
        raise_cancel = raiser
        _cancel(guest, task, timers)
        return trio.lowlevel.Abort.FAILED

    def wake(_: object) -> None:
        for timer in timers:
            timer.cancel()
        if not guest.ended:
            trio.lowlevel.reschedule(waiter)

    task.add_done_callback(wake)
    guest.stay_awake(2)
    await trio.lowlevel.wait_task_rescheduled(abort)
    return raise_cancel


def _cancel(guest: Guest, task: asyncio.Task[Any], timers: list[asyncio.TimerHandle]) -> None:
    guest.cancel(task)
    timers[:] = [guest.loop.call_later(RECANCEL_SECONDS, _cancel, guest, task, timers)]


@asynccontextmanager
async def held_on_asyncio(start: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
    """One asyncio task enters it, and is cancelled to leave it. Its errors come in a group."""

    async def hold(started: Callable[[T], None]) -> None:
        async with start() as value:
            started(value)
            await asyncio.Event().wait()

    values: list[T] = []
    ready = trio.Event()

    def started(value: T) -> None:
        values.append(value)
        ready.set()

    async def run() -> None:
        try:
            await run_on_asyncio(hold, (started,))
        except Exception as error:
            mistakes.explain(error, mistakes.name_of(start), "asyncio", True)
            raise

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await ready.wait()
        yield values.pop()
        nursery.cancel_scope.cancel()
