"""The application's own pools, in tools, steps and services; and our Trio parts in an asyncio program."""

import asyncio
import gc
import os
import sys
import warnings
from contextlib import asynccontextmanager

import aiohttp
import aiohttp.web
import asyncpg
import httpx
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

import kernel
from kernel.models import OpenAI, Scripted, ToolCall
from tests import postgres
from tests.aio.test_promises import session_of
from tests.processes.support import HERE, Reports, alive
from tests.runtime.agents import run
from tests.support import first


async def seven(request):
    if request.query["hang"] == "True":
        await asyncio.Event().wait()
    return aiohttp.web.Response(text="7")


@asynccontextmanager
async def web_server(answer=seven):
    app = aiohttp.web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    runner = aiohttp.web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    try:
        await aiohttp.web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


# Each gives a function that fetches 7, or hangs. Its pool has one connection, so a leak would block it.


@asynccontextmanager
async def with_asyncpg():
    async with asyncpg.create_pool(postgres.shared_server().url(), min_size=1, max_size=1) as pool:
        yield lambda hang: pool.fetchval("SELECT 7 FROM pg_sleep($1)", 600 * hang)


@asynccontextmanager
async def with_sqlalchemy():
    url = postgres.shared_server().url().replace("postgresql:", "postgresql+asyncpg:")
    engine = create_async_engine(url, pool_size=1, max_overflow=0)

    async def fetch(hang):
        async with engine.begin() as connection:
            return await connection.scalar(sqlalchemy.text(f"SELECT 7 FROM pg_sleep({600 * hang})"))

    try:
        yield fetch
    finally:
        await engine.dispose()


@asynccontextmanager
async def with_aiohttp():
    async with web_server() as url, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)) as client:

        async def fetch(hang):
            async with client.get(url, params={"hang": str(hang)}) as response:
                return int(await response.text())

        yield fetch


@asynccontextmanager
async def with_httpx():
    limits = httpx.Limits(max_connections=1)
    async with web_server() as url, httpx.AsyncClient(limits=limits, timeout=60, trust_env=False) as client:

        async def fetch(hang):
            return int((await client.get(url, params={"hang": str(hang)})).text)

        yield fetch


@pytest.mark.parametrize(
    "pool", [with_asyncpg, pytest.param(with_sqlalchemy, marks=pytest.mark.slow), with_aiohttp, with_httpx]
)
async def test_a_pool_works_everywhere_and_survives_stop(pool):
    closed = []

    @asynccontextmanager
    async def start():
        try:
            async with pool() as fetch:
                yield fetch
        finally:
            closed.append(True)

    @kernel.tool
    async def query(hang: bool) -> int:
        kernel.current_call().progress("querying")
        return await fetch(hang)

    async def agent(turn):
        called = await turn.call(query, {"hang": turn.input == "hang"})
        async with turn.service("pool", start) as service:
            return [called, await turn.step("s", lambda: fetch(False)), await service.value(False)]

    async with pool() as fetch:
        assert await fetch(False) == 7
        async with session_of(agent) as session:
            turn_id = await session.send("hang")
            await first(session, kernel.CallProgressed)
            await session.cancel(turn_id)
            assert [(await run(session)).output for _ in range(2)] == [[7, 7, 7]] * 2
            assert await fetch(False) == 7 and not closed
    assert closed == [True]


async def test_a_service_that_cannot_start_raises_its_own_error():
    @asynccontextmanager
    async def start():
        raise ConnectionRefusedError
        yield

    async def agent(turn):
        with pytest.raises(ConnectionRefusedError):
            async with turn.service("down", start):
                pass

    async with session_of(agent) as session:
        assert (await run(session)).status == "completed"


async def test_a_process_runs_and_dies_with_a_timeout(tmp_path):
    os.mkfifo(tmp_path / "pid")

    async def agent(turn):
        await turn.say((await turn.run_process(["echo", "hello"])).stdout)
        task = asyncio.create_task(turn.run_process(["sh", "-c", "echo $$ > pid; exec sleep 600"]))
        pid = int(await asyncio.to_thread((tmp_path / "pid").read_text))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task, 0)
        assert not alive(pid)
        child = await asyncio.create_subprocess_exec("sh", "-c", "exit 3")
        assert await child.wait() == 3

    async with session_of(agent, roots=tmp_path) as session:
        record = await run(session)
    assert (record.error, record.text) == (None, "hello\n")


@pytest.mark.parametrize("wrapped", [False, True])
async def test_the_assistant_runs_asyncio_tools(wrapped):
    @kernel.tool
    async def lookup(order: str) -> str:
        await asyncio.sleep(0.001)
        return "shipped"

    assistant = kernel.Assistant(Scripted([ToolCall("lookup", '{"order": "A"}'), "It has."]), tools=[lookup])

    async def wrapper(turn):
        async with asyncio.timeout(60):
            await assistant(turn)

    async with session_of(wrapper if wrapped else assistant) as session:
        record = await run(session)
    assert (record.error, record.text, record.calls[0].result) == (None, "It has.", "shipped")


@pytest.fixture
def reports(tmp_path):
    reports = Reports(tmp_path / "reports")
    yield reports
    os.close(reports.fd)


@pytest.mark.slow
async def test_an_mcp_server(reports):
    server = kernel.McpServer(
        [sys.executable, str(HERE / "mcp_server.py"), reports.path, "stdio"], confirm=False
    )
    assistant = kernel.Assistant(Scripted([ToolCall("add", '{"a": 2, "b": 3}'), "Five."]), tools=[server])

    async def agent(turn):
        await assistant(turn)
        (add,) = [tool for tool in await server.tools(turn) if tool.name == "add"]
        await turn.call(add, {"a": 1, "b": 1})

    async with session_of(agent) as session:
        record = await run(session)
    assert (record.error, [str(call.result) for call in record.calls]) == (None, ["5", "2"])


async def test_an_acp_agent(reports, tmp_path):
    agent = kernel.AcpAgent([sys.executable, "-S", str(HERE / "scripted_acp.py"), reports.path])
    async with session_of(agent, roots=tmp_path) as session:
        record = await run(session, "say('hello'); end()")
    assert (record.error, record.text) == (None, "hello")


@pytest.mark.slow
@pytest.mark.parametrize("own_client", [False, True])
async def test_stop_during_a_models_stream_leaves_nothing_for_asyncio_to_finalise(own_client):
    from openai import AsyncOpenAI  # It takes a second to import.

    hung_up, abandoned = asyncio.Event(), []

    async def stream(request):
        response = aiohttp.web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b'data: {"choices": [{"index": 0, "delta": {"content": "Well"}}]}\n\n')
        try:
            await asyncio.Event().wait()
        finally:
            hung_up.set()

    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(
        finalizer=lambda generator: hooks.finalizer(abandoned.append(generator) or generator)
    )
    async with web_server(stream) as url, AsyncOpenAI(base_url=url, api_key="key") as client:
        model = OpenAI("model", **{"client": client} if own_client else {"base_url": url, "api_key": "key"})
        with warnings.catch_warnings(record=True, action="always") as warned:
            async with session_of(kernel.Assistant(model)) as session:
                turn_id = await session.send("go")
                await first(session, kernel.TextAdded, text="Well")
                await session.cancel(turn_id)
                await hung_up.wait()
            gc.collect()
    assert not [each for each in warned if "Async generator" in str(each.message)]
    assert not [each for each in abandoned if "/kernel/" in each.ag_code.co_filename]
