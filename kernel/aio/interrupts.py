"""Ctrl-C, put off until the loop is between callbacks.

Python runs a signal's handler wherever the thread happens to be. asyncio's cancels a task, and the second
time raises `KeyboardInterrupt`. In the middle of Trio's work, either can lose a wake-up and hang the program.
"""

import _thread
import asyncio
import signal
import threading
import time
from types import FrameType
from typing import Any

# A loop that takes longer is blocked, most likely by a user's code, which is then interrupted where it is.
BLOCKED_SECONDS = 1.0


class Interrupts:
    """Stands in front of the program's SIGINT handler, until `close`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._earlier: Any = signal.getsignal(signal.SIGINT)
        self._received = self._delivered = 0
        self._overdue = False
        if callable(self._earlier) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self._receive)

    def close(self) -> None:
        if signal.getsignal(signal.SIGINT) == self._receive:
            signal.signal(signal.SIGINT, self._earlier)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if not self._overdue:
            self._received += 1
            if self._loop.is_running():
                self._loop.call_soon_threadsafe(self._deliver, frame)
                # Not `threading`, whose locks the interrupted code may hold.
                _thread.start_new_thread(self._insist, (self._received, threading.get_ident()))
                return
        self._overdue = False
        self._deliver(frame)

    def _deliver(self, frame: FrameType | None) -> None:
        while self._delivered < self._received:
            self._delivered += 1
            self._earlier(signal.SIGINT, frame)

    def _insist(self, count: int, thread: int) -> None:
        time.sleep(BLOCKED_SECONDS)
        if self._delivered < count:
            self._overdue = True
            signal.pthread_kill(thread, signal.SIGINT)
