"""A link that many tasks share, and that outlasts an outage."""

import contextvars
import math
from binascii import a2b_hex
from collections.abc import Callable, Sequence
from typing import NamedTuple

import orjson
import trio

from ...core.errors import KernelClosed, KernelError, StoreError
from ...core.values import Json, check_size
from .link import Database, Link, Notice, Unreachable
from .statement import Statement

IMPATIENT_RETRIES = 3
BATCH_BYTES = 8 * 1024 * 1024
# The server takes no message over 1 GiB, and base64 adds a third.
REQUEST_BYTES = 700 * 1024 * 1024
# The server says nothing while it stores a request, so a long one is given more time.
SLOWEST_BYTES_PER_SECOND = 2 * 1024 * 1024


class TurnedAway(StoreError):
    """A side lane cannot connect, though the database answers on the others."""


class Answer(NamedTuple):
    rows: list[Json]
    repeated: bool  # Whether an earlier try may have been committed.


class _Request:
    __slots__ = ("argument", "data", "done", "error", "notices", "rows", "size", "statement", "tries")

    def __init__(self, statement: Statement, argument: Json, data: bytes, done: trio.Event | None) -> None:
        self.statement = statement
        self.argument = orjson.dumps(argument)
        self.data = data
        self.size = len(self.argument) + len(data)
        self.done = done
        self.notices: Sequence[Notice] = ()
        self.rows: list[Json] = []
        self.error: KernelError | None = None
        self.tries = 0
        check_size(self.size, REQUEST_BYTES, "the commit")


class Lane:
    """What is asked for while it is busy goes together in the next trip. A node can do without a `side`."""

    def __init__(
        self, database: Database, timeout: float, patient: Callable[[], bool], *, side: bool = False
    ) -> None:
        self.link = Link(database, barrier=database.write)
        self._timeout, self._patient, self._side = timeout, patient, side
        self._waiting: dict[_Request, None] = {}
        self._driving: trio.CancelScope | None = None
        self._closed = False

    async def ask(
        self, statement: Statement, argument: Json, data: bytes = b"", notices: Sequence[Notice] = ()
    ) -> Answer:
        """Waits out an outage if `patient()`. A caller who is cancelled may still have its statement run.

        Only a statement that runs alone takes `data`, and `notices`, which only its first try sends.
        """
        if self._closed:
            raise KernelClosed("the store is closed")
        done = trio.Event()
        self._add(request := _Request(statement, argument, data, done))
        request.notices = notices
        try:
            await done.wait()
        finally:
            self._waiting.pop(request, None)
        if request.error is not None:
            raise type(request.error)(str(request.error))
        return Answer(request.rows, request.tries > 1)

    def tell(self, statement: Statement, argument: Json) -> None:
        """Run the statement once or not at all."""
        if not self._closed:
            self._add(_Request(statement, argument, b"", None))

    def close(self) -> None:
        self._closed = True
        self._finish(list(self._waiting), KernelClosed("the store is closed"))
        if self._driving is None:
            self.link.close()
        else:
            self._driving.cancel()

    def _add(self, request: _Request) -> None:
        self._waiting[request] = None
        if self._driving is None:
            # No caller's task can drive: its cancellation would cut off everyone else's trip.
            self._driving = trio.CancelScope()
            trio.lowlevel.spawn_system_task(self._drive, self._driving, context=contextvars.Context())

    async def _drive(self, scope: trio.CancelScope) -> None:
        timeout, failed_at = self._timeout, math.inf
        with scope:
            while self._waiting:
                batch, began = self._next_batch(), trio.current_time()
                # Another link has been answered since this one last failed, so this is no outage.
                database_is_up = self.link.failures > 0 and self.link.database.answered_at > failed_at
                try:
                    await self._send(batch, timeout)
                except Unreachable as error:
                    failed_at = trio.current_time()
                    if failed_at - began >= timeout:
                        timeout = min(2 * timeout, 60 * self._timeout)  # It may just be slow.
                    self._give_up_some(batch, error, database_is_up)
                    await self.link.back_off(error, vital=not self._side)
                except Exception as error:
                    self._finish(batch, StoreError(f"cannot use the store: {type(error).__name__}"))
                else:
                    timeout = self._timeout
        self._driving = None
        self.link.forget_failures()
        if self._closed:
            self.link.close()

    def _give_up_some(self, batch: list[_Request], error: Unreachable, database_is_up: bool) -> None:
        name = self.link.database.name
        reason = StoreError(f"cannot reach the store {name}: {error}")
        if self._side and database_is_up and not self.link.was_open:
            self._finish(
                list(self._waiting), TurnedAway(f"cannot open another connection to {name}: {error}")
            )
        elif self.link.failures >= IMPATIENT_RETRIES and not self._patient():
            self._finish(list(self._waiting), reason)
        self._finish([request for request in batch if request.done is None], reason)

    def _next_batch(self) -> list[_Request]:
        batch: list[_Request] = []
        size = 0
        for request in self._waiting:
            size += request.size
            if batch and (size > BATCH_BYTES or request.statement.alone or batch[0].statement.alone):
                break
            batch.append(request)
        return batch

    async def _send(self, batch: list[_Request], timeout: float) -> None:
        groups: dict[Statement, list[_Request]] = {}
        for request in batch:
            request.tries += 1
            groups.setdefault(request.statement, []).append(request)
        calls = []
        for statement, requests in groups.items():
            arguments = b",".join([request.argument for request in requests])
            calls.append((statement, arguments if statement.alone else b"[%b]" % arguments, requests[0].data))
        notices, batch[0].notices = batch[0].notices, ()
        try:
            results = await self.link.execute(
                calls, timeout + batch[0].size / SLOWEST_BYTES_PER_SECOND, notices
            )
        except StoreError as error:
            if len(batch) == 1:
                return self._finish(batch, error)
            for request in batch:  # So that one bad request harms no other.
                await self._send([request], timeout)
            return
        for requests, result in zip(groups.values(), results, strict=True):
            for index in range(result.ntuples):
                number, *row = orjson.loads(result.get_value(index, 0))
                if result.nfields > 1:
                    row.append(a2b_hex(memoryview(result.get_value(index, 1))[2:]))
                requests[number - 1].rows.append(row)
        self._finish(batch, None)

    def _finish(self, requests: list[_Request], error: KernelError | None) -> None:
        for request in requests:
            if request in self._waiting:
                del self._waiting[request]
                request.error = error
                if request.done is not None:
                    request.done.set()
