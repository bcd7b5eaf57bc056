"""Commands for a session that another node owns. They go there as letters, and the replies come back so."""

from collections import deque
from collections.abc import Awaitable, Callable
from itertools import count
from typing import get_args

import orjson
import trio
from attrs import Factory, define, evolve

from ..core import values
from ..core.codec import from_json, to_json
from ..core.commands import Answer, Command, Send
from ..core.errors import BrokenInvariant, InvalidInput, KernelClosed, KernelError, describe
from ..core.values import Json
from ..stores.shared import SharedStore
from .dispatch import Held
from .host import Host, log

_COMMANDS = {kind.__name__: kind for kind in get_args(Command)}


class Unanswered(Exception):
    """The command may or may not have been carried out. Ask again, of whoever owns the session now."""


@define
class _Waiter:
    holder: int
    woken: trio.Event = Factory(trio.Event)
    reply: Json = Factory(dict)


class Forwarder:
    def __init__(
        self, host: Host, store: SharedStore, execute: Callable[[str, str, Command], Awaitable[str | None]]
    ) -> None:
        self._host, self._store, self._execute = host, store, execute
        self._ids = count()
        self._waiters: dict[int, _Waiter] = {}
        self._requests: deque[Json] = deque()

    async def forward(self, holder: int, name: str, uid: str, command: Command) -> str | None:
        """Each try has its own id: an earlier try's refusal says nothing of what a later one did."""
        id = next(self._ids)
        request = {"id": id, "from": self._store.node, "session": name, "uid": uid}
        request |= {"kind": type(command).__name__, "command": to_json(self._plain(command))}
        waiter = self._waiters[id] = _Waiter(holder)
        try:
            self._store.post(holder, orjson.dumps(request))
            await waiter.woken.wait()
        finally:
            del self._waiters[id]
        if "error" in waiter.reply:
            raise KernelError.from_json(waiter.reply["error"])
        if "result" not in waiter.reply:
            raise Unanswered
        result: str | None = waiter.reply["result"]
        return result

    def _plain(self, command: Command) -> Command:
        limits = self._host.limits
        if isinstance(command, Send):
            return evolve(command, metadata=values.copy(command.metadata, "the metadata", limits.note_bytes))
        if isinstance(command, Answer):
            return evolve(command, value=values.copy(command.value, "the answer", limits.argument_bytes))
        return command

    def expect_only(self, live: set[int]) -> None:
        """Stop waiting on every node but these."""
        for waiter in self._waiters.values():
            if waiter.holder not in live:
                waiter.woken.set()

    async def collect(self) -> None:
        for letter in map(orjson.loads, await self._store.collect()):
            if "command" in letter:
                self._requests.append(letter)
                self._host.spawn(self._serve_next, "forwarded command")
            elif waiter := self._waiters.get(letter["id"]):
                waiter.reply = letter
                waiter.woken.set()

    @trio.lowlevel.enable_ki_protection
    async def _serve_next(self) -> None:
        request = self._requests.popleft()  # Tasks start in any order, and commands must not.
        reply = {"id": request["id"]}
        try:
            # Never load a session for a letter, which may have lain here while this node was frozen.
            if request["session"] in self._host.actors:
                if request["kind"] not in _COMMANDS:
                    raise InvalidInput(f"the session's node is too old to know {request['kind']!r}")
                command = from_json(request["command"], _COMMANDS[request["kind"]])
                reply["result"] = await self._execute(request["session"], request["uid"], command)
        except (Held, KernelClosed):
            pass
        except KernelError as error:
            if self._host.failure is None:
                reply["error"] = error.to_json()
        except Exception as error:
            log.exception("a forwarded command for session %r raised", request["session"])
            reply["error"] = BrokenInvariant(describe(error)).to_json()
        self._store.post(request["from"], orjson.dumps(reply))
