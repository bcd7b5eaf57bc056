"""One run of an agent, and everything that it owns. Once sealed, it can do nothing more to its session."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Concatenate, NoReturn, ParamSpec

import trio
from attrs import Factory, define

from ...core import events as e
from ...core.answers import AnswerCheck
from ...core.errors import KernelClosed, KeyConflict, LimitExceeded, TurnClosed, leaves
from ...core.fold import TurnState
from ...core.records import CallRecord
from ...core.values import Json, clone, digest
from .text import Speech

if TYPE_CHECKING:
    from ..sessions.actor import Actor

P = ParamSpec("P")

# A turn that writes without waiting is made to wait once this much is unsaved.
BACKLOG_EVENTS = 1000
BACKLOG_CHARACTERS = 256 * 1024


@define
class Waiter:
    check: AnswerCheck | None
    woken: trio.Event = Factory(trio.Event)


class Attempt:
    __slots__ = (
        "_keyed",
        "_scopes",
        "_threads",
        "actor",
        "cancel_scope",
        "cut_short",
        "host",
        "number",
        "reported",
        "said",
        "said_when_saved",
        "sealed",
        "speech",
        "turn",
        "unsure",
        "waiters",
    )

    def __init__(self, actor: Actor, turn: TurnState) -> None:
        self.actor = actor
        self.host = actor.host
        self.turn = turn
        self.number = turn.record.attempts
        # Made before the task is, so that a cancel cannot slip in between the two.
        self.cancel_scope = trio.CancelScope()
        self.sealed = False
        self.waiters: dict[str, Waiter] = {}
        self.speech = Speech(self.host.pacer, self._append)
        self.said = self.said_when_saved = 0
        # The name and arguments of each call whose outcome is unknown. Empty, a set is thrice the size.
        self.unsure = {digest(c.name, c.args): True for c in turn.record.calls if c.status == "interrupted"}
        # By prefix, how many inbox reads a frame had made when it was cancelled, until a retry resumes it.
        self.cut_short: dict[str, int] = {}
        self.reported: dict[str | None, list[CallRecord]] = {}  # External calls, by slice.
        self._keyed: dict[str, str] = {}
        self._scopes: tuple[trio.CancelScope, ...] = ()
        self._threads: trio.Semaphore | None = None

    @property
    def threads(self) -> trio.Semaphore:
        """Its own, so that its stuck threads hold up no other turn."""
        if self._threads is None:
            self._threads = trio.Semaphore(int(self.host.limits.turn_threads))
        return self._threads

    def bind_key(self, key: str, given: str, signature: str) -> None:
        """Within an attempt, a key that the agent gives stands for one call or ask."""
        if self._keyed.setdefault(key, signature) != signature:
            raise KeyConflict(f"the key {given!r} was already used with other arguments or another prompt")

    async def wait_for_seal(self) -> NoReturn:
        """While the kernel stops. The next boot takes it from here."""
        while not self.sealed:
            await self.host.journal.next_commit()
        await self.refuse()

    def cut_off_by_stop(self, error: BaseException) -> bool:
        return self.host.stopping and any(isinstance(leaf, KernelClosed) for leaf in leaves(error))

    def seal(self) -> None:
        self.sealed = True
        self.speech.close()
        self.cancel_scope.cancel()
        # A shielded waiter would not feel the cancel.
        for waiter in self.waiters.values():
            waiter.woken.set()
        for scope in self._scopes:
            scope.cancel()

    @asynccontextmanager
    async def while_live(self) -> AsyncIterator[None]:
        """A block that the seal cuts short, even under a shield."""
        if not self.sealed:
            with trio.CancelScope() as scope:
                self._scopes += (scope,)
                try:
                    yield
                    return
                finally:
                    self._scopes = tuple(other for other in self._scopes if other is not scope)
        await self.refuse()

    def check(self) -> None:
        if self.sealed:
            raise TurnClosed(f"turn {self.turn.record.id} has ended or is restarting")

    async def refuse(self) -> NoReturn:
        """Unwind as cancelled if possible. Yields, so that a loop that swallows errors cannot spin."""
        await trio.lowlevel.checkpoint()
        self.check()
        raise TurnClosed("this sub-agent has ended")

    def emit(
        self, kind: Callable[Concatenate[int, str, P], e.TurnEvent], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self.emit_with(None, kind, *args, **kwargs)

    def emit_with(
        self,
        value: bytes | None,
        kind: Callable[Concatenate[int, str, P], e.TurnEvent],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> None:
        """Write an event, with the `value` that it keeps apart from the log."""
        self.check()
        self.speech.flush()
        self.actor.emit(kind(self.actor.state.seq + 1, self.turn.record.id, *args, **kwargs), value)

    def _append(self, kind: Callable[..., e.TurnEvent], *args: object) -> None:
        self.actor.emit(kind(self.actor.state.seq + 1, self.turn.record.id, *args))

    def new_id(self, letter: str, count: int) -> str:
        """The id for a new call, ask or step, when the turn has `count` of that sort."""
        if count >= self.host.limits.turn_parts:
            raise LimitExceeded(
                f"a turn may have at most {self.host.limits.turn_parts:,} calls, asks or steps"
            )
        return f"{self.turn.record.id}.{letter}{count + 1}"

    async def saved(self) -> None:
        """Wait for the disk, and return only if the attempt is still live."""
        if not self.sealed:
            self.said_when_saved = self.said
            try:
                await self.actor.saved()
            except Exception:
                assert self.sealed
        if self.sealed:
            await self.refuse()

    async def room(self) -> None:
        """Return once the attempt may write. Yields only if it has to wait for the disk, or raises."""
        while self.sealed or self.actor.full:
            await self.saved()

    async def pace(self) -> None:
        """Let others run, and wait for the disk if the attempt is far ahead of it."""
        if self.actor.backlog > BACKLOG_EVENTS or self.said - self.said_when_saved > BACKLOG_CHARACTERS:
            self.speech.flush()
            await self.saved()
        await trio.lowlevel.checkpoint()

    async def recall(self, id: str, inline: Json, size: int | None) -> Json:
        """A copy of one of this turn's recorded values. With a `size`, it lies apart from the log."""
        await trio.lowlevel.checkpoint()
        if size is None:
            return clone(inline)
        await self.saved()
        return (await self.host.archive.values(self.actor.head.name, [id]))[id]

    @property
    def working(self) -> bool:
        """Whether a tool is at work, and not just waiting on a person."""
        asking = {ask.call_id for ask in self.turn.open_asks.values()}
        calls = self.turn.record.calls
        return not self.sealed and any(
            call.status == "running" and call.kind == "tool" and call.id not in asking for call in calls
        )
