"""Trio and asyncio, stepped by hand from plain code, with a seeded scheduler and a clock that only jumps."""

import asyncio
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from random import Random, getstate, seed, setstate
from typing import Any

import outcome
import trio
from trio import _threads
from trio._core import _run

from ..aio import Side
from ..core.errors import InvalidInput
from .asyncio_loop import SimulatedGuest, SimulatedLoop
from .threads import Threads

SETTLE_TICKS = 20_000
CLOSING_ROUNDS = 20
CLOSING_TICKS = 1_000
TRIO_LAG = 0.25  # How often asyncio gets a further step ahead, as it does while a real guest is waking.


class _Clock(trio.abc.Clock):
    time = 0.0

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self.time

    def deadline_to_sleep_time(self, deadline: float) -> float:
        # A guest that wants to sleep does so in a thread, whose timing no seed controls.
        return 0


class Loop:
    nursery: trio.Nursery

    def __init__(self, random: Random, side: Side = "trio") -> None:
        if side not in ("trio", "asyncio"):
            raise InvalidInput(f'loop must be "trio" or "asyncio", not {side!r}')
        if trio.lowlevel.in_trio_run() or (side == "asyncio" and asyncio._get_running_loop()):
            raise InvalidInput("a simulation runs its own loops, so start it from plain code, one at a time")
        self._random = random
        self._clock = _Clock()
        self._closing = trio.CancelScope()
        self._threads = Threads(random)
        self._next: list[Callable[[], object]] = []
        self._ended: list[outcome.Outcome[None]] = []
        self._undo = ExitStack()
        self._undo.callback(setstate, getstate())
        seed(random.getrandbits(64))  # For the jitter in retries, and for whatever an agent draws.
        # Trio has no public way to seed its scheduler or to pace its threads.
        self.replace(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        self.replace(_run, "_r", Random(random.getrandbits(64)))
        self.replace(_threads, "start_thread_soon", self._threads.start)
        self.replace(_threads, "_send_message_to_trio", self._threads.send)
        self._asyncio = SimulatedLoop(self._clock.current_time, self._threads)
        self._undo.callback(self._asyncio.close)
        self._guest = SimulatedGuest(self._asyncio, side)
        self._undo.callback(self._guest.detach)
        trio.lowlevel.start_guest_run(
            self._main,
            run_sync_soon_threadsafe=self._next.append,
            done_callback=self._ended.append,
            host_uses_signal_set_wakeup_fd=True,
            clock=self._clock,
        )
        self.settle()

    def replace(self, owner: object, name: str, value: object) -> None:
        """Until the loop closes."""
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    async def _main(self) -> None:
        with self._closing:
            async with trio.open_nursery() as self.nursery:
                await trio.sleep_forever()
        while self._asyncio.tasks:  # They may need Trio as they unwind.
            await trio.sleep(1)

    @property
    def time(self) -> float:
        return self._clock.time

    @property
    def next_timer(self) -> float:
        """Seconds until a timer is due."""
        if self._ended:
            return float("inf")
        return min(trio.lowlevel.current_statistics().seconds_to_next_deadline, self._asyncio.next_timer)

    @property
    def idle(self) -> bool:
        if self._ended:
            return True
        self._guest.deliver_cancels()
        run = trio.lowlevel.current_statistics()
        due = run.seconds_to_next_deadline <= 0
        busy = run.tasks_runnable or due or run.run_sync_soon_queue_size or self._threads.ready
        return not busy and self._asyncio.idle

    def tick(self) -> None:
        if not self._ended:
            self._threads.run_some()
            self._guest.deliver_cancels()
            if not self._asyncio.idle:
                self._asyncio.step()
                self._guest.deliver_cancels()
                if self._random.random() < TRIO_LAG:
                    return
            self._next.pop()()
            if self._ended:
                self._ended[0].unwrap()

    def settle(self, ticks: int = SETTLE_TICKS) -> bool:
        for _ in range(ticks):
            if self.idle:
                return True
            self.tick()
        return self.idle

    def jump(self, seconds: float) -> None:
        self._clock.time += seconds

    def close(self) -> None:
        with self._undo:
            self._closing.cancel()
            for _ in range(CLOSING_ROUNDS):
                for task in list(self._asyncio.tasks):
                    task.cancel()
                self.settle(CLOSING_TICKS)
                if self._ended:
                    return
                _drop_shields(self.nursery)
                self.jump(max(0, min(self.next_timer, 1e9)))
            # Some task swallows cancellation for ever. Left open, the run would break every later one.
            tick: Any = self._next.pop()
            self._ended.append(outcome.Value(None))
            with warnings.catch_warnings(action="ignore"):
                tick.__self__.unrolled_run_gen.close()


def _drop_shields(nursery: trio.Nursery) -> None:
    for task in nursery.child_tasks:
        status: _run.CancelStatus | None = task._cancel_status
        while status is not None:
            status._scope.shield = False
            status = status.parent
        for inner in task.child_nurseries:
            _drop_shields(inner)
