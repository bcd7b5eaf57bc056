"""Whether every task of a turn only waits for the kernel, so that it could be dropped and replayed later."""

import math
from collections.abc import Container

import trio

from .scopes import Scope

_NURSERY_EXIT = type(trio.open_nursery(strict_exception_groups=True)).__aexit__.__code__


class Waiter:
    """A task that waits for an ask, a timer or a signal. It wakes now and then, for a look at the clock."""

    __slots__ = ("_nap", "_timed", "scope", "task", "woken")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.task = trio.lowlevel.current_task()
        self.woken = trio.Event()

    async def nap(self, seconds: float) -> None:
        self._timed = trio.current_effective_deadline() < math.inf
        with trio.move_on_after(seconds) as self._nap:
            await self.woken.wait()

    @property
    def parked(self) -> bool:
        """Whether nothing but the kernel can move it: it has no timeout of its own, and is not cancelled."""
        asleep = self.woken.statistics().tasks_waiting or self._nap.cancel_called
        return bool(asleep) and not (self._timed or self.woken.is_set())


def only_waits(task: trio.lowlevel.Task, parked: Container[trio.lowlevel.Task]) -> bool:
    """Whether `task` and all below it are `parked`, or wait at the end of a nursery for those that are."""
    nurseries = task.child_nurseries
    if task not in parked:
        joining = nurseries and any(frame.f_code is _NURSERY_EXIT for frame, _ in task.iter_await_frames())
        if not (joining and nurseries[-1].child_tasks):
            return False
    return all(only_waits(child, parked) for nursery in nurseries for child in nursery.child_tasks)
