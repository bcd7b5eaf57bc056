"""The one writer. It commits what every session has pending in a single append."""

from collections.abc import Callable
from itertools import islice
from typing import Protocol

import trio

from ...stores.base import Append, Store

# Bounds how long the event loop is held while a commit is put together or handed out.
SESSIONS_PER_COMMIT = 512


class Writer(Protocol):
    def take(self) -> Append | None:
        """What is pending, which from now on is being written."""

    def committed(self, append: Append) -> None: ...

    def refused(self) -> None: ...


class Journal:
    def __init__(
        self, store: Store, on_failure: Callable[[Exception], None], timed: Callable[[float], None]
    ) -> None:
        self._timed = timed
        self._store = store
        self._on_failure = on_failure
        self._pending: dict[Writer, None] = {}
        self._writing = False
        self._wanted = trio.Event()
        self._committed = trio.Event()

    def schedule(self, writer: Writer) -> None:
        self._pending[writer] = None
        self._wanted.set()

    @property
    def busy(self) -> bool:
        return bool(self._pending) or self._writing

    async def next_commit(self) -> None:
        await self._committed.wait()

    async def flush(self) -> None:
        while self.busy:
            await self.next_commit()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        try:
            while True:
                await self._wanted.wait()
                await self._commit()
        except Exception as error:
            self._on_failure(error)
        finally:
            self._pending.clear()
            self._writing = False
            self._committed.set()

    async def _commit(self) -> None:
        writers = list(islice(self._pending, SESSIONS_PER_COMMIT))
        for writer in writers:
            del self._pending[writer]
        if not self._pending:
            self._wanted = trio.Event()
        taken = [(writer, append) for writer in writers if (append := writer.take())]
        self._writing = True
        began = trio.current_time()
        refused = await self._store.append([append for _, append in taken]) if taken else ()
        self._timed(trio.current_time() - began)
        self._writing = False
        for writer, append in taken:
            if append.head.name in refused:
                writer.refused()
            else:
                writer.committed(append)
        self._committed.set()
        self._committed = trio.Event()
