"""asyncio code that awaits Trio code."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import copy_context
from typing import Any, Generic, TypeVar

import outcome
import trio

from .guest import Guest, join
from .tasks import Task, stand_ins
from .to_asyncio import owning_nursery

T = TypeVar("T")

# Cancels that came too late to stop a call: for each task, its count of cancels then, and the message.
_owed: dict[asyncio.Task[Any], tuple[int, Any]] = {}


class _Waiter(asyncio.Future[None]):
    """A cancel goes to Trio at once, and the asyncio task goes on waiting until Trio has unwound."""

    def __init__(self, guest: Guest, scope: trio.CancelScope) -> None:
        super().__init__(loop=guest.loop)
        self._scope = scope
        self._messages: list[Any] = []

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        self._messages.append(msg)
        self._scope.cancel()
        return True

    def wake(self) -> None:
        if self._messages:
            super().cancel(self._messages[0])
        elif not self.done():
            self.set_result(None)


class Crossing(Generic[T]):
    """A Trio task that works for an asyncio task. It has no `result` if it was cancelled."""

    @trio.lowlevel.enable_ki_protection
    def __init__(self, guest: Guest, function: Callable[[], Awaitable[T]], owned: bool) -> None:
        self.scope = trio.CancelScope()
        self.result: outcome.Outcome[T] | None = None
        self.finished = False
        self._guest = guest
        self._waiter: _Waiter | None = None
        name, caller = getattr(function, "func", function), asyncio.current_task()
        caller = stand_ins.get(caller, caller)
        if owned and (nursery := owning_nursery()) is not None:
            nursery.start_soon(self._run, function, caller, name=name)
        else:
            trio.lowlevel.spawn_system_task(self._run, function, caller, name=name, context=copy_context())
        guest.visitors[self] = None  # Last, or a second Ctrl-C could leave the guest waiting for no task.

    async def _run(self, function: Callable[[], Awaitable[T]], caller: Task) -> None:
        task = trio.lowlevel.current_task()
        stand_ins[task] = caller
        try:
            with self.scope:
                self.result = outcome.Value(await function())
        except trio.Cancelled:
            pass
        except BaseExceptionGroup as group:
            # A nursery groups its cancels, and they must reach asyncio as one CancelledError.
            if (rest := group.split(trio.Cancelled)[1]) is not None:
                self.result = outcome.Error(rest)
        except GeneratorExit:
            raise
        except BaseException as error:
            self.result = outcome.Error(error)
        finally:
            del stand_ins[task]
        self._guest.release(self)

    def tear_down(self) -> None:
        """Its asyncio task has been cancelled too, which is enough."""

    def finish(self) -> None:
        self.finished = True
        self.wake()

    def wake(self) -> None:
        if self._waiter is not None:
            self._waiter.wake()
            self._guest.stay_awake(1)

    async def wait(self, succeeded: Callable[[], object]) -> None:
        """Wait to be woken. If the work has `succeeded()` in spite of a cancel, that is put off."""
        task = asyncio.current_task()
        assert task is not None
        self._waiter = _Waiter(self._guest, self.scope)
        if _owed and (owed := _take_owed(task)):
            self._waiter.cancel(owed[1])
        try:
            await self._waiter
        except asyncio.CancelledError as cancel:
            if not succeeded():
                raise
            _owed[task] = task.cancelling(), cancel.args[0] if cancel.args else None
            self._guest.loop.call_soon(_cancel_again, task)
        finally:
            self._waiter = None
            del task  # It will hold the cancel, whose traceback holds this frame.

    def unwrap(self) -> T:
        result, self.result = self.result, None
        if result is None:
            raise asyncio.CancelledError
        try:
            return result.unwrap()
        finally:
            del result  # It holds the error, whose traceback holds this frame.


def _take_owed(task: asyncio.Task[Any]) -> tuple[int, Any] | None:
    """A timeout whose block has been left since has withdrawn its cancel."""
    owed = _owed.pop(task, None)
    return owed if owed and task.cancelling() >= owed[0] else None


def _cancel_again(task: asyncio.Task[Any]) -> None:
    if (owed := _take_owed(task)) and task.cancel(owed[1]):
        task.uncancel()  # It is the same cancel, and has been counted.


async def run_on_trio(function: Callable[[], Awaitable[T]], owned: bool) -> T:
    """If `owned`, it is also cancelled along with the agent, step or tool that the caller is in."""
    crossing = Crossing(await join(), function, owned)
    await crossing.wait(lambda: crossing.result)
    return crossing.unwrap()


class Block(Crossing[None], AbstractAsyncContextManager[T]):
    """A Trio context manager, held open by a Trio task for an `async with` block of asyncio's."""

    def __init__(self, manager: AbstractAsyncContextManager[T], owned: bool) -> None:
        self._manager, self._owned = manager, owned
        self._values: list[T] = []
        self._leave = trio.Event()
        self._inside: asyncio.Task[Any] | None = None
        self._interrupted: asyncio.Task[Any] | None = None

    async def __aenter__(self) -> T:
        super().__init__(await join(), self._hold, self._owned)
        await self.wait(lambda: self._values or self.result)
        if not self._values or self.finished:
            self.unwrap()
            raise asyncio.CancelledError
        self._inside = asyncio.current_task()
        return self._values.pop()

    async def _hold(self) -> None:
        async with self._manager as value:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._values.append(value)
            self.wake()
            await self._leave.wait()

    def tear_down(self) -> None:
        self.scope.cancel()  # No task may be left to leave the block.

    def finish(self) -> None:
        super().finish()
        # It has failed by itself, which on Trio cuts the block short.
        if self.result is not None and self._inside is not None and self._inside.cancel():
            self._interrupted = self._inside

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._inside = None
        cancelled = isinstance(error, asyncio.CancelledError)
        if not self.finished:
            if cancelled:
                self.scope.cancel()
            self._leave.set()
            await self.wait(lambda: self.result)
        only_ours = self._interrupted is not None and not self._interrupted.uncancel()
        if self.result is not None:
            self.unwrap()
        return cancelled and only_ours
