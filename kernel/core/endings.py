"""How attempts and turns end, and whether a turn that was cut off runs again."""

from collections.abc import Container, Iterator
from itertools import count

from . import events as e
from .limits import Limits
from .records import CallRecord
from .turn_state import TurnState
from .values import Json

MOST_CRASHES_WAITING = 10


def cut_off_status(call: CallRecord) -> e.CallEnding:
    return "skipped" if call.started_at is None else "interrupted"


def release_waits(
    turn: TurnState, seqs: Iterator[int], *, resumable: bool, keep: Container[str] = ()
) -> list[e.Event]:
    turn_id = turn.record.id
    asks = [
        e.AskSettled(next(seqs), turn_id, id, "released", resumable=resumable)
        for id in turn.open_asks
        if id not in keep
    ]
    return [
        *asks,
        *(e.WaitEnded(next(seqs), turn_id, id, "released") for id in turn.open_waits if id not in keep),
    ]


def cut_off_calls(turn: TurnState, seqs: Iterator[int], keep: Container[str] = ()) -> list[e.Event]:
    # Newest first, so that a sub-agent's calls end before it does.
    return [
        e.CallEnded(next(seqs), turn.record.id, call.id, cut_off_status(call))
        for call in reversed(turn.record.calls)
        if call.open and call.id not in keep
    ]


def end_turn(
    turn: TurnState, after: int, status: e.Ending, error: str | None, now: float, output: Json = None
) -> list[e.Event]:
    """Close everything that the turn has open. Every ending comes through here, whatever its cause."""
    seqs = count(after + 1)
    events = release_waits(turn, seqs, resumable=False) + cut_off_calls(turn, seqs)
    events.append(e.TurnEnded(next(seqs), turn.record.id, status, now, error, output))
    for left in turn.unread:
        message = left.message_id, left.text, left.directory, now, left.principal, left.metadata
        events.append(
            e.TurnAccepted(next(seqs), *message, key=left.key, inner=turn.accepted.inner, sent=left.seq)
        )
    return events


def end_attempt(turn: TurnState, after: int, cause: e.Cause, at: float, working: bool) -> list[e.Event]:
    """Its asks and waits stay open. Nothing, if no attempt is under way: a second repair changes nothing."""
    if not turn.live:
        return []
    seqs = count(after + 1)
    waiting = bool(turn.open_asks or turn.open_waits) and not working
    stalled = cause == "crash" and not turn.progressed and not waiting
    return [
        *cut_off_calls(turn, seqs),
        e.AttemptEnded(next(seqs), turn.record.id, cause, at, stalled, waiting),
    ]


def is_better_left_asleep(turn: TurnState, working: bool) -> bool:
    """A waiting turn is never given up, but it may be what keeps crashing the process as soon as it boots."""
    waiting = turn.live and bool(turn.open_asks or turn.open_waits) and not working
    return waiting and turn.crashes_waiting >= MOST_CRASHES_WAITING


def is_suspect(turn: TurnState, limits: Limits) -> bool:
    """Whether one more crash could have it given up. A crash does not say whose it was, so it runs alone."""
    return not turn.live and turn.stalls >= max(1, limits.stalled_attempts - 1)


def reason_to_give_up(turn: TurnState, now: float, max_attempts: int, limits: Limits) -> str | None:
    """Why a turn that was cut off should not run again, or None if it should. Waiting never counts."""
    if turn.cut_off is None or (turn.cut_off_waiting and max_attempts > 1):
        return None
    if turn.cut_offs >= max_attempts or max_attempts == 1:
        return f"cut off in attempt {turn.record.attempts}, and max_attempts is {max_attempts}"
    tried = turn.alone or limits.stalled_attempts <= 1
    if turn.cut_off.stalled and turn.stalls >= limits.stalled_attempts and tried:
        return f"cut off {turn.stalls} times in a row without progress"
    if now - turn.cut_off.at > limits.restart_seconds:
        return f"cut off {(now - turn.cut_off.at) / 3600:.1f} hours ago, too long to restart"
    return None
