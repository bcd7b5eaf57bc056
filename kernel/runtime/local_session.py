"""A session of a kernel in this process."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

import trio
from attrs import evolve

from .. import aio
from ..core.commands import Cancel, Command, Send
from ..core.errors import SessionExists, StoreError, UnknownSession
from ..core.records import File, Image, SessionInfo, Snapshot
from ..core.values import Json, check_name, digest
from ..stores.base import Head
from .environment import Environment
from .heads import describe_session, new_head, summary_state
from .interface import Session
from .reading import copies
from .reading.subscriptions import Hub, LogSubscription
from .session_log import Superseded
from .sessions.actor import Actor
from .sessions.keys import find_message
from .sessions.loading import load_state
from .turns.scopes import current_scope


class SessionAccess(NamedTuple):
    """How a kernel's sessions are commanded and read."""

    execute: Callable[[str, str, Command], Awaitable[str | None]]
    actors: Mapping[str, Actor]
    hub: Hub
    environment: Environment
    default_directory: str


class LocalSession(Session):
    """`owner` made the session. `principal` is who this reference acts for, with `roles`."""

    def __init__(
        self, access: SessionAccess, head: Head, principal: str | None, roles: Sequence[str]
    ) -> None:
        self.name, self.uid, self.owner, self.agent = head.name, head.uid, head.owner, head.agent
        self.principal, self.roles = principal, roles
        self._access, self._hub, self._archive = access, access.hub, access.hub.archive

    @aio.either_side
    async def execute(self, command: Command) -> Json:
        aio.check_thread(self._hub.thread)
        command.check(self._archive.limits)
        if isinstance(command, Send) and (scope := current_scope.get()) and not scope.closed:
            command = evolve(command, inner=True)
        return await self._access.execute(self.name, self.uid, command)

    def subscribe(self, *, after: int | None = None, turn: str | None = None) -> LogSubscription:
        return LogSubscription(self._hub, self.name, self.uid, after, turn)

    @aio.either_side
    async def snapshot(self, *, before: str | None = None, limit: int = 50) -> Snapshot:
        return await self._archive.snapshot(await self._head(), before, limit, self._access.default_directory)

    @aio.either_side
    async def result(self, call_id: str) -> Json:
        await self._head()
        return await self._archive.result(self.name, call_id)

    @aio.either_side
    async def images(self, turn_id: str) -> list[Image]:
        await self._head()
        return (await self._archive.attachments(self.name, turn_id))[0]

    @aio.either_side
    async def files(self, turn_id: str) -> list[File]:
        await self._head()
        return (await self._archive.attachments(self.name, turn_id))[1]

    @aio.either_side
    async def info(self) -> SessionInfo:
        return describe_session(await self._head())

    @aio.either_side
    async def turn_for(self, key: str) -> str | None:
        """The turn that `send` gave for this key, unless it has been rewound."""
        head = await self._head()
        _, message = await find_message(self._archive, head, summary_state(head), check_name(key, "the key"))
        return message.turn_id if message else None

    @aio.either_side
    async def fork(self, turn_id: str, *, name: str | None = None, key: str | None = None) -> "LocalSession":
        """With a `key`, asking again for the same name gives the same copy."""
        source, environment = await self._head(), self._access.environment
        name = environment.new_id() if name is None else check_name(name, "the session's name")
        owner = self.principal or source.owner
        request = source.uid, owner, check_name(turn_id, "the turn id"), name
        uid = environment.new_id() if key is None else digest(*request, check_name(key, "the key"))
        head = new_head(name, uid, owner, environment.stamp(), source.metadata, source.agent)
        try:
            head = await copies.fork(self._archive, source, turn_id, head)
        except SessionExists:
            if (head := await self._archive.head(name)).uid != uid:
                raise
        return LocalSession(self._access, head, self.principal, self.roles)

    @aio.either_side
    async def export_page(self, position: Sequence[int] | None) -> tuple[str, Sequence[int] | None]:
        return await copies.export_page(self._archive, await self._head(), position)

    @aio.either_side
    async def delete(self) -> None:
        with contextlib.suppress(UnknownSession):
            while True:
                head = await self._head()
                if turn_id := await self._unfinished_turn(head):
                    await self.execute(Cancel(turn_id, and_the_rest=True))
                elif await self._archive.store.delete(head):
                    break
        self._hub.recheck(self.name)

    async def _unfinished_turn(self, head: Head) -> str | None:
        if head.open_from is None:
            return None
        if actor := self._access.actors.get(self.name):
            return next(iter(actor.log.state.turns), None)
        try:
            return next(iter((await load_state(self._archive, head)).turns), None)
        except StoreError:
            return None  # A session that is too damaged to load can have nothing running.

    async def _head(self) -> Head:
        """The session's entry, once all that has happened to it here so far is stored."""
        aio.check_thread(self._hub.thread)
        await trio.lowlevel.checkpoint()
        if actor := self._access.actors.get(self.name):
            with contextlib.suppress(Superseded):
                await actor.log.saved()
        self._hub.check_open()
        return await self._archive.head(self.name, self.uid)
