"""Which of several equal tries is an operation's own, when none has exactly its origin.

An origin names a task, and then, each after a "/", digests of the variables that it held. In a pool, the
variables go with the job, whichever worker takes it. Some, such as the time, never match.
"""

from collections.abc import Container, Mapping
from enum import IntEnum
from typing import NamedTuple

from .tries import Try

# Begins the name of a task that has had no outcome yet, and is known only by how it was started.
FRESH = "t"


class Doubt(IntEnum):
    """How long to wait for a task with a better claim."""

    NONE = 0
    BRIEF = 1
    LONG = 2


class Choice(NamedTuple):
    doubt: Doubt
    origin: str | None


def task_of(origin: str) -> str:
    return origin.partition("/")[0]


def choose(
    origin: str, candidates: Mapping[str | None, Try], expected: Container[Try], strayed: Container[str]
) -> Choice | None:
    """The try that shares most variables with `origin`; failing that its own task's, or the oldest.

    `strayed` holds the tasks that have gone to other work than the first time.
    """
    task, *held = origin.split("/")
    ranked = []
    for theirs, recorded in candidates.items():
        owner, *data = (origin if theirs is None else theirs).split("/")
        shared, alike = len({*held} & {*data}), held == data or not (held and data)
        if owner == task or alike or shared:
            free = recorded not in expected or (alike and owner in strayed)
            ranked.append((-shared, owner != task, not free, recorded.seq, theirs))
    if not ranked:
        # A task may hold nothing that lasts, as when it is handed an object with a random id.
        unmet = [(each.seq, theirs) for theirs, each in candidates.items() if each in expected]
        return Choice(Doubt.LONG, min(unmet)[1]) if unmet else None
    unshared, foreign, claimed, _, best = min(ranked)
    own = [each[0] for each in ranked if not each[1]]
    if not claimed or (foreign and own and unshared < min(own)):
        return Choice(Doubt.NONE, best)
    return Choice(Doubt.LONG if foreign else Doubt.BRIEF if task.startswith(FRESH) else Doubt.NONE, best)
