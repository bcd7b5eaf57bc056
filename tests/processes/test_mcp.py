"""A real MCP server, on stdio and on HTTP. It is slow to start, so each test covers several things."""

import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio
from mcp import types

import kernel
from kernel.agents.mcp.client import Connection
from kernel.models import Scripted, ToolCall
from tests.support import first

from .doomed import mcp_agent
from .support import HERE, alive, doomed_kernel, gone, run

ADD = 'add {"a": 2, "b": 3}'


def command(reports, *args):
    return [sys.executable, str(HERE / "mcp_server.py"), reports.path, *args]


@asynccontextmanager
async def serving(reports, transport, port=0):
    """What to give `McpServer`."""
    if transport == "stdio":
        yield command(reports, transport)
        return
    process = subprocess.Popen(command(reports, transport, str(port)))
    try:
        yield f"http://127.0.0.1:{(await reports.next('port'))['port']}/mcp"
    finally:
        process.kill()
        process.wait()


@asynccontextmanager
async def session_on(server, **options):
    async with kernel.open_kernel(mcp_agent(kernel.McpServer(server, **options)), store=":memory:") as k:
        yield await k.session()


@pytest.mark.parametrize("transport", ["stdio", "http", "legacy-http"])
async def test_calls_confirmation_cancel_and_a_death_mid_call(reports, transport):
    async with (
        serving(reports, transport) as server,
        session_on(server, confirm=lambda name: name == "add") as session,
    ):
        for answer, text in [(False, ""), (True, "5")]:
            turn_id = await session.send(ADD)
            await session.answer((await first(session, kernel.AskOpened, turn_id=turn_id)).ask_id, answer)
            assert (await session.wait(turn_id)).text == text
        assert len(reports.all("added")) == 1

        assert "out of stock" in (await run(session, "refuse")).calls[0].result
        assert "invalid arguments" in (await run(session, "picture")).error
        assert (await run(session, 'picture {"size": 2000000}')).text == "x" * 2000000 + "\n[image]"

        turn_id = await session.send("hang")
        await first(session, kernel.CallProgressed, text="halfway")
        await session.cancel(turn_id)
        await reports.next("cancelled")

        assert (await run(session, "crash")).calls[0].status == "interrupted"
        assert len(reports.all("crashed")) == 1
        if transport != "stdio":
            assert "ConnectError" in (await run(session, "refuse")).error
        async with serving(reports, transport, *(report["port"] for report in reports.all("port"))):
            assert (await run(session, 'env_read {"name": "NOTHING"}')).text == "unset"
    assert not any(alive(report["pid"]) for report in reports.all("pid"))


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_after_sigkill_the_call_is_unknown_and_the_server_is_usable(reports, tmp_path, transport):
    async with serving(reports, transport) as server:
        async with doomed_kernel(tmp_path, "mcp", server, "hang", "CallStarted") as turn_id:
            pid = (await reports.next("hanging"))["hanging"]
        await (gone(pid) if transport == "stdio" else reports.next("cancelled"))
        agent = mcp_agent(kernel.McpServer(server, confirm=False))
        async with kernel.open_kernel(agent, store=tmp_path / "sessions.db", roots=tmp_path) as k:
            session = await k.session("s")
            record = await session.wait(turn_id)
            assert (await run(session, ADD)).text == "5"
    assert (record.attempts, record.calls[0].status) == (2, "interrupted")
    assert len(reports.all("hanging")) == 1


async def test_a_server_that_restarts_while_a_call_awaits_approval_runs_it_once(reports):
    async with AsyncExitStack() as first_life:
        url = await first_life.enter_async_context(serving(reports, "legacy-http"))
        async with session_on(url) as session:
            turn_id = await session.send(ADD)
            ask = await first(session, kernel.AskOpened)
            await first_life.aclose()
            async with serving(reports, "legacy-http", reports.all("port")[0]["port"]):
                await session.answer(ask.ask_id, True)
                assert (await session.wait(turn_id)).text == "5"
    assert len(reports.all("added")) == 1


