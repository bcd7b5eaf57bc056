"""Noting which asyncio task started which. asyncio keeps no tree of tasks, and a replay needs one."""

import asyncio
import sys
from collections import Counter
from types import CoroutineType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from ..core.values import digest
from .tasks import Birth, births, stand_ins

_children: WeakKeyDictionary[asyncio.Task[Any], Counter[str]] = WeakKeyDictionary()


class TaskFactory:
    """It only watches: the loop's earlier factory still makes the tasks."""

    def __init__(self, earlier: Any) -> None:
        self.earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if stand_ins and type(coroutine) is CoroutineType and coroutine not in births:
            _note(asyncio.current_task(loop), coroutine)
        if self.earlier is None:
            return asyncio.Task(coroutine, loop=loop, **options)
        return self.earlier(loop, coroutine, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.earlier, name)  # anyio looks inside a factory to see whether it is eager.


def install(loop: asyncio.AbstractEventLoop) -> None:
    if not isinstance(factory := loop.get_task_factory(), TaskFactory):
        loop.set_task_factory(TaskFactory(factory))


def uninstall(loop: asyncio.AbstractEventLoop) -> None:
    if isinstance(factory := loop.get_task_factory(), TaskFactory):
        loop.set_task_factory(factory.earlier)


def _note(parent: asyncio.Task[Any] | None, coroutine: "CoroutineType[Any, Any, Any]") -> None:
    """Its place is its parent's, its function and arguments, and how many equal tasks the parent has made."""
    if parent is None or (frame := coroutine.cr_frame) is None:
        return
    if parent in stand_ins:
        above = Birth("", stand_ins[parent])
    elif parent.get_coro() in births:
        above = births[parent.get_coro()]
    else:
        return
    arguments = [value for name, value in frame.f_locals.items() if name not in frame.f_code.co_freevars]
    kind = digest(above.place, coroutine.__qualname__, ascii(_sketch(arguments, 4)))
    counts = _children.setdefault(parent, Counter())
    counts[kind] += not _is_shuffled(sys._getframe(2))
    births[coroutine] = Birth(f"{kind} {counts[kind]}", above.root)


def _sketch(value: Any, depth: int) -> object:
    """A little of what is plain data. It is taken of every task, so it runs none of the user's code."""
    kind = type(value)
    if kind is str:
        return value[:200]
    if depth and kind in (tuple, list, dict) and len(value) <= 16:
        return [_sketch(part, depth - 1) for part in (value.values() if kind is dict else value)]
    return value if kind in (bool, float) or (kind is int and value.bit_length() < 200) else None


def _is_shuffled(frame: FrameType | None) -> bool:
    """`as_completed` starts its coroutines in the order of their addresses, which says nothing about them."""
    while frame is not None and frame.f_globals.get("__package__") == "asyncio":
        if frame.f_code.co_qualname.startswith(("as_completed", "_AsCompletedIterator")):
            return True
        frame = frame.f_back
    return False
