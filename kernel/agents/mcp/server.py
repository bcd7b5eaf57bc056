"""An MCP server's options, whose connection a turn uses, and its tools as the kernel's."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from attrs import field, frozen

from ... import aio
from ...core.errors import InvalidInput, MissingExtra, ProcessFailed
from ...core.values import Json, check_seconds, digest
from ...processes.child import Command, StrPath, Variables, anchored, inherited, split_command, with_variables
from ...processes.pool import Start
from ...runtime.turns.tools import CONFIRM_SECONDS, Tool
from ...runtime.turns.turn import Turn, current_call
from ..portable import legal_name
from ..sources import leave_out
from ..stdio import START_SECONDS
from .content import McpTool

if TYPE_CHECKING:
    from .client import Connection

T = TypeVar("T")
Choice = bool | Callable[[str], bool]

CALL_SECONDS = 600.0


class McpServer:
    """A server at a URL (Streamable HTTP), or one that a command starts (stdio).

    `confirm`, `approver`, `idempotent` and `parallel` are as for `kernel.tool`, or functions of a tool's name
    on the server. `tools` chooses which to offer. Each principal has a connection of its own unless `shared`.
    """

    def __init__(
        self,
        server: Command,
        *,
        tools: Collection[str] | Callable[[str], bool] | None = None,
        confirm: Choice = True,
        confirm_timeout: float | None = CONFIRM_SECONDS,
        approver: str | Callable[[str], str | None] | None = None,
        idempotent: Choice = False,
        parallel: Choice = False,
        timeout: float | None = CALL_SECONDS,
        prefix: str = "",
        shared: bool = False,
        env: Variables | None = None,
        directory: StrPath | None = None,
        headers: Mapping[str, str] | None = None,
        start_timeout: float = START_SECONDS,
    ) -> None:
        if find_spec("mcp") is None:
            raise MissingExtra.named("mcp")
        from . import client

        self._options: dict[str, Any] = {
            "confirm": confirm,
            "confirm_timeout": confirm_timeout,
            "approver": approver,
            "idempotent": idempotent,
            "parallel": parallel,
            "timeout": timeout,
        }
        fixed = {name: option for name, option in self._options.items() if not callable(option)}
        Tool(lambda: None, name="of the MCP server", **fixed)  # So that a bad option is refused now.
        if confirm is None or not isinstance(shared, bool):
            raise InvalidInput("confirm and shared cannot be None, and shared must be True or False")
        self._named = frozenset(
            () if tools is None or callable(tools) else [tools] if isinstance(tools, str) else tools
        )
        self._chooses = tools if callable(tools) else lambda name: tools is None or name in self._named
        self._prefix, self._shared = prefix, shared
        self._start_timeout = check_seconds(start_timeout, "start_timeout")
        self._address: _Url | _Program
        if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
            if env is not None or directory is not None:
                raise InvalidInput("env and directory are for a server that a command starts, not for a URL")
            client.check_address(server, headers or {})
            self._address = _Url(server, frozenset((headers or {}).items()))
        elif headers is not None:
            raise InvalidInput("headers are for a server at an http:// or https:// URL")
        else:
            variables = frozenset(with_variables(inherited(), env).items())
            place = Path(os.path.abspath(directory or "."))
            self._address = _Program(tuple(split_command(server)), variables, place, directory is not None)

    @aio.on_trio
    async def tools(self, turn: Turn) -> Sequence[Tool]:
        """What the server offers now, to run with `turn.call`. Starts the server, or connects, if need be."""
        listed = await self._use(turn, lambda connection: connection.list_tools())
        for missing in sorted(self._named - listed.keys()):
            await leave_out(turn, f"the tool {missing!r}", "its MCP server does not offer it")
        tools: dict[str, Tool] = {}
        # Names that need no change go first, so that they keep them.
        for own in sorted(filter(self._chooses, listed), key=lambda own: legal_name(own) != own):
            name = legal_name(self._prefix + own)
            if name in tools or not name:
                name = legal_name(f"{name}_{digest(own)[:8]}")
            description, schema = listed[own]
            options = self._options_for(own)
            try:
                if schema is None:
                    raise InvalidInput("its MCP server gives no schema of an object for its arguments")
                call = partial(self._call, own)
                tools[name] = McpTool(call, name=name, description=description, schema=schema, **options)
            except InvalidInput as error:
                await leave_out(turn, f"the tool {name!r}", str(error).removeprefix(f"tool {name}: "))
        return list(tools.values())

    def expected(self, name: str) -> Tool | None:
        """What a tool that is offered as `name` would be like, for when the server cannot be asked."""
        if not name.startswith(start := legal_name(self._prefix + "a")[:-1]):
            return None
        own = next((own for own in self._named if legal_name(self._prefix + own) == name), name[len(start) :])
        if self._named and own not in self._named:
            return None
        return McpTool(self._call, name=name, schema={"type": "object"}, **self._options_for(own))

    def _options_for(self, name: str) -> dict[str, Any]:
        chosen = {key: option(name) for key, option in self._options.items() if callable(option)}
        return self._options | {
            key: value if key == "approver" else bool(value) for key, value in chosen.items()
        }

    @aio.on_trio
    async def _call(self, name: str, /, **args: Json) -> Json:
        call = current_call()
        return await self._use(call.turn, lambda connection: connection.call(name, args, call.progress))

    async def _use(self, turn: Turn, work: Callable[[Connection], Awaitable[T]]) -> T:
        from .client import Stale

        user = self._shared or turn.principal
        start = self._address.start(turn, user, self._start_timeout)
        for _ in range(2):
            async with turn.service((self._address, user), start) as service:
                try:
                    return await work(service.value)
                except Stale as error:
                    stale = str(error)
                finally:
                    if service.value.lost:
                        service.discard()
        raise ProcessFailed(stale)


@frozen
class _Url:
    url: str = field(repr=False)
    headers: frozenset[tuple[str, str]] = field(repr=False)

    def start(self, turn: Turn, user: object, seconds: float) -> Start[Connection]:
        from .client import connect_http

        return partial(connect_http, self.url, dict(self.headers), seconds)


@frozen
class _Program:
    argv: tuple[str, ...] = field(repr=False)
    env: frozenset[tuple[str, str]] = field(repr=False)
    directory: Path
    chosen: bool  # Whether the user named the directory.

    def start(self, turn: Turn, user: object, seconds: float) -> Start[Connection]:
        from .client import connect_stdio

        argv, directory = self.argv, self.directory
        if user is not None and not self.chosen and turn.holds_store(directory):
            argv, directory = anchored(argv, directory), _own_directory(digest(argv, str(directory), user))
        return partial(connect_stdio, argv, directory, dict(self.env), seconds)


def _own_directory(name: str) -> Path:
    """It is the same each time, so that a server that keeps files there finds them again."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    directory = Path(state, "turn-kernel", "mcp", name)
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ProcessFailed(
            f"cannot make a directory for the MCP server ({error.strerror}); give it directory="
        ) from None
    return directory
