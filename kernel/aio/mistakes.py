"""Recognising code that ran on the wrong loop. Neither library has an error class for it."""

from ..core.errors import InvalidInput, leaves
from .state import Side

_SIGNS: dict[Side, tuple[str, ...]] = {
    "trio": (
        "no running event loop",
        "There is no current event loop",
        "received unrecognized yield message",
        "should be used inside a task",
        "cannot determine the parent task",
    ),
    "asyncio": ("must be called from async context", "Task got bad yield", "'RunContext' object has no"),
}
USE_ASYNCIO = (
    'open the kernel under asyncio.run(), or pass --asyncio to `turn-kernel serve`, or loop="asyncio" to '
    "fuzz(). Code that is marked @kernel.on_asyncio needs that too"
)


def name_of(function: object) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", None) or type(function).__name__


def explain(error: BaseException, name: str, side: Side, has_asyncio: bool) -> None:
    """Raise a clearer error if this one shows that the function `name` is not code for `side`."""
    if not any(
        type(leaf) in (RuntimeError, TypeError, AttributeError) and sign in str(leaf)
        for leaf in leaves(error)
        for sign in _SIGNS[side]
    ):
        return
    if side == "asyncio":
        problem = "uses Trio, but it ran on asyncio: mark it with @kernel.on_trio"
    else:
        remedy = "mark it with @kernel.on_asyncio" if has_asyncio else USE_ASYNCIO
        problem = f"uses asyncio, but it ran on Trio: {remedy}"
    raise InvalidInput(f"{name} {problem}") from error
