"""The statements that change sessions, and a commit's arguments for them."""

from binascii import b2a_base64
from functools import cache
from typing import Any

from ..base import AWAKE, Append
from .statement import Statement, alone
from .tails import Tail, bundle

NOBODY = 0  # The writer of a copy. No node has this number.

_FIELDS = """was_epoch bigint, was_seq bigint, name text, uid text, owner text, created_at float8,
    metadata text, epoch bigint, seq bigint, open_from bigint, active_at float8, summary text,
    alive_at float8, agent text, status text, wake_at float8, at int, size int, rows json, long_values json,
    asks json, bundled int"""
# Growing tails are the most numerous, so they come as columns, which the server reads faster than objects.
_GROWN = """, name text[], uid text[], was_epoch bigint[], was_seq bigint[], seq bigint[],
    turn text[], at int[], size int[]"""
# With a plain `=` on the name, a plan made while the table was small would walk every session.
_STANDS = """s.name = ANY (ARRAY[w.name])
    AND (s.uid, s.epoch, s.logged + s.tail_events) = (w.uid, w.was_epoch, w.was_seq)"""

# The server sets up every part of a statement each time that it runs, so a commit has only those it needs.
_PARTS = {
    "grown": f""", grown AS (
        UPDATE sessions s SET tail_turn = w.turn, tail_events = w.seq - s.logged,
            tail = substr($2, w.at, w.size) || s.tail
        FROM a, unnest(a.name, a.uid, a.was_epoch, a.was_seq, a.seq, a.turn, a.at, a.size)
            w (name, uid, was_epoch, was_seq, seq, turn, at, size)
        WHERE {_STANDS} AND s.writer = a.node RETURNING s.name
    )""",
    "moved": f""", moved AS (
        UPDATE sessions s SET epoch = w.epoch, open_from = w.open_from, active_at = w.active_at,
            summary = decode(w.summary, 'base64'), alive_at = w.alive_at, writer = (SELECT node FROM a),
            agent = w.agent, status = w.status, wake_at = w.wake_at,
            metadata = coalesce(nullif(decode(w.metadata, 'base64'), s.metadata), s.metadata),
            logged = w.seq, tail_turn = NULL, tail_events = 0, tail = ''
        FROM (
            SELECT w.*, old.logged, old.tail_turn, old.tail
            FROM json_to_recordset((SELECT moved FROM a)) w ({_FIELDS}),
            LATERAL (SELECT * FROM sessions WHERE name = w.name OFFSET 0) old
        ) w
        WHERE {_STANDS} AND s.logged = w.logged AND (
            s.wake_at IS DISTINCT FROM 0 OR s.writer = (SELECT node FROM a)
            OR (SELECT live FROM leases WHERE id = s.writer) IS NOT TRUE
        )
        RETURNING s.id, s.name, w.rows, w.long_values, w.asks, w.logged, w.tail_turn,
            CASE WHEN w.size > 0 THEN substr($2, w.at, w.size) ELSE w.tail END AS tail,
            coalesce(w.bundled, length(w.tail) / 2) AS bundled
    )""",
    "made": f""", new AS (SELECT * FROM json_to_recordset((SELECT made FROM a)) w ({_FIELDS})), inserted AS (
        INSERT INTO sessions (
            name, uid, owner, created_at, metadata, epoch, logged, open_from, active_at, summary, alive_at,
            writer, agent, status, wake_at
        )
        SELECT name, uid, owner, created_at, decode(metadata, 'base64'), epoch, seq, open_from, active_at,
            decode(summary, 'base64'), alive_at, (SELECT node FROM a), agent, status, wake_at
        FROM new ON CONFLICT DO NOTHING RETURNING id, name
    ), made AS (
        SELECT id, name, rows, long_values, asks, 0 AS logged, '' AS tail_turn,
            ''::bytea AS tail, 0 AS bundled
        FROM inserted JOIN new USING (name)
    )""",
    "rows": """, logged AS (
        INSERT INTO log
        SELECT id, logged + 1, false, tail_turn, NULL, tail, bundled FROM done WHERE tail <> ''
        UNION ALL SELECT d.id, r.seq, r.opens, r.turn, r.alias, substr($2, r.at, r.size), NULL FROM done d,
        json_to_recordset(d.rows) r (seq bigint, opens boolean, turn text, alias text, at int, size int)
    )""",
    "long_values": """, kept AS (
        INSERT INTO long_values SELECT d.id, v.id, substr($2, v.at, v.size)
        FROM done d, json_to_recordset(d.long_values) v (id text, at int, size int)
        ON CONFLICT (session, id) DO UPDATE SET data = excluded.data
    )""",
    "asks": """, changed AS (
        SELECT d.name, k.* FROM done d,
        json_to_recordset(d.asks) k (opened_at float8, id text, owner text, at int, size int)
    ), settled AS (
        DELETE FROM asks WHERE ctid = ANY (array(SELECT k.ctid FROM changed c, LATERAL (
            SELECT ctid FROM asks WHERE session = c.name AND id = c.id OFFSET 0
        ) k WHERE c.at IS NULL))
    ), opened AS (
        INSERT INTO asks SELECT opened_at, id, name, owner, substr($2, at, size) FROM changed WHERE at > 0
        ON CONFLICT (session, id) DO UPDATE SET opened_at = excluded.opened_at, data = excluded.data
    )""",
}


