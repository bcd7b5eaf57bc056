"""A thread of a store's own, so that a commit never waits behind users' threads."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import outcome
import trio

from ...core.errors import KernelClosed

T = TypeVar("T")

# Waking the event loop from a thread costs about as much as a commit on a fast disk does. So while quick
# jobs do finish this soon, the loop waits for them in place, and never for longer than this.
QUICK_SECONDS = 0.0005


class _Job:
    __slots__ = ("done", "function", "result", "running")

    result: outcome.Outcome[Any]

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.running = threading.Lock()
        self.running.acquire()
        self.done: trio.Event | None = None


class Worker:
    """Runs jobs in order. After `delay` it calls `tend` between them, which says when to call it again."""

    def __init__(self, name: str, tend: Callable[[], float] | None = None, delay: float = 0) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._token = trio.lowlevel.current_trio_token()
        self.stopped = self._fast = False
        self._thread = threading.Thread(target=self._work, args=(tend, delay), name=name, daemon=True)
        self._thread.start()

    async def run(self, function: Callable[[], T], *, quick: bool = False, last: bool = False) -> T:
        """If the caller is cancelled, the job still runs. A `quick` one may return without yielding."""
        if self.stopped:
            raise KernelClosed("the store is closed")
        job = _Job(function)
        if last:
            self.stopped = True  # Before the job is queued, so that no `tend` can follow it.
        self._jobs.put(job)
        if last:
            self.stop()
        if not (quick and self._fast and job.running.acquire(timeout=QUICK_SECONDS)):
            # Set before the check, as the thread unlocks before it looks: one of the two sees the other.
            job.done = trio.Event()
            if job.running.locked():
                await job.done.wait()
        result: T = job.result.unwrap()
        return result

    def start(self, function: Callable[[], object]) -> None:
        """Run a job that nobody waits for."""
        self._jobs.put(_Job(function))

    def stop(self) -> None:
        self.stopped = True
        self._jobs.put(None)

    def join(self) -> None:
        self._thread.join()

    def _work(self, tend: Callable[[], float] | None, delay: float) -> None:
        due = time.monotonic() + delay
        while True:
            if tend and not self.stopped and time.monotonic() >= due:
                due = tend() + time.monotonic()
            try:
                job = self._jobs.get(timeout=max(0, due - time.monotonic()) if tend else None)
            except queue.Empty:
                continue
            if job is None:
                return
            start = time.monotonic()
            job.result = outcome.capture(job.function)
            self._fast = time.monotonic() - start < QUICK_SECONDS
            job.running.release()
            if job.done is not None:
                with contextlib.suppress(trio.RunFinishedError):
                    self._token.run_sync_soon(job.done.set)
            del job  # Not held while idle: it may be large.
