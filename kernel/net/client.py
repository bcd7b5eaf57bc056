"""`connect`: the kernel's interface, over a connection that heals."""

import inspect
import random
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import trio

from ..core import values
from ..core.codec import from_json
from ..core.commands import Answer, Cancel, Command, Send, SetDirectory
from ..core.errors import InvalidInput, UnknownSession
from ..core.records import Image, SessionInfo, Snapshot
from ..core.values import Json, check_count, check_name
from ..exception_groups import plain_errors
from ..runtime.environment import random_id
from ..runtime.interface import Kernel, Session
from .subscription import RemoteSubscription
from .supervisor import Address, Dial, State, Supervisor

PATIENCE_SECONDS = 60


class RemoteSession(Session):
    """Values are checked here as the library checks them, so that none fails merely for want of JSON."""

    def __init__(self, kernel: "RemoteKernel", reference: Json) -> None:
        self.name, self.uid = reference["session"], reference["uid"]
        self.principal = kernel.principal
        self._kernel, self._supervisor, self._reference = kernel, kernel._supervisor, reference

    async def execute(self, command: Command) -> Json:
        limits = self._supervisor.limits
        command.check(limits)
        match command:
            case Send():
                params = {"text": command.text, "key": command.key or self._kernel._new_id()}
                extras: Json = {}
                if command.if_busy != "queue":
                    extras["if_busy"] = command.if_busy
                if command.images:
                    extras["images"] = [image.to_json() for image in command.images]
                if command.metadata is not None:
                    extras["metadata"] = values.copy(command.metadata, "the metadata", limits.note_bytes)
                return (await self._call("send", **params, **extras))["turn_id"]
            case Cancel():
                return await self._call("cancel", turn_id=command.turn_id)
            case Answer():
                value = values.copy(command.value, "the answer", limits.argument_bytes)
                return await self._call("answer", ask_id=command.ask_id, value=value)
            case SetDirectory():
                return await self._call("set_directory", path=command.path)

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

    async def _call(self, method: str, **params: Json) -> Json:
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
        return self._supervisor.principal

    def probe(self) -> None:
        """Check the connection now, or try again now if there is none: call it when an app wakes up."""
        self._supervisor.probe()

    def set_token(self, token: str) -> None:
        """Connect again with this token. Calls and subscriptions carry on."""
        self._supervisor.set_token(token)

    async def session(
        self, name: str | None = None, *, create: bool = True, metadata: Json = None
    ) -> RemoteSession:
        params: Json = {"session": self._name(name), "create": bool(create)}
        if create:
            params["metadata"] = values.copy(metadata, "the metadata", self._supervisor.limits.note_bytes)
        return RemoteSession(self, await self._supervisor.call("open", params))

    async def sessions(self, *, after: str | None = None, limit: int = 100) -> list[SessionInfo]:
        check_count(limit, "the limit")
        if after is not None:
            values.check_text(after, "the cursor", 1024)
        return from_json(
            await self._supervisor.call("sessions", {"after": after, "limit": limit}), list[SessionInfo]
        )

    def _name(self, name: str | None) -> str:
        """A fresh name is chosen here, so that a repeated request makes one session."""
        return self._new_id() if name is None else check_name(name, "the session's name")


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