@cache
def append_statement(needs: frozenset[str]) -> Statement:
    """It returns the names of the sessions that the fence let through."""

    def each(pattern: str, *parts: str, between: str = "") -> str:
        return between.join(pattern.format(part, _PARTS[part]) for part in parts if part in needs)

    sql = each("{1}", "grown", "moved", "made")
    if done := each("SELECT * FROM {}", "moved", "made", between=" UNION ALL "):
        sql += f", done AS ({done}){_PARTS['rows']}{each('{1}', 'long_values', 'asks')}"
    names = each("SELECT name FROM {}", "grown", "moved", "made", between=" UNION ALL ")
    return alone(
        "append_" + "_".join(sorted(needs)),
        f"node bigint, moved json, made json{_GROWN if 'grown' in needs else ''}",
        f"{sql} SELECT json_build_array(1, array({names}))",
    )


DELETE = alone(
    "remove",
    "name text, uid text, seq bigint",
    """, gone AS (
        DELETE FROM sessions
        WHERE name = (SELECT name FROM a) AND (uid, logged + tail_events) = (SELECT uid, seq FROM a)
        RETURNING id, name
    ), rows AS (DELETE FROM log WHERE session = (SELECT id FROM gone)
    ), long AS (DELETE FROM long_values WHERE session = (SELECT id FROM gone)
    ), asked AS (DELETE FROM asks WHERE session = (SELECT name FROM gone))
    SELECT json_build_array(1) FROM gone""",
)


class Commit:
    """The arguments of one append statement, and the tails that its sessions will have if it succeeds."""

    def __init__(self, node: int) -> None:
        self.request: dict[str, Any] = {"node": node}
        self.data = bytearray()
        self.names: list[str] = []
        self.grown: set[str] = set()
        self.tails: dict[str, Tail] = {}
        self._needs: set[str] = set()

    @property
    def statement(self) -> Statement:
        return append_statement(frozenset(self._needs))

    def add(self, append: Append, tail: Tail | None) -> None:
        head = append.head
        entry: dict[str, Any] = {"name": head.name, "uid": head.uid, "seq": head.seq}
        entry |= {"was_epoch": append.epoch, "was_seq": append.seq}
        piece = tail.piece(append) if tail else b""
        if tail and piece and tail.takes(append):
            part, kept = "grown", piece + tail.data
            for column, value in (entry | {"turn": tail.turn} | self._place(piece)).items():
                self.request.setdefault(column, []).append(value)
            self.grown.add(head.name)
        else:
            part, kept = "moved" if append.epoch else "made", b""
            if tail and tail.data and piece:  # The row leaves for the log with the tail.
                rows = piece + tail.data
                entry |= {"bundled": len(rows) // 2, **self._place(bundle(rows))}
            entry |= self._whole(append._replace(rows=()) if "bundled" in entry else append)
            self.request.setdefault(part, []).append(entry)
        self._needs.add(part)
        self.names.append(head.name)
        if head.wake_at == AWAKE and append.rows and (turn := append.rows[-1].turn) is not None:
            self.tails[head.name] = Tail(head, turn, kept)

    def _whole(self, append: Append) -> dict[str, Any]:
        head = append.head
        entry: dict[str, Any] = {
            "epoch": head.epoch,
            "metadata": _text(head.metadata),
            "open_from": head.open_from,
            "active_at": head.active_at,
            "summary": _text(head.summary),
            "alive_at": head.alive_at,
            "agent": head.agent,
            "status": head.status,
            "wake_at": head.wake_at,
            "rows": [
                {"seq": seq, "turn": turn, "opens": opens, "alias": alias, **self._place(events)}
                for seq, turn, opens, alias, events in append.rows
            ],
        }
        if append.epoch == 0:
            entry |= {"owner": head.owner, "created_at": head.created_at}
        if append.values:
            self._needs.add("long_values")
            entry["long_values"] = [{"id": id, **self._place(value)} for id, value in append.values.items()]
        if append.asks:
            self._needs.add("asks")
            entry["asks"] = [
                {"id": id}
                | ({"opened_at": ask.opened_at, "owner": ask.owner} | self._place(ask.data) if ask else {})
                for id, ask in append.asks.items()
            ]
        return entry

    def _place(self, data: bytes) -> dict[str, int]:
        self.data += data
        return {"at": len(self.data) - len(data) + 1, "size": len(data)}


def _text(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
