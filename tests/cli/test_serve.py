import os
import signal
import socket
import stat

import pytest

from tests.servers import TOKEN, ServerProcess, run


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["app.py"], "MODULE:NAME"),
        (["nowhere:agent"], "no module 'nowhere'"),
        (["tests.cli.app:missing"], "has no 'missing'"),
        (["tests.cli.app:not_an_agent"], "not an agent"),
        (["tests.cli.app:embedded"], "not an agent"),
        (["broken:agent"], "No module named 'absent' ("),
        (["quitter:agent"], "quitter.py, line 1"),
        (["--store", "no/such/place.db"], "cannot open the store"),
        (["--root", "nowhere"], "is not a directory"),
        (["--port", "99999"], "the port"),
        (["a=tests.cli.app:agent", "tests.cli.app:agent"], "a name of its own"),
        (["--running-turns", "0"], "running_turns"),
        (["--retention", "nand"], "retention"),
        (["--acp", "x", "--acp-env", "NOT_SET_ANYWHERE"], "NOT_SET_ANYWHERE"),
        (["--model", "gpt"], "openai:NAME"),
        (["--tls-cert", "nothing.pem"], "nothing.pem"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_start_is_one_line_that_names_the_cause(tmp_path, words, cause):
    (tmp_path / "broken.py").write_text("import absent")
    (tmp_path / "quitter.py").write_text("raise SystemExit")
    done = run("serve", "--port", 0, *words, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def test_a_port_in_use_is_found_before_the_store_is_touched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run("serve", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert done.returncode == 1 and "in use" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_made_token_is_private_outlasts_a_restart_and_is_found_by_chat(tmp_path):
    with ServerProcess(tmp_path, TURN_KERNEL_TOKEN=None) as server:
        link, kept = server.process.stdout.readline(), tmp_path / "sessions.db-token"
        assert link.split()[-1] == f"http://127.0.0.1:{server.port}/#token={kept.read_text()}"
        assert stat.S_IMODE(kept.stat().st_mode) == 0o600
        assert server.start().process.stdout.readline() == link
        assert run("chat", server.url, cwd=tmp_path, TURN_KERNEL_TOKEN=None).returncode == 0
        refused = run("chat", server.url, cwd=tmp_path, TURN_KERNEL_TOKEN="wrong")
        assert refused.returncode == 1 and "token" in refused.stderr
        assert "locked" in run("serve", "--port", 0, cwd=tmp_path).stderr


def test_the_operators_token_is_in_no_output(tmp_path):
    with ServerProcess(tmp_path, "--log-level", "debug") as server:
        run("chat", server.url, cwd=tmp_path)
        server.stop()
        output = server.process.stdout.read() + server.log
    assert "scripted demo" in output and "connected" in output and TOKEN not in output


def test_a_forked_worker_does_not_keep_the_next_server_out(tmp_path):
    with ServerProcess(tmp_path, "tests.cli.app:agent") as server:
        said = run("chat", server.url, cwd=tmp_path, input="pooled process\n").stdout
        worker = int(said.partition("pid ")[2].split()[0])
        try:
            server.start()
            assert "> hello\nhello" in run("chat", server.url, cwd=tmp_path, input="hello\n").stdout
        finally:
            os.kill(worker, signal.SIGKILL)


def test_a_tools_own_thread_does_not_spoil_a_clean_exit(tmp_path):
    with ServerProcess(tmp_path, "tests.cli.app:agent") as server:
        assert "pid" in run("chat", server.url, cwd=tmp_path, input="pooled thread\n").stdout
        assert (server.stop()[0], server.log) == (0, "")


def test_the_address_comes_before_what_a_restarted_turn_prints(tmp_path):
    with ServerProcess(tmp_path, "tests.cli.app:agent") as server:
        assert "Go on?" in run("chat", server.url, cwd=tmp_path, input="print\n").stdout
        server.start()
        run("chat", server.url, cwd=tmp_path, input="y\n")
        server.stop()
        assert "printed" in server.log + server.process.stdout.read()


APP = """
import asyncio

async def greeter(turn):
    await asyncio.sleep(0)
    await turn.say("Welcome.")

async def broken(turn):
    raise ValueError("a private detail")

async def authorize(token):
    await asyncio.sleep(0)
    return "ann"

both = {"greeter": greeter, "broken": broken}
"""


@pytest.mark.parametrize(
    "words", [["app:both"], ["greeter=app:greeter", "broken=app:broken", "--show-errors"]]
)
def test_named_asyncio_agents_and_hooks(tmp_path, words):
    def chat(*options):
        return run("chat", server.url, *options, cwd=tmp_path, input="hi\n", TURN_KERNEL_TOKEN="anns").stdout

    (tmp_path / "app.py").write_text(APP)
    with ServerProcess(
        tmp_path, *words, "--asyncio", "--authorize", "app:authorize", "--retention", "9d"
    ) as server:
        assert "Welcome." in chat()
        said = chat("--session", "other", "--agent", "broken")
        assert "ValueError" in said and ("a private detail" in said) == ("--show-errors" in words)
        assert server.stop()[0] == 0 and "a private detail" in server.log
