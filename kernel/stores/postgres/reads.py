"""The statements that read sessions. Expressions such as `session + 0` choose an index of `schema`."""

from .statement import Statement, batched
from .tails import ROW_BYTES, TAIL_BYTES

_ID = "(SELECT id FROM sessions WHERE name = a.name)"
_ROW = "r.seq, r.turn, r.bundled"
_LOG = "seq, turn, bundled, data"
_TAIL = "SELECT s.logged + 1, s.tail_turn, 0, s.tail WHERE s.tail_events > 0 AND s.logged < a.until"
_HEAD = """r.name, r.uid, r.owner, r.created_at, encode(r.metadata, 'base64'), r.epoch,
    r.logged + r.tail_events, r.open_from, r.active_at, encode(r.summary, 'base64'), r.agent, r.status,
    r.wake_at"""

HEAD = batched(
    "head",
    "name text, node bigint",
    f"""{_HEAD}, greatest(r.alive_at, extract(epoch FROM r.seen_at)::float8),
    CASE WHEN r.live AND r.writer <> a.node THEN r.writer END""",
    """SELECT s.*, n.seen_at, n.live FROM sessions s LEFT JOIN LATERAL (
        SELECT * FROM leases WHERE s.wake_at = 0 AND id = s.writer OFFSET 0
    ) n ON true WHERE s.name = a.name""",
)

POSITIONS = batched(
    "positions",
    "names json",
    "r.name, r.uid, r.epoch, r.logged + r.tail_events, r.writer",
    """SELECT s.* FROM json_array_elements_text(a.names) wanted,
    LATERAL (SELECT * FROM sessions WHERE name = wanted OFFSET 0) s""",
)


def _walk(name: str, first: str, following: str, others: str) -> Statement:
    """Rows one at a time, so that the work stops with the budget.

    The caller trims them to it, so this must never count too much.
    """
    return batched(
        name,
        "name text, after bigint, until bigint, budget bigint, turn text",
        _ROW,
        f"""SELECT found.* FROM sessions s, LATERAL (WITH RECURSIVE walk AS (
            (SELECT {_LOG}, CASE WHEN bundled IS NULL THEN length(data)::bigint ELSE 0 END AS size
            FROM log WHERE {first} LIMIT 1)
            UNION ALL
            SELECT l.*, w.size + coalesce(l.bundled, length(l.data)) FROM walk w, LATERAL (
                SELECT {_LOG} FROM log WHERE {following} AND seq > w.seq AND seq <= a.until
                ORDER BY seq LIMIT 1
            ) l WHERE w.size < a.budget
        ) SELECT {_LOG} FROM walk WHERE seq <= a.until UNION ALL {others}) found WHERE s.name = a.name""",
        data=True,
    )


READ = _walk(
    "read",
    "session = s.id AND seq <= a.after + 1 AND (a.after < s.logged OR s.tail_events = 0) ORDER BY seq DESC",
    "session = s.id",
    _TAIL,
)
READ_TURN = _walk(
    "read_turn",
    "session + 0 = s.id AND turn = a.turn AND seq > a.after ORDER BY seq",
    "session + 0 = s.id AND turn = a.turn",
    f"""{_TAIL} AND s.tail_turn = a.turn UNION ALL SELECT * FROM (
        SELECT {_LOG} FROM log WHERE session + 0 = s.id AND turn = a.turn AND seq <= a.after
        ORDER BY seq DESC LIMIT 1
    ) straddling WHERE bundled IS NOT NULL""",
)

# Like a walk, it counts too little. It also allows for one bundle that holds rows past `until`.
READ_EACH = batched(
    "read_each",
    "name text, turns json, until bigint, budget bigint",
    _ROW,
    f"""SELECT * FROM (
        SELECT l.*, sum(size) OVER (ORDER BY t.ordinality, l.seq) - size AS spent
        FROM sessions s, json_array_elements_text(a.turns) WITH ORDINALITY t, LATERAL (
            SELECT {_LOG} FROM log WHERE session + 0 = s.id AND turn = t.value AND seq <= a.until
            UNION ALL {_TAIL} AND s.tail_turn = t.value OFFSET 0
        ) l, LATERAL (SELECT coalesce(l.bundled, length(l.data)) AS size) sized
        WHERE s.name = a.name
    ) found WHERE spent - {TAIL_BYTES + ROW_BYTES} < a.budget""",
    data=True,
)


def _outline(name: str, condition: str) -> Statement:
    """It passes over the later rows of a bundle and those of the tail, which continue the same turn."""
    return batched(
        name,
        "name text, before bigint, count bigint",
        "r.seq, r.turn",
        f"SELECT seq, turn FROM log WHERE {condition} AND seq < a.before ORDER BY seq DESC LIMIT a.count",
    )


