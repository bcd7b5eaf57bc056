"""Reading the steering messages of a turn."""

from ...core import events as e
from .operations import Claim, Site


async def read_inbox(site: Site) -> list[str]:
    """Each read gives what it gave in earlier attempts, so that the agent takes the same path."""
    attempt, scope = site.attempt, site.scope
    number = scope.reads = scope.reads + 1
    attempt.reached[scope.path] = max(number, attempt.reached.get(scope.path, 0))
    earlier = attempt.turn.reads.get(scope.path)
    replayed = bool(earlier) and number <= next(reversed(earlier or ()))
    messages = earlier.get(number, []) if earlier and replayed else list(attempt.turn.unread)
    if replayed:
        attempt.order.advanced()
    if replayed or messages:
        scope.reads_noted = number
    if messages:
        with Claim(site, "inbox", ("",), key=str(number)) as claim:
            await claim.match()
            if not replayed:
                attempt.emit(e.InboxRead, scope.path, number, len(messages), claim.op.origin)
                claim.hold(attempt.turn.tries.ended[-1])
            await claim.hand_over()
    return [message.text for message in messages]
