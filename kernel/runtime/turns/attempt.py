"""One run of an agent, and everything that it owns. Once sealed, it can do nothing more to its session."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Concatenate, NamedTuple, NoReturn, ParamSpec

import trio

from ...core import events as e
from ...core.errors import LimitExceeded, TurnClosed
from ...core.limits import Limits
from ...core.replay import Replay
from ...core.turn_state import TurnState
from ...processes.pool import Services
from ..caps import Place
from ..directories import Directories
from ..environment import Environment
from ..error_log import ErrorLog
from ..lifecycle import Lifecycle
from ..metrics import Metrics
from ..reading.archive import Archive
from ..session_log import SessionLog
from .order import Order
from .scopes import Scope
from .text import Pacer, TextStream
from .threads import Threads
from .waiting import Waiting

P = ParamSpec("P")

# A turn that writes without waiting is made to wait once this much is unsaved.
BACKLOG_EVENTS = 1000
BACKLOG_CHARACTERS = 256 * 1024


class Facilities(NamedTuple):
    """What a kernel lends its turns. None of it leads back to sessions or to other turns."""

    limits: Limits
    environment: Environment
    lifecycle: Lifecycle
    errors: ErrorLog
    metrics: Metrics
    archive: Archive
    directories: Directories
    services: Services
    threads: Threads
    pacer: Pacer


class Attempt:
    __slots__ = (
        "_blocks",
        "_own_threads",
        "_said_when_saved",
        "_sealing",
        "began",
        "cancel_scope",
        "environment",
        "facilities",
        "limits",
        "log",
        "number",
        "order",
        "place",
        "reached",
        "replay",
        "root",
        "sealed",
        "text",
        "turn",
        "usage_counts",
        "waiting",
    )
    root: Scope

    def __init__(
        self,
        log: SessionLog,
        turn: TurnState,
        place: Place,
        facilities: Facilities,
        review: Callable[[], None],
    ) -> None:
        self.log, self.turn, self.place, self.facilities = log, turn, place, facilities
        self.limits, self.environment = facilities.limits, facilities.environment
        self.number = turn.record.attempts
        self.began = trio.current_time()
        # Made before the task is, so that a cancel cannot slip in between the two.
        self.cancel_scope = trio.CancelScope()
        self.sealed = False
        self.replay = Replay(turn.tries)
        self.order = Order(self.replay)
        self.waiting = Waiting(log, turn, self.environment.now, self.limits.dormant_seconds, review)
        self.text = TextStream(facilities.pacer, log, turn.record.id, self.limits.turn_characters)
        # By scope, how many inbox reads it has made.
        self.reached = {read.scope or "": 0 for read in self.replay.unmet if read.kind == "inbox"}
        self.usage_counts: dict[str, int] = {}  # By scope.
        self._said_when_saved = 0
        self._blocks: tuple[trio.CancelScope, ...] = ()
        self._own_threads: trio.Semaphore | None = None
        self._sealing: trio.Event | None = None

    # The seal

    def seal(self) -> None:
        self.sealed = True
        self.cancel_scope.cancel()
        # Those under a shield would not feel the cancel.
        self.text.close()
        self.waiting.close()
        self.order.close()
        for block in self._blocks:
            block.cancel()
        if self._sealing is not None:
            self._sealing.set()

    @asynccontextmanager
    async def while_live(self) -> AsyncIterator[None]:
        """A block that holds a process or a service. The seal cuts it short, even under a shield."""
        if not self.sealed:
            with trio.CancelScope() as block:
                self._blocks += (block,)
                try:
                    yield
                    return
                finally:
                    self._blocks = tuple(other for other in self._blocks if other is not block)
        await self.refuse()

    async def wait_for_seal(self) -> NoReturn:
        """While the kernel stops. The next boot takes it from here."""
        if not self.sealed:
            if self._sealing is None:
                self._sealing = trio.Event()
            await self._sealing.wait()
        await self.refuse()

    def check(self) -> None:
        if self.sealed:
            raise TurnClosed(f"turn {self.turn.record.id} has ended or is restarting")

    async def refuse(self) -> NoReturn:
        """Unwind as cancelled if possible. Yields, so that a loop that swallows errors cannot spin."""
        await trio.lowlevel.checkpoint()
        self.check()
        raise TurnClosed("this sub-agent has ended")

    @property
    def dormant(self) -> bool:
        """Whether dropping it now, and replaying it later, would change nothing."""
        return not self._blocks and self.waiting.dormant

    # Writing

    def emit(
        self, kind: Callable[Concatenate[int, str, P], e.TurnEvent], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self.emit_with(None, kind, *args, **kwargs)

    def emit_with(
        self,
        value: bytes | None,
        kind: Callable[Concatenate[int, str, P], e.TurnEvent],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> None:
        """Write an event, with the `value` that it keeps apart from the log."""
        self.check()
        self.text.flush()
        self.log.emit(kind(self.log.next_seq, self.turn.record.id, *args, **kwargs), value)

    def check_parts(self, count: int) -> None:
        if count >= self.limits.turn_parts:
            raise LimitExceeded(f"a turn may have at most {self.limits.turn_parts:,} calls, asks or steps")

    def new_id(self, letter: str, count: int) -> str:
        """The id for a new call, ask, wait or step, when the turn has `count` of that sort."""
        self.check_parts(count)
        return f"{self.turn.record.id}.{letter}{count + 1}"

    async def stored(self) -> None:
        """Wait for the disk, or for the seal that its failure brings."""
        if not self.sealed:
            self._said_when_saved = self.text.said
            try:
                await self.log.saved()
            except Exception:
                assert self.sealed
            self.facilities.pacer.turned_at = self.environment.now()

    async def saved(self) -> None:
        """Wait for the disk, and return only if the attempt is still live."""
        await self.stored()
        if self.sealed:
            await self.refuse()

    async def room(self) -> None:
        """Return once the attempt may write. Only the seal interrupts it, so that no outcome is lost here."""
        while self.log.full and not self.sealed:
            with trio.CancelScope(shield=True):
                await self.stored()
        if self.sealed:
            await self.refuse()

    @property
    def far_ahead(self) -> bool:
        return (
            self.text.said - self._said_when_saved > BACKLOG_CHARACTERS or self.log.backlog > BACKLOG_EVENTS
        )

    async def pace(self) -> None:
        """Let others run, and wait for the disk if the attempt is far ahead of it."""
        if self.far_ahead:
            self.text.flush()
            await self.saved()
        await trio.lowlevel.checkpoint()

    @property
    def own_threads(self) -> trio.Semaphore:
        """So that one turn cannot take all the kernel's."""
        if self._own_threads is None:
            self._own_threads = trio.Semaphore(int(self.limits.turn_threads))
        return self._own_threads
