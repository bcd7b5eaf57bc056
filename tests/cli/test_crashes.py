"""Real processes, really killed."""

import resource
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
import trio

import kernel
from tests.cli import app
from tests.servers import TOKEN, ServerProcess, environment, run
from tests.support import first, whole_log

APP = "tests.cli.app:agent"


@asynccontextmanager
async def visit(server, name="s"):
    async with kernel.connect(server.url, token=TOKEN) as k:
        yield await k.session(name)


def ledger(directory):
    return (directory / "ledger").read_text().split()


def kill_embedded(directory, texts, awaited, number=signal.SIGKILL):
    """Run the agent inside a program of its own, and signal that once it has seen these events."""
    command, awaited = [sys.executable, app.__file__, *texts], list(awaited)
    with subprocess.Popen(
        command, cwd=directory, env=environment(), stdout=subprocess.PIPE, text=True
    ) as program:
        while awaited:
            if (seen := next(program.stdout).strip()) in awaited:
                awaited.remove(seen)
        program.send_signal(number)


@pytest.mark.parametrize("killed", ["server", "embedded"])
async def test_a_boot_closes_orphaned_calls_and_a_second_changes_nothing(tmp_path, killed):
    if killed == "embedded":
        kill_embedded(tmp_path, ["parallel"], ["AskOpened", "CallProgressed"])
    else:
        with ServerProcess(tmp_path, APP) as server:
            async with visit(server) as session:
                await session.send("parallel")
                await first(session, kernel.AskOpened)
                await first(session, kernel.CallProgressed)
    logs = []
    for _ in range(2):
        with ServerProcess(tmp_path, APP, "--max-attempts", 1) as server:
            async with visit(server) as session:
                snapshot = await session.snapshot()
                logs.append(await whole_log(session))
    (turn,) = snapshot.turns
    assert (snapshot.status, snapshot.asks, turn.status, turn.attempts) == ("idle", [], "interrupted", 1)
    started = {event.call_id: event.at for event in logs[0] if isinstance(event, kernel.CallStarted)}
    assert {call.name: (call.status, call.result) for call in turn.calls} == {
        "quick": ("completed", "done"),
        "stuck": ("interrupted", None),
        "gated": ("skipped", None),
    }
    assert all(call.started_at == started.get(call.id) for call in turn.calls)
    assert logs[0] == logs[1] and ledger(tmp_path) == ["quick", "stuck"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda n: n.name)
async def test_an_open_approval_and_a_queued_turn_outlast_restarts(tmp_path, number):
    with ServerProcess(tmp_path, APP) as server:
        async with visit(server) as session:
            turn_id, queued = await session.send("approve this"), await session.send("next")
            ask = await first(session, kernel.AskOpened)
        for _ in range(2):
            assert server.stop(number)[0] == (-9 if number == signal.SIGKILL else 0)
            server.start()
        async with visit(server) as session:
            await session.answer(ask.ask_id, True)
            record = await session.wait(turn_id)
            assert (record.attempts, record.text) == (2, "saved|approve this|approved")
            assert (await session.wait(queued)).text == "next"
    assert ledger(tmp_path) == ["quick", "gated"]
    assert run("check", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda n: n.name)
async def test_the_same_in_process(tmp_path, monkeypatch, number):
    kill_embedded(tmp_path, ["approve this", "next"], ["AskOpened", "TurnAccepted", "TurnAccepted"], number)
    monkeypatch.chdir(tmp_path)
    async with kernel.open_kernel(app.agent, store="sessions.db") as k:
        session = await k.session("s")
        await session.answer((await first(session, kernel.AskOpened)).ask_id, True)
        one, two = [await session.wait(turn.id) for turn in (await session.snapshot()).turns]
    assert (one.text, two.text) == ("saved|approve this|approved", "next")
    assert ledger(tmp_path) == ["quick", "gated"]


async def test_a_turn_that_kills_the_server_is_given_up(tmp_path):
    with ServerProcess(tmp_path, APP) as server:
        async with visit(server) as session:
            blocker, poison = await session.send("stuck plain"), await session.send("poison")
            await first(session, kernel.CallStarted, turn_id=blocker)
        for _ in range(3):
            assert server.spawn().wait() == -signal.SIGKILL
        async with visit(server.start()) as session:
            record = await session.wait(poison)
    assert (record.status, record.attempts, ledger(tmp_path).count("poison")) == ("interrupted", 3, 3)


async def test_tools_that_ignore_cancellation_do_not_hold_the_process(tmp_path):
    with ServerProcess(tmp_path, APP) as server:
        for how in ("shield", "thread"):
            async with visit(server, how) as session:
                await session.send(f"stuck {how}")
                await first(session, kernel.CallProgressed)
        # The watchdog's status is 1, so this also shows that the stop kept within its 5 s.
        assert server.stop()[0] == 0
        assert "2 tasks are ignoring cancellation" in server.log
        async with visit(server.start(), "shield") as session:
            assert (await first(session, kernel.AttemptEnded)).cause == "shutdown"
            await first(session, kernel.TurnStarted, attempt=2)


async def test_a_tool_that_blocks_the_event_loop_does_not_either(tmp_path):
    with ServerProcess(tmp_path, APP) as server:
        async with visit(server) as session:
            await session.send("stuck loop")
            ask = await first(session, kernel.AskOpened)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(session.answer, ask.ask_id, True)
                await trio.to_thread.run_sync(lambda: "blocking\n" in server.process.stdout)
                nursery.cancel_scope.cancel()
        assert server.stop()[0] == 1
        assert "in stuck" in server.log


async def test_a_disk_that_fills_stops_the_server_and_loses_nothing_acknowledged(tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    acknowledged = []
    server = ServerProcess(tmp_path, APP).start(preexec_fn=small_disk)
    try:
        with pytest.raises((kernel.StoreError, kernel.Unreachable)):
            async with kernel.connect(server.url, token=TOKEN, patience=2) as k:
                session = await k.session("s")
                while True:
                    acknowledged.append(await session.send("x" * 20_000))
        assert server.process.wait() == 1
        assert "disk may be full" in server.log and "Traceback" not in server.log
        async with visit(server.start()) as session:
            assert {(await session.wait(turn_id)).status for turn_id in acknowledged} == {"completed"}
    finally:
        server.kill()
