"""The PostgreSQL store's tables and statements.

A statement takes a JSON argument, and one of bytes that the first points into. Each row that it returns is a
JSON array, which starts with the number of the request that the row answers, and perhaps a column of bytes.
Long bytes stay out of JSON because the server would scan them again at every level of nesting.
"""

from typing import NamedTuple

FORMAT = 1

# Every statement is a lookup by index, whatever the statistics said when it was prepared.
SETTINGS = b"""
SET search_path = turn_kernel; SET default_transaction_isolation = 'read committed';
SET statement_timeout = 0; SET lock_timeout = 0; SET extra_float_digits = 1; SET tcp_user_timeout = '60s';
SET plan_cache_mode = force_generic_plan; SET jit = off; SET max_parallel_workers_per_gather = 0;
SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
SET enable_material = off; SET bytea_output = hex;
SELECT set_config(name, 'lz4', false) FROM pg_settings
WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals);
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""

# `session + 0` keeps the planner from answering a query on one turn by walking its session's whole log.
# Mail is unlogged because whoever sent a lost letter sends another.
CREATE = b"""
SELECT pg_advisory_xact_lock(8391735949947725157);
DO $$ BEGIN
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'turn_kernel') THEN RETURN; END IF;
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'turn_kernel') THEN CREATE SCHEMA turn_kernel; END IF;
CREATE TABLE format AS SELECT %d AS version;
CREATE TABLE nodes (
    id bigint PRIMARY KEY, live boolean NOT NULL, seen_at timestamptz NOT NULL,
    steady_since timestamptz NOT NULL
);
CREATE TABLE sessions (
    id bigint GENERATED ALWAYS AS IDENTITY, name text COLLATE "C" PRIMARY KEY, uid text NOT NULL,
    owner text COLLATE "C", created_at float8 NOT NULL, metadata bytea NOT NULL, epoch bigint NOT NULL,
    seq bigint NOT NULL, open_from bigint, active_at float8 NOT NULL, summary bytea NOT NULL,
    alive_at float8 NOT NULL, writer bigint NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX sessions_unfinished ON sessions (writer) WHERE open_from IS NOT NULL;
CREATE INDEX sessions_recent ON sessions (active_at, (name || ''));
CREATE INDEX sessions_owned ON sessions (owner, active_at, (name || '')) WHERE owner IS NOT NULL;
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
END $$
""" % (FORMAT,)

DESCRIBE = b"""
SELECT json_build_array(current_setting('server_encoding'),
    array(SELECT tablename FROM pg_tables WHERE schemaname = 'turn_kernel'))
"""
VERSION = b"SELECT max(version) FROM turn_kernel.format"

# Channels. A node hears of its mail on one named by its number.
SESSIONS_CHANNEL = "turn_kernel_sessions"
NODES_CHANNEL = "turn_kernel_nodes"
MAIL_CHANNEL = "turn_kernel_mail_"


class Statement(NamedTuple):
    name: str
    sql: str
    alone: bool  # Whether it has a transaction to itself. If not, it takes an array of requests.

    @property
    def preparation(self) -> bytes:
        return f"PREPARE {self.name}(json, bytea) AS {self.sql}".encode()


def _batched(name: str, arguments: str, columns: str, source: str, *, data: bool = False) -> Statement:
    sql = f"""
    SELECT json_build_array(a.ordinality, {columns}){", r.data" if data else ""}
    FROM ROWS FROM (json_to_recordset($1) AS ({arguments})) WITH ORDINALITY a,
    LATERAL ({source} OFFSET 0) r"""
    return Statement(name, sql, alone=False)


def _alone(name: str, arguments: str, sql: str) -> Statement:
    return Statement(
        name, f"WITH RECURSIVE a AS (SELECT * FROM json_to_record($1) AS ({arguments})){sql}", alone=True
    )


_ID = "(SELECT id FROM sessions WHERE name = a.name)"
_ROW = "r.seq, r.turn"
_HEAD = """r.name, r.uid, r.owner, r.created_at, encode(r.metadata, 'base64'), r.epoch, r.seq, r.open_from,
    r.active_at, encode(r.summary, 'base64')"""

HEAD = _batched(
    "head",
    "name text, node bigint",
    f"""{_HEAD}, greatest(r.alive_at, extract(epoch FROM r.seen_at)::float8),
    CASE WHEN r.live AND r.writer <> a.node THEN r.writer END""",
    """SELECT s.*, n.seen_at, n.live FROM sessions s LEFT JOIN LATERAL (
        SELECT * FROM nodes WHERE s.open_from IS NOT NULL AND id = s.writer OFFSET 0
    ) n ON true WHERE s.name = a.name""",
)

POSITIONS = _batched(
    "positions",
    "names json",
    "r.name, r.uid, r.epoch, r.seq, r.writer",
    """SELECT s.* FROM json_array_elements_text(a.names) wanted,
    LATERAL (SELECT * FROM sessions WHERE name = wanted OFFSET 0) s""",
)


def _walk(name: str, first: str, following: str) -> Statement:
    """Rows one at a time, so that the work stops with the budget."""
    return _batched(
        name,
        "name text, after bigint, until bigint, budget bigint, turn text",
        _ROW,
        f"""WITH RECURSIVE walk AS (
            (SELECT session, seq, turn, data, length(data)::bigint AS size FROM log WHERE {first} LIMIT 1)
            UNION ALL
            SELECT l.session, l.seq, l.turn, l.data, w.size + length(l.data) FROM walk w, LATERAL (
                SELECT * FROM log WHERE {following} AND seq > w.seq AND seq <= a.until ORDER BY seq LIMIT 1
            ) l WHERE w.size < a.budget
        ) SELECT * FROM walk WHERE seq <= a.until""",
        data=True,
    )


READ = _walk("read", f"session = {_ID} AND seq <= a.after + 1 ORDER BY seq DESC", "session = w.session")
READ_TURN = _walk(
    "read_turn",
    f"session + 0 = {_ID} AND turn = a.turn AND seq > a.after ORDER BY seq",
    "session + 0 = w.session AND turn = a.turn",
)

READ_TURNS = _batched(
    "read_turns",
    "name text, before bigint, until bigint, count bigint",
    _ROW,
    f"""SELECT l.* FROM (
        SELECT session, turn FROM log WHERE session + 1 = {_ID} + 1 AND opens AND seq < a.before
        ORDER BY seq DESC LIMIT a.count
    ) t, LATERAL (
        SELECT * FROM log WHERE session + 0 = t.session AND turn = t.turn AND seq <= a.until OFFSET 0
    ) l""",
    data=True,
)

FIND = _batched(
    "find",
    "name text, id text",
    _ROW,
    f"""(SELECT * FROM log WHERE session + 0 = {_ID} AND turn = a.id ORDER BY seq LIMIT 1)
    UNION ALL SELECT * FROM log WHERE session + 2 = {_ID} + 2 AND alias = a.id""",
    data=True,
)

VALUES = _batched(
    "long_values",
    "name text, ids json",
    "r.id",
    f"""SELECT v.* FROM json_array_elements_text(a.ids) wanted,
    LATERAL (SELECT * FROM long_values WHERE session = {_ID} AND id = wanted OFFSET 0) v""",
    data=True,
)


def _heads(name: str, condition: str) -> Statement:
    return _batched(
        name,
        "owner text, active_at float8, name text, count bigint",
        f"{_HEAD}, r.alive_at, NULL",
        f"""SELECT * FROM sessions WHERE {condition} (active_at, name || '') < (a.active_at, a.name)
        ORDER BY active_at DESC, name || '' DESC LIMIT a.count""",
    )


HEADS = _heads("heads", "")
OWNED_HEADS = _heads("owned_heads", "owner = a.owner AND")

# Steps from writer to writer, so that it reads none of the sessions that live nodes hold.
UNFINISHED = _alone(
    "unfinished",
    "node bigint",
    """, writers AS (
        SELECT min(writer) AS id FROM sessions WHERE open_from IS NOT NULL
        UNION ALL
        SELECT (SELECT min(writer) FROM sessions WHERE open_from IS NOT NULL AND writer > w.id)
        FROM writers w WHERE w.id IS NOT NULL
    )
    SELECT json_build_array(1, s.name) FROM writers w, LATERAL (
        SELECT name FROM sessions WHERE open_from IS NOT NULL AND writer = w.id OFFSET 0
    ) s WHERE (SELECT live FROM nodes WHERE id = w.id) IS NOT TRUE""",
)

# Returns the places in `appends`, from 1, of those that the fence refused. With a plain `=` on the name,
# a plan made while the table was small would walk every session.
APPEND = _alone(
    "append",
    "node bigint, appends json",
    """, wanted AS (
        SELECT w.* FROM a, ROWS FROM (json_to_recordset(a.appends) AS (
            was_epoch bigint, was_seq bigint, name text, uid text, owner text, created_at float8,
            metadata text, epoch bigint, seq bigint, open_from bigint, active_at float8, summary text,
            alive_at float8, rows json, long_values json
        )) WITH ORDINALITY w
    ), moved AS (
        UPDATE sessions s SET epoch = w.epoch, seq = w.seq, open_from = w.open_from, active_at = w.active_at,
            summary = decode(w.summary, 'base64'), alive_at = w.alive_at, writer = (SELECT node FROM a)
        FROM wanted w
        WHERE s.name = ANY (ARRAY[w.name]) AND (s.uid, s.epoch, s.seq) = (w.uid, w.was_epoch, w.was_seq) AND (
            s.open_from IS NULL OR s.writer = (SELECT node FROM a)
            OR (SELECT live FROM nodes WHERE id = s.writer) IS NOT TRUE
        )
        RETURNING s.id, w.ordinality, w.rows, w.long_values
    ), made AS (
        INSERT INTO sessions (
            name, uid, owner, created_at, metadata, epoch, seq, open_from, active_at, summary, alive_at,
            writer
        )
        SELECT name, uid, owner, created_at, decode(metadata, 'base64'), epoch, seq, open_from, active_at,
            decode(summary, 'base64'), alive_at, (SELECT node FROM a)
        FROM wanted WHERE was_epoch = 0
        ON CONFLICT DO NOTHING RETURNING id, name
    ), done AS (
        SELECT * FROM moved
        UNION ALL SELECT m.id, w.ordinality, w.rows, w.long_values FROM made m JOIN wanted w USING (name)
    ), logged AS (
        INSERT INTO log SELECT d.id, r.seq, r.opens, r.turn, r.alias, substr($2, r.at, r.size)
        FROM done d,
        json_to_recordset(d.rows) r (seq bigint, opens boolean, turn text, alias text, at int, size int)
    ), kept AS (
        INSERT INTO long_values SELECT d.id, v.id, substr($2, v.at, v.size)
        FROM done d, json_to_recordset(d.long_values) v (id text, at int, size int)
        ON CONFLICT (session, id) DO UPDATE SET data = excluded.data
    )
    SELECT json_build_array(1, array(SELECT ordinality FROM wanted EXCEPT SELECT ordinality FROM done))""",
)

DELETE = _alone(
    "remove",
    "name text, uid text, seq bigint",
    """, gone AS (
        DELETE FROM sessions WHERE name = (SELECT name FROM a) AND (uid, seq) = (SELECT uid, seq FROM a)
        RETURNING id
    ), rows AS (DELETE FROM log WHERE session = (SELECT id FROM gone)
    ), long AS (DELETE FROM long_values WHERE session = (SELECT id FROM gone))
    SELECT json_build_array(1) FROM gone""",
)

# Returns the live nodes. A dead node's row stays while it dates the cut-off of some unfinished session.
RENEW = _alone(
    "renew",
    "node bigint, lease interval",
    f""", own AS (
        INSERT INTO nodes SELECT node, true, now(), now() FROM a
        ON CONFLICT (id) DO UPDATE SET live = true, seen_at = now(), steady_since = CASE
            WHEN now() - nodes.seen_at > (SELECT lease FROM a) / 2 THEN now() ELSE nodes.steady_since END
        RETURNING id, steady_since
    ), evicted AS (
        UPDATE nodes SET live = false WHERE id = ANY (array(
            SELECT n.id FROM nodes n, own, a
            WHERE n.live AND n.id <> own.id AND now() - greatest(n.seen_at, own.steady_since) > a.lease
            FOR UPDATE OF n SKIP LOCKED
        )) RETURNING id
    ), forgotten AS (
        DELETE FROM nodes WHERE id = ANY (array(
            SELECT n.id FROM nodes n, own WHERE NOT n.live AND n.id <> own.id
            AND NOT EXISTS (SELECT FROM sessions WHERE open_from IS NOT NULL AND writer = n.id OFFSET 0)
            FOR UPDATE OF n SKIP LOCKED
        ))
    ), undeliverable AS (
        DELETE FROM mail WHERE ctid = ANY (array(
            SELECT ctid FROM mail m WHERE (SELECT live FROM nodes WHERE id = m.node) IS NOT TRUE
            FOR UPDATE SKIP LOCKED
        ))
    )
    SELECT json_build_array(1, array(
        SELECT id FROM nodes WHERE live AND id NOT IN (SELECT id FROM evicted) UNION SELECT id FROM own
    ), (
        SELECT pg_notify('{NODES_CHANNEL}', own.id::text)::text FROM own
        WHERE EXISTS (SELECT FROM evicted) OR (SELECT live FROM nodes WHERE id = own.id) IS NOT TRUE
    ))""",
)

LEAVE = _alone(
    "leave",
    "node bigint",
    f""", gone AS (UPDATE nodes SET live = false, seen_at = now() FROM a WHERE id = a.node)
    SELECT json_build_array(1, pg_notify('{NODES_CHANNEL}', node::text)::text) FROM a""",
)

# Apart from the commit that it reports: a transaction that notifies holds a database-wide lock until it is
# on disk, and this one has nothing to flush.
ANNOUNCE = _batched(
    "announce", "payload text", "r.sent", f"SELECT pg_notify('{SESSIONS_CHANNEL}', a.payload)::text AS sent"
)

POST = Statement(
    "post",
    f"""WITH posted AS (
        INSERT INTO mail (node, letter) SELECT * FROM json_to_recordset($1) AS (node bigint, letter text)
        RETURNING node
    ) SELECT json_build_array(1, count(pg_notify('{MAIL_CHANNEL}' || node, ''))) FROM posted""",
    alone=False,
)

COLLECT = _alone(
    "collect",
    "node bigint",
    """, taken AS (DELETE FROM mail WHERE node = (SELECT node FROM a) RETURNING id, letter)
    SELECT json_build_array(1, letter) FROM taken ORDER BY id""",
)