OUTLINE = _outline("outline", f"session = {_ID} AND turn IS NOT NULL")
OPENINGS = _outline("openings", f"session + 1 = {_ID} + 1 AND opens")

FIND = batched(
    "find",
    "name text, id text",
    _ROW,
    f"""(SELECT * FROM log WHERE session + 0 = {_ID} AND turn = a.id ORDER BY seq LIMIT 1)
    UNION ALL SELECT * FROM log WHERE session + 2 = {_ID} + 2 AND alias = a.id""",
    data=True,
)

VALUES = batched(
    "long_values",
    "name text, ids json",
    "r.id",
    f"""SELECT v.* FROM json_array_elements_text(a.ids) wanted,
    LATERAL (SELECT * FROM long_values WHERE session = {_ID} AND id = wanted OFFSET 0) v""",
    data=True,
)


def _heads(name: str, owner: str, status: str) -> Statement:
    """Merges a page of each status, so that one index serves listings both with a status and without."""
    return batched(
        name,
        "owner text, active_at float8, name text, count bigint, statuses json",
        f"{_HEAD}, r.alive_at, NULL",
        f"""SELECT s.* FROM json_array_elements_text(a.statuses) wanted, LATERAL (
            SELECT * FROM sessions
            WHERE {owner} {status} = wanted AND (active_at, name || '') < (a.active_at, a.name)
            ORDER BY active_at DESC, name || '' DESC LIMIT a.count
        ) s ORDER BY s.active_at DESC, s.name DESC LIMIT a.count""",
    )


HEADS = _heads("heads", "", "status")
OWNED_HEADS = _heads("owned_heads", "owner = a.owner AND", "status || ''")

IDLE = batched(
    "idle",
    "before float8, count bigint",
    f"{_HEAD}, r.alive_at, NULL",
    """SELECT * FROM sessions
    WHERE status = 'idle' AND active_at < a.before AND alive_at < a.before AND open_from IS NULL
    ORDER BY active_at LIMIT a.count""",
)

COUNTS = batched(
    "counts",
    "statuses json",
    "r.wanted, r.count",
    """SELECT wanted, (SELECT count(*) FROM sessions WHERE status = wanted)
    FROM json_array_elements_text(a.statuses) wanted""",
)


def _asks(name: str, owner: str, opened_at: str) -> Statement:
    order = f"{opened_at}, id || '', session || ''"
    return batched(
        name,
        "owner text, opened_at float8, id text, session text, count bigint, budget bigint",
        "r.opened_at, r.id, r.session, r.owner",
        f"""SELECT * FROM (
            SELECT *, sum(length(data)) OVER (ORDER BY opened_at, id, session) - length(data) AS size FROM (
                SELECT * FROM asks WHERE {owner} ({order}) > (a.opened_at, a.id, a.session)
                ORDER BY {order} LIMIT a.count
            ) page
        ) sized WHERE size < a.budget""",
        data=True,
    )


ASKS = _asks("asks", "", "opened_at")
OWNED_ASKS = _asks("owned_asks", "owner = a.owner AND", "opened_at + 0")

# Steps from writer to writer, so that it reads none of the sessions that live nodes hold.
DUE = batched(
    "due",
    "after float8, until float8, agents text[]",
    "r.name",
    """WITH RECURSIVE writers AS (
        SELECT min(writer) AS id FROM sessions WHERE wake_at = 0 AND a.after < 0 AND a.until >= 0
        UNION ALL
        SELECT (SELECT min(writer) FROM sessions WHERE wake_at = 0 AND writer > w.id)
        FROM writers w WHERE w.id IS NOT NULL
    ) SELECT name FROM (
        SELECT s.* FROM writers w, LATERAL (
            SELECT name, agent FROM sessions WHERE wake_at = 0 AND writer = w.id OFFSET 0
        ) s WHERE (SELECT live FROM leases WHERE id = w.id) IS NOT TRUE
        UNION ALL
        SELECT name, agent FROM sessions WHERE wake_at > 0 AND wake_at > a.after AND wake_at <= a.until
    ) s WHERE agent IS NULL OR agent = ANY (a.agents)""",
)

NEXT_WAKE = batched(
    "next_wake",
    "after float8",
    "r.wake_at",
    """SELECT least(
        (SELECT wake_at FROM sessions WHERE wake_at = 0 AND a.after < 0 ORDER BY writer LIMIT 1),
        (SELECT min(wake_at) FROM sessions WHERE wake_at > 0 AND wake_at > a.after)
    ) AS wake_at""",
)

OWNED = batched(
    "owned", "node bigint", "r.name", "SELECT name FROM sessions WHERE wake_at = 0 AND writer = a.node"
)
