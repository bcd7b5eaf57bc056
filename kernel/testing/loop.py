"""A Trio run that synchronous code steps by hand, with a seeded scheduler and a clock that only jumps."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from random import Random, getstate, seed, setstate
from typing import Any

import outcome
import trio
from trio import _threads
from trio._core import _run

from ..core.errors import InvalidInput
from .threads import Threads

SETTLE_TICKS = 20_000
CLOSING_ROUNDS = 20
CLOSING_TICKS = 1_000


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

    def __init__(self, random: Random) -> None:
        if trio.lowlevel.in_trio_run():
            raise InvalidInput("a simulation runs Trio itself, so start it from plain code, one at a time")
        self._clock = _Clock()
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
        async with trio.open_nursery() as self.nursery:
            await trio.sleep_forever()

    @property
    def time(self) -> float:
        return self._clock.time

    @property
    def next_timer(self) -> float:
        """Seconds until a timer is due."""
        return float("inf") if self._ended else trio.lowlevel.current_statistics().seconds_to_next_deadline

    @property
    def idle(self) -> bool:
        if self._ended:
            return True
        run = trio.lowlevel.current_statistics()
        due = run.seconds_to_next_deadline <= 0
        return not (run.tasks_runnable or due or run.run_sync_soon_queue_size or self._threads.ready)

    def tick(self) -> None:
        if not self._ended:
            self._threads.run_some()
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
            self.nursery.cancel_scope.cancel()
            for _ in range(CLOSING_ROUNDS):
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
