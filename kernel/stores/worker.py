"""A thread of a store's own, so that a commit never waits behind users' threads."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import outcome
import trio

from ..core.errors import KernelClosed

T = TypeVar("T")


class Worker:
    """Runs jobs in order. Calls `on_idle` after each `idle_seconds` without one."""

    def __init__(self, name: str, on_idle: Callable[[], object], idle_seconds: float) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], list[Any], trio.Event] | None] = (
            queue.SimpleQueue()
        )
        self._token = trio.lowlevel.current_trio_token()
        self._stopped = False
        threading.Thread(target=self._work, args=(on_idle, idle_seconds), name=name, daemon=True).start()

    async def run(self, job: Callable[[], T]) -> T:
        """If the caller is cancelled, the job still runs."""
        if self._stopped:
            raise KernelClosed("the store is closed")
        done = trio.Event()
        results: list[outcome.Outcome[T]] = []
        self._jobs.put((job, results, done))
        await done.wait()
        return results[0].unwrap()

    def stop(self) -> None:
        self._stopped = True
        self._jobs.put(None)

    def _work(self, on_idle: Callable[[], object], idle_seconds: float) -> None:
        while True:
            try:
                item = self._jobs.get(timeout=idle_seconds)
            except queue.Empty:
                on_idle()
                continue
            if item is None:
                return
            job, results, done = item
            results.append(outcome.capture(job))
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(done.set)
            del item, job, results
