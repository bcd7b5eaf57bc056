"""Real threads that run one at a time, between Trio's ticks, so that a seed decides their order."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from random import Random
from typing import Any

import outcome
from trio import _threads

from ..core.errors import LimitExceeded

PATIENCE_SECONDS = 60


class _Worker(threading.Thread):
    """It also stands in for the queue on which `trio.from_thread` waits for Trio's reply."""

    def __init__(self, work: Callable[[], object], name: str | None, ready: list["_Worker"]) -> None:
        super().__init__(target=work, name=name, daemon=True)
        self._ready = ready
        self._paused: SimpleQueue[None] = SimpleQueue()
        self._replies: SimpleQueue[object] = SimpleQueue()
        self._reply: object = None

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._paused.put(None)

    def proceed(self) -> None:
        """Let it run until it ends or waits on Trio."""
        if self.ident is None:
            self.start()
        else:
            self._replies.put(self._reply)
        try:
            self._paused.get(timeout=PATIENCE_SECONDS)
        except Empty:
            raise LimitExceeded(
                f"thread {self.name!r} has blocked for {PATIENCE_SECONDS} s, and in a simulation "
                "nothing else runs meanwhile"
            ) from None

    def get(self) -> object:
        self._paused.put(None)
        return self._replies.get()

    def put_nowait(self, reply: object) -> None:
        self._reply = reply
        self._ready.append(self)


class Threads:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._send = _threads._send_message_to_trio
        self.ready: list[_Worker] = []

    def start(self, work: Callable[[], Any], deliver: Callable[[Any], None], name: str | None = None) -> None:
        self.ready.append(_Worker(lambda: deliver(outcome.capture(work)), name, self.ready))

    def send(self, token: Any, message: Any) -> Any:
        if isinstance(worker := threading.current_thread(), _Worker):
            object.__setattr__(message, "queue", worker)
        return self._send(token, message)

    def run_some(self) -> None:
        while self.ready and self._random.random() < 0.5:
            self.ready.pop(self._random.randrange(len(self.ready))).proceed()
