"""Connections to PostgreSQL that Trio drives with no thread, and that outlast an outage.

Every round trip is one message of the simple query protocol, which the server reads whole before it takes
a lock, and commits without waiting to hear more. So a node that freezes at any moment blocks no other.
"""

import contextlib
import contextvars
import logging
from binascii import a2b_hex, b2a_base64
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import orjson
import psycopg
import trio
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from ...core.errors import InvalidInput, KernelClosed, KernelError, StoreError
from ...core.values import Json, check_size
from .sql import SETTINGS, Statement

log = logging.getLogger("kernel")

CONNECT_SECONDS = 5
LONGEST_PAUSE_SECONDS = 0.5
IMPATIENT_RETRIES = 3
BATCH_BYTES = 8 * 1024 * 1024
# The server takes no message over 1 GiB, and base64 adds a third.
REQUEST_BYTES = 700 * 1024 * 1024
# The server says nothing while it stores a request, so a long one is given more time.
SLOWEST_BYTES_PER_SECOND = 2 * 1024 * 1024
# A lost connection, a deadlock, a server on its way down, and a primary that has become a standby.
_PASSING = ("08", "40", "57", "25006")


class Unreachable(Exception):
    """Worth another try. What was sent may or may not have been committed."""


class Database:
    """Where to connect, and which links cannot. `name` is safe to print."""

    def __init__(self, url: str, *, write: bool) -> None:
        try:
            given: dict[str, Any] = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            given = {"port": "malformed"}
        host, port, dbname = (given.get(part, "") for part in ("host", "port", "dbname"))
        # An unescaped password spills into these, and libpq's own messages would quote it.
        if "\0" in url or "@" in host + dbname or port.strip("0123456789,"):
            raise InvalidInput(
                "the store's URL is malformed: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
                " with any special characters percent-encoded"
            )
        self.name = f"postgresql://{host}{port and ':'}{port}/{dbname}"
        defaults = {"connect_timeout": CONNECT_SECONDS, "fallback_application_name": "turn-kernel"}
        self._options: dict[str, Any] = defaults | given | {"client_encoding": "UTF8"}
        if write:  # After a failover the same address may lead to a standby, whose answers are stale.
            self._options["target_session_attrs"] = "read-write"
        self.write = write
        self.failing: set[Link] = set()

    async def connect(self) -> psycopg.Connection[Any]:
        # In a thread, because looking up the host blocks. Its own limiter keeps it from waiting on users'.
        connect = partial(psycopg.connect, autocommit=True, **self._options)
        return await trio.to_thread.run_sync(connect, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))


