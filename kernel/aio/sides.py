"""Which side a function is of, and the decorators that cross. Only a crossing imports asyncio."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial, update_wrapper, wraps
from typing import Any, ParamSpec, TypeVar, cast

from trio.lowlevel import in_trio_task

from ..core.errors import InvalidInput
from . import mistakes
from .state import Side, this_thread

P = ParamSpec("P")
T = TypeVar("T")
AsyncFunction = TypeVar("AsyncFunction", bound=Callable[..., Coroutine[Any, Any, Any]])
Opener = Callable[P, AbstractAsyncContextManager[T]]

_MARK = "_kernel_side"


def either_side(function: AsyncFunction) -> AsyncFunction:
    """Let asyncio code await this Trio function too."""
    return _trio_function(function, owned=False)


def on_trio(target: T) -> T:
    """Mark an agent, tool, step or hook as Trio code, in a program that runs on asyncio."""
    if _is_async_function(target):
        return cast(T, _trio_function(cast(Any, target), owned=True))
    return _marked(target, "trio")


def on_asyncio(target: T) -> T:
    """Mark an agent, tool, step or hook as asyncio code, for when Trio code is what calls it."""
    if not _is_async_function(target):
        return _marked(target, "asyncio")
    function = cast(Callable[..., Any], target)

    @wraps(function)
    async def on_its_side(*args: Any, **kwargs: Any) -> Any:
        if in_trio_task():
            return await call(partial(function, *args, **kwargs), side="asyncio")
        return await function(*args, **kwargs)

    return cast(T, _marked(on_its_side, "asyncio"))


def _is_async_function(target: object) -> bool:
    return inspect.isroutine(target) and inspect.iscoroutinefunction(target)


def _trio_function(function: AsyncFunction, owned: bool) -> AsyncFunction:
    @wraps(function)
    async def on_its_side(*args: Any, **kwargs: Any) -> Any:
        if in_trio_task():
            return await function(*args, **kwargs)
        from .to_trio import run_on_trio

        return await run_on_trio(partial(function, *args, **kwargs), owned)

    return cast(AsyncFunction, _marked(on_its_side, "trio"))


def _marked(target: T, side: Side) -> T:
    if inspect.ismethod(target):  # It takes no attributes.
        target = cast(T, update_wrapper(partial(target), target))
    assign = setattr if inspect.isclass(target) else object.__setattr__  # The instance may be frozen.
    try:
        assign(target, _MARK, side)
    except (AttributeError, TypeError):
        raise InvalidInput(f"{target!r} cannot be marked; mark an async function that calls it") from None
    return target


def _mark_of(thing: object) -> Side | None:
    while (side := getattr(thing, _MARK, None)) is None:
        if not isinstance(thing, partial):
            return getattr(type(thing).__call__, _MARK, None)
        thing = thing.func
    return cast(Side, side)


def side_of(*things: object) -> Side:
    """The first marker among these, or else the side that the program runs on."""
    for thing in things:
        if side := _mark_of(thing):
            return side
    return this_thread.side


def check_runnable(function: object) -> None:
    """Refuse asyncio code in a program that has no asyncio loop."""
    if _mark_of(function) == "asyncio":
        from .to_asyncio import guest_for

        guest_for(function)


def pinned(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, as code of the side that is running now, unless it has a marker."""
    side: Side = "trio" if in_trio_task() else "asyncio"
    if side == this_thread.side or _mark_of(function):
        return function
    return _marked(partial(function), side)


async def call(function: Callable[..., Any], *args: Any, side: Side | None = None, name: str = "") -> Any:
    """From Trio, run a user's function on its side, and await what it returns if that can be awaited."""
    side = side or _mark_of(function) or this_thread.side
    try:
        if side == "asyncio":
            from .to_asyncio import run_on_asyncio

            return await run_on_asyncio(function, args)
        value = function(*args)
        return await value if inspect.isawaitable(value) else value
    except Exception as error:
        mistakes.explain(error, name or mistakes.name_of(function), side, this_thread.side == "asyncio")
        raise


def either_side_context(function: Opener[P, T]) -> Opener[P, T]:
    """Let asyncio code enter the Trio context manager that this function returns."""
    return _trio_context(function, owned=False)


def on_trio_context(function: Opener[P, T]) -> Opener[P, T]:
    """The same, for a block that is part of a turn."""
    return _trio_context(function, owned=True)


def _trio_context(function: Opener[P, T], owned: bool) -> Opener[P, T]:
    @wraps(function)
    def on_its_side(*args: P.args, **kwargs: P.kwargs) -> AbstractAsyncContextManager[T]:
        return _Context(function(*args, **kwargs), owned)

    return _marked(on_its_side, "trio")


class _Context(AbstractAsyncContextManager[T]):
    """It may be made before any loop runs, so the side is not known until it is entered."""

    def __init__(self, manager: AbstractAsyncContextManager[T], owned: bool) -> None:
        self._manager, self._owned = manager, owned

    def __aenter__(self) -> Coroutine[Any, Any, T]:
        if not in_trio_task():
            from .to_trio import Block

            self._manager = Block(self._manager, self._owned)
        return self._manager.__aenter__()

    def __aexit__(self, *exc_info: Any) -> Coroutine[Any, Any, bool | None]:
        return self._manager.__aexit__(*exc_info)


def entered(start: Opener[[], T]) -> AbstractAsyncContextManager[T]:
    """From Trio, a user's context manager, entered and left on its side."""
    if side_of(start) == "trio":
        return start()
    from .to_asyncio import held_on_asyncio

    return held_on_asyncio(start)


@contextmanager
def on_teardown(callback: Callable[[], object]) -> Iterator[None]:
    """If the program cancels all of its asyncio tasks, as `asyncio.run` does, call this before any wakes."""
    callbacks = this_thread.teardown
    callbacks.append(callback)
    try:
        yield
    finally:
        callbacks.remove(callback)


def run(function: Callable[..., Awaitable[T]], *args: object) -> T:
    """Run a Trio function as a guest of a new asyncio loop."""
    import asyncio

    from .to_trio import run_on_trio

    return asyncio.run(run_on_trio(partial(function, *args), owned=False))
