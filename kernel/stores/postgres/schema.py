"""The tables, and bringing a database up to date. A new store is made in format 1 and then migrated.

Each step is one message and one transaction, under a lock, so nodes may be killed or start together.
"""

import trio

from ...core.errors import StoreError
from .link import Database, Link, Unreachable
from .statement import Statement

FORMAT = 2
OPEN_SECONDS = 30.0
MIGRATION_SECONDS = 3600.0

_LOCK = "SELECT pg_advisory_xact_lock(8391735949947725157);"

# `session + 0` keeps the planner from answering a query on one turn by walking its session's whole log.
# Mail is unlogged because whoever sent a lost letter sends another.
_FORMAT_1 = """
DO $$ BEGIN
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'turn_kernel') THEN RETURN; END IF;
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'turn_kernel') THEN CREATE SCHEMA turn_kernel; END IF;
CREATE TABLE format AS SELECT 1 AS version;
CREATE TABLE nodes (
    id bigint PRIMARY KEY, live boolean NOT NULL, seen_at timestamptz NOT NULL,
    steady_since timestamptz NOT NULL
);
CREATE TABLE sessions (
    id bigint GENERATED ALWAYS AS IDENTITY, name text COLLATE "C" PRIMARY KEY, uid text NOT NULL,
    owner text COLLATE "C", created_at float8 NOT NULL, metadata bytea NOT NULL, epoch bigint NOT NULL,
    seq bigint NOT NULL, open_from bigint, active_at float8 NOT NULL, summary bytea NOT NULL,
    alive_at float8 NOT NULL, writer bigint NOT NULL
);
CREATE TABLE log (
    session bigint, seq bigint, opens boolean NOT NULL, turn text COLLATE "C", alias text COLLATE "C",
    data bytea NOT NULL, PRIMARY KEY (session, seq)
);
CREATE INDEX log_turns ON log ((session + 0), turn, seq);
CREATE INDEX log_openings ON log ((session + 1), seq) WHERE opens;
CREATE INDEX log_aliases ON log ((session + 2), alias) WHERE alias IS NOT NULL;
CREATE TABLE long_values (
    session bigint, id text COLLATE "C", data bytea NOT NULL, PRIMARY KEY (session, id)
);
CREATE UNLOGGED TABLE mail (
    node bigint, id bigint GENERATED ALWAYS AS IDENTITY, letter text NOT NULL, PRIMARY KEY (node, id)
);
END $$;
"""

# It does nothing while a node of format 1 is running. One that was frozen and wakes later can neither write
# a session nor renew its lease, because each of those statements names `nodes` or `sessions.seq`.
# Each page of sessions keeps room for tails to grow. `bundled` is at most the size of a bundle's rows.
_FORMAT_2 = """
DO $$ BEGIN
IF (SELECT max(version) FROM format) <> 1 THEN RETURN; END IF;
IF {running} THEN RETURN; END IF;
LOCK TABLE sessions, nodes, log, long_values;
IF {running} THEN RETURN; END IF;
ALTER TABLE nodes RENAME TO leases;
UPDATE leases SET live = false;
DROP INDEX IF EXISTS sessions_unfinished, sessions_recent, sessions_owned;
ALTER TABLE sessions RENAME seq TO logged;
ALTER TABLE sessions SET (fillfactor = 70),
    ADD agent text, ADD status text COLLATE "C" NOT NULL DEFAULT 'idle', ADD wake_at float8,
    ADD tail_turn text COLLATE "C", ADD tail_events smallint NOT NULL DEFAULT 0,
    ADD tail bytea NOT NULL DEFAULT '';
ALTER TABLE sessions ALTER tail SET STORAGE MAIN;
UPDATE sessions SET status = 'running', wake_at = 0 WHERE open_from IS NOT NULL;
CREATE INDEX sessions_awake ON sessions (writer) WHERE wake_at = 0;
CREATE INDEX sessions_waking ON sessions (wake_at) WHERE wake_at > 0;
CREATE INDEX sessions_recent ON sessions (status, active_at, (name || ''));
CREATE INDEX sessions_owned ON sessions (owner, (status || ''), active_at, (name || ''))
    WHERE owner IS NOT NULL;
ALTER TABLE log ADD bundled smallint;
CREATE TABLE asks (
    opened_at float8 NOT NULL, id text COLLATE "C", session text COLLATE "C", owner text COLLATE "C",
    data bytea NOT NULL, PRIMARY KEY (session, id)
);
CREATE INDEX asks_oldest ON asks (opened_at, (id || ''), (session || ''));
CREATE INDEX asks_owned ON asks (owner, (opened_at + 0), (id || ''), (session || ''))
    WHERE owner IS NOT NULL;
IF EXISTS (SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)) THEN
    EXECUTE 'ALTER TABLE log ALTER data SET COMPRESSION lz4';
    EXECUTE 'ALTER TABLE long_values ALTER data SET COMPRESSION lz4';
END IF;
UPDATE format SET version = 2;
END $$;
"""
_RUNNING = (
    "EXISTS (SELECT FROM nodes WHERE live AND abs(extract(epoch FROM clock_timestamp() - seen_at)) < {})"
)

