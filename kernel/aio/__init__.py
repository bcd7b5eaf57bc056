"""The only code that knows that there are two event loops.

The kernel is Trio code. In an asyncio program, Trio runs as a guest on the program's loop, in the same
thread. So plain functions of the kernel work from both sides, and only awaiting has to cross. A Trio
program never imports asyncio, and pays one test for each decorated call.

For the kernel's own async code, which users await:

- `@either_side` on an async function or method. From asyncio it runs as a Trio task, which the caller's
  cancel cancels. A result is never dropped: a cancel that comes too late is raised at the next await.
- `@on_trio` does the same for work that is part of a turn, such as an agent or a tool of ours. It is also
  cancelled when the agent, step or tool that awaited it ends.
- `@either_side_context` on a function that returns an async context manager (above `@asynccontextmanager`).
  From asyncio, one Trio task enters it and leaves it. It does not see the errors of the asyncio block.

For users' code, which the kernel runs from Trio:

- `await call(function, *args)` runs it, sync or async, on its side: the one that it is marked with
  (`on_asyncio`, `on_trio`), or else the program's. Code of the wrong side gets an error that says so.
- `side_of(thing)` is that side. `call(..., side=side_of(thing))` runs neutral code of ours there, such as a
  loop over a user's async generator.
- `pinned(function)` fixes it to the side that is running now, unless it is marked. Use it before crossing.
- `async with entered(start)` is `async with start()`, on the side of `start`.

`Wakeup` and `checkpoint_if_cancelled` work on both sides with no crossing.
`tasks` says on whose behalf code runs.
`run(function)` is `trio.run` for a program whose users' code is asyncio.
"""

from .sides import (
    call,
    check_runnable,
    either_side,
    either_side_context,
    entered,
    on_asyncio,
    on_teardown,
    on_trio,
    on_trio_context,
    pinned,
    run,
    side_of,
)
from .state import Side, check_thread
from .waiting import Wakeup, checkpoint_if_cancelled

__all__ = [
    "Side",
    "Wakeup",
    "call",
    "check_runnable",
    "check_thread",
    "checkpoint_if_cancelled",
    "either_side",
    "either_side_context",
    "entered",
    "on_asyncio",
    "on_teardown",
    "on_trio",
    "on_trio_context",
    "pinned",
    "run",
    "side_of",
]
