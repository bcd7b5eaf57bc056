"""Commands for a session that another node owns. They go there as letters, and the replies come back so.

Nodes of different releases exchange them during a deploy, so fields may be added but never changed.
"""

import json  # Unlike orjson, it carries the lone surrogate that an error's text may hold.
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import count

import trio
from attrs import Factory, define

from ...core.command_codec import command_from_json, command_to_json
from ...core.commands import Command
from ...core.errors import BrokenInvariant, KernelClosed, KernelError
from ...core.limits import Limits
from ...core.values import Json
from ...stores.shared import SharedStore
from ..error_log import ErrorLog
from ..lifecycle import Lifecycle
from ..session_log import Superseded

# Carries out a command, given its session's name and uid, and the epoch that it was sent to.
Execute = Callable[[str, str, Command, int], Awaitable[str | None]]


class Unanswered(Exception):
    """The command may or may not have been carried out. Ask again, of whoever owns the session now."""


@define
class _Waiter:
    holder: int
    woken: trio.Event = Factory(trio.Event)
    reply: Json = Factory(dict)


class Forwarder:
    def __init__(
        self, store: SharedStore, execute: Execute, lifecycle: Lifecycle, errors: ErrorLog, limits: Limits
    ) -> None:
        self._store, self._execute = store, execute
        self._lifecycle, self._errors, self._limits = lifecycle, errors, limits
        self._ids = count()
        self._waiters: dict[int, _Waiter] = {}
        self._requests: deque[Json] = deque()
        self._last_ids: dict[int, int] = {}  # By sender.

    async def forward(self, holder: int, epoch: int, name: str, uid: str, command: Command) -> str | None:
        """Each try has its own id: an earlier try's refusal says nothing of what a later one did."""
        id = next(self._ids)
        request = {"id": id, "from": self._store.node, "session": name, "uid": uid, "epoch": epoch}
        request["method"], request["params"] = command_to_json(command, self._limits.message_bytes)
        waiter = self._waiters[id] = _Waiter(holder)
        try:
            self._store.post(holder, json.dumps(request).encode())
            await waiter.woken.wait()
        finally:
            del self._waiters[id]
        if "error" in waiter.reply:
            raise KernelError.from_json(waiter.reply["error"])
        if "result" not in waiter.reply:
            raise Unanswered
        result: str | None = waiter.reply["result"]
        return result

    def expect_only(self, live: set[int]) -> None:
        """Stop waiting on every node but these."""
        for waiter in self._waiters.values():
            if waiter.holder not in live:
                waiter.woken.set()

    async def collect(self) -> None:
        for letter in map(json.loads, await self._store.collect()):
            if "method" not in letter:
                if waiter := self._waiters.get(letter["id"]):
                    waiter.reply = letter
                    waiter.woken.set()
            # One that was overtaken lay on a broken link, and may since have been repeated and answered.
            elif letter["id"] > self._last_ids.get(letter["from"], -1):
                self._last_ids[letter["from"]] = letter["id"]
                self._requests.append(letter)
                self._lifecycle.spawn(self._serve_next, "forwarded command")

    @trio.lowlevel.enable_ki_protection
    async def _serve_next(self) -> None:
        request = self._requests.popleft()  # Tasks start in any order, and commands must not.
        reply = {"id": request["id"]}
        try:
            command = command_from_json(request["method"], request["params"])
            # Once the session has changed hands, the sender may have had its answer from another owner.
            reply["result"] = await self._execute(
                request["session"], request["uid"], command, request["epoch"]
            )
        except (Superseded, KernelClosed):
            pass
        except KernelError as error:
            if self._lifecycle.failure is None:
                reply["error"] = error.to_json()
        except Exception as error:
            doing = f"a forwarded command for session {request['session']!r}"
            reply["error"] = BrokenInvariant(self._errors.report(error, doing)).to_json()
        self._store.post(request["from"], json.dumps(reply).encode())
