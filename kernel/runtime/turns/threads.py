"""Running a synchronous tool in a thread."""

import math
import threading
from collections import deque
from collections.abc import Callable

import trio


class Threads:
    """A kernel's threads. One that a cancel has abandoned gives up its place, so that it holds up nobody."""

    def __init__(self, limit: int) -> None:
        self.places = trio.Semaphore(limit)
        self.home = threading.get_ident()  # The thread of the kernel itself.
        self.token = trio.lowlevel.current_trio_token()
        self._unlimited = trio.CapacityLimiter(math.inf)

    async def run(self, function: Callable[[], object], check: Callable[[], None]) -> object:
        """`check` runs first, since a cancel can be acknowledged while the thread is still waking."""
        # An error that Trio carried back would be left in a cycle, with the tool's locals and the whole turn.
        raised: deque[BaseException] = deque()

        def in_thread() -> tuple[object]:
            try:
                check()
                return (function(),)
            except BaseException as error:
                raised.append(error)
                return (None,)

        try:
            (result,) = await trio.to_thread.run_sync(
                in_thread, abandon_on_cancel=True, limiter=self._unlimited
            )
            if raised:
                raise raised[0]
        finally:
            raised = deque(maxlen=0)  # An abandoned thread's error goes nowhere.
        return result
