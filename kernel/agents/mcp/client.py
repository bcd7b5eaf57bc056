"""One connection to an MCP server, on the official SDK. Its stdio transport is replaced with a kept child."""

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
import trio
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage

from ...core.errors import (
    InvalidInput,
    OutcomeUnknown,
    ProcessFailed,
    ToolFailed,
    TurnClosed,
    describe,
    leaves,
)
from ...core.schema import Checker
from ...core.values import Json
from ..stdio import LINE_BYTES, Garbage, open_peer, parse
from . import content

log = logging.getLogger("kernel")

MOST_TOOLS = 10_000
CONNECT_SECONDS = 30
PROGRESS_CHARACTERS = 1000
DENIED_STATUSES = (401, 403)

UNUSABLE = "turn-kernel/unusable"
_SCHEMA_OF_AN_OBJECT = Checker(
    {
        "type": "object",
        "properties": {
            "$schema": {"type": "string"},
            "type": {"const": "object"},
            "properties": {"type": "object", "additionalProperties": {"type": ["object", "boolean"]}},
            "required": {"type": "array", "items": {"type": "string"}},
        },
    }
)

Fault = Callable[[str], ProcessFailed]


class Stale(Exception):
    """The connection is of no more use, and the request did nothing, so a new connection may try it."""


class Denied(httpx2.RequestError):
    """The server turned the request away unread."""


class Connection:
    """`in_session` says whether an HTTP server keeps a session for it, which a restart would forget."""

    def __init__(self, client: Client, fault: Fault, seconds: float, in_session: Callable[[], bool]) -> None:
        self.lost = False
        self._client = client
        self._fault = fault
        self._seconds = seconds
        self._in_session = in_session

    async def list_tools(self) -> dict[str, tuple[str, Json]]:
        """Each tool's description and schema, by name. A schema that is not an object's is None."""
        tools: dict[str, tuple[str, Json]] = {}
        cursor = None
        with trio.move_on_after(self._seconds):
            while len(tools) <= MOST_TOOLS:
                try:
                    page = await self._client.list_tools(cursor=cursor)
                except (MCPError, ValueError) as error:
                    fault = self._fault(f"did not list its tools: {_reason(error)}")
                    # Servers differ in how they answer for a session that they have forgotten.
                    if isinstance(error, ConnectionClosedError) or self._in_session():
                        self.lost = True
                        raise Stale(fault) from None
                    raise fault from None
                for tool in page.tools:
                    tools[tool.name] = tool.description or "", None if tool.meta else tool.input_schema
                if not (cursor := page.next_cursor):
                    return tools
            raise self._fault(f"has more than {MOST_TOOLS:,} tools")
        self.lost = True
        raise self._fault(f"did not list its tools within {self._seconds:g} s")

    async def call(self, name: str, args: dict[str, Json], show: Callable[[str], None]) -> Json:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            with suppress(TurnClosed):  # It crossed the cancel on its way here.
                show((message or f"{progress:g}" + (f" of {total:g}" if total else ""))[:PROGRESS_CHARACTERS])

        if self._in_session():
            await self.list_tools()  # An error from the call itself would not show whether it had run.
        try:
            result = await self._client.call_tool(name, args, progress_callback=on_progress)
        except SessionNotFoundError:
            self.lost = True
            raise Stale(self._fault("keeps forgetting its session")) from None
        except ConnectionClosedError as error:
            self.lost = True
            if isinstance(error.__cause__, Denied):
                raise ToolFailed(str(self._fault(f"refused: {_reason(error)}"))) from None
            if isinstance(cause := error.__cause__, httpx2.ConnectError) and cause.request.method == "POST":
                raise Stale(self._fault(f"cannot be reached: {_reason(error)}")) from None
            raise OutcomeUnknown(
                "the MCP server was lost during the call, so its outcome is unknown"
            ) from None
        except (MCPError, ValueError) as error:
            if isinstance(error, MCPError) and error.code != types.PARSE_ERROR:
                raise ToolFailed(error.message) from None
            raise OutcomeUnknown(
                "the MCP server's answer was unreadable, so the outcome is unknown"
            ) from None
        whole = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        whole["structuredContent"] = result.structured_content
        if result.is_error:
            raise ToolFailed(content.reason_in(whole))
        return content.stored(whole)


