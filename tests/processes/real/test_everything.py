"""The protocol's own reference server, `server-everything`, on stdio and on HTTP."""

import os
import subprocess
from contextlib import asynccontextmanager, nullcontext

import pytest
import trio

import kernel
from kernel.core.results import for_model
from kernel.models import Scripted, ToolCall
from tests.support import first

from ..doomed import mcp_agent
from ..support import doomed_kernel, run

pytestmark = pytest.mark.slow
LONG = 'trigger-long-running-operation {"duration": 100, "steps": 500}'
SUM = 'get-sum {"a": 2, "b": 3}'
# Left to itself, it listens on every interface and does not say which port it got.
ON_LOOPBACK = """data:text/javascript,import {Server} from "node:net"; const listen = Server.prototype.listen;
Server.prototype.listen = function (port) {
  return listen.call(this, +port, "127.0.0.1", () => console.error("port", this.address().port)); }"""


@asynccontextmanager
async def on_http(programs, port=0):
    argv = ["node", "--import", ON_LOOPBACK, programs / "mcp-server-everything", "streamableHttp"]
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    process = await trio.lowlevel.open_process(
        argv, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    try:
        yield f"http://127.0.0.1:{int((await process.stderr.receive_some()).split()[1])}/mcp"
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()


@pytest.fixture(params=["stdio", "http"])
def serving(request, programs):
    return (
        on_http(programs)
        if request.param == "http"
        else nullcontext([str(programs / "mcp-server-everything")])
    )


async def test_an_assistant_gets_images_and_data_after_approval(serving):
    calls = [ToolCall("get-tiny-image", "{}"), ToolCall("get-structured-content", '{"location": "Chicago"}')]
    async with serving as address:
        server = kernel.McpServer(address, confirm=lambda name: name == "get-tiny-image")
        agent = kernel.Assistant(Scripted([calls, "Done."]), tools=[server])
        async with kernel.open_kernel(agent, store=":memory:") as k:
            session = await k.session()
            turn_id = await session.send("go")
            await session.answer((await first(session, kernel.AskOpened)).ask_id, True)
            record = await session.wait(turn_id)
            (_, (image,)), (weather, _) = [for_model(await session.result(call.id)) for call in record.calls]
    assert (record.status, record.notices) == ("completed", [])
    assert image.data.startswith(b"\x89PNG") and weather.count("humidity") == 1


async def test_stop_and_sigkill(serving, tmp_path):
    async with serving as address:
        async with doomed_kernel(tmp_path, "mcp", address, LONG, "CallProgressed") as killed:
            pass
        agent = mcp_agent(kernel.McpServer(address, confirm=False))
        async with kernel.open_kernel(agent, store=tmp_path / "sessions.db") as k:
            session = await k.session("s")
            assert [call.status for call in (await session.wait(killed)).calls] == ["interrupted"]
            stopped = await session.send(LONG.replace("500", "501"))
            await first(session, kernel.CallProgressed, turn_id=stopped)
            await session.cancel(stopped)
            assert [call.status for call in (await session.wait(stopped)).calls] == ["interrupted"]
            assert "5" in (await run(session, SUM)).text


async def test_a_restart_while_a_call_waits_for_approval(programs):
    async with on_http(programs) as url:
        server = kernel.McpServer(url)
    port = url.split(":")[2].removesuffix("/mcp")
    async with kernel.open_kernel(mcp_agent(server), store=":memory:") as k:
        session = await k.session()
        async with on_http(programs, port):
            turn_id = await session.send(SUM)
            ask = await first(session, kernel.AskOpened)
        async with on_http(programs, port):
            await session.answer(ask.ask_id, True)
            assert "5" in (await session.wait(turn_id)).text
