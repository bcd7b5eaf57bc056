"""Which task makes an operation, in terms that are the same in every attempt.

That is the task's `origin`. It matters only between equal operations of tasks that run side by side.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import FrameType, FunctionType
from typing import Any

import trio

from ...aio.tasks import Task, birth_of, coroutine_of, current_task, parent_of
from ...core import values
from ...core.errors import CallerError
from ...core.origins import FRESH
from ...core.values import Json

LABEL_BYTES = 64 * 1024
HELD_VARIABLES, LIKENESS_PARTS, LIKENESS_CHARACTERS = 12, 48, 200
_PLAIN = (int, float, date, Decimal, Enum, PurePath)
_OURS = ("kernel.", "trio", "asyncio")
# The origin of the task that runs a step or a call, unless that is the turn's own task, whose origin is "".
SCOPE_OWNER = "."


class Strand:
    """A task in one scope. Any but the scope's own is known by how it began, then by its last outcome."""

    __slots__ = ("fresh", "observed", "origin", "owner", "variables")

    def __init__(self, origin: str, owner: bool) -> None:
        self.origin = origin
        self.owner = owner
        self.fresh = not owner
        self.observed = 0  # The seq of the newest outcome that it was given.
        self.variables: list[object] = []  # As they were at its first operation.

    def given(self, seq: int) -> None:
        self.observed = max(self.observed, seq)
        if not self.owner:
            self.origin, self.fresh = str(seq), False
            _last_given.set((id(current_task()), seq))


# Which task was last given which outcome, as the tasks that it then starts inherit it.
_last_given: ContextVar[tuple[int, int]] = ContextVar("turn_kernel_last_given", default=(0, 0))


def label(task: Task, owner: Task | None) -> str:
    """Of the function and arguments that `task` began with, and its parents up to one that is known."""
    known, seq = _last_given.get()
    parts: list[Json] = []
    while task is not owner and (parent := parent_of(task)) is not None:
        if parts and id(task) == known:
            parts.append(seq)
            break
        parts.append(_beginning(task))
        task = parent
    return FRESH + values.digest(parts)[:10]


def _beginning(task: Task) -> Json:
    if not isinstance(task, trio.lowlevel.Task):
        return birth_of(task).place
    if (frame := getattr(task.coro, "cr_frame", None)) is None:
        return None
    named, rest, keywords, variables = inspect.getargvalues(frame)
    return getattr(task.coro, "__qualname__", ""), [
        _plain(variables.get(name)) for name in (*named, rest, keywords) if name
    ]


def _plain(value: object, depth: int = 2) -> Json:
    """As much of an argument as is data."""
    if isinstance(value, FunctionType):
        return value.__qualname__
    if isinstance(value, float):
        return None  # Mostly a length of time, worked out afresh.
    try:
        return values.copy(value, "", LABEL_BYTES)
    except CallerError:
        if depth and isinstance(value, tuple | dict):
            return [
                _plain(part, depth - 1) for part in (value.values() if isinstance(value, dict) else value)
            ]
        return _likeness(value)


def _likeness(value: Any) -> list[str]:
    """The first few plain values in it, breadth first. That is cheap however large it is."""
    found, queue = [], [value]
    for each in islice(queue, LIKENESS_PARTS):
        if isinstance(each, str | bytes):
            found.append(ascii(each[:LIKENESS_CHARACTERS]))
        elif isinstance(each, _PLAIN):
            found.append(hex(each) if isinstance(each, int) else ascii(each))
        elif isinstance(each, dict | tuple | list):
            queue += islice(each.values() if isinstance(each, dict) else each, LIKENESS_PARTS)
        elif not (callable(each) or inspect.isawaitable(each) or type(each).__module__.startswith(_OURS)):
            with suppress(TypeError):
                queue.append(object.__getstate__(each))  # Its __dict__, and its slots.
    return found


def held_data(task: Task) -> str:
    """Of the variables that the user's code in `task` has set, such as the job that a worker has taken."""
    frame = getattr(coroutine_of(task), "cr_frame", None)
    given = inspect.getargs(frame.f_code).args if frame and isinstance(task, trio.lowlevel.Task) else ()
    held = (
        "/" + values.digest(name, data)[:5]
        for frame in _user_frames(task)
        for name, value in frame.f_locals.items()
        if name not in given and name not in frame.f_code.co_freevars and (data := _likeness(value))
    )
    return "".join(islice(held, HELD_VARIABLES))


def variables(task: Task) -> list[object]:
    """The local variables of the user's code in `task`."""
    return [value for frame in _user_frames(task) for value in frame.f_locals.values()]


def _user_frames(task: Task) -> Iterator[FrameType]:
    tasks = dict.fromkeys([task, trio.lowlevel.current_task()])  # Two, if it has crossed from asyncio.
    frames = (frame for each in tasks for frame in _frames(coroutine_of(each)))
    return (frame for frame in frames if not frame.f_globals.get("__name__", "").startswith(_OURS))


def _frames(coroutine: Any) -> Iterator[FrameType]:
    if getattr(coroutine, "cr_running", False):
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            yield frame
            frame = None if frame is coroutine.cr_frame else frame.f_back
    while (frame := getattr(coroutine, "cr_frame", None)) is not None and not coroutine.cr_running:
        yield frame
        coroutine = coroutine.cr_await


def interchangeable(ours: list[object], theirs: list[object]) -> bool:
    """Whether two tasks hold the same data, so that it cannot matter which gets which outcome."""
    return len(ours) == len(theirs) and all(map(_alike, ours, theirs))


def _alike(one: object, other: object) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if inspect.isawaitable(one) or type(one).__module__.startswith(_OURS):
        return True  # Such as each one's own timeout.
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        cells = (list(map(id, each.__closure__ or ())) for each in (one, other))
        return (
            one.__code__ is other.__code__
            and next(cells) == next(cells)
            and one.__defaults__ is other.__defaults__
        )
    try:
        return values.encode(one, "", LABEL_BYTES) == values.encode(other, "", LABEL_BYTES)
    except CallerError:
        return False