async def _tolerate(message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
    """The SDK would refuse a whole listing or result for one bad entry."""
    result = await send(message)
    if message.method == "tools/call":
        result = {name: value for name, value in result.items() if value is not None}
        blocks = result.get("content", [] if "structuredContent" in result else None)
        return result | {"content": list(map(_readable, blocks))} if isinstance(blocks, list) else result
    if message.method != "tools/list" or not isinstance(listed := result.get("tools"), list):
        return result
    named = [tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    return result | {"tools": list(map(_tolerable, named))}


def _readable(block: Json) -> Json:
    try:
        types.CallToolResult.model_validate({"content": [block]}, by_name=False)
    except ValueError:
        return {"type": "text", "text": content.text_of_block(block if isinstance(block, dict) else {})}
    return block


def _tolerable(tool: Json) -> Json:
    schema, description = tool.get("inputSchema"), tool.get("description")
    entry = {"name": tool["name"], "description": description if isinstance(description, str) else ""}
    if _SCHEMA_OF_AN_OBJECT.problems(schema):
        return entry | {"inputSchema": {"type": "object"}, "_meta": {UNUSABLE: True}}
    return entry | {"inputSchema": {"type": "object"} | schema}


def _reason(error: BaseException) -> str:
    cause = error.__cause__ if isinstance(error, ConnectionClosedError) else None
    return describe(cause or error)


@asynccontextmanager
async def _handshake(
    transport: Any, fault: Fault, seconds: float, in_session: Callable[[], bool] = lambda: False
) -> AsyncIterator[Connection]:
    # A result that does not fit the tool's own output schema still means that the tool ran.
    client = Client(transport, validate_tool_results=False, middleware=[_tolerate])
    with trio.move_on_after(seconds) as starting:
        try:
            async with client:
                starting.deadline = math.inf
                yield Connection(client, fault, seconds, in_session)
                return
        except Exception as error:
            raise fault(f"failed: {_reason(leaves(error)[0])}") from None
    raise fault(f"did not start within {seconds:g} s")


@asynccontextmanager
async def connect_stdio(
    argv: Sequence[str], directory: Path, env: Mapping[str, str], seconds: float
) -> AsyncIterator[Connection]:
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    # Unbounded here and bounded in the peer, because the SDK shields the sending of a cancel.
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](math.inf)

    async def receive(line: bytes) -> None:
        try:
            message = types.jsonrpc_message_adapter.validate_python(parse(line), by_name=False)
        except (Garbage, ValueError):
            log.debug("an MCP server wrote a line that is not a message")  # Many print a banner.
        else:
            with suppress(anyio.BrokenResourceError):
                await deliver.send(SessionMessage(message))

    async def write() -> None:
        async for item in unsent:
            peer.send(item.message.model_dump(mode="json", by_alias=True, exclude_unset=True))

    with deliver, incoming, outgoing, unsent:
        async with open_peer("MCP server", argv, directory, env) as (peer, nursery):
            nursery.start_soon(peer.read, receive)
            nursery.start_soon(write)
            async with _handshake(nullcontext((incoming, outgoing)), peer.fault, seconds) as connection:
                yield connection


def check_address(url: str, headers: Mapping[str, str]) -> None:
    """Checked here, because the HTTP library's own complaint would quote a key."""
    try:
        if not httpx2.URL(url).host:
            raise ValueError
    except (httpx2.InvalidURL, ValueError):
        raise InvalidInput("the MCP server's URL needs a valid host and port") from None
    for name, value in headers.items():
        if (
            not isinstance(value, str)
            or not (value.isascii() and value.isprintable())
            or value != value.strip()
        ):
            raise InvalidInput(f"the header {name!r} must be printable ASCII, with no space at either end")


@asynccontextmanager
async def connect_http(url: str, headers: Mapping[str, str], seconds: float) -> AsyncIterator[Connection]:
    def fault(what: str) -> ProcessFailed:
        # The rest of the URL is left out, because it may hold a key.
        return ProcessFailed(f"the MCP server at {httpx2.URL(url).netloc.decode()} {what}")

    in_session = trio.Event()

    async def check_status(response: httpx2.Response) -> None:
        if "mcp-session-id" in response.headers:
            in_session.set()
        if response.request.headers.get("mcp-method") == "server/discover":
            return  # An older server may answer this probe with any error, and the SDK then falls back.
        if response.status_code in DENIED_STATUSES:
            raise Denied(f"HTTP status {response.status_code}")
        if response.is_server_error:  # Perhaps a gateway's, after the server died in the middle of the work.
            raise httpx2.RequestError(f"HTTP status {response.status_code}")

    async with httpx2.AsyncClient(
        headers=dict(headers),
        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None, pool=None),
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [check_status]},
    ) as http:
        transport = streamable_http_client(
            url,
            http_client=http,
            terminate_on_close=False,  # The SDK would shield that request for longer than a shutdown has.
            max_sse_event_size=LINE_BYTES,
            keep_open_on_network_error=True,
        )
        async with _handshake(transport, fault, seconds, in_session.is_set) as connection:
            yield connection
