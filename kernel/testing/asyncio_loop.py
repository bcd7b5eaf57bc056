"""An asyncio loop with no sockets and no clock of its own, stepped along with a simulation's Trio run."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from itertools import count
from typing import Any

import outcome

from ..aio import Side
from ..aio.guest import Guest
from .threads import Threads


class _Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets. Hashed by address, they would be cancelled in another order each run."""

    def __init__(self, number: int, *args: Any, **options: Any) -> None:
        self._number = number
        super().__init__(*args, **options)

    def __hash__(self) -> int:
        return self._number


class _NoSockets:
    def select(self, timeout: float | None) -> list[object]:
        return []


class SimulatedLoop(asyncio.BaseEventLoop):
    _ready: Any
    _scheduled: list[asyncio.TimerHandle]

    def __init__(self, clock: Callable[[], float], threads: Threads) -> None:
        super().__init__()
        self._clock, self._threads = clock, threads
        self._selector = _NoSockets()
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self.set_task_factory(partial(self._new_task, count()))

    def _new_task(self, numbers: "count[int]", loop: object, coroutine: Any, **options: Any) -> _Task:
        task = _Task(next(numbers), coroutine, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def time(self) -> float:
        return self._clock()

    def _process_events(self, events: object) -> None:
        pass

    def _write_to_self(self) -> None:
        pass

    def _run_once(self) -> None:
        # Far from zero, adding a nanosecond to the time changes nothing, and a timer that is due never fires.
        self._clock_resolution = max(1e-9, self.time() * 1e-15)
        super()._run_once()  # type: ignore[misc]

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = self.create_future()

        def deliver(result: outcome.Outcome[Any]) -> None:
            if future.done():
                return
            if isinstance(result, outcome.Error):
                future.set_exception(result.error)
            else:
                future.set_result(result.unwrap())

        def from_thread(result: outcome.Outcome[Any]) -> None:
            self.call_soon_threadsafe(deliver, result)

        self._threads.start(partial(func, *args), from_thread)
        return future

    @property
    def next_timer(self) -> float:
        """Seconds until a timer is due."""
        due = (timer.when() for timer in self._scheduled if not timer.cancelled())
        return min(due, default=float("inf")) - self.time()

    @property
    def idle(self) -> bool:
        return not self._ready and (not self._scheduled or self.next_timer > 0)

    def step(self) -> None:
        """Run the callbacks that are ready now."""
        self.stop()
        self.run_forever()


class SimulatedGuest(Guest):
    """Trio cancels its tasks in the order of their addresses, which asyncio would then wake them in."""

    def __init__(self, loop: SimulatedLoop, side: Side) -> None:
        super().__init__(loop, side)
        self._cancelled: list[asyncio.Task[Any]] = []

    def start(self, coroutine: Coroutine[Any, Any, Any], context: Context) -> asyncio.Task[Any]:
        return self.loop.create_task(coroutine, context=context)

    def cancel(self, task: asyncio.Task[Any]) -> None:
        self._cancelled.append(task)

    def deliver_cancels(self) -> None:
        while self._cancelled:
            tasks, self._cancelled = self._cancelled, []
            for task in sorted(tasks, key=hash):
                task.cancel()
