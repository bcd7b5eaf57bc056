"""A session of a kernel in this process."""

import contextlib
from collections.abc import Sequence

import trio

from ..core.commands import Cancel, Command
from ..core.errors import SessionExists, UnknownSession
from ..core.records import Image, SessionInfo, Snapshot
from ..core.values import Json, check_name, digest
from ..stores.base import Head
from .heads import describe_session, new_head
from .host import Host
from .interface import Session
from .reading import copies as transfer
from .reading.subscriptions import LogSubscription
from .sessions.actor import Superseded
from .sessions.dispatch import Dispatcher


class LocalSession(Session):
    """`owner` made the session. `principal` is who this reference acts for."""

    def __init__(self, host: Host, dispatcher: Dispatcher, head: Head, principal: str | None) -> None:
        self.name, self.uid, self.owner = head.name, head.uid, head.owner
        self.principal = principal
        self._host, self._dispatcher = host, dispatcher

    async def execute(self, command: Command) -> Json:
        command.check(self._host.limits)
        return await self._dispatcher.execute(self.name, self.uid, command)

    def subscribe(self, *, after: int | None = None, turn: str | None = None) -> LogSubscription:
        return LogSubscription(self._host.hub, self.name, self.uid, after, turn)

    async def snapshot(self, *, before: str | None = None, limit: int = 50) -> Snapshot:
        return await self._host.archive.snapshot(
            await self._head(), before, limit, self._host.directories.default
        )

    async def result(self, call_id: str) -> Json:
        await self._head()
        return await self._host.archive.result(self.name, call_id)

    async def images(self, turn_id: str) -> list[Image]:
        await self._head()
        return await self._host.archive.images(self.name, turn_id)

    async def info(self) -> SessionInfo:
        return describe_session(await self._head())

    async def fork(self, turn_id: str, *, name: str | None = None, key: str | None = None) -> "LocalSession":
        """With a `key`, asking again for the same name gives the same copy."""
        source, environment = await self._head(), self._host.environment
        name = environment.new_id() if name is None else check_name(name, "the session's name")
        owner = self.principal or source.owner
        request = source.uid, owner, check_name(turn_id, "the turn id"), name
        uid = environment.new_id() if key is None else digest(*request, check_name(key, "the key"))
        head = new_head(name, uid, owner, environment.stamp(), source.metadata)
        try:
            head = await transfer.fork(self._host.archive, source, turn_id, head)
        except SessionExists:
            if (head := await self._host.archive.head(name)).uid != uid:
                raise
        return LocalSession(self._host, self._dispatcher, head, self.principal)

    async def export_page(self, position: Sequence[int] | None) -> tuple[str, Sequence[int] | None]:
        return await transfer.export_page(self._host.archive, await self._head(), position)

    async def delete(self) -> None:
        host = self._host
        with contextlib.suppress(UnknownSession):
            while (head := await self._head()).open_from is not None or not await host.store.delete(head):
                for turn_id in (await host.archive.state(head)).turns:
                    await self.execute(Cancel(turn_id, and_the_rest=True))
        host.hub.recheck(self.name)

    async def _head(self) -> Head:
        """The session's entry, once all that has happened to it here so far is stored."""
        await trio.lowlevel.checkpoint()
        if actor := self._host.actors.get(self.name):
            with contextlib.suppress(Superseded):
                await actor.saved()
        self._host.hub.check_open()
        return await self._host.archive.head(self.name, self.uid)
