"""The record of an agent's reads of its steering messages. Reads are numbered within their scope."""

from ...core import events as e
from ...core.values import digest
from .attempt import Attempt


def note_empty_reads(attempt: Attempt) -> None:
    """They are written only along with something that may rest on them, so that polling costs nothing."""
    for scope in attempt.waiting.scopes if attempt.reached else ():
        if scope.reads > scope.reads_noted:
            scope.reads_noted = scope.reads
            attempt.emit(e.InboxRead, scope.path, scope.reads, 0)


def return_unreached(attempt: Attempt, path: str) -> None:
    """Messages that were read in this scope before, and not reached this time, go back in the inbox."""
    reached, earlier = attempt.reached.pop(path, 0), attempt.turn.reads.get(path)
    if earlier and next(reversed(earlier)) > reached:
        missed = [message for number, read in earlier.items() if number > reached for message in read]
        attempt.emit(e.InboxRead, path, reached + 1, 0)
        for old in missed:
            id = digest(old.message_id, attempt.number)
            attempt.emit(e.Steered, id, old.text, old.directory, old.principal, old.metadata)
