"""Lines from standard input, read so that neither the event loop nor the exit waits for them."""

import threading
from collections.abc import Callable
from contextlib import suppress

import trio


class Keyboard:
    """Each `request` leads to one call of `deliver` on the event loop: a line, or None at the end."""

    def __init__(self, deliver: Callable[[str | None], object]) -> None:
        self._deliver = deliver
        self._token = trio.lowlevel.current_trio_token()
        self._requests = threading.Semaphore(0)
        self._pending = False
        threading.Thread(target=self._read, name="keyboard", daemon=True).start()

    def request(self) -> None:
        if not self._pending:
            self._pending = True
            self._requests.release()

    def _arrive(self, line: str | None) -> None:
        self._pending = line is None
        self._deliver(line)

    def _read(self) -> None:
        # Not sys.stdin, whose lock the interpreter wants back when it exits.
        with open(0, errors="surrogateescape", closefd=False) as lines, suppress(trio.RunFinishedError):
            while self._requests.acquire():
                line = lines.readline()
                self._token.run_sync_soon(self._arrive, line.removesuffix("\n") if line else None)
