"""Connections to PostgreSQL that Trio drives with no thread.

Every round trip is one message of the simple query protocol, which the server reads whole before it takes
a lock, and commits without waiting to hear more. So a node that freezes at any moment blocks no other.
"""

import contextlib
import logging
import math
import random
from binascii import b2a_base64
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import orjson
import psycopg
import trio
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from ...core.backoff import Backoff
from ...core.errors import InvalidInput, StoreError
from ...core.values import Json
from .statement import Statement

log = logging.getLogger("kernel")

CONNECT_SECONDS = 5
RECONNECTING = Backoff(0.03, 0.5)
# A lost connection, a deadlock, a server on its way down, and a primary that has become a standby.
_PASSING = ("08", "40", "57", "25006")
# A broken constraint, and damaged data or index pages.
_VIOLATIONS = ("23", "XX001", "XX002")

# Every statement is a lookup by index, whatever the statistics said when it was prepared.
_SETTINGS = """
SELECT set_config(name, value, %(local)s) FROM (VALUES
    ('search_path', 'turn_kernel'), ('statement_timeout', '0'), ('lock_timeout', '0'),
    ('extra_float_digits', '1'), ('bytea_output', 'hex'), ('tcp_user_timeout', '60s'),
    ('default_transaction_isolation', 'read committed'), ('plan_cache_mode', 'force_generic_plan'),
    ('jit', 'off'), ('max_parallel_workers_per_gather', '0'), ('enable_seqscan', 'off'),
    ('enable_bitmapscan', 'off'), ('enable_hashjoin', 'off'), ('enable_mergejoin', 'off'),
    ('enable_material', 'off'),
    ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'))
) s (name, value);
"""
SETTINGS = (_SETTINGS % {"local": "false"}).encode()
# Behind a pooler they last for one transaction, so that they can never reach another application.
_LOCAL_SETTINGS = ("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;" + _SETTINGS % {"local": "true"}).encode()

# A commit that was waiting for a synchronous standby becomes readable, unreplicated, when that wait is cut
# short. The log is replicated in order, so once this later commit returns, all that can be read is safe.
_BARRIER = b"""
INSERT INTO leases VALUES (-pg_backend_pid(), false, now(), now());
DELETE FROM leases WHERE id = -pg_backend_pid()
"""


Notice = tuple[str, str]  # A channel and a payload.


class Unreachable(Exception):
    """Worth another try. What was sent may or may not have been committed."""


class Violation(StoreError):
    """The rows that a statement touched would not take it, though others may. The text is the server's."""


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
        self.answered_at = -math.inf  # On any link.

    async def connect(self) -> psycopg.Connection[Any]:
        # In a thread, because looking up the host blocks. Its own limiter keeps it from waiting on users'.
        connect = partial(psycopg.connect, autocommit=True, **self._options)
        return await trio.to_thread.run_sync(connect, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))


class Link:
    """One connection, for one task at a time. It closes on any failure, and reopens when next used.

    With `barrier`, nothing that it reads can be lost in a failover to a synchronous standby.
    """

    def __init__(self, database: Database, *, barrier: bool = False) -> None:
        self.database = database
        self.failures = 0
        self._prepared: set[str] = set()
        self.pooled = False
        self.was_open = False  # Whether the last query got as far as a connection.
        self._barrier = barrier
        self._connection: psycopg.Connection[Any] | None = None
        self._doubt: str | None = None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._prepared, self._doubt = None, set(), None

    async def query(self, sql: Callable[[Callable[[bytes], bytes]], bytes], timeout: float) -> list[Any]:
        """Run `sql(quote)`. The last results are its statements'. `timeout` bounds each silence."""
        with self._failing():
            wire = self._connection.pgconn if self._connection else await self._open(timeout)
            results = await self._run(wire, sql(pq.Escaping(wire).escape_literal), timeout)
        if self.database.failing == {self}:
            log.warning("the store %s is back", self.database.name)
        self.database.answered_at = trio.current_time()
        self.forget_failures()
        return results

    async def execute(
        self, calls: Sequence[tuple[Statement, bytes, bytes]], timeout: float, notices: Sequence[Notice] = ()
    ) -> list[Any]:
        """Run each statement with its JSON and its bytes, in one transaction. Returns a result for each.

        `notices` follow in the same trip, which is what costs the server, but in a transaction of their own:
        one that notifies holds a database-wide lock until it is on disk, and theirs has nothing to flush.
        """

        def sql(quote: Callable[[bytes], bytes]) -> bytes:
            parts = [
                statement.preparation for statement, _, _ in calls if statement.name not in self._prepared
            ]
            for statement, argument, data in calls:
                self._prepared.add(statement.name)
                literals = statement.name.encode(), quote(argument), b2a_base64(data, newline=False)
                parts.append(b"EXECUTE %b(%b, decode($$%b$$, 'base64'))" % literals)
            if notices:
                parts = [b"BEGIN", *parts, b"COMMIT"]
                parts += [b"NOTIFY %b, %b" % (to.encode(), quote(text.encode())) for to, text in notices]
            return b";".join(parts)

        results = await self.query(sql, timeout)
        return results[: -1 - len(notices) if notices else None][-len(calls) :]

    async def value(self, sql: bytes, timeout: float) -> Json:
        """The JSON that the last statement selects."""
        return orjson.loads((await self.query(lambda _: sql, timeout))[-1].get_value(0, 0) or b"null")

    async def _open(self, timeout: float) -> pq.abc.PGconn:
        self.was_open = False
        self._connection = await self.database.connect()
        self.was_open = True
        self._connection.add_notice_handler(self._noticed)
        wire = self._connection.pgconn
        # A pooler makes up the process id that it greets its client with.
        (backend,) = await _exchange(wire, b"SELECT pg_backend_pid()", timeout)
        self.pooled = backend.get_value(0, 0) != b"%d" % wire.backend_pid
        if not self.pooled:
            await self._run(wire, SETTINGS, timeout)
        if self._barrier:
            await self._run(wire, _BARRIER, timeout)
        return wire

    async def _run(self, wire: pq.abc.PGconn, sql: bytes, timeout: float) -> list[pq.abc.PGresult]:
        results = await _exchange(wire, _LOCAL_SETTINGS + sql if self.pooled else sql, timeout)
        if self._doubt is not None:
            raise Unreachable(self._doubt)
        return results

    def _noticed(self, notice: psycopg.errors.Diagnostic) -> None:
        # A commit whose wait for the standby is cancelled succeeds, with only this warning.
        if notice.source_file == "syncrep.c" and notice.severity_nonlocalized == "WARNING":
            self._doubt = notice.message_primary

    async def back_off(self, error: Unreachable, *, vital: bool) -> None:
        """A node is unhealthy while a `vital` link fails."""
        self.failures += 1
        # The first failure may only be a connection left over from before a restart.
        if self.failures == 2 and vital:
            if not self.database.failing:
                log.warning("waiting for the store %s: %s", self.database.name, error)
            self.database.failing.add(self)
        await trio.sleep(RECONNECTING.delay(self.failures - 1, random.random()))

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
            committed = any(earlier.command_status == b"COMMIT" for earlier in results)
            kind = Violation if state.startswith(_VIOLATIONS) else psycopg.DatabaseError
            passing = committed or state.startswith(_PASSING)
            raise (Unreachable if passing else kind)(message.decode(errors="replace"))
        results.append(result)
