"""A session's head: what its state looks like to the store, and back."""

from typing import NamedTuple

import orjson

from ..core.codec import to_json
from ..core.errors import StoreError
from ..core.fold import SessionState
from ..core.records import Ask, SessionInfo
from ..core.values import Json, trimmed
from ..stores.base import AWAKE, Head, OpenAsk

_STATE_FIELDS = 8  # Those that a summary begins with, in the order of `SessionState`.


class Rest(NamedTuple):
    """What only a session's actor knows: when it next needs a kernel, and whether its turn is at work."""

    wake_at: float | None
    working: bool = False


class Unfinished(NamedTuple):
    """How to load a session's unfinished turns, without reading all that came after an old scheduled one."""

    working: bool
    scheduled: list[str]
    others_from: int | None


def summarize(state: SessionState, working: bool = False) -> bytes:
    parts: list[Json] = [state.title, state.directory, state.cursor, state.accepted, state.completed]
    parts += state.rewound, state.allowed, state.doubts, int(working)
    if scheduled := state.turns and [id for id, turn in state.turns.items() if turn.record.due is not None]:
        others = (turn.accepted.seq for turn in state.turns.values() if turn.record.due is None)
        parts += scheduled, next(others, None)
    return trimmed(orjson.dumps(parts))


def _summary(head: Head) -> list[Json]:
    try:
        return list(orjson.loads(head.summary))
    except (TypeError, ValueError):
        raise StoreError(f"the store is corrupt: session {head.name!r} cannot be read") from None


def summary_state(head: Head) -> SessionState:
    """The session's state, less its unfinished turns."""
    return SessionState(head.seq, head.active_at, *_summary(head)[:_STATE_FIELDS])


def unfinished(head: Head) -> Unfinished:
    stored = _summary(head)[_STATE_FIELDS : _STATE_FIELDS + 3]
    defaults: list[Json] = [False, [], head.open_from]
    return Unfinished(*stored, *defaults[len(stored) :])


def new_head(
    name: str, uid: str, owner: str | None, now: float, metadata: bytes, agent: str | None = None
) -> Head:
    return Head(name, uid, owner, now, metadata, 0, 0, None, now, summarize(SessionState()), now, agent)


def head_at(head: Head, state: SessionState, epoch: int, now: float, rest: Rest | None = None) -> Head:
    """With no `rest`, as for an import, the next kernel looks at any unfinished turn."""
    wake_at, working = rest or Rest(AWAKE if state.turns else None)
    status = "running" if (status := state.status) == "retrying" else status
    summary = summarize(state, working)
    return Head(
        *head[:5],
        epoch,
        state.seq,
        state.open_from,
        state.active_at,
        summary,
        now,
        head.agent,
        status,
        wake_at,
    )


def open_ask(head: Head, ask: Ask) -> OpenAsk:
    return OpenAsk(ask.opened_at, ask.id, head.name, head.owner, trimmed(orjson.dumps(to_json(ask))))


def describe_session(head: Head) -> SessionInfo:
    state = summary_state(head)
    return SessionInfo(
        head.name,
        head.owner,
        head.created_at,
        head.active_at,
        head.seq,
        head.status != "idle",
        state.title,
        orjson.loads(head.metadata),
        state.accepted,
        state.completed,
        head.status,  # type: ignore[arg-type]
        head.agent,
    )
