"""The one timer for all sessions that are not in memory. The store's index says which are due."""

import math
from collections.abc import Awaitable, Callable

import trio

# It looks at the time of day this often, less and less, in case that has jumped.
FIRST_NAP_SECONDS, LONGEST_NAP_SECONDS = 1.0, 60.0


class Alarm:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._at = math.inf
        self._nap = trio.CancelScope()

    def set(self, at: float | None) -> None:
        """Ring at that time, if not sooner."""
        if at is not None and at < self._at:
            self._at = at
            self._nap.cancel()

    async def run(self, ring: Callable[[], Awaitable[object]]) -> None:
        """`ring` wakes what is due, and sets the alarm for what is next."""
        seconds = FIRST_NAP_SECONDS
        while True:
            if (left := self._at - self._now()) <= 0:
                self._at = math.inf
                await ring()
                continue
            with trio.CancelScope() as self._nap:
                await trio.sleep(left if left == math.inf else max(0.001, min(left, seconds)))
            seconds = FIRST_NAP_SECONDS if self._nap.cancel_called else min(2 * seconds, LONGEST_NAP_SECONDS)
