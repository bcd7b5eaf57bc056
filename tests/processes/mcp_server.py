"""An MCP server on the official SDK. Usage: REPORTS stdio|http|legacy-http [PORT]"""

import json
import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

reports, transport, *port = sys.argv[1:]
server = MCPServer("test", log_level="CRITICAL")


def report(**fields):
    with open(reports, "a") as pipe:
        pipe.write(json.dumps(fields) + "\n")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    report(added=a + b)
    return a + b


@server.tool(name="env.read")
def read_variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool(structured_output=False)
def picture(size: int):
    return ["x" * size, Image(data=b"png", format="png")]


@server.tool()
def refuse() -> str:
    raise ToolError("out of stock")


@server.tool()
def crash() -> str:
    report(crashed=True)
    os._exit(1)


@server.tool()
async def hang(context: Context) -> str:
    try:
        await context.report_progress(1, 2, "halfway")
        report(hanging=os.getpid())
        await anyio.sleep(200)
    finally:
        report(cancelled=True)


async def app(scope, receive, send):
    headers = dict(scope.get("headers", ()))
    status = int(headers.get(b"x-answer-with", 0))
    if transport == "legacy-http" and headers.get(b"mcp-method") == b"server/discover":
        status = 500
    if headers.get(b"mcp-method") == b"tools/call":
        status = int(headers.get(b"x-answer-calls-with", status))
    if not status:
        return await real_app(scope, receive, send)
    await send({"type": "http.response.start", "status": status})
    await send({"type": "http.response.body"})


if transport == "stdio":
    report(pid=os.getpid())
    print("a banner, which is not a message", flush=True)
    server.run()
    anyio.run(anyio.sleep, 200)  # So that only a kill ends it.
else:
    real_app = server.streamable_http_app()
    listener = socket.create_server(("127.0.0.1", int(*port)))
    report(port=listener.getsockname()[1])
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