class Link:
    """One connection, for one task at a time. It closes on any failure, and reopens when next used."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.failures = 0
        self.prepared: set[str] = set()
        self._connection: psycopg.Connection[Any] | None = None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self.prepared = None, set()

    async def query(self, sql: Callable[[Callable[[bytes], bytes]], bytes], timeout: float) -> list[Any]:
        """Run `sql(quote)`, and return a result for each statement. `timeout` bounds each silence."""
        with self._failing():
            if self._connection is None:
                self._connection = await self.database.connect()
                await _exchange(self._connection.pgconn, SETTINGS, timeout)
            wire = self._connection.pgconn
            results = await _exchange(wire, sql(pq.Escaping(wire).escape_literal), timeout)
        if self.database.failing == {self}:
            log.warning("the store %s is back", self.database.name)
        self.forget_failures()
        return results

    async def back_off(self, error: Unreachable) -> None:
        self.failures += 1
        if self.failures == 2:  # The first may only be a connection left over from before a restart.
            if not self.database.failing:
                log.warning("waiting for the store %s: %s", self.database.name, error)
            self.database.failing.add(self)
        await trio.sleep(min(LONGEST_PAUSE_SECONDS, 0.02 * self.failures**2))

    def forget_failures(self) -> None:
        self.failures = 0
        self.database.failing.discard(self)

    async def notifications(self, seconds: float) -> list[pq.PGnotify]:
        """Those that have come, waiting up to `seconds` for one."""
        assert self._connection is not None
        wire = self._connection.pgconn
        with self._failing(), trio.move_on_after(seconds):
            while not (found := list(iter(wire.notifies, None))):
                await trio.lowlevel.wait_readable(wire.socket)
                wire.consume_input()
            return found
        return []

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.OperationalError, trio.TooSlowError, Unreachable) as error:
            self.close()
            raise Unreachable(" ".join(str(error).split()) or "it does not answer") from None
        except psycopg.Error as error:
            self.close()
            raise StoreError(f"cannot use the store {self.database.name}: {error}") from None
        except BaseException:
            self.close()
            raise


async def _exchange(wire: pq.abc.PGconn, sql: bytes, timeout: float) -> list[pq.abc.PGresult]:
    wire.send_query(sql)
    while wire.flush():
        with trio.fail_after(timeout):
            await trio.lowlevel.wait_writable(wire.socket)
    results: list[pq.abc.PGresult] = []
    while True:
        while wire.is_busy():
            with trio.fail_after(timeout):
                await trio.lowlevel.wait_readable(wire.socket)
            wire.consume_input()
        if (result := wire.get_result()) is None:
            return results
        if result.status == pq.ExecStatus.FATAL_ERROR:
            state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
            message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
            kind = Unreachable if state.startswith(_PASSING) else psycopg.DatabaseError
            raise kind(message.decode(errors="replace"))
        results.append(result)


class Answer(NamedTuple):
    rows: list[Json]
    repeated: bool  # Whether an earlier try may have been committed.


class _Request:
    __slots__ = ("argument", "data", "done", "error", "rows", "size", "statement", "tries")

    def __init__(self, statement: Statement, argument: Json, data: bytes, done: trio.Event | None) -> None:
        self.statement = statement
        self.argument = orjson.dumps(argument)
        self.data = data
        self.size = len(self.argument) + len(data)
        self.done = done
        self.rows: list[Json] = []
        self.error: KernelError | None = None
        self.tries = 0
        check_size(self.size, REQUEST_BYTES, "the commit")


class Lane:
    """A link that many tasks share. What they ask for while it is busy goes together in the next trip."""

    def __init__(self, database: Database, timeout: float, patient: Callable[[], bool]) -> None:
        self.link = Link(database)
        self._timeout, self._patient = timeout, patient
        self._waiting: dict[_Request, None] = {}
        self._driving: trio.CancelScope | None = None
        self._closed = False

    async def ask(self, statement: Statement, argument: Json, data: bytes = b"") -> Answer:
        """Waits out an outage if `patient()`. A caller who is cancelled may still have its statement run.

        Only a statement that runs alone takes `data`.
        """
        if self._closed:
            raise KernelClosed("the store is closed")
        done = trio.Event()
        self._add(request := _Request(statement, argument, data, done))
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
        timeout = self._timeout
        with scope:
            while self._waiting:
                batch, began = self._next_batch(), trio.current_time()
                try:
                    await self._send(batch, timeout)
                except Unreachable as error:
                    if trio.current_time() - began >= timeout:
                        timeout = min(2 * timeout, 60 * self._timeout)  # It may just be slow.
                    self._give_up_some(batch, error)
                    await self.link.back_off(error)
                except Exception as error:
                    self._finish(batch, StoreError(f"cannot use the store: {type(error).__name__}"))
                else:
                    timeout = self._timeout
        self._driving = None
        self.link.forget_failures()
        if self._closed:
            self.link.close()

    def _give_up_some(self, batch: list[_Request], error: Unreachable) -> None:
        reason = StoreError(f"cannot reach the store {self.link.database.name}: {error}")
        if self.link.failures >= IMPATIENT_RETRIES and not self._patient():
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

        def sql(quote: Callable[[bytes], bytes]) -> bytes:
            new = [statement for statement in groups if statement.name not in self.link.prepared]
            self.link.prepared.update(statement.name for statement in new)
            parts = [statement.preparation for statement in new]
            for statement, requests in groups.items():
                arguments = b",".join([request.argument for request in requests])
                literal = quote(arguments if statement.alone else b"[%b]" % arguments)
                data = b2a_base64(requests[0].data, newline=False)
                parts.append(
                    b"EXECUTE %b(%b, decode($$%b$$, 'base64'))" % (statement.name.encode(), literal, data)
                )
            return b";".join(parts)

        try:
            results = await self.link.query(sql, timeout + batch[0].size / SLOWEST_BYTES_PER_SECOND)
        except StoreError as error:
            if len(batch) == 1:
                return self._finish(batch, error)
            for request in batch:  # So that one bad request harms no other.
                await self._send([request], timeout)
            return
        for requests, result in zip(groups.values(), results[-len(groups) :], strict=True):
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
