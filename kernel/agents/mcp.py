"""The tools of a Model Context Protocol server."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..core.errors import InvalidInput, MissingExtra, ProcessFailed
from ..core.values import Json, check_seconds, digest
from ..processes.child import Command, Variables, split_command, with_variables
from ..runtime.directories import StrPath
from ..runtime.turns.calls import current_call
from ..runtime.turns.tools import Tool
from ..runtime.turns.turn import Turn
from .stdio import START_SECONDS
from .transcript import legal_name

if TYPE_CHECKING:
    from .mcp_client import Connection

T = TypeVar("T")
Choice = bool | Callable[[str], bool]

CALL_SECONDS = 600.0


class McpServer:
    """A server at a URL (Streamable HTTP), or one that a command starts (stdio). All sessions share it.

    `confirm` and `idempotent` are as for `kernel.tool`, or functions of a tool's name on the server.
    """

    def __init__(
        self,
        server: Command,
        *,
        confirm: Choice = True,
        idempotent: Choice = False,
        timeout: float | None = CALL_SECONDS,
        prefix: str = "",
        env: Variables | None = None,
        directory: StrPath | None = None,
        headers: Mapping[str, str] | None = None,
        start_timeout: float = START_SECONDS,
    ) -> None:
        if find_spec("mcp") is None:
            raise MissingExtra.named("mcp")
        from . import mcp_client as client

        if not all(isinstance(choice, bool) or callable(choice) for choice in (confirm, idempotent)):
            raise InvalidInput("confirm and idempotent are each True, False or a function of a tool's name")
        self._confirm, self._idempotent, self._prefix = confirm, idempotent, prefix
        self._timeout = None if timeout is None else check_seconds(timeout, "the timeout")
        self._start_timeout = check_seconds(start_timeout, "start_timeout")
        self._key: tuple[object, ...]
        if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
            if env is not None or directory is not None:
                raise InvalidInput("env and directory are for a server that a command starts, not for a URL")
            headers = dict(headers or {})
            client.check_address(server, headers)
            self._key = (McpServer, server, frozenset(headers.items()))
            self._connect = partial(client.connect_http, server, headers)
        else:
            if headers is not None:
                raise InvalidInput("headers are for a server at an http:// or https:// URL")
            argv, place = tuple(split_command(server)), Path(os.path.abspath(directory or "."))
            variables = with_variables(client.get_default_environment(), env)
            self._key = (McpServer, argv, place, frozenset(variables.items()))
            self._connect = partial(client.connect_stdio, argv, place, variables)

    async def tools(self, turn: Turn) -> Sequence[Tool]:
        """What the server offers now, to run with `turn.call`. Starts the server, or connects, if need be."""
        listed = await self._use(turn, lambda connection: connection.list_tools(self._start_timeout))
        tools: dict[str, Tool] = {}
        # Names that need no change go first, so that they keep them.
        for listing in sorted(listed, key=lambda listing: legal_name(listing.name) != listing.name):
            name = legal_name(self._prefix + listing.name)
            if name in tools or not name:
                name = legal_name(f"{name}_{digest(listing.name)[:8]}")
            tools[name] = Tool(
                partial(self._call, listing.name),
                name=name,
                description=listing.description or "",
                schema=listing.input_schema,
                confirm=_chosen(self._confirm, listing.name),
                idempotent=_chosen(self._idempotent, listing.name),
                timeout=self._timeout,
            )
        return list(tools.values())

    async def _call(self, name: str, /, **args: Json) -> Json:
        call = current_call()
        return await self._use(call.turn, lambda connection: connection.call(name, args, call.progress))

    async def _use(self, turn: Turn, work: Callable[[Connection], Awaitable[T]]) -> T:
        from .mcp_client import Stale

        start = partial(self._connect, self._start_timeout)
        for _ in range(2):
            async with turn.service(self._key, start, keep=True) as service:
                try:
                    return await work(service.value)
                except Stale as error:
                    stale = str(error)
                finally:
                    if service.value.lost:
                        service.discard()
        raise ProcessFailed(stale)


def _chosen(choice: Choice, name: str) -> bool:
    return bool(choice(name) if callable(choice) else choice)
