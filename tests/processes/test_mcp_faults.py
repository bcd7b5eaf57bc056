"""MCP servers that are down, restart or send odd things, and who shares a connection."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trio

import kernel
from kernel.agents.sources import gather
from kernel.core.results import for_model
from kernel.models import Scripted, ToolCall, ToolResult
from tests.support import first

from .doomed import mcp_agent
from .scripted_mcp import answer
from .support import HERE, gone, run

WORK = {"name": "work", "inputSchema": {"type": "object"}}


def scripted(*tools, down=(), **options):
    argv = [sys.executable, "-S", HERE / "scripted_mcp.py", json.dumps(tools or [WORK]), *down]
    return kernel.McpServer(argv, **{"confirm": False} | options)


async def offered(*sources, own=(), turns=1):
    """The tools that the last turn was offered, and its notices."""
    offers = []

    async def agent(turn):
        offers.append(await gather(turn, own, sources))

    async with kernel.open_kernel(agent, store=":memory:") as k:
        session = await k.session()
        records = [await session.wait(await session.send("go")) for _ in range(turns)]
    assert records[-1].status == "completed", records[-1].error
    return {tool.name: tool for tool in offers[-1].tools}, [notice.text for notice in records[-1].notices]


async def test_a_server_that_is_down_a_bad_schema_or_a_taken_name_costs_those_tools_alone():
    bad = [
        None,
        {"type": "array"},
        {"required": True},
        {"properties": {"a": {"type": "text"}}},
        {"$ref": "#/gone"},
    ]
    listing = [{"name": f"bad{n}", "inputSchema": schema} for n, schema in enumerate(bad)]
    odd = {"name": "odd", "inputSchema": {"properties": {"a": True}}, "outputSchema": 5, "description": 5}
    own = kernel.tool(lambda: None, name="work")
    tools, notices = await offered(scripted(down=[HERE]), scripted(WORK, odd, 7, *listing), own=[own])
    assert list(tools) == ["work", "odd"] and tools["work"] is own
    for words in ("the backend is away", "prefix", *(tool["name"] for tool in listing)):
        assert sum(words in notice for notice in notices) == 1


async def test_a_source_that_is_slow_to_fail_does_not_hold_up_every_turn(autojump_clock):
    class Hung:
        tries = 0

        async def tools(self, turn):
            self.tries += 1
            await trio.sleep(60)
            raise kernel.ProcessFailed("no answer")

    _, (notice,) = await offered(source := Hung(), turns=3)
    assert source.tries == 1 and "no answer" in notice


async def test_tools_are_chosen_and_given_options_by_name():
    listing = [WORK | {"name": name} for name in ("read", "write", "drop")]
    server = scripted(
        *listing,
        tools=["read", "write", "raed"],
        parallel=lambda name: name == "read",
        approver=lambda name: "editor" if name == "write" else None,
        confirm_timeout=None,
    )
    tools, (notice,) = await offered(server)
    assert [(t.name, t.parallel, t.approver, t.confirm_timeout) for t in tools.values()] == [
        ("read", True, None, None),
        ("write", False, "editor", None),
    ]
    assert "'raed'" in notice


async def test_a_server_that_is_down_at_boot_keeps_its_own_waiting_approval(tmp_path):
    def boot():
        model = Scripted(
            lambda r: "Done." if isinstance(r.messages[-1], ToolResult) else ToolCall("work", "{}")
        )
        other = scripted(WORK | {"name": "other"}, down=[down], confirm=True)
        agent = kernel.Assistant(model, tools=[other, scripted(down=[down], confirm=True)])
        return kernel.open_kernel(agent, store=tmp_path / "s.db")

    down = tmp_path / "down"
    async with boot() as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        ask = await first(session, kernel.AskOpened)
    down.touch()
    async with boot() as k:
        session = await k.session("s")
        await session.answer(ask.ask_id, True)
        await first(session, kernel.CallStarted)
        down.unlink()
        record = await session.wait(turn_id)
    assert [call.status for call in record.calls] == ["completed"] and record.notices


@pytest.mark.parametrize(
    ("result", "text", "shown", "images"),
    [
        ({"content": [{"type": "text", "text": "5"}], "structuredContent": {"result": 5}}, "5", "5", 0),
        (
            {"content": [{"type": "text", "text": "One."}], "structuredContent": {"n": "Heron"}},
            "One.",
            "Heron",
            0,
        ),
        ({"content": [{"type": "text", "text": "Id"}], "structuredContent": {"n": "HUGE"}}, "Id", "0001", 0),
        (
            {"content": [{"type": "image", "mimeType": "image/png", "data": "cG5n"}]},
            "[image]",
            "[image 1]",
            1,
        ),
        (
            {"content": [{"type": "image", "mimeType": "image/tiff", "data": "cG5n"}]},
            "[image left out]",
            "left",
            0,
        ),
    ],
    ids=["repeated", "summary", "big number", "image", "odd image"],
)
async def test_a_model_gets_the_whole_result_and_an_agent_its_text(result, text, shown, images):
    async with kernel.open_kernel(mcp_agent(scripted()), store=":memory:") as k:
        session = await k.session()
        await run(session, f"work {json.dumps({'result': result})}")
        (record,) = (await session.snapshot()).turns
    seen, pictures = for_model(record.calls[0].result)
    assert (record.text, seen.count(shown), len(pictures)) == (text, 1, images)


async def where(k, principal):
    pid, directory = (await run(await k.session(principal=principal), "work")).text.split()
    return int(pid), Path(directory)


@pytest.mark.parametrize(("shared", "servers"), [(False, 3), (True, 1)])
async def test_principals_share_a_server_only_if_told_to_and_idle_ones_close(mock_clock, shared, servers):
    mock_clock.rate = 1
    async with kernel.open_kernel(mcp_agent(scripted(shared=shared)), store=":memory:") as k:
        places = [await where(k, principal) for principal in ("ann", "bob", "ann", None)]
        assert len(set(places)) == servers and {directory for _, directory in places} == {Path.cwd()}
        mock_clock.jump(kernel.Limits().idle_seconds)
        await gone(*(pid for pid, _ in places))


async def test_a_principals_server_does_not_start_beside_the_store(tmp_path, monkeypatch):
    (home := tmp_path.resolve() / "app").mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    async with kernel.open_kernel(mcp_agent(scripted()), store="sessions.db") as k:
        ann, bob, operator = [(await where(k, principal))[1] for principal in ("ann", "bob", None)]
    assert (
        operator == home and ann != bob and ann.parent == bob.parent == home.parent / "state/turn-kernel/mcp"
    )


class Forgetful(BaseHTTPRequestHandler):
    """It answers a session that it does not know with `server.status`, and an error."""

    def do_POST(self):
        message, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        status, body = (200, answer(message, [WORK])) if "id" in message else (202, None)
        if self.headers.get("mcp-session-id", server.session) != server.session:
            error = {"code": -32000, "message": "Who are you?"}
            status, body = server.status, {"jsonrpc": "2.0", "id": message.get("id"), "error": error}
        elif message["method"] == "tools/call":
            server.calls += 1
        self.send_response(status)
        self.send_header("content-type", "application/json")
        if message["method"] == "initialize":
            self.send_header("mcp-session-id", server.session)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500])
async def test_a_restarted_http_server_is_reconnected_whatever_it_answers(status):
    with ThreadingHTTPServer(("127.0.0.1", 0), Forgetful) as http:
        http.status, http.session, http.calls = status, "first", 0
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        server = kernel.McpServer(f"http://127.0.0.1:{http.server_port}/mcp")
        async with kernel.open_kernel(mcp_agent(server), store=":memory:") as k:
            session = await k.session()
            for _ in range(2):
                turn_id = await session.send("work")
                ask = await first(session, kernel.AskOpened, turn_id=turn_id)
                http.session += " while it asked"
                await session.answer(ask.ask_id, True)
                assert (await session.wait(turn_id)).status == "completed"
                http.session += " between turns"
        http.shutdown()
    assert http.calls == 2


@pytest.mark.parametrize(
    ("result", "told"),
    [
        ({"content": [{"type": "text", "text": "paid"}, {"type": "video"}]}, "paid\n[video left out]"),
        ({"content": [{"type": "text", "text": "paid"}], "isError": None}, "paid"),
        ({"structuredContent": {"paid": 1}}, '{"paid":1}'),
        ({"content": [], "structuredContent": {"why": "shut"}, "isError": True}, 'Error: {"why":"shut"}'),
    ],
)
async def test_a_result_is_not_lost_for_one_odd_part(result, told):
    model = Scripted([ToolCall("work", json.dumps({"result": result})), "Done."])
    async with kernel.open_kernel(kernel.Assistant(model, tools=[scripted()]), store=":memory:") as k:
        await run(await k.session(), "go")
    assert model.requests[-1].messages[-1].text == told