async def test_an_assistant_uses_it_with_confirmation_and_a_bare_environment(reports, monkeypatch):
    monkeypatch.setenv("TURN_KERNEL_TOKEN", "hunter2")
    calls = [ToolCall("my_env_read", f'{{"name": "{name}"}}') for name in ("TURN_KERNEL_TOKEN", "GIVEN")]
    server = kernel.McpServer(command(reports, "stdio"), prefix="my_", env={"GIVEN": "yes"})
    agent = kernel.Assistant(Scripted([calls, "done"]), tools=[server])
    async with kernel.open_kernel(agent, store=":memory:") as k:
        session = await k.session()
        turn_id = await session.send("go")
        for number in (1, 2):
            ask = await first(session, kernel.AskOpened, call_id=f"{turn_id}.{number}")
            await session.answer(ask.ask_id, True)
        record = await session.wait(turn_id)
    assert {call.args["name"]: call.result for call in record.calls} == {
        "TURN_KERNEL_TOKEN": "unset",
        "GIVEN": "yes",
    }
    assert len(reports.all("pid")) == 1


async def test_http_errors_tell_refused_from_unknown_and_keep_keys_out(reports):
    async with serving(reports, "http") as url:
        async with session_on(f"{url}?key=hunter2", headers={"x-answer-with": "401"}) as session:
            error = (await run(session, ADD)).error
            assert "401" in error and "hunter2" not in error
        for code, status in [("403", "failed"), ("500", "interrupted"), ("504", "interrupted")]:
            async with session_on(url, confirm=False, headers={"x-answer-calls-with": code}) as session:
                assert (await run(session, ADD)).calls[0].status == status


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("no-such-server", "cannot start 'no-such-server'"),
        ("sh -c 'echo bad config >&2; exit 2'", "status 2. Its last error output:\nbad config"),
    ],
)
async def test_a_server_that_cannot_start_says_why(server, words):
    async with session_on(server) as session:
        assert words in (await run(session, ADD)).error


async def test_start_up_is_bounded(reports, mock_clock):
    mock_clock.rate = 1
    async with session_on(["sh", "-c", 'echo "{\\"pid\\": $$}" > "$0"; sleep 200', reports.path]) as session:
        turn_id = await session.send(ADD)
        pid = (await reports.next("pid"))["pid"]
        await trio.testing.wait_all_tasks_blocked(0.1)
        mock_clock.jump(60)
        assert "did not start within 60 s" in (await session.wait(turn_id)).error
        await gone(pid)


@pytest.mark.parametrize(
    ("server", "options"),
    [
        ("", {}),
        ("server", {"confirm": ["add"]}),
        ("server", {"headers": {}}),
        ("http://", {}),
        ("http://127.0.0.1:port/mcp", {}),
        ("http://127.0.0.1/mcp", {"env": {}}),
        ("http://127.0.0.1/mcp", {"headers": {"Authorization": "Bearer hunter2\n"}}),
    ],
)
def test_bad_settings_are_refused_at_once(server, options):
    with pytest.raises(kernel.InvalidInput) as caught:
        kernel.McpServer(server, **options)
    assert "hunter2" not in str(caught.value)


def test_without_the_package_the_extra_is_named():
    code = "import sys; sys.modules['mcp'] = None; import kernel; kernel.AcpAgent('a'); kernel.McpServer('b')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtra" in result.stderr and "'.[mcp]'" in result.stderr


async def test_progress_that_crosses_a_cancel_is_dropped_quietly():
    class Client:
        async def call_tool(self, name, args, progress_callback):
            await progress_callback(1, 2, None)
            return types.CallToolResult(content=[types.TextContent(text="done")])

    def show(text):
        raise kernel.TurnClosed("the turn has ended")

    assert await Connection(Client(), None, 1, lambda: False).call("tool", {}, show) == "done"
