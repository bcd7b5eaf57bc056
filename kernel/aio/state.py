"""What a thread knows about the asyncio loop that it shares with Trio. This does not import asyncio."""

import threading
from collections.abc import Callable
from typing import Literal

Side = Literal["trio", "asyncio"]


class _Thread(threading.local):
    side: Side = "trio"  # Of users' code that has no marker.

    def __init__(self) -> None:
        self.teardown: list[Callable[[], object]] = []


this_thread = _Thread()
