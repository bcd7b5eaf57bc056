"""The statements with which nodes keep their leases and reach each other."""

from .statement import Statement, alone, batched

# Channels. A node hears of its mail, and of who follows its sessions, on those named by its number.
SESSIONS_CHANNEL = "turn_kernel_sessions"
NODES_CHANNEL = "turn_kernel_nodes"
DUE_CHANNEL = "turn_kernel_due"
MAIL_CHANNEL = "turn_kernel_mail_"
FOLLOW_CHANNEL = "turn_kernel_follow_"

# Returns the live nodes. A dead node's row stays while it dates the cut-off of some running turn.
RENEW = alone(
    "renew",
    "node bigint, lease interval",
    f""", own AS (
        INSERT INTO leases SELECT node, true, now(), now() FROM a
        ON CONFLICT (id) DO UPDATE SET live = true, seen_at = now(), steady_since = CASE
            WHEN now() - leases.seen_at > (SELECT lease FROM a) / 2 THEN now() ELSE leases.steady_since END
        RETURNING id, steady_since
    ), evicted AS (
        UPDATE leases SET live = false WHERE id = ANY (array(
            SELECT n.id FROM leases n, own, a
            WHERE n.live AND n.id <> own.id AND now() - greatest(n.seen_at, own.steady_since) > a.lease
            FOR UPDATE OF n SKIP LOCKED
        )) RETURNING id
    ), forgotten AS (
        DELETE FROM leases WHERE id = ANY (array(
            SELECT n.id FROM leases n, own WHERE NOT n.live AND n.id <> own.id
            AND NOT EXISTS (SELECT FROM sessions WHERE wake_at = 0 AND writer = n.id OFFSET 0)
            FOR UPDATE OF n SKIP LOCKED
        ))
    ), undeliverable AS (
        DELETE FROM mail WHERE ctid = ANY (array(
            SELECT ctid FROM mail m WHERE (SELECT live FROM leases WHERE id = m.node) IS NOT TRUE
            FOR UPDATE SKIP LOCKED
        ))
    )
    SELECT json_build_array(1, array(
        SELECT id FROM leases WHERE live AND id NOT IN (SELECT id FROM evicted) UNION SELECT id FROM own
    ), (
        SELECT pg_notify('{NODES_CHANNEL}', own.id::text)::text FROM own
        WHERE EXISTS (SELECT FROM evicted) OR (SELECT live FROM leases WHERE id = own.id) IS NOT TRUE
    ))""",
)

LEAVE = alone(
    "leave",
    "node bigint",
    f""", gone AS (UPDATE leases SET live = false, seen_at = now() FROM a WHERE id = a.node)
    SELECT json_build_array(1, pg_notify('{NODES_CHANNEL}', node::text)::text) FROM a""",
)

NOTIFY = batched(
    "notify", "channel text, payload text", "r.sent", "SELECT pg_notify(a.channel, a.payload)::text AS sent"
)

POST = Statement(
    "post",
    f"""WITH posted AS (
        INSERT INTO mail (node, letter) SELECT * FROM json_to_recordset($1) AS (node bigint, letter text)
        RETURNING node
    ) SELECT json_build_array(1, count(pg_notify('{MAIL_CHANNEL}' || node, ''))) FROM posted""",
    alone=False,
)

COLLECT = alone(
    "collect",
    "node bigint",
    """, taken AS (DELETE FROM mail WHERE node = (SELECT node FROM a) RETURNING id, letter)
    SELECT json_build_array(1, letter) FROM taken ORDER BY id""",
)
