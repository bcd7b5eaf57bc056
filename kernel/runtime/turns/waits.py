"""Sleeping, and waiting for a signal."""

import trio

from ...core import events as e
from ...core.waits import accepts
from .asks import deadline
from .operations import Claim, Site


async def wait(
    site: Site,
    name: str | None,
    seconds: float | None,
    key: str | None,
    role: str | None,
    principal: str | None,
) -> e.Signalled | None:
    """The signal, or None once the time is up."""
    attempt, turn = site.attempt, site.attempt.turn
    length = seconds if name is None and key is None else None
    with Claim(site, "wait", (name or "",), length, key) as claim:
        await claim.match()
        earlier, op = claim.earlier, claim.op
        if claim.verdict in ("give back", "give again"):
            ended = await claim.give_back(durable=True)
        else:
            if earlier is None:
                id, until = attempt.new_id("w", len(turn.tries.latest)), deadline(attempt, seconds)
            else:
                assert isinstance(earlier.opened, e.WaitOpened)
                id, until = earlier.id, earlier.opened.until
            if (old := turn.open_waits.get(id)) and (old.role, old.principal) != (role, principal):
                attempt.emit(e.WaitEnded, id, "released")  # A deploy has changed who may send.
            if id not in turn.open_waits:
                attempt.emit(
                    e.WaitOpened, id, until, name, op.key, site.scope.path, op.origin, role, principal, length
                )
            claim.hold(current := turn.tries.latest[id])
            await _until_ended(claim, turn.open_waits[id])
            await claim.hand_over(durable=True)
            assert current.outcome is not None
            ended = current.outcome
    assert isinstance(ended, e.WaitEnded)
    return turn.signals[ended.signal_id] if ended.signal_id else None


async def _until_ended(claim: Claim, opened: e.WaitOpened) -> None:
    attempt = claim.attempt
    if signal := next((each for each in attempt.turn.kept_signals.values() if accepts(opened, each)), None):
        attempt.emit(e.WaitEnded, opened.wait_id, "signalled", signal.signal_id)
    try:
        await attempt.waiting.park(claim.scope, opened.wait_id, opened.until)
    except trio.Cancelled as error:
        if (waited := claim.cancelled_after(error)) is not None:
            attempt.emit(e.WaitEnded, opened.wait_id, "released", waited=waited)
            await claim.hand_over()
        raise
