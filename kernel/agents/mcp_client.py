"""One connection to an MCP server, on the official SDK. Its stdio transport is replaced with a kept child."""

import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
import trio
from mcp import Client, types
from mcp.client.stdio import get_default_environment as get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage

from ..core.errors import (
    InvalidInput,
    OutcomeUnknown,
    ProcessFailed,
    ToolFailed,
    TurnClosed,
    describe,
    leaves,
)
from ..core.values import Json
from .stdio import LINE_BYTES, Garbage, open_peer, parse

log = logging.getLogger("kernel")

MOST_TOOLS = 10_000
CONNECT_SECONDS = 30
PROGRESS_CHARACTERS = 1000
DENIED_STATUSES = (401, 403)

Fault = Callable[[str], ProcessFailed]


class Stale(Exception):
    """The connection is of no more use, and the request did nothing, so a new connection may try it."""


class Denied(httpx2.RequestError):
    """The server turned the request away unread."""


class Connection:
    def __init__(self, client: Client, fault: Fault) -> None:
        self.lost = False
        self._client = client
        self._fault = fault

    async def list_tools(self, seconds: float) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor = None
        with trio.move_on_after(seconds):
            while len(tools) <= MOST_TOOLS:
                try:
                    page = await self._client.list_tools(cursor=cursor)
                except (ConnectionClosedError, SessionNotFoundError) as error:
                    self.lost = True
                    raise Stale(self._fault(f"was lost: {_reason(error)}")) from None
                except (MCPError, ValueError) as error:
                    raise self._fault(f"did not list its tools: {_reason(error)}") from None
                tools |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    return list(tools.values())
            raise self._fault(f"has more than {MOST_TOOLS:,} tools")
        self.lost = True
        raise self._fault(f"did not list its tools within {seconds:g} s")

    async def call(self, name: str, args: dict[str, Json], show: Callable[[str], None]) -> Json:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            with suppress(TurnClosed):  # It crossed the cancel on its way here.
                show((message or f"{progress:g}" + (f" of {total:g}" if total else ""))[:PROGRESS_CHARACTERS])

        try:
            result = await self._client.call_tool(name, args, progress_callback=on_progress)
        except SessionNotFoundError:
            self.lost = True
            raise Stale(self._fault("keeps forgetting its session")) from None
        except ConnectionClosedError as error:
            self.lost = True
            if isinstance(error.__cause__, Denied):
                raise ToolFailed(str(self._fault(f"refused: {_reason(error)}"))) from None
            raise OutcomeUnknown(
                "the MCP server was lost during the call, so its outcome is unknown"
            ) from None
        except (MCPError, ValueError) as error:
            if isinstance(error, MCPError) and error.code != types.PARSE_ERROR:
                raise ToolFailed(error.message) from None
            raise OutcomeUnknown(
                "the MCP server's answer was unreadable, so the outcome is unknown"
            ) from None
        text = "\n".join(map(_text_of, result.content))
        if result.is_error:
            raise ToolFailed(text or "the MCP server gave no reason")
        return result.structured_content if not text and result.structured_content is not None else text


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case (
            types.ResourceLink(uri=uri) | types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri))
        ):
            return f"[resource {uri}]"
    return f"[{block.type} left out]"


def _reason(error: BaseException) -> str:
    cause = error.__cause__ if isinstance(error, ConnectionClosedError) else None
    return describe(cause or error)


@asynccontextmanager
async def _handshake(transport: Any, fault: Fault, seconds: float) -> AsyncIterator[Connection]:
    # A result that does not fit the tool's own output schema still means that the tool ran.
    client = Client(transport, validate_tool_results=False)
    with trio.move_on_after(seconds) as starting:
        try:
            async with client:
                starting.deadline = math.inf
                yield Connection(client, fault)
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

    async def check_status(response: httpx2.Response) -> None:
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
        async with _handshake(transport, fault, seconds) as connection:
            yield connection
