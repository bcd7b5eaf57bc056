"""When a turn's asks and waits fall due, and which wait a signal goes to."""

from collections.abc import Iterator

from . import events as e
from .turn_state import TurnState


def deadlines(turn: TurnState) -> Iterator[tuple[float, str]]:
    yield from ((ask.expires_at, id) for id, ask in turn.open_asks.items() if ask.expires_at is not None)
    yield from ((wait.until, id) for id, wait in turn.open_waits.items() if wait.until is not None)


def next_deadline(turn: TurnState) -> float | None:
    return min((time for time, _ in deadlines(turn)), default=None)


def fall_due(turn: TurnState, after: int, now: float) -> list[e.AskSettled | e.WaitEnded]:
    """Earliest first, so that a race between two timers has the same winner after an outage."""
    due = sorted((each for each in deadlines(turn) if each[0] <= now), key=lambda each: each[0])
    return [
        e.AskSettled(seq, turn.record.id, id, "expired")
        if id in turn.open_asks
        else e.WaitEnded(seq, turn.record.id, id, "elapsed")
        for seq, (_, id) in enumerate(due, after + 1)
    ]


def accepts(wait: e.WaitOpened, signal: e.Signalled) -> bool:
    sender = signal.principal
    return wait.name == signal.name and (
        sender is None or sender == wait.principal or wait.role in signal.roles
    )
