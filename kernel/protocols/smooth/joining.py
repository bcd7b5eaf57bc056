"""What a connection needs in order to join a turn that it did not begin."""

from contextlib import aclosing

from ...core.fold import TurnState
from ...core.records import TurnRecord
from ...runtime.interface import Session
from ..turns import acceptance, events_between
from .conversations import field_of


def request_id_of(turn: TurnRecord) -> str:
    """That of its `send_message`. A turn from another protocol goes by its own id."""
    sent = field_of(turn.metadata, "requestId")
    return sent if isinstance(sent, str) and sent else turn.id


async def turn_under_way(session: Session, most_at_once: int) -> tuple[TurnState, int] | None:
    """The running turn's state, and the event that it is as of."""
    before, limit = None, 1  # It is the last turn, unless some are queued behind it.
    while (snapshot := await session.snapshot(before=before, limit=limit)).status != "idle":
        if running := [turn.id for turn in snapshot.turns if turn.status == "running"]:
            return await _fold(session, running[0], snapshot.seq), snapshot.seq
        if not snapshot.more:
            break
        # The second look starts from the end again, as the last turn may have begun since the first.
        before = snapshot.turns[0].id if limit == most_at_once else None
        limit = most_at_once
    return None


async def _fold(session: Session, turn_id: str, until: int) -> TurnState:
    state = TurnState.begin(await acceptance(session, turn_id))
    async with aclosing(events_between(session, state.accepted.seq, until)) as events:
        async for event in events:
            if event.turn_id == turn_id:
                state.apply(event)
    return state
