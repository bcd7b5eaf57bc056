"""A session's head: what its state looks like to the store, and back."""

import orjson

from ..core.errors import StoreError
from ..core.fold import SessionState
from ..core.records import SessionInfo
from ..core.values import trimmed
from ..stores.base import AWAKE, Head


def summarize(state: SessionState) -> bytes:
    parts = state.title, state.directory, state.cursor, state.accepted, state.completed
    return trimmed(orjson.dumps((*parts, state.rewound, state.allowed)))


def summary_state(head: Head) -> SessionState:
    """The session's state, less its unfinished turns."""
    try:
        return SessionState(head.seq, head.active_at, *orjson.loads(head.summary))
    except (TypeError, ValueError):
        raise StoreError(f"the store is corrupt: session {head.name!r} cannot be read") from None


def new_head(
    name: str, uid: str, owner: str | None, now: float, metadata: bytes, agent: str | None = None
) -> Head:
    return Head(name, uid, owner, now, metadata, 0, 0, None, now, summarize(SessionState()), now, agent)


def head_at(head: Head, state: SessionState, epoch: int, now: float) -> Head:
    status = "running" if state.status == "retrying" else state.status
    stands = epoch, state.seq, state.open_from, state.active_at, summarize(state), now
    return Head(*head[:5], *stands, head.agent, status, AWAKE if state.turns else None)


def describe_session(head: Head) -> SessionInfo:
    state = summary_state(head)
    return SessionInfo(
        head.name,
        head.owner,
        head.created_at,
        head.active_at,
        head.seq,
        head.open_from is not None,
        state.title,
        orjson.loads(head.metadata),
        state.accepted,
        state.completed,
        head.status,  # type: ignore[arg-type]
        head.agent,
    )
