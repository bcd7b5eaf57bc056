"""Tasks as a user counts them. A crossing makes a task on the other loop, but to its caller is an await."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import trio

Task = Any  # Of either loop.

# It takes asyncio three rounds to wake a task that waits for another, and two more for each task between.
REACTION_ROUNDS = 8


class Birth(NamedTuple):
    """Where an asyncio task is in the tree of those that one agent, step or tool has started."""

    place: str
    root: Task


stand_ins: dict[Task, Task] = {}  # For each task that a crossing made, the one that awaits it.
births: WeakKeyDictionary[object, Birth] = WeakKeyDictionary()  # By coroutine.


def current_task() -> Task:
    """From Trio, the task on whose behalf this code runs."""
    task = trio.lowlevel.current_task()
    return stand_ins.get(task, task)


def calling_task() -> Task | None:
    """The same, for a plain function, which either side or a thread may call."""
    if trio.lowlevel.in_trio_task():
        return current_task()
    try:
        task = sys.modules["asyncio"].current_task()
    except (KeyError, RuntimeError):
        return None
    return stand_ins.get(task, task)


def has_ended(task: Task) -> bool:
    if not isinstance(task, trio.lowlevel.Task):
        return bool(task.done())
    return task.parent_nursery is None or task not in task.parent_nursery.child_tasks


def coroutine_of(task: Task) -> Any:
    return task.coro if isinstance(task, trio.lowlevel.Task) else task.get_coro()


def birth_of(task: Task) -> Birth:
    """Of an asyncio task. One that a turn did not start has no place and no root."""
    coroutine = task.get_coro()
    return births[coroutine] if coroutine in births else Birth("", None)


def parent_of(task: Task) -> Task | None:
    if not isinstance(task, trio.lowlevel.Task):
        return birth_of(task).root
    parent = task.parent_nursery and task.parent_nursery.parent_task
    return stand_ins.get(parent, parent)


def after_reaction(callback: Callable[[], object]) -> bool:
    """If the current task is asyncio's, call back once those that wait for it have had time to wake.

    Otherwise they could not tell which of two tasks had finished first. Returns whether it will call.
    """
    if isinstance(task := current_task(), trio.lowlevel.Task):
        return False
    _count_down(task.get_loop(), REACTION_ROUNDS, callback)
    return True


def _count_down(loop: Any, rounds: int, callback: Callable[[], object]) -> None:
    if rounds:
        loop.call_soon(_count_down, loop, rounds - 1, callback)
    elif trio.lowlevel.in_trio_run():
        callback()
