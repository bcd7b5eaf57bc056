"""How attempts and turns end, and whether a turn that was cut off runs again."""

from collections.abc import Iterator
from itertools import count

from . import events as e
from .fold import TurnState
from .limits import Limits
from .records import CallRecord


def cut_off_status(call: CallRecord) -> e.CallEnding:
    return "skipped" if call.started_at is None else "interrupted"


def close_parts(turn: TurnState, seqs: Iterator[int], *, resumable: bool) -> list[e.Event]:
    """Close everything that the turn has open. Every ending comes through here, whatever its cause."""
    turn_id = turn.record.id
    events: list[e.Event] = [
        e.AskSettled(next(seqs), turn_id, ask_id, "released", resumable=resumable)
        for ask_id in turn.open_asks
    ]
    # Newest first, so that a sub-agent's calls end before it does.
    for call in reversed(turn.record.calls):
        if call.open:
            events.append(e.CallEnded(next(seqs), turn_id, call.id, cut_off_status(call)))
    return events


def end_turn(turn: TurnState, after: int, status: e.Ending, error: str | None, now: float) -> list[e.Event]:
    seqs = count(after + 1)
    events = close_parts(turn, seqs, resumable=False)
    events.append(e.TurnEnded(next(seqs), turn.record.id, status, now, error))
    for left in turn.unread:
        events.append(
            e.TurnAccepted(
                next(seqs), left.message_id, left.text, left.directory, now, left.principal, left.metadata
            )
        )
    return events


def end_attempt(turn: TurnState, after: int, cause: e.Cause, at: float) -> list[e.Event]:
    """Nothing, if no attempt is under way: a second repair changes nothing."""
    if not turn.live:
        return []
    seqs = count(after + 1)
    stalled = cause == "crash" and not turn.progressed and not turn.open_asks
    return [
        *close_parts(turn, seqs, resumable=True),
        e.AttemptEnded(next(seqs), turn.record.id, cause, at, stalled),
    ]


def reason_to_give_up(turn: TurnState, now: float, max_attempts: int, limits: Limits) -> str | None:
    """Why a turn that was cut off should not run again, or None if it should."""
    if turn.record.attempts >= max_attempts:
        return f"cut off in attempt {turn.record.attempts}, and max_attempts is {max_attempts}"
    if turn.stalls and turn.stalls >= limits.stalled_attempts:
        return f"cut off {turn.stalls} times in a row without progress"
    if now - turn.cut_off_at > limits.restart_seconds:
        return f"cut off {(now - turn.cut_off_at) / 3600:.1f} hours ago, too long to restart"
    return None
