"""What a thread knows about the asyncio loop that it shares with Trio. This does not import asyncio."""

import threading
from collections.abc import Callable
from typing import Literal

from ..core.errors import InvalidInput

Side = Literal["trio", "asyncio"]


class _Thread(threading.local):
    side: Side = "trio"  # Of users' code that has no marker.

    def __init__(self) -> None:
        self.teardown: list[Callable[[], object]] = []


this_thread = _Thread()


def check_thread(ident: int) -> None:
    """A kernel has no locks, so only the thread that opened it, which is `ident`, may touch it."""
    if threading.get_ident() != ident:
        raise InvalidInput(
            "this kernel belongs to the event loop of another thread; reach it with "
            "asyncio.run_coroutine_threadsafe() or trio.from_thread.run()"
        )
