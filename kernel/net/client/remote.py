"""`connect`: the kernel's interface, over a connection that heals."""

import inspect
import random
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import trio

from ... import aio
from ...core import values
from ...core.codec import from_json
from ...core.command_codec import command_to_json
from ...core.commands import Command, Send, Signal
from ...core.errors import InvalidInput, UnknownSession
from ...core.records import Ask, File, Image, SessionInfo, SessionStatus, Snapshot
from ...core.values import Json, check_count, check_name
from ...exception_groups import plain_errors
from ...runtime.environment import random_id
from ...runtime.interface import Kernel, Session
from .subscription import RemoteSubscription
from .supervisor import Address, Dial, State, Supervisor

PATIENCE_SECONDS = 60

_SET_BY_SERVER = {"principal", "roles", "inner"}


class RemoteSession(Session):
    """Values are checked here as the library checks them, so that none fails merely for want of JSON."""

    def __init__(self, kernel: "RemoteKernel", reference: Json) -> None:
        self.name, self.uid = reference["session"], reference["uid"]
        self.principal, self.roles = kernel.principal, kernel.roles
        self._kernel, self._supervisor, self._reference = kernel, kernel._supervisor, reference

    async def execute(self, command: Command) -> Json:
        limits = self._supervisor.limits
        command.check(limits)
        method, params = command_to_json(command, limits.message_bytes)
        for name in _SET_BY_SERVER & params.keys():
            del params[name]
        if isinstance(command, Send | Signal) and command.key is None:
            params["key"] = self._kernel._new_id()  # So that it can be sent again.
        result = await self._call(method, **params)
        return result["turn_id"] if isinstance(command, Send) else None

    def subscribe(self, *, after: int | None = None, turn: str | None = None) -> RemoteSubscription:
        return RemoteSubscription(self._supervisor, self._reference, after, turn)

    async def snapshot(self, *, before: str | None = None, limit: int = 50) -> Snapshot:
        check_count(limit, "the limit")
        if before is not None:
            check_name(before, "the turn id")
        return from_json(await self._call("snapshot", before=before, limit=limit), Snapshot)

    async def result(self, call_id: str) -> Json:
        return await self._call("result", call_id=check_name(call_id, "the call id"))

    async def images(self, turn_id: str) -> list[Image]:
        return from_json(await self._call("images", turn_id=check_name(turn_id, "the turn id")), list[Image])

    async def files(self, turn_id: str) -> list[File]:
        return from_json(await self._call("files", turn_id=check_name(turn_id, "the turn id")), list[File])

    async def info(self) -> SessionInfo:
        return from_json(await self._call("info"), SessionInfo)

    async def fork(self, turn_id: str, *, name: str | None = None) -> "RemoteSession":
        check_name(turn_id, "the turn id")
        name, key = self._kernel._name(name), self._kernel._new_id()
        return RemoteSession(self._kernel, await self._call("fork", turn_id=turn_id, name=name, key=key))

    async def export_page(self, position: Sequence[int] | None) -> tuple[str, Sequence[int] | None]:
        page = await self._call("export", position=position)
        return page["lines"], page["next"]

    async def delete(self) -> None:
        with suppress(UnknownSession):
            await self._call("delete")

    async def _call(self, method: str, /, **params: Json) -> Json:
        return await self._supervisor.call(method, self._reference | params)


class RemoteKernel(Kernel):
    def __init__(self, supervisor: Supervisor, new_id: Callable[[], str]) -> None:
        self._supervisor = supervisor
        self._new_id = new_id

    @property
    def state(self) -> State:
        return self._supervisor.state

    @property
    def principal(self) -> str | None:
        """Who the server takes this client to be."""
        return self._supervisor.welcome.principal

    @property
    def roles(self) -> list[str]:
        return self._supervisor.welcome.roles

    @property
    def agents(self) -> list[str]:
        """Those that this client may create sessions for."""
        return self._supervisor.welcome.agents

    @property
    def roots(self) -> list[str]:
        return self._supervisor.welcome.roots

    def probe(self) -> None:
        """Check the connection now, or try again now if there is none: call it when an app wakes up."""
        self._supervisor.probe()

    def set_token(self, token: str) -> None:
        """Connect again with this token. Calls and subscriptions carry on."""
        self._supervisor.set_token(token)

    async def session(
        self, name: str | None = None, *, create: bool = True, metadata: Json = None, agent: str | None = None
    ) -> RemoteSession:
        params: Json = {"session": self._name(name), "create": bool(create)}
        if create:
            params["metadata"] = values.copy(metadata, "the metadata", self._supervisor.limits.note_bytes)
        if agent is not None:
            params["agent"] = check_name(agent, "the agent's name")
        return RemoteSession(self, await self._supervisor.call("open", params))

    async def sessions(
        self, *, after: str | None = None, limit: int = 100, status: SessionStatus | None = None
    ) -> list[SessionInfo]:
        filters = {} if status is None else {"status": check_name(status, "the status")}
        return from_json(await self._list("sessions", after, limit, filters), list[SessionInfo])

    async def asks(
        self, *, after: str | None = None, limit: int = 100, answerable: bool = False
    ) -> list[Ask]:
        """The open asks that this client may read, or only those that it may also answer."""
        return from_json(await self._list("asks", after, limit, {"answerable": bool(answerable)}), list[Ask])

    async def metrics(self) -> str:
        text: str = await self._supervisor.call("metrics", {})
        return text

    async def _list(self, method: str, after: str | None, limit: int, filters: Json) -> list[Json]:
        """The server looks at only so many rows for each request."""
        check_count(limit, "the limit")
        if after is not None:
            values.check_text(after, "the cursor", 1024)
        items: list[Json] = []
        while True:
            params = {"after": after, "limit": limit - len(items), "paged": True}
            page = await self._supervisor.call(method, params | filters)
            items += page["items"]
            if (after := page["next"]) is None or len(items) >= limit:
                return items

    def _name(self, name: str | None) -> str:
        """A fresh name is chosen here, so that a repeated request makes one session."""
        return self._new_id() if name is None else check_name(name, "the session's name")


@aio.either_side_context
@asynccontextmanager
async def connect(
    url: str,
    *,
    token: str | None = None,
    tls: ssl.SSLContext | None = None,
    patience: float = PATIENCE_SECONDS,
    on_state: Callable[[State], object] | None = None,
    dial: Dial | None = None,
    jitter: Callable[[], float] = random.random,
    new_id: Callable[[], str] = random_id,
) -> AsyncIterator[RemoteKernel]:
    """Use the kernel that is served at `url`. A call waits `patience` seconds for a server that is away.

    A simulation replaces `dial` (which opens a stream), `jitter` (0 to 1) and `new_id` (keys and names).
    """
    address = Address.parse(url, token, tls)
    values.check_seconds(patience, "patience")
    if on_state is not None and (not callable(on_state) or inspect.iscoroutinefunction(on_state)):
        raise InvalidInput("on_state must be a function of the state, and not an async one")
    supervisor = Supervisor(address, dial or address.dial, jitter, patience, on_state)
    with plain_errors():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervisor.run)
            try:
                await supervisor.started()
                yield RemoteKernel(supervisor, new_id)
            finally:
                supervisor.close()