# A reader changes nothing, so it sees format 1's tables through these.
_AS_FORMAT_2 = """
WITH sessions AS NOT MATERIALIZED (
    SELECT *, seq AS logged, NULL::text AS agent, NULL::text AS tail_turn, 0 AS tail_events,
        ''::bytea AS tail, CASE WHEN open_from IS NULL THEN 'idle' ELSE 'running' END AS status,
        CASE WHEN open_from IS NOT NULL THEN 0::float8 END AS wake_at
    FROM sessions
), log AS NOT MATERIALIZED (SELECT *, NULL::smallint AS bundled FROM log),
leases AS NOT MATERIALIZED (SELECT * FROM nodes),
asks (opened_at, id, session, owner, data) AS (SELECT 0::float8, '', '', '', ''::bytea WHERE false)
"""

_DESCRIBE = b"""
SELECT json_build_array(current_setting('server_encoding'),
    array(SELECT tablename FROM pg_tables WHERE schemaname = 'turn_kernel'))
"""
_VERSION = b"SELECT max(version) FROM turn_kernel.format"


def for_format_1(read: Statement) -> Statement:
    return read._replace(sql=_AS_FORMAT_2 + read.sql)


async def prepare(database: Database, *, create: bool, lease_seconds: float) -> int:
    """Check the database, and migrate it if it is open for writing. Returns its format."""
    link = Link(database)
    try:
        encoding, tables = await link.value(_DESCRIBE, OPEN_SECONDS)
        if link.pooled:
            await _refuse_transaction_pooling(link)
        if encoding != "UTF8":
            raise StoreError(f"{database.name} has the encoding {encoding}, and a store needs UTF8")
        upgrade = (_LOCK + _FORMAT_2.format(running=_RUNNING.format(lease_seconds))).encode()
        if create and not tables:
            _, tables = await link.value((_LOCK + _FORMAT_1).encode() + upgrade + _DESCRIBE, OPEN_SECONDS)
        version = await _version(link, tables)
        # A node that was killed a moment ago looks alive until its lease ends.
        patience = trio.current_time() + lease_seconds
        while version == 1 and database.write:
            last_try = trio.current_time() > patience
            if (version := await link.value(upgrade + _VERSION, MIGRATION_SECONDS)) == 1:
                if last_try:
                    raise StoreError(
                        f"{database.name} is in use by nodes of turn-kernel 0.1, which cannot run beside this"
                        " release. Stop them all, then start this node again: it will upgrade the store"
                    )
                await trio.sleep(lease_seconds / 12)
        return version
    except Unreachable as error:
        raise StoreError(f"cannot open the store {database.name}: {error}") from None
    finally:
        link.close()


async def _version(link: Link, tables: list[str]) -> int:
    name = link.database.name
    if not tables:
        raise StoreError(f"{name} holds no turn-kernel store")
    if "format" not in tables:
        raise StoreError(f"the schema turn_kernel of {name} is another program's, not a turn-kernel store")
    version: int = await link.value(_VERSION, OPEN_SECONDS)
    if version not in (1, FORMAT):
        raise StoreError(f"{name} has format version {version}, newer than this release reads ({FORMAT})")
    return version


async def _refuse_transaction_pooling(link: Link) -> None:
    """Two connections must each keep a server process of their own, in whatever order they speak."""
    other = Link(link.database)
    try:
        turns = (link, other, other, link, link, other) * 3
        seen = {(one, await one.value(b"SELECT pg_backend_pid()", OPEN_SECONDS)) for one in turns}
    finally:
        other.close()
    if len(seen) != 2 or len({process for _, process in seen}) != 2:
        raise StoreError(
            f"{link.database.name} is a pooler in transaction mode, which loses notifications and prepared"
            " statements. Connect to PostgreSQL directly, or through a pool in session mode"
        )
